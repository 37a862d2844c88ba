"""What an embedding shows of whether its model recognised anybody.

A model gives much the same embedding to all pictures that it cannot recognise, whatever is wrong with them, and many
models give those a shorter one. Both are learnt from the model itself, on drawings, when it is loaded. With its eyes
hidden, a masked face is such a picture, whatever the mask is like, and a bare face is not. A wide lens moves
all faces' embeddings one way, and the drawing's too.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from veilmatch.inputs.extractors.quality import drawing
from veilmatch.inputs.extractors.quality.measure import Measure
from veilmatch.shared.arrays import Floats
from veilmatch.shared.errors import ModelError
from veilmatch.shared.vectors import unit

BY_CHANCE = 0.22
"""A good photo can have a cosine of up to this with any direction, so no model's limit is lower."""
BULGED = 0.36
"""Under one good photo in 1,000 has this cosine with the way that a wide lens moves an embedding."""
_REACH = 1.15
"""A photo is one of the unrecognisable if it is at most this many times as far from them as they are apart."""
_STEP = 0.3
"""A good photo is this much farther from them than the limit, and a bare lower face can be as much nearer."""
_FAULT = "the model cannot tell this face from others; use a sharp, well-lit photo of the whole face, from the front"
_COVERED = "the model finds nothing in the lower face; take off any mask or scarf, and face the camera in even light"
_DISTORTED = "the face bulges, as through a wide lens from close by; step back, or use another camera"
_NOSE = 0.35
"""How far below the eyes, in eye distances, a mask may begin."""


class Recognisability:
    def __init__(
        self, embed: Callable[[NDArray[np.uint8]], Floats], frame: drawing.Frame, by_chance: float, bulged: float
    ) -> None:
        crops = [_crop(each) for each in (drawing.face(*frame.grid()), *drawing.unrecognisable(frame))]
        self._embed, self._upper = embed, frame.grid()[1][..., None] < _NOSE
        whole, lower = np.array([embed(crop) for crop in crops]), np.array(list(map(self._lower_face, crops[1:])))
        if not (np.isfinite(whole).all() and whole.any()):
            raise ModelError("the model gives NaN or only zeros; check its file, and its mean and scale")
        self._nobody = centre, limit = _surroundings(unit(whole[1:]), by_chance)
        # A bold print on a mask moves it away from the drawings' lower halves, but not from the whole drawings.
        self._masked = _surroundings(lower, by_chance), (centre, limit + _STEP * (1 - limit))
        lengths = np.linalg.norm(whole, axis=1)
        self._plain_length, self._spoiled_length = float(lengths[0]), float(lengths[1:].mean())
        wide, narrow = (unit(embed(_crop(drawing.through_lens(frame, each)))) for each in (0.2, -0.1))
        self._bulge, self._bulged = unit(wide - narrow), bulged

    def measures(self, crop: NDArray[np.uint8], embedding: Floats) -> list[Measure]:
        """The length counts only for a model that shortened the drawing's embedding when it was spoiled."""
        lower = self._lower_face(crop)
        found = [_nearness(lower, *each, _COVERED) for each in self._masked]
        found.append(_nearness(unit(embedding), *self._nobody, _FAULT))
        if self._spoiled_length < 0.8 * self._plain_length:
            found.append(Measure(float(np.linalg.norm(embedding)), self._spoiled_length, self._plain_length, _FAULT))
        return [*found, Measure(float(unit(embedding) @ self._bulge), self._bulged, self._bulged / 2, _DISTORTED)]

    def _lower_face(self, crop: NDArray[np.uint8]) -> Floats:
        return unit(self._embed(np.where(self._upper, np.uint8(128), crop)))


def _crop(grey: Floats) -> NDArray[np.uint8]:
    return np.repeat(grey.round().clip(0, 255).astype(np.uint8)[..., None], 3, axis=2)


def _surroundings(spoiled: Floats, by_chance: float) -> tuple[Floats, float]:
    """Returns the centre of these unit embeddings, and the cosine with it from which another counts as one of them."""
    apart, centre = 1 - (spoiled @ spoiled.T)[np.triu_indices(len(spoiled), 1)].mean(), spoiled.mean(axis=0)
    # The mean cosine with the spoiled drawings is the cosine with their centre, times the centre's length.
    if (limit := max(float((1 - _REACH * apart) / np.linalg.norm(centre)), by_chance)) > 1 - 1e-6:
        raise ModelError("the model gives every picture the same embedding; check its file, and its mean and scale")
    return unit(centre), limit


def _nearness(embedding: Floats, centre: Floats, limit: float, fault: str) -> Measure:
    return Measure(float(embedding @ centre), limit, limit - _STEP * (1 - limit), fault)
