"""An extractor as the SDK offers it."""

import os
import threading
from os import PathLike
from pathlib import Path

import numpy as np

from veilmatch.inputs.extractors.base import Model, Photo, Recipe, needing_libraries
from veilmatch.inputs.extractors.recipes import DEFAULT, RECIPES
from veilmatch.shared.arrays import Floats
from veilmatch.shared.errors import InvalidInputError, UnusablePhotoError

MODEL_DIR_VARIABLE = "VEILMATCH_MODEL_DIR"


class Extractor:
    """Makes embeddings of photos, in this process. Its model is loaded on first use. Threads can share it.

    `model_dir` is the folder of the model's files, or else VEILMATCH_MODEL_DIR is. A photo of several faces is refused
    unless `largest_face` is set.
    """

    def __init__(
        self, name: str = DEFAULT, *, model_dir: str | PathLike[str] | None = None, largest_face: bool = False
    ) -> None:
        if name not in RECIPES:
            raise InvalidInputError(f"there is no extractor {name!r}; choose one of {', '.join(RECIPES)}")
        folder = model_dir or os.environ.get(MODEL_DIR_VARIABLE)
        self.name = name
        self.model_dir = Path(folder).expanduser() if folder else None
        self.largest_face = largest_face
        self._recipe: Recipe | None = None
        self._model: Model | None = None
        self._lock = threading.RLock()

    def __repr__(self) -> str:
        return f"<Extractor '{self.name}'>"

    def embed(self, photo: Photo) -> Floats:
        """A photo is a file's path or content, a Pillow image, or an array of grey, RGB or RGBA pixels."""
        try:
            return acquire(self, photo)
        except UnusablePhotoError as error:
            raise UnusablePhotoError(
                f"{photo if isinstance(photo, str | PathLike) else 'the photo'}: {error}"
            ) from None


def acquire(extractor: Extractor, photo: Photo) -> Floats:
    """As `embed`, with errors that do not name the photo."""
    with needing_libraries():
        from veilmatch.inputs.extractors.decoding import decode

    with extractor._lock:  # A detector keeps state between its calls.
        image = decode(photo)
        vector = model_of(extractor).embed(image, extractor.largest_face)
    if not (np.isfinite(vector).all() and vector.any()):
        raise UnusablePhotoError("the model gave NaN or only zeros for it; check the model's mean and scale")
    return vector


def recipe_of(extractor: Extractor) -> Recipe:
    if extractor._recipe is None:
        if extractor.model_dir and not extractor.model_dir.is_dir():
            raise InvalidInputError(
                f"{extractor.model_dir} is not a folder; give the folder that holds the model's files"
            )
        extractor._recipe = RECIPES[extractor.name](extractor.model_dir)
    return extractor._recipe


def model_of(extractor: Extractor) -> Model:
    with extractor._lock, needing_libraries():
        extractor._model = extractor._model or recipe_of(extractor).load()
        return extractor._model
