"""Names for the array types that cross module boundaries."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.signedinteger[Any]]
Booleans = NDArray[np.bool_]
Codes = NDArray[Any]
"""Whole numbers for every served scheme. One that is only evaluated may have real ones."""
Strings = NDArray[np.str_]
Words = NDArray[np.uint64]
"""The coefficients of ciphertexts."""
