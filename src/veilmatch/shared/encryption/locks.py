"""Whether a value lies in a range, where the key holder knows the value, the server the range, and a client finds out.

This is comparison by prefixes (after Lin and Tzeng, 2005), as a set intersection that a third party carries out (after
Kamara, Mohassel, Raykova and Sadeghian, 2014). A range is cut into aligned blocks of 2^j values, and x lies in it
exactly if, at some level j, x >> j names one of those blocks. AES-256, as a pseudorandom function under a key that the
client lacks, gives each (comparison, level, block) a tag and a pad.

The server's locks are its blocks' tags, each with the pass XORed with its pad. The key holder's list has the tag and
the pad of x at every level. Both lists have a fixed length and are sorted, so the client learns only how many tags they
share.
"""

import os

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from veilmatch.shared.arrays import Integers
from veilmatch.shared.encryption.formats import PLAIN_MODULUS
from veilmatch.shared.keys import Key

PASS_BYTES = 16
LEVELS = 17
"""A range of scores has fewer than 2^17 values, so its blocks have at most 2^16."""
LOCKS_A_COMPARISON = 2 * LEVELS
_ENTRY = 2 * PASS_BYTES
_INPUT = np.dtype([("comparison", ">u4"), ("level", ">u2"), ("is_pad", ">u2"), ("block", ">u8")])


def lock(key: Key, starts: Integers, length: int, secret: bytes) -> bytes:
    """The server's list. Comparison c matches the `length` values from starts[c] on, modulo the plain modulus."""
    entries = _tags_and_pads(key, *blocks_of(starts, length))
    entries[:, PASS_BYTES:] ^= np.frombuffer(secret, np.uint8)
    return _filled_and_sorted(entries, LOCKS_A_COMPARISON * len(starts))


def pads_of(key: Key, values: Integers, comparisons: Integers) -> bytes:
    """The key holder's list, for the values of these `comparisons`. Others get random entries, and match nothing."""
    comparison, level = np.repeat(comparisons, LEVELS), np.tile(np.arange(LEVELS), len(comparisons))
    entries = _tags_and_pads(key, comparison, level, values[comparison] % PLAIN_MODULUS >> level)
    return _filled_and_sorted(entries, LEVELS * len(values))


def unlock(locks: bytes, pads: bytes) -> list[bytes]:
    """The client's step. Returns what each lock holds whose tag is in both lists."""
    pad_of = {pads[at : at + PASS_BYTES]: pads[at + PASS_BYTES : at + _ENTRY] for at in range(0, len(pads), _ENTRY)}
    return [
        (int.from_bytes(locks[at + PASS_BYTES : at + _ENTRY]) ^ int.from_bytes(pad)).to_bytes(PASS_BYTES)
        for at in range(0, len(locks), _ENTRY)
        if (pad := pad_of.get(locks[at : at + PASS_BYTES]))
    ]


def blocks_of(starts: Integers, length: int) -> tuple[Integers, Integers, Integers]:
    """Returns the comparison, the level and the number of each block. A range that wraps round is cut in two first."""
    assert length < 2**LEVELS
    first = starts % PLAIN_MODULUS
    low = np.concatenate([first, np.zeros_like(first)])
    high = np.concatenate([np.minimum(first + length, PLAIN_MODULUS), first + length - PLAIN_MODULUS])
    # At each level, a range's whole blocks run from `low` to `high`. One at either end is taken if its twin is not.
    low, high = -(-low >> np.arange(LEVELS)[:, None]), high >> np.arange(LEVELS)[:, None]
    end, level, part = np.nonzero(np.array([low, high]) & 1 & (low < high))
    return part % max(len(starts), 1), level, np.array([low, high - 1])[end, level, part]


def _tags_and_pads(key: Key, comparison: Integers, level: Integers, block: Integers) -> np.typing.NDArray[np.uint8]:
    inputs = np.zeros((len(block), 2), _INPUT)
    inputs["is_pad"][:, 1] = 1
    for name, values in (("comparison", comparison), ("level", level), ("block", block)):
        inputs[name] = values[:, None]
    outputs = Cipher(algorithms.AES(key.secret), modes.ECB()).encryptor().update(inputs.tobytes())
    return np.frombuffer(outputs, np.uint8).reshape(-1, _ENTRY).copy()


def _filled_and_sorted(entries: np.typing.NDArray[np.uint8], count: int) -> bytes:
    filled = entries.tobytes() + os.urandom(_ENTRY * (count - len(entries)))
    return np.sort(np.frombuffer(filled, f"S{_ENTRY}")).tobytes()
