"""Compactness, security and verification of an aggregate (Gheisari, Furon and Amsaleg, 2019), all in nats."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import entr

from veilmatch.shared import limits
from veilmatch.shared.groups import surjections
from veilmatch.shared.groups.channels import Channel, induced_channel
from veilmatch.shared.groups.model import Model, equivocation

__all__ = ["Channel", "Figures", "best_thresholds", "figures", "induced_channel"]


@dataclass(frozen=True)
class Figures:
    """The three figures by which the paper judges an aggregate, in nats a symbol."""

    compactness: float
    """H(Y): the size of one of the aggregate's symbols, ideally compressed."""
    security: float
    """H(X | Y): what an insider who reads it still does not know of a member's symbol."""
    verification: float
    """I(Y; Q): what one symbol of a member's query says about membership."""

    def length_needed(self, false_positive_rate: float) -> int | None:
        """Return the fewest symbols that could reach this rate (eq. 3), or None if no number could.

        It takes symbols to be independent, which they are not once there are more of them than dimensions.
        """
        limits.check_rate("the false positive rate", false_positive_rate)
        return math.ceil(-math.log(false_positive_rate) / self.verification) if self.verification > 1e-14 else None


def figures(size: int, channel: Channel, *, surjection: str = "types", alphabet: int = 2) -> Figures:
    """Return the compactness, security and verification of an aggregate of `size` members."""
    model = Model(size, channel, alphabet)
    joint = model.merged(surjections.cells(surjection, model))
    noisy = joint @ model.transitions
    verification = equivocation(noisy.sum(axis=0)) - equivocation(noisy).sum()
    return Figures(
        *(max(float(each), 0.0) for each in (entr(joint.sum(axis=1)).sum(), equivocation(joint).sum(), verification))
    )


def best_thresholds(size: int, correlation: float, *, surjection: str = "types") -> tuple[float, float]:
    """Return the thresholds for enrolment and for queries that give the most verification (section IV-B)."""

    def loss(thresholds: np.typing.NDArray[np.float64]) -> float:
        channel = induced_channel(thresholds[0], thresholds[1], correlation)
        return -size * figures(size, channel, surjection=surjection).verification

    grid = [np.array([level, level + shift]) for level in np.arange(0, 4.01, 0.25) for shift in (-0.2, 0, 0.2, 0.5)]
    start = min(grid, key=loss)
    simplex = start + np.array([[0, 0], [0.1, 0], [0, 0.1]])
    best = minimize(
        loss, start, method="Nelder-Mead", bounds=[(-5, 5)] * 2, options={"initial_simplex": simplex, "xatol": 1e-4}
    )
    enrolled, query = (best.x if best.fun < loss(start) - 1e-12 else start).round(3) + 0.0
    return float(enrolled), float(query)
