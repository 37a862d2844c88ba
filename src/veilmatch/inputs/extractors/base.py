"""What every extractor has, and what is known of a sample before any library is loaded."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import IO, TYPE_CHECKING, Protocol, Union

from numpy.typing import ArrayLike

from veilmatch.shared.arrays import Floats
from veilmatch.shared.errors import ModelError, UnusablePhotoError

if TYPE_CHECKING:
    from PIL.Image import Image

Photo = Union[str, PathLike[str], bytes, IO[bytes], ArrayLike, "Image"]
"""A file's path or content, an open file, a data URL, or pixels: height × width, perhaps × RGB or RGBA."""

PHOTO_SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in ("jpg", "jpeg", "jpe", "jfif", "png", "webp", "heic", "heif", "avif", "bmp", "gif", "tif", "tiff")
) | {".pgm", ".ppm", ".pnm"}
MOST_PIXELS = 80_000_000
_LONGEST_PATH_SHOWN = 300
_LIST_OF_NUMBERS = re.compile(r"(\d[\s,;]+-?[\d.]+){3}")


@dataclass(frozen=True)
class Origin:
    """The model that made an embedding. Embeddings of two origins cannot be compared, even at one dimension."""

    name: str
    digest: bytes
    threshold: float | None = field(default=None, compare=False)
    """A cosine that is known to suit the model. It is taken to let in one stranger in 1,000."""
    strict_threshold: float | None = field(default=None, compare=False)
    """The cosine for one in 10,000. A model without it has a threshold that its user has chosen."""

    def __str__(self) -> str:
        return f"{self.name} (model {self.digest.hex()[:8]})"


@dataclass(frozen=True)
class Failure:
    """A failure to acquire: a photo that gave no embedding."""

    path: str
    subject: str
    reason: str


@dataclass(frozen=True, eq=False)
class Acquired:
    """The embedding of a photo, and what the check made of that photo."""

    vector: Floats = field(repr=False)
    quality: float = math.nan
    """It is negative for a poor photo, about 0.5 for a good one, and NaN for one that was not judged."""
    fault: str = ""
    """What is wrong with a poor photo, and what to do about it."""


@dataclass(frozen=True)
class Effort:
    """The most that is spent on one photo."""

    decoded_pixels: int = MOST_PIXELS
    """A plain JPEG with more is decoded at a half or a quarter of its size, and any other photo is refused."""
    searched_side: int = 2_560
    """The longer side at which a photo is searched for a small face. Each of its turns gets half of that."""


class Model(Protocol):
    def embed(self, image: "Image", largest_face: bool, effort: Effort) -> Acquired:
        """Embeds an RGB image, even a poor one. Raises `UnusablePhotoError` if there is nothing to embed."""


class Recipe(Protocol):
    """An extractor before its model is loaded."""

    @property
    def origin(self) -> Origin: ...

    @property
    def dimension(self) -> int | None: ...

    def load(self) -> Model: ...


def is_photo(path: str | PathLike[str]) -> bool:
    return Path(path).suffix.lower() in PHOTO_SUFFIXES


def is_data_url(photo: object) -> bool:
    return isinstance(photo, str | bytes) and photo[:64].lstrip()[:5].lower() in ("data:", b"data:")


def is_open_file(photo: object) -> bool:
    return hasattr(photo, "read") and not isinstance(photo, PathLike)


def as_path(given: str | PathLike[str]) -> Path:
    """Refuses a text that is a sample itself, such as base64 or a list of numbers, before any error can repeat it."""
    text = os.fspath(given)
    like_a_sample = len(text) > _LONGEST_PATH_SHOWN or is_data_url(text) or _LIST_OF_NUMBERS.search(text)
    if like_a_sample and not os.path.exists(text):  # noqa: PTH110 - Path.exists raises for a long name.
        raise UnusablePhotoError(
            f"a text of {len(text):,} characters was given, which is not the path of a file; give a path or, "
            "in the SDK, the bytes or the data URL of a photo, or an embedding as an array"
        )
    return Path(text)


@contextmanager
def needing_libraries() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        package = "dlib-bin" if error.name == "dlib" else "'veilmatch[faces]'"
        raise ModelError(f"photos need the module {error.name}; run: pip install {package}") from None
    except ImportError as error:
        raise ModelError(f"a library for photos cannot be loaded ({error}); install it again") from None
