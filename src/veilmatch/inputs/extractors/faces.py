"""Finding the one face of a photo, whatever its size and turn, and showing it to a model at the size that suits it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from veilmatch.inputs.extractors.base import Acquired, Effort
from veilmatch.inputs.extractors.quality import defects
from veilmatch.inputs.extractors.quality.drawing import Frame
from veilmatch.inputs.extractors.quality.recognisability import BULGED, BY_CHANCE, Recognisability
from veilmatch.shared.arrays import Floats
from veilmatch.shared.errors import UnusablePhotoError

T = TypeVar("T")
Pixels = NDArray[np.uint8]
"""An image, as height × width × RGB."""

SMALLEST_FACE = 40
"""The least width of a face, in pixels. Below this, embeddings of different people grow alike."""
_LARGEST_FACE = 110
"""A wider one is scaled down first, since alignment would skip pixels."""
FIRST_SIDE, _CLOSE_UP_SIDE = 640, 112
_FLAT = 3
"""A photo whose patches all lie within this many levels of each other shows nothing, and is not searched."""
_TINY_FACES = 2.5
"""How far a photo without a usable face is enlarged, so that the error can say that its face is too small."""
_UPRIGHT = 0.2
"""The likeness to an upright face that most upright faces exceed, and that few turned ones reach."""
_CONVINCING = 0.6
"""The sum of likeness and quality from which a good face is taken to be upright, so that no turn is tried."""
_FAR_SMALLER, _FAR_SOFTER, _BLURRED = 0.5, 0.75, 0.1
"""A bystander has under these shares of the main face's width or sharpness. The last is a sharpness itself."""
_MOST_COMPARED = 4
_TURNS = (Image.Transpose.ROTATE_90, Image.Transpose.ROTATE_180, Image.Transpose.ROTATE_270)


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


@dataclass(frozen=True, eq=False)
class _Sighting:
    """The faces that count in one turn of a photo, from the largest down, and the first of them, aligned."""

    faces: list[Face]
    crop: Pixels
    patch: Floats
    likeness: float


class Pool(Generic[T]):
    """A detector keeps state during a call, so each thread borrows one. There are as many as were needed at once."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._idle = [make()]

    @contextmanager
    def borrowed(self, *, take_back: bool = True) -> Iterator[T]:
        try:
            one = self._idle.pop()
        except IndexError:
            one = self._make()
        try:
            yield one
        finally:
            if take_back:
                self._idle.append(one)


class FaceModel(ABC):
    """Threads can call it at the same time."""

    smallest_found: ClassVar[int]
    """The width in pixels down to which the detector is reliable."""

    def __init__(self, frame: Frame, by_chance: float = BY_CHANCE, bulged: float = BULGED) -> None:
        """`frame` is that of the model's crops. Call this last, because it runs `describe`."""
        self._frame = frame
        self._recognisability = Recognisability(self.describe, frame, by_chance, bulged)

    @abstractmethod
    def detect(self, pixels: Pixels) -> list[Face]: ...

    @abstractmethod
    def crop(self, pixels: Pixels, face: Face) -> Pixels:
        """Returns the face, aligned as the model was trained."""

    @abstractmethod
    def describe(self, crop: Pixels) -> Floats: ...

    def embed(self, image: Image.Image, largest_face: bool, effort: Effort) -> Acquired:
        turns = [] if _is_flat(image) else list(self._plausible_turns(image, effort.searched_side))
        if not turns:
            raise UnusablePhotoError("no face was found; use a sharp, well-lit photo of the whole face, from the front")
        seen, acquired = max(turns, key=lambda turn: _rank(*turn))
        if (width := seen.faces[0].width) < SMALLEST_FACE:
            raise UnusablePhotoError(
                f"the face is too small: {int(width)} pixels across, where {SMALLEST_FACE} are needed; move closer, "
                "or use a larger photo"
            )
        if (count := len(seen.faces)) > 1 and not largest_face:
            raise UnusablePhotoError(f"it shows {count} faces; crop it to one, or ask for the largest (--largest-face)")
        return acquired

    def _plausible_turns(self, image: Image.Image, last_side: int) -> Iterator[tuple[_Sighting, Acquired]]:
        """Yields the photo as it lies and, unless that is plainly upright, each turn that looks upright.

        A detector also finds faces that are upside down, and takes the chin for the forehead.
        """
        least, side, enough = _UPRIGHT, max(image.size), self.smallest_found / SMALLEST_FACE
        half = last_side / 2 / side
        if seen := self._sighting(image, max(min(2 * half, enough), min(half, _TINY_FACES * enough))):
            yield seen, (acquired := self._judged(seen))
            if seen.likeness >= _UPRIGHT and _rank(seen, acquired) >= (True, _CONVINCING):
                return
            if acquired.fault:  # A poor photo must not slip through in a turn that is merely different.
                least = max(least, seen.likeness)
        for turn in _TURNS:
            if (seen := self._sighting(image.transpose(turn), min(half, enough))) and seen.likeness > least:
                yield seen, self._judged(seen)

    def _judged(self, seen: _Sighting) -> Acquired:
        vector = self.describe(seen.crop)
        measures = defects.measures(seen.patch) + self._recognisability.measures(seen.crop, vector)
        fault = next((each.fault for each in measures if each.quality < 0), "")
        return Acquired(vector, float(min(each.quality for each in measures)), fault)

    def _sighting(self, image: Image.Image, closest: float) -> _Sighting | None:
        for view in self._views(image, closest):
            if found := self.detect(view.pixels):
                break
        else:
            return None
        faces = sorted((each.moved(view.corner, 1 / view.scale) for each in found), key=lambda each: -each.width)
        faces[1:] = [each for each in faces[1:] if each.width >= max(SMALLEST_FACE, _FAR_SMALLER * faces[0].width)]
        crops = [self._aligned(image, each, view) for each in faces[:_MOST_COMPARED]]
        patches, counted = [defects.patch_of(each, self._frame) for each in crops], list(range(len(faces)))
        if len(faces) == len(crops) > 1:
            sharpness = np.array(list(map(defects.sharpness, patches)))
            # A blurred face that is plainly the nearest may be the one that is meant, so it still counts.
            least, near = min(_FAR_SOFTER * sharpness.max(), _BLURRED), 1.25 * faces[sharpness.argmax()].width
            counted = [each for each in counted if sharpness[each] >= least or faces[each].width > near]
        main = counted[0]
        return _Sighting([faces[each] for each in counted], crops[main], patches[main], defects.likeness(patches[main]))

    def _aligned(self, image: Image.Image, face: Face, view: _View) -> Pixels:
        scale = min(_LARGEST_FACE / face.width, 1)
        if view.scale != scale:
            view = _View.of(image, face.centre, np.full(2, 1.25 * face.width), scale)
        return self.crop(view.pixels, face.moved(-view.corner * view.scale, view.scale))

    def _views(self, image: Image.Image, closest: float) -> Iterator[_View]:
        """Yields the quick look that serves most photos, one for a face that fills the frame, and one at that scale."""
        half, side, enough = np.array(image.size) / 2, max(image.size), self.smallest_found / SMALLEST_FACE
        scale = min(FIRST_SIDE / side, enough)
        yield _View(np.asarray(image), np.zeros(2), 1) if scale == 1 else _View.of(image, half, half, scale)
        yield _View.of(image, half, half + side / 2, _CLOSE_UP_SIDE / side)
        if closest > scale:
            yield _View.of(image, half, half, closest)


def _is_flat(image: Image.Image) -> bool:
    patches = np.asarray(image.reduce(min(max(max(image.size) // 160, 1), SMALLEST_FACE // 2)).convert("L"))
    return bool(np.ptp(patches) <= _FLAT)


def _rank(seen: _Sighting, acquired: Acquired) -> tuple[bool, float]:
    """A good face beats a poor one. Of poor ones, the most upright gives the error that fits the photo."""
    return not acquired.fault, seen.likeness + max(acquired.quality, 0)


def _whole(point: Floats) -> tuple[int, int]:
    return int(point[0]), int(point[1])
