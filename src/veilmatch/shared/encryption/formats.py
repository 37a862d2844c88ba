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
from veilmatch.shared.errors import InvalidInputError, Reason, RefusedError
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

    def view(self, coefficients: bytes) -> Words:
        return np.frombuffer(coefficients, "<u8").reshape(self.polynomials, self.primes, SLOTS)

    def check(self, coefficients: bytes, what: str) -> None:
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


FRESH = Shape(polynomials=2, primes=2)
RESULT = Shape(polynomials=3, primes=1)
MASKED_CODE = Shape(polynomials=2, primes=1)
PUBLIC_KEY = Shape(polynomials=2, primes=3)
SECRET_KEY = Shape(polynomials=1, primes=3)


def add(left: Words, right: Words) -> Words:
    """In either suite, the sum of two ciphertexts under one key. Below a prime, subtracting it wraps and is larger."""
    total = left + right
    np.minimum(total, total - np.array(PRIMES[: total.shape[-2]], np.uint64)[:, None], out=total)
    return total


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
        total = add(FRESH.view(self.coefficients), FRESH.view(other.coefficients))
        return Ciphertext(self.suite, self.key_id, total.tobytes())


Row = tuple[Ciphertext, Integers | None]
"""A stored ciphertext with the lanes to reveal, or None if all hold one template."""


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

    def __post_init__(self) -> None:
        self.shape.check(self.coefficients, "the result")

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


def check_key(ciphertext: Ciphertext, key: PublicKey) -> Ciphertext:
    """SEAL itself would accept a ciphertext of another key without an error."""
    if (ciphertext.suite, ciphertext.key_id) != (key.suite, key.key_id):
        raise RefusedError(
            f"the ciphertext has the key id {ciphertext.key_id.hex()} ({ciphertext.suite}), but "
            f"{key.key_id.hex()} ({key.suite}) is in use here; use a profile of this deployment",
            Reason.KEY_MISMATCH,
        )
    return ciphertext
