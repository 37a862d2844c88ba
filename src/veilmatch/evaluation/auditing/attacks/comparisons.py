"""Comparisons that undo one kind of keyed change. Each scores row i of `left` against row i of `right`.

Rows are real or complex. With `any_sign`, a keyed sign, or for symbols a keyed offset, is undone too.
"""

from dataclasses import dataclass

import numpy as np
from scipy import fft
from scipy.linalg import hadamard

from veilmatch.shared.arrays import Codes

_MOST_DIVISORS = 10


@dataclass(frozen=True)
class Cut:
    """A way to cut a template into parts of one size: runs of neighbours, or every so-manyth value."""

    size: int
    interleaved: bool = False

    def __call__(self, rows: Codes) -> Codes:
        """Returns an array of templates × parts × values. The last part is filled up with zeros."""
        filled = np.pad(rows, ((0, 0), (0, -rows.shape[1] % self.size))) if rows.shape[1] % self.size else rows
        parts = filled.reshape(len(rows), -1, self.size)
        return parts.swapaxes(1, 2) if self.interleaved else parts

    def __str__(self) -> str:
        return f"set of positions {self.size} apart" if self.interleaved else f"segment of {self.size}"


def sizes(width: int) -> list[int]:
    """Returns the likely sizes of a template's segments: powers of two, and some divisors of its width."""
    inner = range(2, width // 2 + 1)
    divisors = [size for size in inner if not width % size and size.bit_count() > 1]
    thinned = divisors[:: len(divisors) // (2 * _MOST_DIVISORS) + 1]
    return sorted([*thinned, *(size for size in inner if size.bit_count() == 1)])


def cuts(width: int) -> list[Cut]:
    return [Cut(size, interleaved) for size in sizes(width) for interleaved in (False, True)]


def nearness(left: Codes, right: Codes) -> Codes:
    return np.asarray(-(np.abs(left - right) ** 2).reshape(len(left), -1).sum(axis=1))


def best_shift(left: Codes, right: Codes, *, any_sign: bool, reach: int | None = None, mirrored: bool = False) -> Codes:
    """Returns the best correlation as the whole template is rotated by up to `reach` places, and perhaps reversed."""
    found = _size(_correlations(left, right), any_sign)
    found = (found if reach is None else found[:, np.arange(-reach, reach + 1)]).max(axis=1)
    return np.maximum(found, best_shift(left, right[:, ::-1], any_sign=any_sign)) if mirrored else np.asarray(found)


def best_shift_of_each(left: Codes, right: Codes) -> Codes:
    """Returns the best correlation if each part is rotated by its own amount."""
    return np.asarray(_correlations(left, right).real.max(axis=2).sum(axis=1))


def best_shift_of_grid(left: Codes, right: Codes) -> Codes:
    """Returns the best correlation if the parts are the rows of an image, which is rotated along both axes."""
    return np.asarray(fft.ifft2(fft.fft2(left) * fft.fft2(right).conj()).real.max(axis=(1, 2)))


def best_pairing(left: Codes, right: Codes, *, any_sign: bool) -> Codes:
    """Scores each part against the nearest part of the other template."""
    found = 2 * _size(np.ascontiguousarray(left) @ np.ascontiguousarray(right.conj().swapaxes(1, 2)), any_sign)
    found -= (np.abs(left) ** 2).sum(axis=2)[:, :, None] + (np.abs(right) ** 2).sum(axis=2)[:, None]
    return np.asarray(found.max(axis=2).sum(axis=1) + found.max(axis=1).sum(axis=1))


def best_sign_of_each(left: Codes, right: Codes) -> Codes:
    """Returns the best correlation if all values of a part share one keyed sign or offset."""
    return np.asarray(np.abs((left * right.conj()).sum(axis=2)).sum(axis=1))


def same_equalities(left: Codes, right: Codes) -> Codes:
    """Returns how far the positions that are equal in a part of one template are equal in the other.

    Symbols must be below 2**31.
    """

    def equal_pairs(parts: Codes) -> Codes:
        ordered, places = np.sort(parts), np.arange(parts.shape[2])
        run_starts = np.maximum.accumulate(np.where(ordered != np.roll(ordered, 1, axis=2), places, 0), axis=2)
        return np.asarray((places - run_starts).sum(axis=(1, 2)))

    both = equal_pairs(left.astype(np.int64) << 31 | right)
    return np.asarray(both / np.sqrt((equal_pairs(left) + 1.0) * (equal_pairs(right) + 1.0)))


def best_shift_and_substitution(left: Codes, right: Codes) -> Codes:
    """Returns the best correlation under a shift and a substitution of symbols.

    Each part says where one symbol stands. At the right shift, each follows some part of the other template.
    """
    return np.asarray((_correlations(left[:, :, None], right[:, None]) ** 2).sum(axis=(1, 2)).max(axis=1))


def nearest_reed_muller_word(left: Codes, right: Codes) -> Codes:
    """Returns how near the XOR of each two parts is to a word of the first-order Reed-Muller code, which holds
    Hadamard's."""
    size = left.shape[2]
    spectra = (left * right).reshape(-1, size) @ hadamard(size).astype(np.float32)
    return np.asarray(np.abs(spectra).max(axis=1).reshape(len(left), -1).sum(axis=1))


def _correlations(left: Codes, right: Codes) -> Codes:
    """Returns the inner product at every rotation of the last axis."""
    if np.iscomplexobj(left):
        return np.asarray(fft.ifft(fft.fft(left) * fft.fft(right).conj()))
    return np.asarray(fft.irfft(fft.rfft(left) * fft.rfft(right).conj(), left.shape[-1]))


def _size(products: Codes, any_sign: bool) -> Codes:
    return np.asarray(np.abs(products) if any_sign else products.real)
