"""Ways to spoil a grey portrait that is framed as ORL's are, 92 × 112 pixels. The tests use them too."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageOps
from scipy import ndimage

from veilmatch.shared.arrays import Floats

Spoil = Callable[[Image.Image], Image.Image]


def levels(change: Callable[[Floats], Floats]) -> Spoil:
    return lambda photo: Image.fromarray(change(np.asarray(photo, float)).round().clip(0, 255).astype(np.uint8))


def noise(like: Floats, sigma: float) -> Floats:
    """Returns sensor noise, which differs from photo to photo and is the same in each run."""
    return np.random.default_rng(int(like.sum())).normal(0, sigma, like.shape)


def blurred(sigma: float) -> Spoil:
    return lambda photo: photo.filter(ImageFilter.GaussianBlur(sigma))


def shaken(path: Floats) -> Spoil:
    return levels(lambda grey: ndimage.convolve(grey, path / path.sum()))


def enlarged(width: int, how: Image.Resampling = Image.Resampling.BICUBIC) -> Spoil:
    return lambda photo: photo.resize((width, round(width * photo.height / photo.width))).resize(photo.size, how)


def turned(degrees: int) -> Spoil:
    return lambda photo: photo.rotate(degrees, expand=True)


def compressed(quality: int) -> Spoil:
    def spoil(photo: Image.Image) -> Image.Image:
        photo.save(file := io.BytesIO(), "JPEG", quality=quality)
        return Image.open(file)

    return spoil


def covered(grey: int, *boxes: tuple[int, int, int, int], rounded: int = 0) -> Spoil:
    def spoil(photo: Image.Image) -> Image.Image:
        draw = ImageDraw.Draw(photo := photo.copy())
        for box in boxes:
            draw.rounded_rectangle(box, rounded, grey)
        return photo

    return spoil


def masked(cloth: Callable[[Floats, Floats], Floats]) -> Spoil:
    """Returns a way to put a shaded mask with sensor noise on a face. `cloth` gives its grey level at each place."""
    y, x = np.indices((112, 92), float)
    inside = ndimage.gaussian_filter(1.0 * (np.hypot((x - 46) / 37, (y - 88) / 27) < 1) * (y > 64 + abs(x - 46) / 5), 1)
    shaded = cloth(x, y) * (1 - ((x - 42) / 80) ** 2)
    return levels(lambda grey: grey + inside * (shaded + noise(grey, 2) - grey))


def through_lens(reach: Callable[[Floats], Floats]) -> Spoil:
    """`reach` gives the distance from the centre of what a pixel shows, as a multiple of the pixel's own distance."""
    half = np.array([55.5, 45.5])[:, None, None]
    places = np.indices((112, 92)) / half - 1
    shown = half * (1 + places * reach(np.hypot(*places)))
    return levels(lambda grey: ndimage.map_coordinates(grey, shown, mode="nearest"))


KINDS: dict[str, Spoil] = {
    "blurred by 3.5 pixels": blurred(3.5),
    "blurred by 2 pixels": blurred(2),
    "enlarged from 14 pixels": enlarged(14),
    "upside down": turned(180),
    "negative": ImageOps.invert,
    "plain mask": covered(200, (12, 64, 80, 112)),
    "a tenth of the brightness": levels(lambda grey: grey / 10),
    "sideways": turned(90),
    "mirrored": ImageOps.mirror,
    "shaken across": shaken(np.ones((1, 13))),
    "shaken diagonally": shaken(np.eye(9)),
    "noisy": levels(lambda grey: grey + noise(grey, 20)),
    "blurred and noisy": levels(lambda grey: ndimage.gaussian_filter(grey, 3) + noise(grey, 6)),
    "JPEG of quality 4": compressed(4),
    "pixelated": enlarged(23, Image.Resampling.NEAREST),
    "overexposed": levels(lambda grey: 2.5 * grey),
    "washed out": levels(lambda grey: 200 + 0.15 * grey),
    "dark glasses": covered(18, (14, 42, 43, 63), (49, 42, 78, 63), rounded=9),
    "half covered": covered(90, (46, 0, 92, 112)),
    "pleated mask": masked(lambda x, y: 190 + 6 * np.sin(y / 1.6 + ((x - 46) / 25) ** 2)),
    "mask with deep folds": masked(lambda x, y: 170 + 25 * np.sin(y / 1.6 + ((x - 46) / 25) ** 2)),
    "patterned mask": masked(lambda x, y: 150 + 60 * np.sin(x / 2) * np.sin(y / 2)),
    "fisheye lens": through_lens(lambda radius: np.tan(0.9 * np.minimum(radius, 1.4)) / np.tan(0.9) / radius),
    "wide lens": through_lens(lambda radius: 0.8 + 0.2 * radius**2),
    "double exposure": levels(lambda grey: (grey + np.roll(grey, 7, axis=1)) / 2),
}
