"""What the pixels of an aligned face show of its quality. These measures are the same for every model."""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from veilmatch.inputs.extractors.quality import drawing
from veilmatch.inputs.extractors.quality.measure import Measure
from veilmatch.shared.arrays import Floats

_PATCH = drawing.Frame(64, eye_height=0.25, eye_distance=0.5)
"""The face from above the brows to below the mouth."""
_INNER = np.s_[4:60, 8:56]
"""The inner face, which holds no background."""
_EYES = (np.s_[10:22, 9:23], np.s_[10:22, 41:55])
_DIRECTIONS = {(0, 1): 1.0, (1, 0): 1.1, (1, 1): 1.25, (1, -1): 1.25}
"""Steps down and across, each with the relative sharpness that a face has in that direction."""
_TINY = 1e-9

_smoothing = cache(drawing.smoothing)


def patch_of(crop: NDArray[np.uint8], frame: drawing.Frame) -> Floats:
    """Returns the grey patch on which every measure is taken, whatever the model's own framing."""
    middle, eyes, apart = frame.size * np.array([0.5, frame.eye_height, frame.eye_distance])
    box = (middle - apart, eyes - apart / 2, middle + apart, eyes + 1.5 * apart)
    grey = Image.fromarray(crop).convert("F")
    return np.asarray(grey.resize((_PATCH.size, _PATCH.size), Image.Resampling.BILINEAR, box), np.float64)


def likeness(patch: Floats) -> float:
    """Returns how well light and shade correlate with those of an upright face. It is about 0 for a turned one."""
    return float(_shading(patch) @ _drawn_shading())


def measures(patch: Floats) -> list[Measure]:
    """Causes come before their effects, so that the first measure that fails names what is wrong."""
    darkest, lightest = np.percentile(patch[_INNER], [5, 95])
    contrast, smooth = lightest - darkest + 1, _blurred(patch, 0.7)
    noise = np.median(np.abs(_curvature(patch, 0, 1) + _curvature(patch, 1, 0))) / contrast
    features = (_blurred(patch, 1) - _blurred(patch, 2.5)) / contrast
    eye = min(_spread(features[each]) for each in _EYES)
    faint = "too dark; add light" if lightest < 96 else "washed out; avoid glare, haze and light from behind"
    blank = (
        "the face is overexposed; use less light"
        if lightest >= 250
        else "parts of the face are blank, as if covered, cut off, pixelated or heavily compressed; "
        "show the whole face, and use the original photo"
    )
    return [
        Measure(contrast, 28, 110, f"the face is {faint}"),
        Measure(noise, 0.13, 0.055, "the face is too noisy; add light, or use a better camera"),
        Measure(sharpness(patch), 0.09, 0.13, "the face is blurred or enlarged; hold still, focus, and move closer"),
        Measure(_edges(smooth), 1.35, 1.75, "the face shows more grain than detail; add light, and focus"),
        Measure(_texture(patch), 0.14, 0.36, blank),
        Measure(eye, 0.011, 0.057, "an eye cannot be seen; take off dark glasses, and face the camera"),
        Measure(_twist(smooth), 0.255, 0.345, "the face is pixelated or streaked; hold still, and use the original"),
        Measure(likeness(patch), -0.1, 0.55, "it does not look like a face; face the camera in even light"),
    ]


def sharpness(patch: Floats) -> float:
    """Compares fine detail with coarse, in the direction where there is least, so that a shaken photo fails too."""
    smooth = _blurred(patch, 0.7)
    return min(
        _rms(_curvature(smooth, down, across)) / _rms(_curvature(smooth, 4 * down, 4 * across)) / relative
        for (down, across), relative in _DIRECTIONS.items()
    )


def _edges(smooth: Floats) -> float:
    """A face's detail lies in a few edges. Noise, which makes a blurred photo measure as sharp, is spread evenly."""
    detail = np.abs(_curvature(smooth, 0, 1)) + np.abs(_curvature(smooth, 1, 0))
    return _rms(detail) / (float(np.median(detail)) + _TINY)


def _texture(patch: Floats) -> float:
    """Skin is never quite flat, so this falls to 0 if a fifth of the face is."""
    slopes = np.hypot(np.diff(patch, axis=0)[_INNER], np.diff(patch, axis=1)[_INNER])
    return float(np.percentile(slopes, 20) / (slopes.mean() + _TINY))


def _twist(smooth: Floats) -> float:
    """Blocks and streaks vary along the rows or along the columns, but seldom along both at once."""
    both = _rms(np.diff(np.diff(smooth, axis=0), axis=1)[_INNER])
    return both / float(np.hypot(_rms(_curvature(smooth, 0, 1)), _rms(_curvature(smooth, 1, 0))))


def _blurred(patch: Floats, sigma: float) -> Floats:
    matrix = _smoothing(_PATCH.size, sigma)
    return matrix @ patch @ matrix.T


def _curvature(patch: Floats, down: int, across: int) -> Floats:
    """Returns the second difference over this step, for each pixel of the inner face."""
    rows, columns = _INNER
    before, here, after = (
        patch[rows.start + k * down : rows.stop + k * down, columns.start + k * across : columns.stop + k * across]
        for k in (-1, 0, 1)
    )
    return before - 2 * here + after


def _rms(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2))) + _TINY


def _spread(values: Floats) -> float:
    """The median absolute deviation, which the edge of a pair of glasses does not raise."""
    return float(np.median(np.abs(values - np.median(values))))


def _shading(patch: Floats) -> Floats:
    """Returns the coarse features at an even contrast, as a vector of mean 0 and length 1."""
    band = _blurred(patch, 3) - _blurred(patch, 8)
    even = (band / (np.sqrt(_blurred(band**2, 8)) + 2))[_INNER].ravel()
    even -= even.mean()
    return np.asarray(even / (np.linalg.norm(even) + _TINY))


@cache
def _drawn_shading() -> Floats:
    return _shading(drawing.face(*_PATCH.grid()))
