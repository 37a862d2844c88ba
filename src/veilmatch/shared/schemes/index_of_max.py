"""`iom-grp` and `iom-urp`: each symbol says which of several keyed values is largest (Jin and others, 2018)."""

from collections.abc import Iterator

import numpy as np

from veilmatch.shared.arrays import Floats, Integers
from veilmatch.shared.keys import Key
from veilmatch.shared.schemes.base import Scheme

_SYMBOLS_AT_ONCE = 50


def _batches(length: int) -> list[int]:
    return [min(_SYMBOLS_AT_ONCE, length - start) for start in range(0, length, _SYMBOLS_AT_ONCE)]


class GaussianProjections(Scheme):
    """The values are 16 Gaussian projections."""

    name = "iom-grp"
    alphabet = 16
    default_length = 300

    def directions(self, key: Key) -> Iterator[Floats]:
        """Yields the directions for a few symbols at a time, with the shape symbols × alphabet × dimension."""
        draws = key.draws()
        return (draws.normals(count, self.alphabet, self.dimension) for count in _batches(self.length))

    def encode(self, vectors: Floats, key: Key) -> Integers:
        return np.hstack([np.tensordot(vectors, each, (1, 2)).argmax(axis=2) for each in self.directions(key)])


class RandomPermutations(Scheme):
    """The values are the first 100 entries of the product of two permuted copies, so x and −x have one code."""

    name = "iom-urp"
    alphabet = 100
    default_length = 600

    def factors(self, key: Key) -> Iterator[Integers]:
        """Yields the two coordinates that are multiplied for each value, with the shape symbols × 2 × values."""
        draws = key.draws()
        for count in _batches(self.length):
            yield draws.permutations(2 * count, self.dimension).reshape(count, 2, -1)[:, :, : self.alphabet]

    def encode(self, vectors: Floats, key: Key) -> Integers:
        return np.hstack(
            [
                (vectors.take(each[:, 0], axis=1) * vectors.take(each[:, 1], axis=1)).argmax(axis=2)
                for each in self.factors(key)
            ]
        )


SCHEMES = (GaussianProjections, RandomPermutations)
