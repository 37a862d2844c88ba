"""Names for the array types that cross module boundaries."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.signedinteger[Any]]
Booleans = NDArray[np.bool_]
Codes = NDArray[Any]
"""Every served scheme has codes of whole numbers. A scheme that is only evaluated may have real numbers."""
Strings = NDArray[np.str_]
Words = NDArray[np.uint64]
"""The coefficients of ciphertexts."""
