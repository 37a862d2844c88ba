"""Mated and non-mated scores, with whose they are where that is known."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from veilmatch.shared.arrays import Booleans, Floats, Integers
from veilmatch.shared.errors import InvalidInputError


@dataclass(frozen=True, eq=False)
class Side:
    """One class of pairs. `subjects` has a row for each score: one number if mated, and two if not."""

    scores: Floats
    subjects: Integers | None

    def where(self, kept: Booleans) -> "Side":
        return Side(self.scores[kept], None if self.subjects is None else self.subjects[kept])


@dataclass(frozen=True, eq=False)
class Scores:
    mated: Side
    non_mated: Side

    def __post_init__(self) -> None:
        for name, side in (("mated", self.mated), ("non-mated", self.non_mated)):
            if not len(side.scores):
                raise InvalidInputError(f"there are no {name} scores, and both kinds are needed")
            if missing := np.count_nonzero(np.isnan(side.scores)):
                raise InvalidInputError(f"{missing:,} {name} scores are NaN; count them as failures and leave them out")

    @classmethod
    def of(cls, mated: ArrayLike, non_mated: ArrayLike, subjects: tuple[ArrayLike, ArrayLike] | None = None) -> Self:
        """Checks and wraps two arrays of scores.

        `subjects` is the subject of each mated score, and the two subjects of each non-mated one.
        """
        mated, non_mated = _as_scores(mated), _as_scores(non_mated)
        if subjects is None:
            return cls(Side(mated, None), Side(non_mated, None))
        own, pairs = map(np.asarray, subjects)
        if own.shape != (len(mated),) or pairs.shape != (len(non_mated), 2):
            raise InvalidInputError("give one subject for each mated score, and a row of two for each non-mated one")
        numbers = np.unique(np.concatenate([own, pairs.ravel()]), return_inverse=True)[1]
        return cls(Side(mated, numbers[: len(own), None]), Side(non_mated, numbers[len(own) :].reshape(-1, 2)))

    @classmethod
    def of_pairs(cls, scores: Floats, first: Integers, second: Integers) -> Self:
        """Sorts scores into the two classes. A pair is mated where its two subjects, numbered from 0, are the same."""
        same = first == second
        pairs = np.column_stack([first[~same], second[~same]])
        return cls(Side(scores[same], first[same, None]), Side(scores[~same], pairs))

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.mated, self.non_mated


def _as_scores(scores: ArrayLike) -> Floats:
    try:
        array = np.asarray(scores, np.float64)
    except (TypeError, ValueError):
        raise InvalidInputError("scores must be numbers") from None
    if array.ndim != 1:
        raise InvalidInputError(f"scores must be a flat array, not one of shape {array.shape}")
    return array
