"""The one way in for encrypted samples, by which nothing is decrypted that a client was free to choose.

1. The client splits each code q into a uniform pad p and the rest, q − p, unless a device has done so (`sealed`). It
   arranges the pads in slots, and encrypts them with randomness that a fresh seed fixes.
2. The server gets the ciphertexts and the rest. It arranges the rest in the same way and adds it, and it signs the hash
   of the ciphertexts as they came. It never sees a pad or the seed. Templates also get fresh randomness of its own.
3. The key holder gets the pads and the seed, and never the rest. It encrypts again and compares the hash, before it
   decrypts anything. This is the check of Fujisaki and Okamoto.

Each party arranges its own share, so the lanes of a probe cannot differ, nor a block's rows from its diagonals.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count, islice
from typing import Self

import numpy as np

from veilmatch.shared import wire
from veilmatch.shared.arrays import Integers
from veilmatch.shared.encryption.formats import FRESH, PLAIN_MODULUS, SLOTS, Ciphertext, PublicKey
from veilmatch.shared.encryption.lanes import Arrangement, Layout
from veilmatch.shared.encryption.stock import Take
from veilmatch.shared.errors import InvalidInputError, Reason, RefusedError
from veilmatch.shared.keys import DOMAIN, Key, frame
from veilmatch.shared.protocol import sealed
from veilmatch.shared.protocol.parties import Server
from veilmatch.v1.common_pb2 import PURPOSE_ENROLL
from veilmatch.v1.sealed_pb2 import Disclosure, Share, Split, Terms

CIPHERTEXTS_A_MESSAGE = 4


@dataclass(frozen=True, eq=False, repr=False)
class Shares:
    """What a client holds of some codes: a row of pads for each, and either the rest or what a device has sealed."""

    pads: Integers
    rest: bytes = b""
    sealed: Sequence[Share] = ()

    @classmethod
    def of(cls, values: Integers) -> Self:
        pads = Key.generate().draws().integers(PLAIN_MODULUS, values.size).reshape(values.shape)
        return cls(pads, wire.write_numbers((values - pads) % PLAIN_MODULUS))

    def encrypt(self, keys: Sequence[PublicKey], arrangement: Arrangement) -> tuple[Split, Disclosure]:
        """Returns what goes to the server, and what goes to the key holder (step 1)."""
        disclosure = Disclosure(pads=wire.write_numbers(self.pads), seed=Key.generate().secret)
        split = Split(key_ids=[key.key_id for key in keys], rest=self.rest, sealed=self.sealed)
        split.ciphertexts.extend(encryptions(keys, arrangement, disclosure))
        return split, disclosure


def split_probe(keys: Sequence[PublicKey], layout: Layout, values: Integers, take: Take) -> tuple[Split, Disclosure]:
    """Splits one code (step 1). The pad and its encryption do not depend on the code, so `take` may have them ready."""
    pads, split, disclosure = take(_encrypted_pad, tuple(keys), layout)
    split.rest = wire.write_numbers((values - pads) % PLAIN_MODULUS)
    return split, disclosure


def _encrypted_pad(keys: Sequence[PublicKey], layout: Layout) -> tuple[Integers, Split, Disclosure]:
    shares = Shares.of(np.zeros((1, layout.width), np.int64))
    return shares.pads, *shares.encrypt(keys, layout.singly())


@dataclass(frozen=True, eq=False)
class Joined:
    """The server's ciphertexts of some codes, under each key. Only the key holder can tell if they are well formed."""

    arrangement: Arrangement
    ciphertexts: dict[PublicKey, list[Ciphertext]] = field(repr=False)
    digest: bytes = b""
    """The hash of the client's ciphertexts. It is empty for those that were stored, or that the key holder made."""
    approved: bool = False
    """True for a template that has the key holder's receipt, and now serves as a probe."""


def join(
    server: Server,
    split: Split,
    keys: Sequence[PublicKey],
    arrangement: Arrangement,
    terms: Terms,
    more: Iterable[bytes] = (),
) -> Joined:
    """Adds the rest of each code to the client's ciphertexts (step 2).

    `terms` is what a sealed sample must be for. Such a sample is spent last, so that a refusal during a rotation wastes
    none.
    """
    if not split.key_ids:
        raise InvalidInputError("an encrypted code is expected here, and none was sent")
    if list(split.key_ids) != [key.key_id for key in keys]:
        raise RefusedError(
            "the code is not under the encryption keys that are in use; ask for their key ids", Reason.KEY_MISMATCH
        )
    came = read_ciphertexts((each for some in (split.ciphertexts, more) for each in some), len(keys) * len(arrangement))
    if split.sealed:
        rest = sealed.spend_shares(server, split.sealed, terms, arrangement)
    else:
        rest = wire.parse_shares(split.rest, arrangement)
    in_turn = iter(came)

    def under(key: PublicKey) -> Iterator[bytes]:
        return map(partial(refreshed, key), in_turn) if terms.purpose == PURPOSE_ENROLL else in_turn

    return Joined(arrangement, {key: add(key, arrangement, rest, under(key)) for key in keys}, digest(came))


def check(keys: Sequence[PublicKey], arrangement: Arrangement, disclosure: Disclosure, signed_digest: bytes) -> None:
    """Raises unless the ciphertexts encrypt the disclosed pads (step 3). The outcome depends on no secret key."""
    if digest(encryptions(keys, arrangement, disclosure)) != signed_digest:
        raise RefusedError("a ciphertext is not the encryption of the pad that was shown", Reason.RESULT_INVALID)


def encryptions(keys: Sequence[PublicKey], arrangement: Arrangement, disclosure: Disclosure) -> Iterator[bytes]:
    from veilmatch.shared.encryption.encrypting import encrypt  # It loads Numba, which a hashed query can do without.

    pads, numbers = wire.parse_shares(disclosure.pads, arrangement), count()
    if len(disclosure.seed) != 32:
        raise InvalidInputError("a seed has 32 bytes")
    for key in keys:
        for slots in arrangement.slots(pads):
            yield encrypt(key, slots, Key(disclosure.seed).derive("ciphertext", next(numbers))).tobytes()


def digest(ciphertexts: Iterable[bytes]) -> bytes:
    hashes = (hashlib.sha256(each).digest() for each in ciphertexts)
    return hashlib.sha256(frame(DOMAIN, "ciphertexts", *hashes)).digest()


def read_ciphertexts(coming: Iterable[bytes], expected: int) -> list[bytes]:
    """Reads the expected ciphertexts, and checks each as it comes, so that nothing oversized piles up."""
    came = [FRESH.check(each, "the ciphertext") for each in islice(coming, expected + 1)]
    if len(came) != expected:
        raise InvalidInputError(f"these codes need exactly {expected:,} ciphertexts")
    return came


def add(key: PublicKey, arrangement: Arrangement, values: Integers, ciphertexts: Iterator[bytes]) -> list[Ciphertext]:
    """Takes as many ciphertexts as the arrangement has, and adds the values to the codes that they hold."""
    from veilmatch.shared.encryption.ring import add_slots

    sums = (add_slots(key.suite, FRESH.view(next(ciphertexts)), slots) for slots in arrangement.slots(values))
    return [Ciphertext(key.suite, key.key_id, each.tobytes()) for each in sums]


def refreshed(key: PublicKey, ciphertext: bytes) -> bytes:
    """Adds a fresh encryption of zero.

    All that is stored needs it, since whoever knows a seed can open its ciphertext.
    """
    from veilmatch.shared.encryption import encrypting, ring

    zero = encrypting.encrypt(key, np.zeros(SLOTS, np.int64), Key.generate())
    return ring.add(FRESH.view(ciphertext), zero).tobytes()


def in_messages(ciphertexts: Sequence[bytes]) -> list[Sequence[bytes]]:
    return [ciphertexts[at : at + CIPHERTEXTS_A_MESSAGE] for at in range(0, len(ciphertexts), CIPHERTEXTS_A_MESSAGE)]
