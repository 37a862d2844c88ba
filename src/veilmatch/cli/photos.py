"""The options that every command with photos shares, and the reading of DATA under them."""

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from veilmatch.cli import progress_bars, shared_options
from veilmatch.cli.shared_options import Command
from veilmatch.inputs.files.reading import choices

if TYPE_CHECKING:
    from veilmatch.client.collection import Collection
    from veilmatch.inputs.embeddings import Embeddings
    from veilmatch.inputs.extractors.extractor import Extractor
    from veilmatch.inputs.extractors.reader import PhotoReader

T = TypeVar("T")

_OPTIONS = {
    "extractor": Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The extractor for photos: sface, onnx, dlib, wld or wld-aligned.  [default: sface]"
        ),
    ],
    "model_dir": Annotated[
        list[Path] | None,
        typer.Option(
            metavar="DIR",
            envvar="VEILMATCH_MODEL_DIR",
            help="The folder of a model's files. Repeat it for several models.",
        ),
    ],
    "largest_face": Annotated[
        bool, typer.Option("--largest-face", help="Take the largest face of a photo that has several.")
    ],
    "allow_poor_photos": Annotated[
        bool, typer.Option("--allow-poor-photos", help="Use blurred, dark or covered faces too. It lets strangers in.")
    ],
}


@dataclass(frozen=True)
class _Chosen:
    extractor: str | None = None
    model_dir: list[Path] | None = None
    largest_face: bool = False
    allow_poor_photos: bool = False


_NOTHING = _Chosen()
_chosen = ContextVar("photo options", default=_NOTHING)


def _adding(*names: str) -> Callable[[Command], Command]:
    """Returns a decorator that adds these options.

    A command that takes photos takes files of embeddings too, so it gets the options for those as well.
    """
    of_photos = shared_options.adding(_chosen, {name: _OPTIONS[name] for name in names})
    return lambda command: shared_options.of_sample_files(of_photos(command))


_OF_A_COLLECTION = ("model_dir", "largest_face", "allow_poor_photos")
of_a_collection = _adding(*_OF_A_COLLECTION)
"""Gives a command the options for photos whose extractor a collection remembers."""
of_any_extractor = _adding(*_OPTIONS)
"""Gives a command the options for photos, with --extractor."""
by_group = shared_options.adding(
    choices,
    {
        "by": Annotated[
            str | None, typer.Option(metavar="COLUMN", help="For a table of photos: count the refused by this column.")
        ]
    },
)
"""Gives a command --by."""
of_a_gateway = shared_options.adding(_chosen, {name: _OPTIONS[name] for name in _OF_A_COLLECTION})
"""Gives the options for photos to a command that reads no files."""


def extractor_name() -> str | None:
    name = _chosen.get().extractor
    return name and name.lower()


def reader() -> "PhotoReader":
    from veilmatch.inputs.extractors.reader import PhotoReader
    from veilmatch.shared.workers import default_workers

    chosen = _chosen.get()
    return PhotoReader(chosen.model_dir, chosen.largest_face, chosen.allow_poor_photos, default_workers(), _progress)


def extractor() -> "Extractor":
    from veilmatch.inputs.extractors.recipes import DEFAULT

    return reader().extractor(extractor_name() or DEFAULT)


def read(path: Path, labels: Path | None = None, collection: "Collection | None" = None) -> "Embeddings":
    """Photos are embedded by the collection's extractor or, without a collection, by the chosen one."""
    from veilmatch.inputs.embeddings import read_data

    if collection:
        return collection.read(path, labels)
    chosen = extractor()
    return read_data(path, labels, lambda: chosen, reader())


def _progress(steps: Iterable[T], description: str, total: int) -> Iterator[T]:
    with progress_bars.progress_bars() as track:
        yield from track(steps, description, total)
