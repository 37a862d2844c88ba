"""What the key holder reads from decrypted products: their lanes' sums, and whether each code has the right length.

For signs the check is exact. For scaled vectors it is not a range proof: a vector whose length is right only modulo the
plain modulus passes one check with a chance of at most 2/3, and has to pass all of them.
"""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from veilmatch.shared.arrays import Integers
from veilmatch.shared.encryption.formats import PLAIN_MODULUS, Product, Reading
from veilmatch.shared.encryption.lanes import Arrangement, centred, lane_sums
from veilmatch.shared.errors import Reason, RefusedError
from veilmatch.v1.common_pb2 import FAULT_MALFORMED, FAULT_TOO_LONG, Fault

CHECK_TOLERANCE = 0.04
"""Rounding moves an honest length by up to 1%. The other 3% allow for nine standard deviations of r · code."""
_LONGEST_VECTOR = 256
"""A squared length beyond this many times the right one is taken for garbage, and not for a scaled embedding."""


def checks_needed(arrangement: Arrangement, *, enrolling: bool) -> int:
    """Returns how many times each code's length must be checked.

    A forged probe would work once but a forged template for good, so templates get more checks. Bulk enrolments do not,
    because there each further check costs too much.
    """
    return 64 if enrolling and not arrangement.rotations else 16


def sums_of(product: Product, slots: Integers) -> Integers:
    """Returns the sum of each revealed lane without its mask, from 0 to the plain modulus."""
    return np.asarray((lane_sums(slots, product.lane_width)[product.lanes] - product.mask_sums) % PLAIN_MODULUS)


class Tally:
    """Counts the checks of each code under each key, and notes those that fail."""

    def __init__(self, arrangement: Arrangement, *, enrolling: bool) -> None:
        self._layout, count = arrangement.layout, arrangement.count
        self._needed = self._layout.width if self._layout.signs else checks_needed(arrangement, enrolling=enrolling)
        self._made: dict[bytes, Integers] = defaultdict(lambda: np.zeros(count, np.int64))
        self._failed, self._garbage = np.zeros((2, count), bool)

    def add(self, check: Product, sums: Integers) -> None:
        ratios = centred(sums) / self._layout.squared_length
        passed = sums == 1 if check.reading is Reading.SQUARES else np.abs(ratios - 1) <= CHECK_TOLERANCE
        self._failed[check.codes[~passed]] = True
        self._garbage[check.codes[(ratios < 1) | (ratios > _LONGEST_VECTOR) | self._layout.signs]] = True
        self._made[check.key_id] += np.bincount(check.codes, minlength=len(self._failed))

    def faults(self, key_ids: Iterable[bytes]) -> dict[int, Fault.ValueType]:
        """Returns what is wrong with each code that failed, by its number."""
        if any((self._made[key_id] < self._needed).any() for key_id in key_ids):
            raise RefusedError("the result lacks some checks of a length", Reason.RESULT_INVALID)
        failed = np.flatnonzero(self._failed).tolist()
        return {code: FAULT_MALFORMED if self._garbage[code] else FAULT_TOO_LONG for code in failed}
