"""A private range test: the key holder knows a value, the server knows a range, and a client learns the answer.

This is comparison by prefixes (after Lin and Tzeng, 2005). The key holder has x, the server has a, and a match is
a < x < a + 2^16. That range is made of one aligned run of 2^j values for each level j from 0 to 15, so x >> j names the
server's run at exactly one level if there is a match, and at none otherwise.

AES-256, as a pseudorandom function under a key that the client lacks, gives each (comparison, level, run) a key
stream. The server's locks are the streams of its runs, XORed with a pass that ends in zeros. The key holder's openers
are the streams of x. The client XORs the two lists, and finds the pass where they agree.
"""

from collections.abc import Callable, Iterator

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from veilmatch.shared.arrays import Integers, Words
from veilmatch.shared.encryption.formats import PLAIN_MODULUS
from veilmatch.shared.keys import Key

LEVELS = 16
MODULUS = PLAIN_MODULUS - 1
"""Both services count modulo this number, since it is a multiple of the length of every level's runs."""
AT_ONCE = 2_048
"""One message holds the entries of this many comparisons."""
_Values = np.typing.NDArray[np.uint32]
_LEVELS_FROM = (np.add.outer(np.arange(LEVELS), np.arange(LEVELS)) % LEVELS).astype(np.uint32)


class Lists:
    """The locks and openers of one result.

    Their order is secret, since it would show which template matched, and by how much.

    The comparisons are shuffled, and each one's levels start at a random one. A comparison has at most one hit, so that
    hit is equally likely to be anywhere.
    """

    def __init__(self, key: Key, comparisons: int) -> None:
        draws = key.derive("order").draws()
        self.order = draws.permutations(1, comparisons)[0]
        """The comparison at each position of the lists."""
        self._first_levels = draws.integers(LEVELS, comparisons)
        self._key = key.derive("pads")

    def locks(self, starts: Integers, passes: Callable[[Integers], Words]) -> Iterator[bytes]:
        """Yields the server's locks, a message at a time.

        `starts` has each comparison's a. `passes` is given some positions, and returns the two words of the pass at
        each.
        """

        def runs(start: _Values, level: _Values) -> _Values:
            own = start >> level
            run = own + 1 + (own & 1) * ((np.uint32(2**LEVELS) >> level) - 2)
            return np.asarray(np.minimum(run, run - (np.uint32(MODULUS) >> level)))

        for positions, streams in self._streams(starts, runs):
            yield (streams ^ np.tile(passes(positions), LEVELS).view(np.uint64).reshape(streams.shape)).tobytes()

    def openers(self, values: Integers) -> Iterator[bytes]:
        for _, streams in self._streams(values % MODULUS, np.right_shift):
            yield streams.tobytes()

    def _streams(
        self, values: Integers, runs: Callable[[_Values, _Values], _Values]
    ) -> Iterator[tuple[Integers, Words]]:
        """Yields the positions and key streams of each message. There is at least one, even with no comparison."""
        for first in range(0, max(len(values), 1), AT_ONCE):
            positions = np.arange(first, min(first + AT_ONCE, len(values)))
            levels = _LEVELS_FROM[self._first_levels[positions]]
            own = values[self.order[positions], None].astype(np.uint32)
            yield positions, prf(self._key, positions[:, None], levels, runs(own, levels))


def prf(key: Key, *numbers: np.typing.NDArray[np.integer]) -> Words:
    """Encrypts up to four 32-bit numbers with AES-256, into two words. The arrays are broadcast together."""
    inputs = np.zeros((*np.broadcast_shapes(*(each.shape for each in numbers)), 4), "<u4")
    for at, each in enumerate(numbers):
        inputs[..., at] = each
    outputs = Cipher(algorithms.AES(key.secret), modes.ECB()).encryptor().update(inputs.ravel().view(np.uint8).data)
    return np.frombuffer(outputs, "<u8").reshape(*inputs.shape[:-1], 2)


def unlock(locks: bytes, openers: bytes, zeros: int) -> Iterator[tuple[int, bytes]]:
    """Yields each entry that opens to `zeros` final zero bits, with its comparison's position. The client runs it."""
    ours, theirs = (np.frombuffer(each, "<u8").reshape(-1, 2) for each in (locks, openers))
    for at in np.flatnonzero(ours[:, 1] ^ theirs[:, 1] < 2 ** (64 - zeros)).tolist():
        yield at // LEVELS, (ours[at] ^ theirs[at]).tobytes()
