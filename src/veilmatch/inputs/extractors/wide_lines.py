"""Finger veins by the Wide Line Detector (Huang and others, 2010). The finger lies from left to right."""

import numpy as np
from PIL import Image
from scipy import ndimage

from veilmatch.shared import limits
from veilmatch.shared.arrays import Booleans, Floats
from veilmatch.shared.errors import UnusablePhotoError

SCALE = 0.24
_RADIUS, _GREY_LEVELS, _MOST_ALIKE = 5, 1, 41
_FEWEST_ROWS = 2 * _RADIUS + 2


def wide_lines(grey: Floats) -> Booleans:
    """A pixel is vein if few pixels around it are as dark as it."""
    padded, (height, width) = np.pad(grey, _RADIUS, mode="edge"), grey.shape
    alike = sum(
        padded[down : down + height, right : right + width] - grey <= _GREY_LEVELS
        for down, right in np.ndindex(2 * _RADIUS + 1, 2 * _RADIUS + 1)
        if np.hypot(down - _RADIUS, right - _RADIUS) <= _RADIUS
    )
    return np.asarray(alike <= _MOST_ALIKE)


def finger_mask(grey: Floats) -> Booleans:
    """In each column, what lies between the steepest rise of the upper half and the steepest fall of the lower.

    A side with no dark background, as in an image that was cropped to the finger, is kept whole.
    """
    slope, middle = ndimage.gaussian_filter(grey, (1, 3), order=(1, 0)), len(grey) // 2
    top, bottom = slope[:middle].argmax(axis=0), middle + slope[middle:].argmin(axis=0)
    rows, dark = np.arange(len(grey))[:, None], 0.6 * np.median(grey[middle])
    # A pixel on the edge itself is darker than most around it, and would pass for a vein.
    above, below = rows <= top + 1, rows >= bottom - 1
    return np.asarray(~(above & (np.median(grey[above]) < dark)) & ~(below & (np.median(grey[below]) < dark)))


class WideLineDetector:
    def embed(self, image: Image.Image, largest_face: bool) -> Floats:
        """The map of veins, row by row, as 0 and 1."""
        width, height = (int(side * SCALE) for side in image.size)
        if min(width, height) < _FEWEST_ROWS or width * height > limits.DIMENSIONS[-1]:
            raise UnusablePhotoError(
                f"it has {image.width:,} × {image.height:,} pixels; wld takes at least {_FEWEST_ROWS / SCALE:.0f} a "
                f"side and at most {limits.DIMENSIONS[-1] / SCALE**2:,.0f} in all, so scale every image alike"
            )
        grey = np.asarray(image.convert("L").resize((width, height), Image.Resampling.BILINEAR), np.float64)
        veins = wide_lines(grey) & finger_mask(grey)
        if not veins.any():
            raise UnusablePhotoError("no veins were found; use a near-infrared image of a finger on a dark background")
        return veins.ravel().astype(np.float64)
