"""A photo as it comes, to an image of 8-bit RGB that is turned as its EXIF tag says."""

import base64
import io
import warnings
from os import PathLike
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote_to_bytes

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from veilmatch.inputs.extractors.base import MOST_PIXELS, Photo, as_path, is_data_url, is_open_file, needing_libraries
from veilmatch.shared.errors import UnusablePhotoError, VeilmatchError

_LONGEST_SIDE = 2**16
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "PPM", "BMP", "GIF", "TIFF")
"""Only these formats are read. Pillow knows many more, and hands some of them to other programs."""
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"hevm", b"hevs", b"mif1", b"msf1")


def decode(photo: Photo, decoded_pixels: int = MOST_PIXELS) -> Image.Image:
    """`decoded_pixels` bounds the memory that a file takes, as `Effort` says."""
    try:
        if isinstance(photo, str | bytes) and is_data_url(photo):
            photo = _content_of_url(photo)
        elif is_open_file(photo):
            photo = _content_of_file(photo)
        if isinstance(photo, str | PathLike):
            return _from_path(as_path(photo), decoded_pixels)
        if isinstance(photo, bytes | bytearray | memoryview):
            return _from_file(io.BytesIO(photo), decoded_pixels)
        if isinstance(photo, Image.Image):
            _check_size(*photo.size)
            return _plain(photo.copy())
        return _plain(_from_array(photo))
    except VeilmatchError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise _too_large("it has too many pixels") from None
    except UnidentifiedImageError:
        raise UnusablePhotoError("it is not an image; give JPEG, PNG, WebP, HEIC, PGM or BMP") from None
    except Exception as error:  # Decoders raise errors of every kind on a damaged file, and some of them quote it.
        if cause := getattr(error, "strerror", None):
            raise UnusablePhotoError(f"it cannot be read: {cause}") from None
        raise UnusablePhotoError("the image is damaged or cut short; copy or take it again") from None


def _content_of_url(url: str | bytes) -> bytes:
    header, _, content = unquote_to_bytes(url).partition(b",")
    # A web form that was not encoded turns each plus sign into a space.
    return base64.b64decode(content.strip().replace(b" ", b"+") + b"==") if b"base64" in header.lower() else content


def _content_of_file(file: Any) -> bytes:
    """Reads from the start, since a web framework may have read the upload before."""
    file = getattr(file, "file", file)  # FastAPI wraps the file in an object that can only be awaited.
    if isinstance(file, io.TextIOBase) or getattr(file, "closed", False):
        raise UnusablePhotoError("the file is closed, or open as text; open it with the mode 'rb'")
    if hasattr(file, "seekable") and file.seekable():
        file.seek(0)
    return bytes(file.read())


def _from_path(path: Path, decoded_pixels: int) -> Image.Image:
    if not path.is_file():
        raise UnusablePhotoError("there is no such file")
    if not path.stat().st_size:
        raise UnusablePhotoError("the file is empty; copy it again")
    with path.open("rb") as file:
        return _from_file(file, decoded_pixels)


def _from_file(file: IO[bytes], decoded_pixels: int) -> Image.Image:
    # Pillow warns of faulty metadata, which does no harm, and of sizes that are refused here. The filter stays, behind
    # any of the program's own, because `catch_warnings` would also silence other threads.
    warnings.filterwarnings("ignore", module=r"PIL\.", append=True)
    image = Image.open(file, formats=_formats_for(file.read(12)))
    _check_size(width := image.width, height := image.height)
    if width * height > decoded_pixels and _has_one_scan(image, file):
        shrink = 2 if width * height <= 4 * decoded_pixels else 4
        image.draft(None, (width // shrink, height // shrink))
    elif width * height > decoded_pixels:
        raise UnusablePhotoError(
            f"it has {width:,} × {height:,} pixels, and the limit here is {decoded_pixels / 1e6:.0f} megapixels for "
            "all but a JPEG that is not progressive; scale it down"
        )
    image.load()
    return _plain(image)


def _has_one_scan(image: Image.Image, file: IO[bytes]) -> bool:
    """Any other JPEG is held whole while it is decoded. Pillow has just read the header of the first scan."""
    if image.format not in ("JPEG", "MPO") or image.info.get("progressive"):
        return False
    length = 6 + 2 * len(image.getbands())
    file.seek(-length - 2, io.SEEK_CUR)
    return file.read(4) == b"\xff\xda" + length.to_bytes(2)


def _formats_for(start: bytes) -> tuple[str, ...]:
    """pillow-heif's wheels are under the GPL, so it is loaded only for a file that needs it."""
    if start[4:8] != b"ftyp" or start[8:] not in _HEIF_BRANDS:
        return _FORMATS
    with needing_libraries():
        import pillow_heif
    pillow_heif.register_heif_opener()
    return ("HEIF", *_FORMATS)


def _from_array(photo: Photo) -> Image.Image:
    pixels = np.asarray(photo)
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[:, :, 0]
    if pixels.dtype.kind not in "uif" or not pixels.size or pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,), (4,)):
        raise UnusablePhotoError(
            f"an image is an array of height × width, perhaps × RGB or RGBA, not {pixels.dtype} of shape {pixels.shape}"
        )
    _check_size(pixels.shape[1], pixels.shape[0])
    return Image.fromarray(_eight_bits(pixels))


def _check_size(width: int, height: int) -> None:
    if width * height > MOST_PIXELS:
        raise _too_large(f"it has {width:,} × {height:,} pixels")
    if max(width, height) > _LONGEST_SIDE:
        raise UnusablePhotoError(f"it has {width:,} × {height:,} pixels, and the limit is {_LONGEST_SIDE:,} a side")


def _too_large(fault: str) -> UnusablePhotoError:
    return UnusablePhotoError(f"{fault}, and the limit is {MOST_PIXELS // 10**6} megapixels; scale it down")


def _plain(image: Image.Image) -> Image.Image:
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion clips these to white.
        image = Image.fromarray(_eight_bits(np.asarray(image)))
    if image.has_transparency_data:  # What lies under a transparent pixel is arbitrary.
        layer, image = image if image.mode == "RGBA" else image.convert("RGBA"), Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    return image if image.mode == "RGB" else image.convert("RGB")


def _eight_bits(pixels: np.ndarray) -> np.ndarray:
    """Cameras put 10 or 12 bits into 16, so white is taken to be the first usual level that no pixel exceeds."""
    if pixels.dtype == np.uint8:
        return pixels
    brightest = pixels.max()
    if not 0 <= pixels.min() <= brightest < 2**16:
        raise UnusablePhotoError("its pixels must run from 0 to 1, to 255 or to 65,535; give it before normalising")
    white = next(level for level in (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**16 - 1) if brightest <= level + 0.999)
    scaled = pixels * np.float32(255 / white)
    scaled += 0.5
    return np.asarray(np.minimum(scaled, 255, out=scaled), np.uint8)
