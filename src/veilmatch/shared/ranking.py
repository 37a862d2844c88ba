"""Comparing one probe with many templates: the threshold that allows for their number, and the best who pass it."""

import heapq
from collections.abc import Sequence

import numpy as np

from veilmatch.shared.arrays import Floats

GALLERY_SIZES = 2 ** np.arange(25)
"""A collection has a search threshold for each of these numbers of templates."""


def threshold_at(thresholds: Sequence[float], size: float) -> float:
    """Interpolates between the thresholds for 1, 2, 4, … templates."""
    return float(np.interp(np.log2(max(size, 1)), np.arange(len(thresholds)), thresholds))


def subject_threshold(threshold: float, for_search: Sequence[float], size_at_fmr: float, templates: int) -> float:
    """Returns the threshold for a subject with this many templates.

    Each template is another chance for a stranger, so the threshold rises to keep the overall chance the same.
    """
    several = templates > 1 and size_at_fmr
    return max(threshold, threshold_at(for_search, templates * size_at_fmr)) if several else threshold


class Ranking:
    """Keeps the `limit` best subjects who reach the threshold, each by their best template. Ties go by pseudonym."""

    def __init__(self, threshold: float, limit: int) -> None:
        self._threshold = threshold
        self._limit = limit
        self.best: list[tuple[bytes, float]] = []

    def add(self, pseudonyms: Sequence[bytes], scores: Floats) -> None:
        found = dict(self.best)
        for index in np.flatnonzero(scores >= self._threshold).tolist():
            found[pseudonyms[index]] = max(float(scores[index]), found.get(pseudonyms[index], self._threshold))
        self.best = heapq.nsmallest(self._limit, found.items(), key=lambda each: (-each[1], each[0]))
