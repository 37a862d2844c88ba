"""A scheme is a keyed encoder and a comparison."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar, cast

import numpy as np

from veilmatch.shared import limits
from veilmatch.shared.arrays import Codes, Floats
from veilmatch.shared.encryption.formats import Suite
from veilmatch.shared.encryption.lanes import Layout
from veilmatch.shared.keys import Draws, Key
from veilmatch.shared.vectors import unit

T = TypeVar("T")
REAL = 0
"""The `alphabet` of codes that are real numbers. Such a scheme can be audited, but not served."""


class Scheme(ABC):
    """Turns unit vectors of `dimension` values into codes of `length` symbols, each below `alphabet`."""

    name: ClassVar[str]
    """The scheme's name in commands and reports."""
    alphabet: ClassVar[int] = 2
    """The number of symbols, or 0 for real numbers."""
    default_length: ClassVar[int] = 1_024
    """The number of symbols in a code, unless another is asked for."""
    keyed: ClassVar[bool] = True
    """True if `encode` uses its key."""
    suite: ClassVar[Suite | None] = None
    """The encryption suite, if the scheme's codes are sent and stored encrypted.

    It must then compare by inner product.
    """

    def __init__(self, dimension: int, length: int | None = None) -> None:
        self.dimension = limits.check_range("the dimension", dimension, limits.DIMENSIONS)
        self.length = self.choose_length(length)
        self._last: tuple[Key, Any] | None = None

    def choose_length(self, wanted: int | None) -> int:
        length = self.default_length if wanted is None else wanted
        return limits.check_range("the code's length", length, limits.CODE_LENGTHS)

    @abstractmethod
    def encode(self, vectors: Floats, key: Key) -> Codes:
        """Returns one code a row. The same key must give the same codes in every later release.

        A scheme that is only audited may return a list instead, of bytes or of rows of unequal length.
        """

    def compare(self, templates: Codes, probes: Codes) -> Floats:
        """Returns the similarity of each template (rows) to each probe (columns), from -1 to 1.

        Unless overridden: for bits, 1 − 2 × the fraction that differ; for larger alphabets, the fraction of
        symbols that agree; for real numbers, the cosine.
        """
        length: int = templates.shape[1]
        if self.alphabet == REAL:
            return cosines(templates, probes)
        if self.alphabet == 2:
            return inner_products(2 * templates - 1, 2 * probes - 1) / length
        return agreements(templates, probes) / length

    def encode_probes(self, vectors: Floats, key: Key) -> Codes:
        """Override this to audit a scheme that protects probes otherwise than templates. No such scheme is served."""
        return self.encode(vectors, key)

    def compare_with_key(self, templates: Codes, probes: Codes, key: Key) -> Floats:
        """Override this, and not `compare`, to audit a scheme whose matcher needs the templates' key."""
        return self.compare(templates, probes)

    def expanded(self, key: Key, expand: Callable[[Draws], T]) -> T:
        """Returns what `expand` makes of the key's draws.

        That is most of an encoder's work, so the last one is kept.
        """
        last = self._last
        if last is None or last[0] != key:
            last = self._last = key, expand(key.draws())
        return cast(T, last[1])

    @property
    def layout(self) -> Layout:
        """How a code lies in a ciphertext."""
        return Layout(self.length, signs=True)


def inner_products(left: Codes, right: Codes) -> Floats:
    """Returns the inner product of each left row with each right row.

    It is exact for whole numbers, since no code's products come near 2**53.
    """
    return np.asarray(left, np.float64) @ np.asarray(right, np.float64).T


def cosines(left: Codes, right: Codes) -> Floats:
    return unit(np.asarray(left, np.float64)) @ unit(np.asarray(right, np.float64)).T


def agreements(left: Codes, right: Codes) -> Floats:
    """Returns the number of positions at which each left row equals each right row."""
    narrow = np.min_scalar_type(max(left.max(), right.max()))
    left, right = left.astype(narrow), right.astype(narrow)
    return np.array([(right == row).sum(axis=1, dtype=np.uint32) for row in left], np.float64)
