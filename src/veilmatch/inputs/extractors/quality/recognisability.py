"""What an embedding shows of whether its model recognised anybody.

A model gives much the same embedding to all pictures that it cannot recognise, whatever is wrong with them, and many
models give those a shorter one. Both are learnt from the model itself, on drawings, when it is loaded.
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
_REACH = 1.15
"""A photo is one of the unrecognisable if it is at most this many times as far from them as they are apart."""
_FAULT = "the model cannot tell this face from others; use a sharp, well-lit photo of the whole face, from the front"


class Recognisability:
    def __init__(self, embed: Callable[[NDArray[np.uint8]], Floats], frame: drawing.Frame, by_chance: float) -> None:
        pictures = np.array([drawing.face(*frame.grid()), *drawing.unrecognisable(frame)])
        crops = np.repeat(pictures.round().clip(0, 255).astype(np.uint8)[..., None], 3, axis=3)
        embeddings = np.array([embed(crop) for crop in crops])
        if not (np.isfinite(embeddings).all() and embeddings.any()):
            raise ModelError("the model gives NaN or only zeros; check its file, and its mean and scale")
        spoiled, lengths = unit(embeddings[1:]), np.linalg.norm(embeddings, axis=1)
        apart = 1 - (spoiled @ spoiled.T)[np.triu_indices(len(spoiled), 1)].mean()
        centre = spoiled.mean(axis=0)
        self._nobody = unit(centre)
        # The mean cosine with the spoiled drawings is the cosine with their centre, times the centre's length.
        self._nearest = max(float((1 - _REACH * apart) / np.linalg.norm(centre)), by_chance)
        if self._nearest > 1 - 1e-6:
            raise ModelError("the model gives every picture the same embedding; check its file, and its mean and scale")
        self._plain_length, self._spoiled_length = float(lengths[0]), float(lengths[1:].mean())

    def measures(self, embedding: Floats) -> list[Measure]:
        """The length counts only for a model that shortened the drawing's embedding when it was spoiled."""
        nearness = float(unit(embedding) @ self._nobody)
        found = [Measure(nearness, self._nearest, self._nearest - 0.3 * (1 - self._nearest), _FAULT)]
        if self._spoiled_length < 0.8 * self._plain_length:
            shortest = 0.85 * self._spoiled_length + 0.15 * self._plain_length
            found.append(Measure(float(np.linalg.norm(embedding)), shortest, self._plain_length, _FAULT))
        return found
