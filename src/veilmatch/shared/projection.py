"""Keyed random orthonormal directions, applied without ever forming them.

The Q of a Gaussian matrix's QR factorisation, with the signs of R's diagonal corrected, is uniform over the
orthogonal matrices. It is a product of Householder reflections whose defining vectors are themselves independent
Gaussians (Stewart, 1980). Drawing those directly gives the same distribution in d² steps where QR takes d³.
"""

import numpy as np
import scipy

from veilmatch.shared.arrays import Floats
from veilmatch.shared.keys import Draws

_PANEL = 128
"""This many reflections are drawn at once. The number fixes which draw goes where, so it can never change."""
_UPPER = np.triu(np.ones((_PANEL, _PANEL)))


class Projection:
    """A projection has `length` directions in `dimension` dimensions.

    Past `dimension`, independent bases are stacked.
    """

    def __init__(self, draws: Draws, dimension: int, length: int) -> None:
        self._dimension = dimension
        self._bases = [
            _Basis(draws, dimension, min(dimension, length - start)) for start in range(0, length, dimension)
        ]

    def apply(self, rows: Floats) -> Floats:
        """Returns each row's coordinate along each direction."""
        return np.hstack([basis.apply(rows) for basis in self._bases])

    def transpose(self, coordinates: Floats) -> Floats:
        """Returns the sum of the directions, each weighted by its coordinate."""
        total = np.zeros((len(coordinates), self._dimension))
        for index, basis in enumerate(self._bases):
            total += basis.transpose(coordinates[:, index * self._dimension : (index + 1) * self._dimension])
        return total


class _Basis:
    """A basis has `count` orthonormal directions. Reflection k leaves the first k coordinates alone."""

    def __init__(self, draws: Draws, dimension: int, count: int) -> None:
        self._dimension = dimension
        self._panels = [
            _Panel(draws.normals(min(_PANEL, count - start), dimension - start)) for start in range(0, count, _PANEL)
        ]
        self._signs = np.concatenate([panel.signs for panel in self._panels])

    def apply(self, rows: Floats) -> Floats:
        rows = np.array(rows, np.float64)
        for panel in self._panels:
            panel.reflect("T", rows)
        return np.asarray(rows[:, : len(self._signs)] * self._signs)

    def transpose(self, coordinates: Floats) -> Floats:
        rows = np.zeros((len(coordinates), self._dimension))
        rows[:, : len(self._signs)] = coordinates * self._signs
        for panel in reversed(self._panels):
            panel.reflect("N", rows)
        return rows


class _Panel:
    """Consecutive reflections, as LAPACK stores them. Row k of `vectors`, from column k on, defines the k-th."""

    def __init__(self, vectors: Floats) -> None:
        vectors[:, : len(vectors)] *= _UPPER[: len(vectors), : len(vectors)]
        first = vectors.diagonal().copy()
        image = -np.copysign(np.sqrt(np.einsum("ij,ij->i", vectors, vectors)), first)
        vectors *= (1 / (first - image))[:, None]
        self._vectors = vectors.T
        self._scales = (image - first) / image
        self.signs: Floats = np.sign(image)

    def reflect(self, transposed: str, rows: Floats) -> None:
        tail = rows[:, -len(self._vectors) :]
        # Given little workspace LAPACK reflects one vector at a time, which is the faster way for a few rows.
        workspace = len(rows) if len(rows) < 8 else 64 * len(rows) + 65 * 64
        tail[:] = scipy.linalg.lapack.dormqr("L", transposed, self._vectors, self._scales, tail.T, workspace)[0].T
