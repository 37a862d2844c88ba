"""Rates with intervals that allow for pairs sharing a subject."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import stdtrit

from veilmatch.shared.arrays import Booleans, Integers

TAIL = 0.025
"""Each side of a 95% interval."""


@dataclass(frozen=True)
class Rate:
    value: float
    trials: float
    """How many independent trials the pairs are worth."""
    clusters: int
    """How many subjects they come from or, where subjects are unknown, how many pairs there are."""
    count: int = 0
    """How many pairs were counted, or 0 for a rate that was derived from others."""

    @classmethod
    def of(cls, hits: Booleans, subjects: Integers | None) -> Self:
        """Returns the share of hits.

        The variance is the cluster-robust one: any two pairs with a subject in common may be correlated.
        """
        count, value = len(hits), float(hits.mean())
        if subjects is None:
            return cls(value, count, count, count)
        totals = sum(np.bincount(column, minlength=subjects.max() + 1) for column in subjects.T)
        clusters = int(np.count_nonzero(totals))
        if value in (0, 1) or clusters < 2:
            return cls(value, min(count, clusters), clusters, count)
        residuals = np.bincount(subjects[hits].ravel(), minlength=subjects.max() + 1) - value * totals
        independent = count * value * (1 - value)
        # A non-mated pair is in the sums of both its subjects, so its own square has been counted twice.
        clustered = float(residuals @ residuals) * clusters / (clusters - 1) - (subjects.shape[1] - 1) * independent
        return cls(value, count * independent / max(clustered, independent), clusters, count)

    @property
    def hits(self) -> int:
        return round(self.value * self.count)

    def critical_value(self, tail: float = TAIL) -> float:
        return -float(stdtrit(max(self.clusters - 1, 1), tail))

    def interval(self, tail: float = TAIL) -> tuple[float, float]:
        """Returns Wilson's interval, at the effective number of trials."""
        weight = self.critical_value(tail) ** 2 / self.trials
        centre = (self.value + weight / 2) / (1 + weight)
        half = math.sqrt(weight * self.value * (1 - self.value) + weight**2 / 4) / (1 + weight)
        return max(0.0, min(centre - half, self.value)), min(1.0, max(centre + half, self.value))
