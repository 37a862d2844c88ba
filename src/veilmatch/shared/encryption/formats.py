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
from veilmatch.shared.arrays import Integers
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.folders import MODEL_CONFIG
from veilmatch.shared.keys import DOMAIN, frame

SLOTS = 8_192
PLAIN_MODULUS = 1_099_511_480_321
PRIMES = (1_152_921_504_606_748_673, 1_152_921_504_606_830_593, 1_073_692_673)


class Suite(StrEnum):
    """Both are exact and at SEAL's 128-bit level. BGV multiplies about 30 times faster."""

    BGV = "bgv-8192"
    BFV = "bfv-8192"


@dataclass(frozen=True)
class Shape:
    """How many polynomials an object has, over how many of the primes."""

    polynomials: int
    primes: int

    @property
    def words(self) -> int:
        return self.polynomials * self.primes * SLOTS

    def check(self, coefficients: bytes, what: str) -> None:
        if len(coefficients) != 8 * self.words:
            fault = "truncated" if len(coefficients) < 8 * self.words else "oversized"
            raise InvalidInputError(
                f"{what} is {fault}: it has {len(coefficients):,} bytes where {8 * self.words:,} are expected"
            )
        largest = np.frombuffer(coefficients, "<u8").reshape(self.polynomials, self.primes, SLOTS).max(axis=2)
        if (largest >= np.array(PRIMES[: self.primes], np.uint64)).any():
            raise InvalidInputError(f"{what} is malformed: a coefficient is not below its modulus")
        if not largest[-1].all():
            raise InvalidInputError(f"{what} is malformed: its last polynomial is zero, so it hides nothing")


FRESH = Shape(polynomials=2, primes=2)
RESULT = Shape(polynomials=3, primes=1)
MASKED_CODE = Shape(polynomials=2, primes=1)
PUBLIC_KEY = Shape(polynomials=2, primes=3)
SECRET_KEY = Shape(polynomials=1, primes=3)


@dataclass(frozen=True)
class Ciphertext:
    """An encrypted template or probe."""

    suite: Suite
    key_id: bytes
    coefficients: bytes = field(repr=False)

    def __post_init__(self) -> None:
        FRESH.check(self.coefficients, "the ciphertext")
        limits.check_id("the ciphertext's key id", self.key_id)

    def __add__(self, other: "Ciphertext") -> "Ciphertext":
        """An encryption of the sum, if both are under one key. In either suite that is the sum of the coefficients."""
        left, right = (
            np.frombuffer(each.coefficients, "<u8").reshape(-1, FRESH.primes, SLOTS) for each in (self, other)
        )
        total = (left + right) % np.array(PRIMES[: FRESH.primes], np.uint64)[:, None]
        return Ciphertext(self.suite, self.key_id, total.astype("<u8").tobytes())


class Reading(IntEnum):
    """What the sums of a product's lanes are. keyholder.proto defines each, under the same number."""

    LENGTHS = 1
    SQUARES = 2
    SCORES = 3
    COPIES = 4
    LANES = 5


@dataclass(frozen=True, eq=False)
class Product:
    """An encrypted product under a uniform mask, with the mask's sum over each lane that the key holder may read."""

    reading: Reading
    key_id: bytes
    lane_width: int
    lanes: Integers = field(repr=False)
    mask_sums: Integers = field(repr=False)
    coefficients: bytes = field(repr=False)
    digest: bytes = b""
    """SHA-256 of the coefficients. It is computed here unless it is known already."""

    def __post_init__(self) -> None:
        self.shape.check(self.coefficients, "the result")
        object.__setattr__(self, "digest", self.digest or hashlib.sha256(self.coefficients).digest())

    @property
    def shape(self) -> Shape:
        return MASKED_CODE if self.reading is Reading.LANES else RESULT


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
