"""Finger veins by the Wide Line Detector (Huang and others, 2010). The finger lies from left to right."""

import numpy as np
from PIL import Image
from scipy import ndimage, stats

from veilmatch.inputs.extractors.base import Acquired, Effort
from veilmatch.shared import limits
from veilmatch.shared.arrays import Booleans, Floats, Integers
from veilmatch.shared.errors import UnusablePhotoError

SCALE = 0.24
_RADIUS, _GREY_LEVELS, _MOST_ALIKE = 5, 1, 41
_FEWEST_ROWS = 2 * _RADIUS + 2
_SEARCHED_SIZE, _ALIGNED_SIZE = (160, 120), (64, 32)
_MARGIN = 0.08
"""The share of the finger's width that is left out at each edge, where light leaks around it."""
_NO_VEINS = "no veins were found; use a near-infrared image of a finger on a dark background"


def wide_lines(grey: Floats) -> Booleans:
    """A pixel is vein if few pixels around it are as dark as it."""
    padded, (height, width) = np.pad(grey, _RADIUS, mode="edge"), grey.shape
    alike = sum(
        padded[down : down + height, right : right + width] - grey <= _GREY_LEVELS
        for down, right in np.ndindex(2 * _RADIUS + 1, 2 * _RADIUS + 1)
        if np.hypot(down - _RADIUS, right - _RADIUS) <= _RADIUS
    )
    return np.asarray(alike <= _MOST_ALIKE)


def _edges(grey: Floats) -> tuple[Integers, Integers]:
    """Returns, for each column, the rows of the upper half's steepest rise and the lower half's steepest fall."""
    slope, middle = ndimage.gaussian_filter(grey, (1, 3), order=(1, 0)), len(grey) // 2
    return slope[:middle].argmax(axis=0), middle + slope[middle:].argmin(axis=0)


def finger_mask(grey: Floats) -> Booleans:
    """Returns what lies between the edges. A side with no dark background, as in a cropped image, is kept whole."""
    top, bottom = _edges(grey)
    rows, dark = np.arange(len(grey))[:, None], 0.6 * np.median(grey[len(grey) // 2])
    # A pixel on the edge itself is darker than most around it, and would pass for a vein.
    above, below = rows <= top + 1, rows >= bottom - 1
    return np.asarray(~(above & (np.median(grey[above]) < dark)) & ~(below & (np.median(grey[below]) < dark)))


def straightened(grey: Floats) -> Floats:
    """Fits a line to each edge of the finger, and stretches what lies between them to a rectangle.

    That undoes a shift across the sensor, a tilt, and a change of distance. The fit is by repeated medians, because
    parts of the sensor pass for an edge in some columns.
    """
    columns = np.arange(grey.shape[1])
    fits = [stats.siegelslopes(edge[::4], columns[::4]) for edge in _edges(grey)]
    top, bottom = np.array([fit.intercept + fit.slope * columns for fit in fits], np.float64)
    if not _are_edges(grey, top, bottom):
        raise UnusablePhotoError("the finger's edges were not found; it must lie from left to right, with both in view")
    rows = top + np.linspace(_MARGIN, 1 - _MARGIN, 2 * _ALIGNED_SIZE[1])[:, None] * (bottom - top)
    return _scaled(Image.fromarray(_along(grey, rows).astype(np.float32)), _ALIGNED_SIZE)


def _are_edges(grey: Floats, top: Floats, bottom: Floats) -> bool:
    """In most columns, the background just outside each line must be clearly darker than the finger just inside."""
    steps = np.arange(1, 7)[:, None]
    for line, inward in ((top, steps), (bottom, -steps)):
        outside, inside = _along(grey, line - inward).min(axis=0), _along(grey, line + inward).max(axis=0)
        if np.median(outside - 0.7 * inside) >= 0:
            return False
    return True


def _along(grey: Floats, rows: Floats) -> Floats:
    """Returns the grey level at these fractional rows, which are given for each column."""
    places = np.broadcast_arrays(rows, np.arange(grey.shape[1]))
    return np.asarray(ndimage.map_coordinates(grey, places, order=1, mode="nearest"), np.float64)


def _scaled(grey: Image.Image, size: tuple[int, int]) -> Floats:
    return np.asarray(grey.resize(size, Image.Resampling.BILINEAR), np.float64)


class WideLineDetector:
    def embed(self, image: Image.Image, largest_face: bool, effort: Effort) -> Acquired:
        """The embedding is the map of veins, row by row, as 0 and 1."""
        width, height = (int(side * SCALE) for side in image.size)
        if min(width, height) < _FEWEST_ROWS or width * height > limits.DIMENSIONS[-1]:
            raise UnusablePhotoError(
                f"it has {image.width:,} × {image.height:,} pixels; wld takes at least {_FEWEST_ROWS / SCALE:.0f} a "
                f"side and at most {limits.DIMENSIONS[-1] / SCALE**2:,.0f} in all, so scale every image alike"
            )
        grey = _scaled(image.convert("L"), (width, height))
        veins = wide_lines(grey) & finger_mask(grey)
        if not veins.any():
            raise UnusablePhotoError(_NO_VEINS)
        return Acquired(veins.ravel().astype(np.float64))


class AlignedWideLineDetector:
    def embed(self, image: Image.Image, largest_face: bool, effort: Effort) -> Acquired:
        """The embedding is the straightened finger's map of veins, blurred so that a vein may move by a pixel."""
        veins = wide_lines(straightened(_scaled(image.convert("L"), _SEARCHED_SIZE)))
        if not veins.any():
            raise UnusablePhotoError(_NO_VEINS)
        return Acquired(ndimage.gaussian_filter(veins.astype(np.float64), 1).ravel())
