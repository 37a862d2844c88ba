"""`he` and `he-bfv`: the embedding itself, rounded to integers and encrypted. The score is its cosine."""

import numpy as np

from veilmatch.shared.arrays import Floats, Integers
from veilmatch.shared.encryption.formats import SLOTS, Suite
from veilmatch.shared.encryption.lanes import SCALE, Layout
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.keys import Key
from veilmatch.shared.schemes.base import Scheme, inner_products


def quantise(vectors: Floats) -> Integers:
    """Scales unit vectors and rounds them, keeping each squared length within 0.5% of `SCALE` squared.

    Rounding to the nearest integer can miss that by 20% when many entries are alike. So round every entry
    towards zero, then away from zero in the order of their remainders, as far as comes closest to the length.
    Of equal remainders the first goes first, so that a device in another language gets the same integers.
    """
    magnitudes = np.abs(vectors) * SCALE
    rounded = np.floor(magnitudes).astype(np.int64)
    order = np.argsort(rounded - magnitudes, axis=1, kind="stable")
    gains = np.take_along_axis(2 * rounded + 1, order, axis=1)
    shortfall = SCALE**2 - (rounded**2).sum(axis=1, keepdims=True)
    worth_taking = np.cumsum(gains, axis=1) - gains / 2 < shortfall
    rounded[np.arange(len(rounded))[:, None], order] += worth_taking
    return np.asarray(np.where(vectors < 0, -rounded, rounded))


class Quantised(Scheme):
    name = "he"
    keyed = False
    suite = Suite.BGV

    def choose_length(self, wanted: int | None) -> int:
        if self.dimension > SLOTS:
            raise InvalidInputError(
                f"{self.name} takes at most {SLOTS:,} dimensions, not {self.dimension:,}; "
                "reduce them, or use a hashed scheme"
            )
        if wanted not in (None, self.dimension):
            raise InvalidInputError(f"the length of a code of {self.name} is its dimension, and cannot be set")
        return self.dimension

    def encode(self, vectors: Floats, key: Key) -> Integers:
        return quantise(vectors)

    def compare(self, templates: Integers, probes: Integers) -> Floats:
        return inner_products(templates, probes) / SCALE**2

    @property
    def layout(self) -> Layout:
        return Layout(self.length, signs=False)


class QuantisedBfv(Quantised):
    name = "he-bfv"
    suite = Suite.BFV


SCHEMES = (Quantised, QuantisedBfv)
