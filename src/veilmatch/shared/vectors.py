"""Embeddings on their way to an encoder: checked, scaled to length 1, centred and perhaps whitened."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from veilmatch.shared import limits
from veilmatch.shared.arrays import Floats
from veilmatch.shared.errors import InvalidInputError

_LARGEST_MATRIX = 1_024**2
"""A larger matrix would not fit in a message, and a cohort could hardly estimate it."""


def as_rows(samples: ArrayLike, what: str = "the sample") -> Floats:
    """Returns one embedding or several as rows of floats, or raises an error that says what is wrong with them."""
    try:
        array = np.asarray(samples)
    except (ValueError, TypeError):
        raise InvalidInputError(f"{what} is not an array of numbers with rows of one length") from None
    if array.dtype.kind not in "fiub":
        raise InvalidInputError(f"{what} must be an embedding, which is an array of real numbers")
    if array.ndim not in (1, 2) or array.size == 0:
        raise InvalidInputError(f"{what} has the shape {array.shape}; give a vector, or one vector a row")
    rows = np.atleast_2d(array).astype(np.float64, copy=False)
    for faulty, fault in (
        (~np.isfinite(rows).all(axis=1), "holds NaN or infinity"),
        (~rows.any(axis=1), "is a zero vector, which has no direction to compare"),
    ):
        if faulty.any():
            where = what if len(rows) == 1 else f"embedding {faulty.argmax() + 1:,} of {what}"
            raise InvalidInputError(f"{where} {fault}; the extractor may have failed on that sample")
    return rows


def unit(rows: Floats) -> Floats:
    # Dividing by the largest entry first keeps very large and very small values from leaving the float range.
    largest = np.abs(rows).max(axis=-1, keepdims=True)
    scaled = rows / np.where(largest > 0, largest, 1)
    return np.asarray(scaled / np.maximum(np.linalg.norm(scaled, axis=-1, keepdims=True), 1))


@dataclass(frozen=True, eq=False)
class Preprocessing:
    """Subtracts a population's mean and, if it has a matrix, whitens. Its values are all 32-bit, as stored."""

    mean: Floats = field(repr=False)
    matrix: Floats | None = field(default=None, repr=False)

    @classmethod
    def identity(cls, dimension: int) -> Self:
        return cls(np.zeros(dimension))

    @classmethod
    def centring(cls, cohort: Floats) -> Self:
        return cls(_as_stored(unit(cohort).mean(axis=0)))

    @classmethod
    def whitening(cls, cohort: Floats, kept: int | None = None) -> Self:
        """Centres, and evens out the variances of all directions, or of the `kept` that vary most.

        Eigenvalues are raised by a tenth of their mean, and by more for a cohort too small to estimate them,
        whose unseen directions would otherwise be blown up.
        """
        count, dimension = cohort.shape
        mean = cls.centring(cohort).mean
        if kept is not None:
            limits.check_range(
                "the dimension to reduce to", kept, range(2, min(dimension, _LARGEST_MATRIX // dimension) + 1)
            )
        elif dimension**2 > _LARGEST_MATRIX:
            return cls(mean)
        centred = unit(cohort) - mean
        if dimension**2 > _LARGEST_MATRIX:
            _, singular, rows = np.linalg.svd(centred, full_matrices=False)
            variances, directions = singular[::-1] ** 2 / count, rows[::-1].T
        else:
            variances, directions = np.linalg.eigh(centred.T @ centred / count)
        raised = variances + max(0.1, dimension / count) * max(variances.sum() / dimension, 1e-12)
        return cls(mean, _as_stored(directions / np.sqrt(raised))[:, -(kept or dimension) :])

    @property
    def output_dimension(self) -> int:
        return len(self.mean) if self.matrix is None else int(self.matrix.shape[1])

    def apply(self, rows: Floats) -> Floats:
        centred = unit(rows) - self.mean
        if not centred.any(axis=1).all():
            raise InvalidInputError("a sample equals the mean of the calibration data, so it is nobody's")
        return unit(centred if self.matrix is None else centred @ self.matrix)


def _as_stored(values: Floats) -> Floats:
    return values.astype(np.float32).astype(np.float64)
