"""Suites, keys and ciphertexts as plain arrays of a fixed length, checked before SEAL ever sees them.

SEAL's loaders trust their input, and refuse what another minor version saved. So its format is neither sent
nor stored.
"""

import hashlib
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from functools import cached_property
from typing import Self

import numpy as np
from pydantic import BaseModel, Field, model_validator

from veilmatch.shared import limits
from veilmatch.shared.arrays import Integers, Words
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.folders import MODEL_CONFIG
from veilmatch.shared.keys import DOMAIN, frame

SLOTS = 8_192
PLAIN_MODULUS = 2**26 - 2**16 + 1
PRIMES = (1_152_921_504_606_748_673, 1_152_921_504_606_830_593, 1_152_921_504_606_683_137)
ROTATION_STEPS = (1, 4, 16, 64, 256, 1_024)
"""There is a rotation key for each of these numbers of slots."""


class Suite(StrEnum):
    """A set of encryption parameters.

    All are exact and at SEAL's 128-bit level. BGV multiplies about 30 times faster than BFV.
    """

    BGV = "bgv-8192-26"
    BFV = "bfv-8192-26"
    OLD_BGV = "bgv-8192"
    OLD_BFV = "bfv-8192"

    @property
    def old(self) -> bool:
        """True for a suite of releases before 0.3. What they stored is only ever padded and decrypted, to move it."""
        return self in (Suite.OLD_BGV, Suite.OLD_BFV)

    @property
    def is_bgv(self) -> bool:
        return self in (Suite.BGV, Suite.OLD_BGV)

    @property
    def plain_modulus(self) -> int:
        return 1_099_511_480_321 if self.old else PLAIN_MODULUS

    @property
    def primes(self) -> tuple[int, ...]:
        return (*PRIMES[:2], 1_073_692_673) if self.old else PRIMES

    @property
    def noise_factor(self) -> int:
        """BGV keeps its noise above the message, as multiples of the plain modulus, and BFV keeps it below."""
        return self.plain_modulus if self.is_bgv else 1


SUITES = (Suite.BGV, Suite.BFV)
"""A new generation of keys has one pair for each of these suites."""


@dataclass(frozen=True)
class Shape:
    """A key's or a ciphertext's number of polynomials, and the number of primes that each is taken modulo."""

    polynomials: int
    primes: int

    @property
    def words(self) -> int:
        return self.polynomials * self.primes * SLOTS

    def view(self, coefficients: bytes) -> Words:
        return np.frombuffer(coefficients, "<u8").reshape(self.polynomials, self.primes, SLOTS)

    def check(self, coefficients: bytes, what: str) -> bytes:
        if len(coefficients) != 8 * self.words:
            fault = "truncated" if len(coefficients) < 8 * self.words else "oversized"
            raise InvalidInputError(
                f"{what} is {fault}: it has {len(coefficients):,} bytes where {8 * self.words:,} are expected"
            )
        largest = self.view(coefficients).max(axis=2)
        if (largest >= np.array(PRIMES[: self.primes], np.uint64)).any():
            raise InvalidInputError(f"{what} is malformed: a coefficient is not below its modulus")
        if not largest[-1].all():
            raise InvalidInputError(f"{what} is malformed: its last polynomial is zero, so it hides nothing")
        return coefficients


FRESH = Shape(polynomials=2, primes=2)
RESULT = Shape(polynomials=3, primes=1)
ROW_WITH_PAD = Shape(polynomials=2, primes=1)
PUBLIC_KEY = Shape(polynomials=2, primes=3)
SECRET_KEY = Shape(polynomials=1, primes=3)
ROTATION_KEYS = Shape(polynomials=len(ROTATION_STEPS) * FRESH.primes * PUBLIC_KEY.polynomials, primes=3)


@dataclass(frozen=True)
class Ciphertext:
    """An encrypted template or probe."""

    suite: Suite
    key_id: bytes
    coefficients: bytes = field(repr=False)

    def __post_init__(self) -> None:
        FRESH.check(self.coefficients, "the ciphertext")
        limits.check_id("the ciphertext's key id", self.key_id)

    @property
    def words(self) -> Words:
        return FRESH.view(self.coefficients)


Row = tuple[Ciphertext, Integers]
"""A stored ciphertext, with the lanes whose scores are wanted."""


class Reading(IntEnum):
    """Says what the sums of a product's lanes mean. keyholder.proto defines each reading, under the same number."""

    LENGTHS = 1
    SQUARES = 2
    SCORES = 3


@dataclass(frozen=True, eq=False)
class Product:
    """A flooded product under a uniform mask, with the mask's sum over each lane that the key holder may read."""

    reading: Reading
    key_id: bytes
    lane_width: int
    lanes: Integers = field(repr=False)
    mask_sums: Integers = field(repr=False)
    coefficients: bytes = field(repr=False)
    codes: Integers = field(default_factory=lambda: np.empty(0, np.int64), repr=False)
    """For a check, the number of the code that each revealed lane belongs to."""
    roster: bytes = field(default=b"", repr=False)
    """In a search, this is a serialised `Roster`, which names the owner of the template in each lane."""


class PublicKey(BaseModel):
    model_config = MODEL_CONFIG

    suite: Suite
    coefficients: bytes = Field(repr=False)

    @model_validator(mode="after")
    def _check(self) -> Self:
        PUBLIC_KEY.check(self.coefficients, "the public key")
        return self

    def __hash__(self) -> int:
        return hash(self.key_id)

    @cached_property
    def key_id(self) -> bytes:
        digest = hashlib.sha256(frame(DOMAIN, "encryption key", self.suite, self.coefficients)).digest()
        return digest[: limits.ID_BYTES]

    @property
    def words(self) -> Words:
        return PUBLIC_KEY.view(self.coefficients)
