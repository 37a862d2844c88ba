"""Symmetric keys: deriving one from another, encrypting with one, and expanding one into random draws.

Everything here fixes stored templates and pseudonyms for good, so none of it uses NumPy's generators, whose
streams may change between versions.
"""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Self

import numpy as np
import scipy
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from veilmatch.shared.arrays import Floats, Integers

DOMAIN = "veilmatch/v1"
_NONCE_BYTES = 12


def frame(*parts: bytes | str | int) -> bytes:
    """Joins parts so that no two different lists give the same bytes."""
    encoded = [part if isinstance(part, bytes) else str(part).encode() for part in parts]
    return b"".join([piece for part in encoded for piece in (len(part).to_bytes(4, "big"), part)])


class Draws:
    """Uniform, Gaussian and permutation draws from a source of random bytes."""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read = read

    def words(self, count: int) -> np.typing.NDArray[np.uint64]:
        return np.frombuffer(self._read(8 * count), "<u8")

    def integers(self, bound: int, count: int) -> Integers:
        """Draws integers that are exactly uniform below `bound`, by skipping words past its last whole multiple."""
        largest = np.uint64(2**64 // bound * bound - 1)
        words = self.words(count)
        while words.max(initial=0) > largest:
            words = np.concatenate([kept := words[words <= largest], self.words(count - len(kept))])
        return (words - words // np.uint64(bound) * np.uint64(bound)).view(np.int64)  # NumPy's % is far slower.

    def normals(self, *shape: int) -> Floats:
        """Draws standard normal values, each of which is one of 65,536 equally likely quantiles."""
        indices = np.frombuffer(self._read(2 * math.prod(shape)), "<u2")
        return np.reshape(_normal_quantiles()[indices], shape)

    def permutations(self, count: int, size: int) -> Integers:
        """Draws `count` permutations, each the order that sorts `size` fresh words by their top bits.

        Ties go by position. The top bits are 48, or as many as the position leaves.
        """
        low = np.uint64(2 ** max((size - 1).bit_length(), 16) - 1)
        tagged = self.words(count * size).reshape(count, size) & ~low | np.arange(size, dtype=np.uint64)
        return np.asarray(np.sort(tagged, axis=1) & low, np.int64)


SYSTEM_DRAWS = Draws(os.urandom)


@cache
def _normal_quantiles() -> Floats:
    # The quantiles are rounded to 32 bits, so that the last digit of one build of SciPy or another cannot matter.
    return np.asarray(scipy.special.ndtri((np.arange(2**16) + 0.5) / 2**16), np.float32).astype(np.float64)


@dataclass(frozen=True)
class Key:
    """A key is 256 secret bits. Use one key for one thing, and `derive` another for the next."""

    secret: bytes = field(repr=False)
    """The key's 32 bytes."""

    @classmethod
    def generate(cls) -> Self:
        return cls(os.urandom(32))

    def derive(self, purpose: str, *context: bytes | str | int) -> "Key":
        return Key(HKDF(SHA256(), 32, salt=None, info=frame(DOMAIN, purpose, *context)).derive(self.secret))

    def draws(self) -> Draws:
        """Returns the same draws on every call. They are AES-256-CTR's key stream, from a counter of zero."""
        stream = Cipher(algorithms.AES(self.secret), modes.CTR(bytes(16))).encryptor()
        return Draws(lambda count: stream.update(bytes(count)))

    def encrypt(self, message: bytes, context: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + AESGCM(self.secret).encrypt(nonce, message, context)

    def decrypt(self, encrypted: bytes, context: bytes) -> bytes:
        """Raises `InvalidTag` unless this key encrypted these bytes for this context."""
        if len(encrypted) < _NONCE_BYTES:
            raise InvalidTag
        return AESGCM(self.secret).decrypt(encrypted[:_NONCE_BYTES], encrypted[_NONCE_BYTES:], context)
