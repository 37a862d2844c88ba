"""Splitting pairs into two halves that share no subject, and each half into two quarters likewise."""

import numpy as np

from veilmatch.evaluation.measures.scores import Scores

Parts = np.typing.NDArray[np.int8]
PARTS = 7
"""0 to 3 are the quarters; 4 and 5 span two quarters of one half; 6 spans the halves and is never used."""
HALVES = ((0, 1, 4), (2, 3, 5))
_PART_OF_QUARTERS = np.array([[0, 4, 6, 6], [4, 1, 6, 6], [6, 6, 2, 5], [6, 6, 5, 3]], np.int8)


def split_by_subject(scores: Scores, rng: np.random.Generator) -> tuple[Parts, Parts] | None:
    """Returns each mated and non-mated pair's part, or None if subjects are unknown or too few to fill both halves."""
    own, pairs = scores.mated.subjects, scores.non_mated.subjects
    if own is None or pairs is None:
        return None
    count = max(own.max(), pairs.max()) + 1
    shuffled = rng.permutation(count)
    # Those with mated pairs are dealt out first, so that every quarter has its share of them.
    dealt = shuffled[np.argsort(np.bincount(own[:, 0], minlength=count)[shuffled] == 0, kind="stable")]
    quarter = np.empty(count, np.int8)
    quarter[dealt] = _dealt(count)
    parts = quarter[own[:, 0]], _PART_OF_QUARTERS[quarter[pairs[:, 0]], quarter[pairs[:, 1]]]
    return parts if all(in_half(side, half).any() for side in parts for half in (0, 1)) else None


def split_at_random(scores: Scores, rng: np.random.Generator) -> tuple[Parts, Parts]:
    """Deals pairs into parts at random, for when they are taken to be independent."""
    mated, non_mated = (rng.permutation(_dealt(len(side.scores))) for side in scores.sides)
    return mated, non_mated


def in_half(parts: Parts, half: int) -> np.typing.NDArray[np.bool_]:
    return np.isin(np.arange(PARTS), HALVES[half])[parts]


def _dealt(count: int) -> Parts:
    """Deals so many items into the quarters in turn, going from one half to the other."""
    return np.tile(np.array([0, 2, 1, 3], np.int8), count // 4 + 1)[:count]
