"""Finding the one face of a photo, whatever its size, and showing it to a model at the size that suits it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from veilmatch.shared.arrays import Floats
from veilmatch.shared.errors import UnusablePhotoError

Pixels = NDArray[np.uint8]
"""Height × width × RGB."""

SMALLEST_FACE = 40
"""In pixels across. Below this, embeddings of different people grow alike."""
_LARGEST_FACE = 110
"""A wider one is scaled down first, since alignment would skip pixels."""
_FIRST_SIDE, _CLOSE_UP_SIDE, _LAST_SIDE = 640, 112, 2_560


@dataclass(frozen=True, eq=False)
class Face:
    centre: Floats
    width: float
    landmarks: Floats | None = None
    """From a detector that gives them: the eyes, the nose's tip and the mouth's corners, from the viewer's left."""

    def moved(self, shift: Floats, scale: float) -> "Face":
        landmarks = None if self.landmarks is None else self.landmarks * scale + shift
        return Face(self.centre * scale + shift, self.width * scale, landmarks)


@dataclass(frozen=True, eq=False)
class _View:
    """A part of a photo, scaled. It is black where it reaches past the photo's edge."""

    pixels: Pixels
    corner: Floats
    scale: float

    @classmethod
    def of(cls, image: Image.Image, centre: Floats, reach: Floats, scale: float) -> "_View":
        size = np.maximum(np.round(np.array(image.size) * scale), 1)
        first, last = np.round((centre - reach) * scale), np.round((centre + reach) * scale)
        last = np.maximum(last, first + 1)
        start = np.clip(first, 0, size - 1)
        stop = np.clip(last, start + 1, size)
        box = np.concatenate([start / size * image.size, stop / size * image.size])
        part = image.resize(_whole(stop - start), Image.Resampling.BICUBIC, tuple(box.tolist()), reducing_gap=3)
        return cls(np.asarray(part.crop((*_whole(first - start), *_whole(last - start)))), first / scale, scale)


class FaceModel(ABC):
    smallest_found: ClassVar[int]
    """The width in pixels down to which the detector is reliable."""

    @abstractmethod
    def detect(self, pixels: Pixels) -> list[Face]: ...

    @abstractmethod
    def describe(self, pixels: Pixels, face: Face) -> Floats:
        """Align the face, and embed it."""

    def embed(self, image: Image.Image, largest_face: bool) -> Floats:
        for view in self._views(image):
            if faces := self.detect(view.pixels):
                break
        else:
            raise UnusablePhotoError("no face was found; use an upright, well-lit photo from the front")
        face = _the_one([each.moved(view.corner, 1 / view.scale) for each in faces], largest_face)
        scale = min(_LARGEST_FACE / face.width, 1)
        near = view if view.scale == scale else _View.of(image, face.centre, np.full(2, 1.25 * face.width), scale)
        return self.describe(near.pixels, face.moved(-near.corner * near.scale, near.scale))

    def _views(self, image: Image.Image) -> Iterator[_View]:
        """The quick look that serves most photos; one for a face that fills the frame; one for a tiny face."""
        half, side, enough = np.array(image.size) / 2, max(image.size), self.smallest_found / SMALLEST_FACE
        scale = min(_FIRST_SIDE / side, enough)
        yield _View(np.asarray(image), np.zeros(2), 1) if scale == 1 else _View.of(image, half, half, scale)
        yield _View.of(image, half, half + side / 2, _CLOSE_UP_SIDE / side)
        yield _View.of(image, half, half, min(_LAST_SIDE / side, 2.5 * enough))


def _the_one(faces: list[Face], largest_face: bool) -> Face:
    """Faces too small to use, as of passers-by, do not count as others."""
    largest = max(faces, key=lambda face: face.width)
    usable = sum(face.width >= SMALLEST_FACE for face in faces)
    if not usable:
        raise UnusablePhotoError(
            f"the face is too small: {int(largest.width)} pixels across, where {SMALLEST_FACE} are needed; "
            "move closer, or use a larger photo"
        )
    if usable > 1 and not largest_face:
        raise UnusablePhotoError(f"it shows {usable} faces; crop it to one, or ask for the largest (--largest-face)")
    return largest


def _whole(point: Floats) -> tuple[int, int]:
    return int(point[0]), int(point[1])
