"""A set of embeddings, with the subject of each."""

import warnings
from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from veilmatch.inputs.extractors.base import Failure, Origin, as_path, is_photo
from veilmatch.inputs.extractors.batch import Embedded, embed_all
from veilmatch.inputs.extractors.extractor import Extractor
from veilmatch.inputs.extractors.listing import list_photos
from veilmatch.inputs.extractors.reader import PhotoReader
from veilmatch.inputs.extractors.recipes import FACES
from veilmatch.inputs.files.reading import Choices, Reading, choices, listeners, setting
from veilmatch.shared import limits
from veilmatch.shared.arrays import Floats, Integers, Strings
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.pseudonyms import clean_name
from veilmatch.shared.vectors import as_rows

_FAILURES_SHOWN = 10


class Embeddings:
    """One embedding a row. Without `subjects`, each row counts as a different person."""

    vectors: Floats
    """The embeddings, with one in each row."""
    subjects: Strings
    """The name of each row's subject."""
    read_as: str
    """What `read` took from its files: the columns, the counts, and what it left out."""

    def __init__(self, vectors: ArrayLike, subjects: ArrayLike | None = None) -> None:
        self.vectors = as_rows(vectors, "the data")
        limits.check_range("the number of values in an embedding", self.dimension, limits.DIMENSIONS)
        self.labelled = subjects is not None
        given = np.arange(len(self)) if subjects is None else np.asarray(subjects)
        if given.shape != (len(self),):
            raise InvalidInputError(
                f"there are {len(self):,} embeddings but {given.size:,} subjects; give one for each"
            )
        spellings, spelling_of_row = np.unique(given.astype(str), return_inverse=True)
        self.subjects = np.array([clean_name(name) for name in spellings.tolist()])[spelling_of_row]
        self.origin: Origin | None = None
        """The extractor, which is known only if veilmatch made the embeddings of photos."""
        self.failures: Sequence[Failure] = ()
        self.refusals: dict[str, tuple[int, int]] = {}
        """For each group of a table of photos, how many of its photos failed, and of how many."""
        self.read_as = ""
        self.quality: Floats = np.full(len(self), np.nan)
        """Each photo's quality: negative if it is poor, about 0.5 if it is good, and NaN if it was not judged."""
        self.places: Integers | Strings = np.arange(1, len(self) + 1)
        """Each embedding's row in its file, or its photo, for messages."""

    @classmethod
    def read(
        cls,
        path: str | PathLike[str],
        labels: str | PathLike[str] | None = None,
        *,
        extractor: Extractor | None = None,
        subject_column: str | int | None = None,
        embedding_column: str | int | None = None,
        sheet: str | None = None,
        encoding: str | None = None,
    ) -> "Embeddings":
        """Read a table, or a NumPy, MATLAB or JSON file. `labels` is a file with the subject of each row.

        A photo, a folder of photos or a table of their paths is embedded by `extractor`, or else by sface. The other
        arguments settle what a file leaves open, as the commands' options of the same names do.
        """
        subject, embedding, sheets = (
            [] if each is None else [str(each)] for each in (subject_column, embedding_column, sheet)
        )
        readings: list[Reading] = []
        with (
            setting(choices, Choices(subject, embedding, sheet=sheets, encoding=encoding)),
            setting(listeners, (*listeners.get(), readings.append)),
        ):
            data = read_data(
                Path(path), None if labels is None else Path(labels), lambda: extractor or Extractor(), PhotoReader()
            )
        data.read_as = " ".join(map(str, readings))
        return data

    def __len__(self) -> int:
        return len(self.vectors)

    def __repr__(self) -> str:
        return f"<Embeddings: {len(self):,} of {self.dimension} dimensions>"

    @property
    def dimension(self) -> int:
        """The number of values in each embedding."""
        return int(self.vectors.shape[1])

    def by_subject(self) -> dict[str, Floats]:
        """Return each subject's embeddings, in the order of the rows."""
        return {subject: self.vectors[rows] for subject, rows in rows_by_subject(self).items()}


def rows_by_subject(data: Embeddings) -> dict[str, Integers]:
    rows: dict[str, list[int]] = {}
    for row, subject in enumerate(data.subjects.tolist()):
        rows.setdefault(subject, []).append(row)
    return {subject: np.array(found) for subject, found in rows.items()}


def select(data: Embeddings, rows: ArrayLike) -> Embeddings:
    chosen = Embeddings(data.vectors[np.asarray(rows)], data.subjects[np.asarray(rows)])
    chosen.origin, chosen.quality = data.origin, data.quality[np.asarray(rows)]
    return chosen


Data = Embeddings | str | PathLike[str] | ArrayLike
"""Embeddings, a file of them, a folder or table of photos, or an array with a different person in each row."""


def as_embeddings(data: Data, extractor: Callable[[], Extractor], reader: PhotoReader) -> Embeddings:
    if isinstance(data, Embeddings):
        return data
    return read_data(Path(data), None, extractor, reader) if isinstance(data, str | PathLike) else Embeddings(data)


def read_data(path: Path, labels: Path | None, extractor: Callable[[], Extractor], reader: PhotoReader) -> Embeddings:
    """`extractor` is called only if there are photos to embed."""
    if not (as_path(path).is_dir() or is_photo(path)) and (data := _read_file(path, labels)) is not None:
        return data
    if labels is not None:
        raise InvalidInputError(
            "photos take their subjects from their sub-folders or their table; leave out the labels"
        )
    chosen = extractor()
    data = of_photos(embed_all(list_photos(path), chosen, reader.workers, reader.progress))
    _warn_of_failures(data)
    warn_of_quality(data)
    return data


def read_subjects(path: Path) -> list[str]:
    """Returns the names in a list, in a table, or in any DATA that says whose its samples are. No photo is opened."""
    from veilmatch.inputs.files import subjects  # Polars takes a while to load.

    if not (as_path(path).is_dir() or is_photo(path)):
        return subjects.read_names(path)
    if not (names := sorted({entry.subject for entry in list_photos(path) if entry.subject})):
        raise InvalidInputError(f"{path} names nobody; give a list of names, or a folder with a sub-folder for each")
    for listener in listeners.get():
        listener(Reading(str(path), {"subjects": len(names)}))
    return names


def of_photos(embedded: Embedded) -> Embeddings:
    data = Embeddings(embedded.vectors, embedded.subjects)
    data.origin, data.failures, data.quality = embedded.origin, embedded.failures, embedded.quality
    data.places, data.refusals = np.array([str(entry.path) for entry in embedded.entries]), embedded.refusals
    return data


def _read_file(path: Path, labels: Path | None) -> Embeddings | None:
    """Returns None for a table of photos."""
    # Imported here so that a client that reads no files never loads Polars.
    from veilmatch.inputs.files import embedded_files, embedding_files

    if (found := embedding_files.read(path, labels)) is None:
        return None
    try:
        data = Embeddings(*found[:2])
    except InvalidInputError as error:
        raise InvalidInputError(f"{path}: {error}") from None
    data.places = found[2]
    if path.suffix.lower() == ".npz":
        data.origin, data.failures, data.refusals = embedded_files.provenance(path)
        data.quality = embedded_files.quality(path, len(data))
        warn_of_quality(data)
    if choices.get().by and not data.refusals:
        raise InvalidInputError(f"--by counts refused photos, and {path} has no groups of photos; run `embed --by`")
    return data


def warn_of_quality(data: Embeddings) -> None:
    if data.origin and data.origin.name in FACES and np.isnan(data.quality).any():
        warnings.warn(
            "these photos were embedded by a version that did not judge them, and poor ones let strangers in; "
            "run `veilmatch embed` on them again",
            stacklevel=4,
        )
    if poor := int((data.quality < 0).sum()):
        warnings.warn(
            f"{poor:,} of these {len(data):,} photos are poor, and were kept because of --allow-poor-photos; "
            "a template of one lets in strangers whose photos are poor too",
            stacklevel=4,
        )


def _warn_of_failures(data: Embeddings) -> None:
    for failure in data.failures[:_FAILURES_SHOWN]:
        warnings.warn(f"left out {failure.path}: {failure.reason}", stacklevel=4)
    if len(data.failures) > _FAILURES_SHOWN:
        warnings.warn(f"{len(data.failures):,} photos were left out in all; `veilmatch embed` lists them", stacklevel=4)
    if data.labelled and (lost := sorted({failure.subject for failure in data.failures} - set(data.subjects.tolist()))):
        others = f" and {len(lost) - _FAILURES_SHOWN:,} more" if len(lost) > _FAILURES_SHOWN else ""
        warnings.warn(f"left out for want of a usable photo: {', '.join(lost[:_FAILURES_SHOWN])}{others}", stacklevel=4)
