"""`bloom` and `bloom-xor`: Bloom filters of a binarised embedding, with the keys of 2016 and of 2013.

The bits are cut into strips of 4 rows and 4 columns. Each column is a word that sets one bit of its strip's filter.
"""

from functools import cached_property

import numpy as np

from veilmatch.shared.arrays import Floats, Integers
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.keys import Key
from veilmatch.shared.projection import Projection
from veilmatch.shared.schemes.base import Scheme

WORD_BITS = 4
WORDS = 4
FILTER = 2**WORD_BITS
_PUBLIC = Key(bytes(32)).derive("bloom binarisation")


class Bloom(Scheme):
    """The key permutes the rows across all strips (Gomez-Barrero and others, 2016)."""

    name = "bloom"

    def choose_length(self, wanted: int | None) -> int:
        length = super().choose_length(wanted)
        if length % FILTER:
            raise InvalidInputError(f"the length of a code of {self.name} must be a multiple of {FILTER}")
        return length

    @cached_property
    def binarisation(self) -> Projection:
        """A public projection, whose signs are the bits.

        An embedding's own signs are too few to survive the filters.
        """
        return Projection(_PUBLIC.draws(), self.dimension, self.length)

    def row_order(self, key: Key) -> Integers:
        return np.asarray(key.draws().permutations(1, self.length // WORDS)[0])

    def offset(self, key: Key) -> int:
        return 0

    def encode(self, vectors: Floats, key: Key) -> Integers:
        rows = (self.binarisation.apply(vectors) > 0).reshape(len(vectors), -1, WORDS)[:, self.row_order(key)]
        strips = rows.reshape(len(vectors), -1, WORD_BITS, WORDS)
        words = (strips << np.arange(WORD_BITS)[:, None]).sum(axis=2) ^ self.offset(key)
        filters = np.zeros((*words.shape[:2], FILTER), np.int64)
        np.put_along_axis(filters, words, 1, axis=2)
        return filters.reshape(len(vectors), self.length)

    def compare(self, templates: Integers, probes: Integers) -> Floats:
        """Returns 1 less the mean of |a xor b| / (|a| + |b|) over the pairs of filters a and b."""
        left, right = (codes.reshape(len(codes), -1, FILTER) for codes in (templates, probes))
        left_weights, right_weights = left.sum(axis=2, keepdims=True), right.sum(axis=2, keepdims=True)
        total = np.zeros((len(left), len(right)))
        for weight in np.unique(left_weights[left_weights > 0]):
            chosen = (left * (left_weights == weight)).reshape(len(left), -1)
            total += chosen.astype(np.float64) @ (2 * right / (right_weights + weight)).reshape(len(right), -1).T
        # The scores are rounded, so that equal ones stay equal in whatever order their terms were added.
        return np.round(total / left.shape[1], 12)


class XorBloom(Bloom):
    """The key is XORed with every word (Rathgeb and others, 2013). It has 16 values, and protects next to nothing."""

    name = "bloom-xor"

    def row_order(self, key: Key) -> Integers:
        return np.arange(self.length // WORDS)

    def offset(self, key: Key) -> int:
        return int(key.draws().integers(FILTER, 1)[0])


SCHEMES = (Bloom, XorBloom)
