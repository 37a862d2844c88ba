"""An extractor as the SDK offers it."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

import numpy as np

from veilmatch.inputs.extractors.base import (
    Acquired,
    Effort,
    Model,
    Photo,
    Recipe,
    as_path,
    is_data_url,
    needing_libraries,
)
from veilmatch.inputs.extractors.recipes import DEFAULT, RECIPES
from veilmatch.shared.arrays import Floats
from veilmatch.shared.errors import InvalidInputError, ModelError, UnusablePhotoError

MODEL_DIR_VARIABLE = "VEILMATCH_MODEL_DIR"


class Extractor:
    """Makes embeddings of photos, in this process. Its model is loaded on first use. Threads can share it.

    `model_dir` is the folder of the model's files, or else VEILMATCH_MODEL_DIR is. A photo of several faces is refused
    unless `largest_face` is set. A face that is too poor to recognise is refused unless `allow_poor_photos` is set,
    which lets in strangers whose photos are poor too.
    """

    name: str
    """The extractor's name, such as 'sface'."""

    def __init__(
        self,
        name: str = DEFAULT,
        *,
        model_dir: str | PathLike[str] | None = None,
        largest_face: bool = False,
        allow_poor_photos: bool = False,
    ) -> None:
        if name not in RECIPES:
            raise InvalidInputError(f"there is no extractor {name!r}; choose one of {', '.join(RECIPES)}")
        folder = model_dir or os.environ.get(MODEL_DIR_VARIABLE)
        self.name = name
        self.model_dir = Path(folder).expanduser() if folder else None
        self.largest_face = largest_face
        self.allow_poor_photos = allow_poor_photos
        self._recipe: Recipe | None = None
        self._model: Model | None = None
        self._effort = Effort()
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        return f"<Extractor '{self.name}'>"

    def embed(self, photo: Photo) -> Floats:
        """Return a photo's embedding.

        A photo is a file's path or content, an open file, a data URL, a Pillow image, or an array of pixels.

        Raises `UnusablePhotoError` if another photo may do, and `ModelError` if none will.
        """
        name = as_path(photo) if isinstance(photo, str | PathLike) and not is_data_url(photo) else "the photo"
        try:
            return acquire(self, photo).vector
        except UnusablePhotoError as error:
            raise UnusablePhotoError(f"{name}: {error}") from None


def acquire(extractor: Extractor, photo: Photo) -> Acquired:
    """Does the work of `embed`. Its errors do not name the photo."""
    with needing_libraries():
        from veilmatch.inputs.extractors.decoding import decode

    image = decode(photo, extractor._effort.decoded_pixels)
    acquired = model_of(extractor).embed(image, extractor.largest_face, extractor._effort)
    if not (np.isfinite(acquired.vector).all() and acquired.vector.any()):
        raise UnusablePhotoError("the model gave NaN or only zeros for it; check the model's mean and scale")
    if acquired.fault and not extractor.allow_poor_photos:
        raise UnusablePhotoError(acquired.fault)
    return acquired


def recipe_of(extractor: Extractor) -> Recipe:
    if extractor._recipe is None:
        with _loading():
            if extractor.model_dir and not extractor.model_dir.is_dir():
                raise ModelError(f"{extractor.model_dir} is not a folder; give the folder that holds the model's files")
            extractor._recipe = RECIPES[extractor.name](extractor.model_dir)
    return extractor._recipe


def model_of(extractor: Extractor) -> Model:
    with extractor._lock, _loading():
        try:
            extractor._model = extractor._model or recipe_of(extractor).load()
        except BaseException:
            extractor._recipe = None  # Its files may be replaced before the next try, and be another model's then.
            raise
        return extractor._model


@contextmanager
def _loading() -> Iterator[None]:
    """Whatever goes wrong with a model's files, settings or libraries is no fault of the photo."""
    try:
        with needing_libraries():
            yield
    except InvalidInputError as error:
        raise ModelError(str(error)) from None
    except OSError as error:
        raise ModelError(f"the model's file {error.filename} cannot be read: {error.strerror}") from None
