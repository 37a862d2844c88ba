"""What the key holder reads from decrypted products: whether a code is well formed, and its inner products.

A probe is refused unless both of these hold:

- All its lanes are equal, so it is one vector, whichever lane a template lies in.
- Its product with itself shows the right length or, for a code of signs, that every symbol is ±1.

For signs the second check is exact. For scaled vectors it is not a range proof. A vector whose length is right only
modulo the plain modulus passes it in one lane with a chance of at most 2/3, and has to pass in at least 16.

Nothing that involves a template is held against the probe. A template that gives an impossible score matches nobody.
"""

from collections.abc import Iterable

import numpy as np

from veilmatch.shared.arrays import Booleans, Floats, Integers
from veilmatch.shared.encryption.formats import Product, Reading
from veilmatch.shared.encryption.lanes import Layout, centred, length_checks
from veilmatch.shared.errors import Reason, RefusedError

CHECK_TOLERANCE = 0.04
"""Rounding moves an honest length by up to 1%. The other 3% are nine standard deviations of r·probe."""
FORGED = "the probe is not a well-formed encrypted sample"
"""Which check fails, and where, can depend on the key. So all are run, and all share this message."""
_LONGEST_VECTOR = 10_000
"""A squared length beyond this many times the right one is taken for garbage, and not for a scaled embedding."""


class Opener:
    """Reads the products of one query in order. Each form of the probe has its checks first, and then its scores."""

    def __init__(self, layout: Layout) -> None:
        self.well_formed = True
        self._layout = layout
        self._checks: list[Product] = []
        self._scoring = False

    def open(self, product: Product, slots: Integers) -> Floats:
        """Returns the inner product with each template, or NaN if its copies differ. A check has none."""
        if product.reading not in (Reading.SCORES, Reading.COPIES):
            self._checks, self._scoring = [product] if self._scoring else [*self._checks, product], False
            self.well_formed &= bool(_passes(self._layout, product, slots).all())
            return np.empty(0)
        self._require_checks(product)
        self._scoring, sums = True, sums_of(product, slots).astype(np.float64)
        return sums if product.reading is Reading.SCORES else np.where((sums == sums[0]).all(), sums[:1], np.nan)

    def _require_checks(self, scores: Product) -> None:
        def checked(reading: Reading, width: int) -> int:
            kind = (scores.key_id, reading, width)
            return sum(len(each.lanes) for each in self._checks if (each.key_id, each.reading, each.lane_width) == kind)

        lanes = Layout(scores.lane_width, signs=False).lanes
        if self._layout.signs:
            whole = checked(Reading.SQUARES, 1) == lanes * self._layout.width
        else:
            whole = checked(Reading.LENGTHS, scores.lane_width) == lanes * length_checks(lanes)
        if not whole or (lanes > 1 and checked(Reading.LANES, scores.lane_width) != lanes):
            raise RefusedError("the result lacks the checks of its probe", Reason.RESULT_INVALID)


def scores_of(layout: Layout, inner_products: Floats) -> Floats:
    """What no two honest codes could give comes from a malformed template, and reaches no threshold."""
    return np.where(np.abs(inner_products) <= layout.largest_product, inner_products / layout.squared_length, -np.inf)


def judge_templates(
    layout: Layout, count: int, checks: Iterable[tuple[Product, Integers]]
) -> tuple[Booleans, Booleans]:
    """From the decrypted checks of `count` templates, returns which are well formed, and which are merely too long."""
    sound, too_long = np.ones(count, bool), np.ones(count, bool)
    for product, slots in checks:
        passed = _passes(layout, product, slots)
        sound &= passed.reshape(count, -1).all(axis=1)
        if product.reading is Reading.LENGTHS:
            ratios = sums_of(product, slots) / layout.squared_length
            passed = (ratios > 1) & (ratios < _LONGEST_VECTOR)
        too_long &= passed.reshape(count, -1).all(axis=1)
    return sound, too_long & ~sound


def _passes(layout: Layout, check: Product, slots: Integers) -> Booleans:
    """Returns whether each revealed lane passes."""
    if check.reading is Reading.LANES:
        lanes = Layout(check.lane_width, signs=False).cut(slots)
        return np.asarray((lanes == lanes[0]).all(axis=1))
    sums = sums_of(check, slots)
    return (
        sums == 1 if check.reading is Reading.SQUARES else np.abs(sums / layout.squared_length - 1) <= CHECK_TOLERANCE
    )


def sums_of(product: Product, slots: Integers) -> Integers:
    return centred(Layout(product.lane_width, signs=False).cut(slots)[product.lanes].sum(axis=1) - product.mask_sums)
