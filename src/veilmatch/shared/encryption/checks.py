"""What the key holder reads from decrypted products: whether the probe is well formed, and its inner products.

A probe is refused unless all of these hold:

- Its product with itself shows the right length in every lane or, for a code of signs, that every symbol is ±1.
- No inner product is larger than two honest codes could give.
- Where every lane holds the same template, every lane gives the same inner product, so a forger has to get past
  the first check in all of them.

For signs the first check is exact. For scaled vectors it is not a range proof: see docs/threat-model.md.
"""

import numpy as np

from veilmatch.shared.arrays import Integers
from veilmatch.shared.encryption.formats import Product, Reading
from veilmatch.shared.encryption.lanes import Layout, centred
from veilmatch.shared.errors import Reason, RefusedError

CHECK_TOLERANCE = 0.04
"""Rounding moves an honest length by up to 1%. The other 3% are nine standard deviations of r·probe."""
FORGED = "the probe is not a well-formed encrypted sample"
"""Which check fails, and where, depends on the key and the templates. So all are run, and all share this message."""


class Opener:
    """Reads the products of one query in order. Each form of the probe has its checks first, and then its scores."""

    def __init__(self, layout: Layout) -> None:
        self.well_formed = True
        self._layout = layout
        self._checks: list[Product] = []
        self._scoring = False

    def open(self, product: Product, slots: Integers) -> Integers:
        """Returns the inner products with templates, of which a check has none. `slots` is the decrypted product."""
        lanes = Layout(product.lane_width, signs=False).cut(slots)
        sums = centred(lanes[product.lanes].sum(axis=1) - product.mask_sums)
        if product.reading in (Reading.LENGTHS, Reading.SQUARES):
            self._checks, self._scoring = [product] if self._scoring else [*self._checks, product], False
            lengths = np.abs(sums / self._layout.squared_length - 1) <= CHECK_TOLERANCE
            self.well_formed &= bool((lengths if product.reading is Reading.LENGTHS else sums == 1).all())
            return sums[:0]
        self._require_checks(product)
        self._scoring, scores = True, sums[:1] if product.reading is Reading.COPIES else sums
        self.well_formed &= bool(((np.abs(sums) <= self._layout.largest_product) & (sums == scores)).all())
        return scores

    def _require_checks(self, scores: Product) -> None:
        lanes, signs = Layout(scores.lane_width, signs=False).lanes, self._layout.signs
        kind = (Reading.SQUARES, 1) if signs else (Reading.LENGTHS, scores.lane_width)
        own = [each for each in self._checks if (each.key_id, each.reading, each.lane_width) == (scores.key_id, *kind)]
        if sum(len(each.lanes) for each in own) != lanes * (self._layout.width if signs else 1):
            raise RefusedError("the result lacks the checks of its probe", Reason.RESULT_INVALID)
