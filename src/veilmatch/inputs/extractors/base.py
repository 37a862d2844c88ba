"""What every extractor has, and what is known of a sample before any library is loaded."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, Union

from numpy.typing import ArrayLike

from veilmatch.shared.arrays import Floats
from veilmatch.shared.errors import InvalidInputError

if TYPE_CHECKING:
    from PIL.Image import Image

Photo = Union[str, PathLike[str], bytes, ArrayLike, "Image"]
"""A file's path or content, or pixels: height × width, perhaps × RGB or RGBA."""

PHOTO_SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in ("jpg", "jpeg", "jpe", "jfif", "png", "webp", "heic", "heif", "avif", "bmp", "gif", "tif", "tiff")
) | {".pgm", ".ppm", ".pnm"}


@dataclass(frozen=True)
class Origin:
    """The model that made an embedding. Embeddings of two origins cannot be compared, even at one dimension."""

    name: str
    digest: bytes

    def __str__(self) -> str:
        return f"{self.name} (model {self.digest.hex()[:8]})"


@dataclass(frozen=True)
class Failure:
    """A failure to acquire: a photo that gave no embedding."""

    path: str
    subject: str
    reason: str


class Model(Protocol):
    def embed(self, image: "Image", largest_face: bool) -> Floats:
        """Of an upright RGB image. Raises `UnusablePhotoError`."""


class Recipe(Protocol):
    """An extractor before its model is loaded."""

    @property
    def origin(self) -> Origin: ...

    @property
    def dimension(self) -> int | None: ...

    @property
    def threshold(self) -> float | None:
        """A cosine that is known to suit the model."""

    def load(self) -> Model: ...


def is_photo(path: str | PathLike[str]) -> bool:
    return Path(path).suffix.lower() in PHOTO_SUFFIXES


@contextmanager
def needing_libraries() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        package = "dlib-bin" if error.name == "dlib" else "'veilmatch[faces]'"
        raise InvalidInputError(f"photos need the module {error.name}; run: pip install {package}") from None
