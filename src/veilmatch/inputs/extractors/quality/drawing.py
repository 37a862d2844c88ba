"""A drawn face of nobody, and spoiled copies of it, from which the check learns how a model fails."""

from dataclasses import dataclass

import numpy as np

from veilmatch.shared.arrays import Floats


@dataclass(frozen=True)
class Frame:
    """A square picture of `size` pixels, and where an aligned face has its eyes in it, as shares of the side."""

    size: int
    eye_height: float
    eye_distance: float

    def grid(self) -> tuple[Floats, Floats]:
        """Returns the place of each pixel, across and down from the point between the eyes, in eye distances."""
        down, across = (np.indices((self.size, self.size)) + 0.5) / self.size
        return (across - 0.5) / self.eye_distance, (down - self.eye_height) / self.eye_distance


def smoothing(size: int, sigma: float) -> Floats:
    """Returns the matrix S for which S · picture · Sᵀ is a Gaussian blur. Its rows sum to 1, also at the edges."""
    weights = np.exp(-0.5 * (np.subtract.outer(np.arange(size), np.arange(size)) / sigma) ** 2)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def face(x: Floats, y: Floats) -> Floats:
    """Returns the grey level of the drawing at these places."""
    skin = 170 - 25 * x**2
    for darkness, across, down, width, height in (
        (0.55, 0.5, 0, 0.21, 0.09),  # The eyes.
        (0.2, 0.5, -0.05, 0.4, 0.25),  # Their sockets.
        (0.4, 0.5, -0.29, 0.31, 0.07),  # The brows.
        (-0.15, 0, 0.35, 0.14, 0.31),  # The ridge of the nose.
        (0.4, 0, 0.72, 0.25, 0.07),  # The nostrils.
        (0.45, 0, 1.15, 0.44, 0.09),  # The mouth.
    ):
        skin *= 1 - darkness * np.exp(-(((np.abs(x) - across) / width) ** 2) - ((y - down) / height) ** 2)
    head = np.exp(-(((x / 1.2) ** 2 + ((y - 0.2) / 1.5) ** 2) ** 6))
    return np.asarray(60 + (skin - 60) * head)


def through_lens(frame: Frame, bulge: float) -> Floats:
    """Returns the drawing with its middle enlarged, or shrunk if `bulge` is negative. The eyes stay in place."""
    x, y = frame.grid()
    stretch = (1 + bulge * (x**2 + (y - 0.3) ** 2)) / (1 + bulge * (0.5**2 + 0.3**2))
    return face(x * stretch, 0.3 + (y - 0.3) * stretch)


def unrecognisable(frame: Frame) -> list[Floats]:
    """Returns grey pictures in which nobody could be recognised, each for another reason."""
    x, y = frame.grid()
    plain = face(x, y)

    def blurred(picture: Floats, across: float, down: float) -> Floats:
        rows, columns = (smoothing(frame.size, each * frame.size * frame.eye_distance) for each in (down, across))
        return rows @ picture @ columns.T

    def grain(cells: int) -> Floats:
        """Levels from −1 to 1 that look random, and are the same in any programming language."""
        i, j = np.floor(cells * x + 40), np.floor(cells * y + 40)
        return np.asarray((37 * i**2 + 17 * i * j + 61 * j**2) % 101 / 50 - 1)

    blotches = blurred(grain(10), 0.04, 0.04)
    return [
        blurred(plain, 0.17, 0.17),  # Out of focus.
        blurred(plain, 0.2, 0.02),  # Shaken.
        blurred(plain, 0.08, 0.08) + 40 * grain(30),  # Noisy.
        face((np.floor(4 * x) + 0.5) / 4, (np.floor(4 * y) + 0.5) / 4),  # Pixelated.
        255 - plain,  # A negative.
        plain + 80 * blotches,
        128 + 100 * blotches,
        128 + 100 * blurred(grain(3), 0.1, 0.1),
    ]
