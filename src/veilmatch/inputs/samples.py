"""Turns whatever a caller gives as a sample into embeddings that fit one collection."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from veilmatch.inputs.embeddings import Data, Embeddings, read_data
from veilmatch.inputs.extractors.base import Origin, Photo, as_path, is_data_url, is_open_file, is_photo
from veilmatch.inputs.extractors.extractor import Extractor, recipe_of
from veilmatch.inputs.extractors.listing import files_in
from veilmatch.inputs.extractors.reader import PhotoReader
from veilmatch.shared.arrays import Floats
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.vectors import as_rows

Sample = Photo
"""An embedding or a photo, as an array or a path. A photo can also be bytes, an open file or a data URL."""


class SampleReader:
    """`collection` is its name, for messages. `origin` is the extractor that made its embeddings, if that is known."""

    def __init__(self, collection: str, dimension: int, origin: Origin | None, photos: PhotoReader) -> None:
        self.name = collection
        self.dimension = dimension
        self.origin = origin
        self.photos = photos

    def rows(self, sample: Sample, what: str) -> Floats:
        if self._is_image(sample):
            sample = self._extractor().embed(sample)
        elif isinstance(sample, str | PathLike):
            sample = self._in_file(as_path(sample))
        rows = as_rows(cast(ArrayLike, sample), what)
        self.check_dimension(rows.shape[1], what)
        return rows

    def people(self, data: Data, labels: Path | None = None) -> Embeddings:
        """Photos are embedded by the collection's extractor, and embeddings known to be another's are refused."""
        if isinstance(data, str | PathLike):
            found, what = read_data(Path(data), labels, self._extractor, self.photos), str(data)
        else:
            found, what = data if isinstance(data, Embeddings) else Embeddings(data), "the data"
        if self.origin and found.origin and found.origin != self.origin:
            raise InvalidInputError(
                f"{what} was embedded by {found.origin}, but collection '{self.name}' holds embeddings of "
                f"{self.origin}; give the photos, or embed them with that model"
            )
        return found

    def samples(self, samples: Sequence[Sample]) -> Floats:
        """Returns the embeddings that one person is about to be enrolled with."""
        if not samples:
            raise InvalidInputError("at least one sample is needed")
        return np.vstack([self.rows(sample, "the sample") for sample in samples])

    def probe(self, sample: Sample) -> Floats:
        rows = self.rows(sample, "the probe")
        if len(rows) > 1:
            raise InvalidInputError(f"the probe holds {len(rows):,} embeddings; a query takes one")
        return rows

    def check_dimension(self, dimension: int, what: str) -> None:
        if dimension != self.dimension:
            raise InvalidInputError(
                f"{what} has {dimension} dimensions, but collection '{self.name}' holds {self.dimension}; "
                f"embed it with {self.origin.name if self.origin else 'the extractor of its other samples'}"
            )

    def installed_origin(self) -> Origin | None:
        """Returns the origin with its known threshold, which a collection does not store, if the extractor is here."""
        try:
            return recipe_of(self._extractor()).origin
        except InvalidInputError:
            return None

    def _in_file(self, path: Path) -> Floats:
        """One person's embeddings. A photo that fails is an error here, since each was asked for."""
        photos = [each for each in files_in(path) if is_photo(each)] if path.is_dir() else [path] * is_photo(path)
        if len({photo.parent for photo in photos}) > 1:
            raise InvalidInputError(f"{path} has photos in several folders, where one person's sample is expected")
        if photos:
            return np.vstack([self.rows(self._extractor().embed(photo), "the sample") for photo in photos])
        data = self.people(path)
        if data.labelled and len(data.by_subject()) > 1:
            raise InvalidInputError(f"{path} holds several subjects, where one person's sample is expected")
        return data.vectors

    def _is_image(self, sample: Sample) -> bool:
        """A matrix of unsigned integers is grey pixels, unless it can be embeddings of this collection."""
        if not isinstance(sample, np.ndarray):
            is_content = isinstance(sample, bytes | bytearray | memoryview) or is_data_url(sample)
            return is_content or is_open_file(sample) or hasattr(sample, "getpixel")
        if sample.ndim == 2 and sample.dtype.kind == "u" and self.origin:
            return bool(sample.shape[1] != self.dimension or sample.max(initial=0) > 1)
        return sample.ndim == 3 and sample.shape[2] <= 4

    def _extractor(self) -> Extractor:
        if self.origin is None:
            raise InvalidInputError(
                f"collection '{self.name}' does not know which extractor made its embeddings, so it takes no photos; "
                "give embeddings, or create a collection with --extractor"
            )
        return self.photos.extractor_of(self.origin, self.name)
