"""Error rates of a similarity score. A score at or above the threshold is a match."""

from dataclasses import dataclass

import numpy as np

from veilmatch.evaluation.measures.scores import Scores
from veilmatch.shared import limits
from veilmatch.shared.arrays import Floats


@dataclass(frozen=True)
class OperatingPoint:
    """One threshold, and the two error rates there."""

    threshold: float
    """The lowest score that is a match."""
    fmr: float
    """The share of non-mated pairs that match."""
    fnmr: float
    """The share of mated pairs that do not match."""


@dataclass(frozen=True)
class EqualErrorRate:
    """The point at which the FMR equals the FNMR."""

    value: float
    """The share of errors of either kind at that point."""
    threshold: float
    """The threshold that gives this rate."""


@dataclass(frozen=True, eq=False)
class DetCurve:
    """The two error rates at rising thresholds."""

    thresholds: Floats
    """The thresholds, in rising order."""
    fmr: Floats
    """The share of non-mated pairs that match, at each threshold."""
    fnmr: Floats
    """The share of mated pairs that do not match, at each threshold."""


class Accuracy:
    """Sorts once, and answers each question by bisection."""

    def __init__(self, scores: Scores) -> None:
        self._mated, self._non_mated = (np.sort(side.scores) for side in scores.sides)

    def at(self, thresholds: Floats) -> DetCurve:
        passing = len(self._non_mated) - np.searchsorted(self._non_mated, thresholds)
        failing = np.searchsorted(self._mated, thresholds)
        return DetCurve(thresholds, passing / len(self._non_mated), failing / len(self._mated))

    def eer(self) -> EqualErrorRate:
        point = self.crossing(0)
        return EqualErrorRate(point.fmr, point.threshold)

    def crossing(self, gap: float) -> OperatingPoint:
        """Returns the point where FMR exceeds FNMR by `gap`.

        Where the rates jump past that, it is on the line across the jump.
        """
        past = min(self._first_past(gap, scores) for scores in (self._mated, self._non_mated))
        before = max(
            scores[at - 1] for scores in (self._mated, self._non_mated) if (at := np.searchsorted(scores, past))
        )
        curve = self.at(np.array([before, past]))
        gaps = curve.fmr - curve.fnmr - gap
        share = gaps[0] / (gaps[0] - gaps[1])
        fmr, fnmr = (float(rates[0] + share * (rates[1] - rates[0])) for rates in (curve.fmr, curve.fnmr))
        return OperatingPoint(float(before if share < 0.5 else past), fmr, fnmr)

    def fnmr_at(self, fmr: float) -> OperatingPoint:
        """Returns the point at the lowest threshold whose FMR on these scores is at most `fmr`."""
        allowed = int(limits.check_rate("the FMR", fmr) * len(self._non_mated) + 1e-9)
        curve = self.at(np.nextafter(self._non_mated[[-min(allowed + 1, len(self._non_mated))]], np.inf))
        return OperatingPoint(float(curve.thresholds[0]), float(curve.fmr[0]), float(curve.fnmr[0]))

    def det(self, points: int = 500) -> DetCurve:
        """Returns up to `points` thresholds from each class, closest together in the tails, where errors are rare."""
        picked = []
        for scores in (self._mated, self._non_mated):
            ranks = np.unique(np.geomspace(1, len(scores), points // 2).astype(int)) - 1
            picked += [scores] if len(scores) <= points else [scores[ranks], scores[-1 - ranks]]
        return self.at(np.unique(np.concatenate([*picked, [self._above_all()]])))

    def _first_past(self, gap: float, scores: Floats) -> float:
        """Returns the lowest of these thresholds at which FMR exceeds FNMR by at most `gap`."""
        low, high = 0, len(scores)
        while low < high:
            middle = (low + high) // 2
            curve = self.at(scores[middle : middle + 1])
            low, high = (low, middle) if curve.fmr[0] - curve.fnmr[0] <= gap else (middle + 1, high)
        return float(scores[low]) if low < len(scores) else self._above_all()

    def _above_all(self) -> float:
        return float(np.nextafter(max(self._mated[-1], self._non_mated[-1]), np.inf))
