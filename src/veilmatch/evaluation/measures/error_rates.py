"""FMR, FNMR and EER of a similarity score with 95% intervals, which allow for pairs that share a subject."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from veilmatch.evaluation.measures.accuracy import Accuracy
from veilmatch.evaluation.measures.rates import Rate
from veilmatch.evaluation.measures.scores import Scores, Side

FEWEST_SCORES = 10
"""With fewer scores than this, one error more or less moves a rate by over ten points."""


@dataclass(frozen=True)
class Estimate:
    value: float
    lower: float
    upper: float
    scores: int
    """How many scores the estimate rests on. For the EER, that is the smaller class."""


def scores_needed(fmr: float) -> int:
    """Returns how many non-mated scores this FMR needs, by the rule of three.

    With fewer, not even a run without a false match shows so low an FMR.
    """
    return math.ceil(3 / fmr - 1e-6)


def error_rate(side: Side, threshold: float, *, mated: bool) -> Estimate | None:
    """Returns the FNMR of mated scores or the FMR of non-mated ones, at a threshold that was fixed beforehand."""
    if not len(side.scores):
        return None
    rate = _rate(side, threshold, mated)
    return Estimate(rate.value, *rate.interval(), len(side.scores))


class ErrorRates:
    """Rates at thresholds that these same scores set. Chance in either class moves them, so both enter the interval."""

    def __init__(self, scores: Scores) -> None:
        self.scores, self.accuracy = scores, Accuracy(scores)

    def eer(self) -> tuple[float, Estimate]:
        """Returns the threshold of the equal error rate, and the rate."""
        eer = self.accuracy.eer()
        sides = self.scores.sides
        mated, non_mated = (replace(_rate(side, eer.threshold, side is sides[0]), value=eer.value) for side in sides)
        ends = self._ends(
            eer.threshold, mated, non_mated, lambda fnmr, fmr: self.accuracy.crossing(fnmr - fmr).fmr + fmr
        )
        return eer.threshold, Estimate(eer.value, *ends, min(len(side.scores) for side in sides))

    def fnmr_at(self, target: float) -> tuple[float, Estimate]:
        """Returns the lowest threshold whose FMR is at most `target`, and the FNMR there."""
        point = self.accuracy.fnmr_at(target)
        mated = _rate(self.scores.mated, point.threshold, mated=True)
        non_mated = replace(_rate(self.scores.non_mated, point.threshold, mated=False), value=target)
        ends = self._ends(
            point.threshold,
            mated,
            non_mated,
            lambda fnmr, fmr: self.accuracy.fnmr_at(np.clip(target - fmr, 1e-12, 1 - 1e-12)).fnmr + fnmr,
        )
        return point.threshold, Estimate(point.fnmr, *ends, len(self.scores.mated.scores))

    def _ends(
        self, threshold: float, fnmr: Rate, fmr: Rate, result: Callable[[float, float], float]
    ) -> tuple[float, float]:
        """Returns the least and the most that `result` comes to if the curves of FNMR and of FMR are off by so much.

        The two errors are taken from the ellipse that touches the ends of the two rates' intervals. Where the curves
        are straight and the errors independent, that adds them in squares, as Newcombe's method does.
        """
        span = math.acos(self._correlation(threshold))
        found = [
            result((fnmr_end - fnmr.value) * math.cos(angle), (fmr_end - fmr.value) * math.cos(span - angle))
            for fnmr_end, fmr_end in zip(fnmr.interval(), fmr.interval(), strict=True)
            for angle in np.linspace(0, span, 7)
        ]
        return float(max(min(found), 0)), float(min(max(found), 1))

    def _correlation(self, threshold: float) -> float:
        """Returns how far the subjects who are hard to match are also mistaken for others, from 0 to 1."""
        own, pairs = (side.subjects for side in self.scores.sides)
        if own is None or pairs is None:
            return 0
        excess, count = [], max(own.max(), pairs.max()) + 1
        for side, subjects in zip(self.scores.sides, (own, pairs), strict=True):
            errors = (side.scores >= threshold) != (side is self.scores.mated)
            excess.append(np.sum([np.bincount(each, errors - errors.mean(), count) for each in subjects.T], axis=0))
        scale = np.linalg.norm(excess, axis=1).prod()
        return float(np.clip(excess[0] @ excess[1] / scale, 0, 1)) if scale else 0


def _rate(side: Side, threshold: float, mated: bool) -> Rate:
    return Rate.of((side.scores >= threshold) != mated, side.subjects)
