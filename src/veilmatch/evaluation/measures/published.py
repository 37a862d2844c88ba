"""The estimators that the two measures' authors published, for comparing with figures in the literature.

Both use bins of equal width. They read above zero for identical distributions, and one outlier can hide any link.
"""

import numpy as np

from veilmatch.evaluation.measures.scores import Scores
from veilmatch.shared.arrays import Floats

LINKABILITY_BINS = 30


def linkability(scores: Scores, bins: int = LINKABILITY_BINS) -> float:
    return max(float(np.log2(_histograms(scores, bins).max(axis=0).sum())), 0.0)


def d_sys(scores: Scores, omega: float) -> float:
    """Returns Dsys with a bin for every ten mated scores, up to 100, and the trapezoid rule over the bins' centres."""
    mated, non_mated = _histograms(scores, int(np.clip(len(scores.mated.scores) // 10, 1, 100)))
    local = np.maximum(omega * mated - non_mated, 0) / np.maximum(omega * mated + non_mated, 1e-300)
    return float(np.trapezoid(mated * local))


def _histograms(scores: Scores, bins: int) -> Floats:
    low, high = min(side.scores.min() for side in scores.sides), max(side.scores.max() for side in scores.sides)
    if not np.isfinite(high - low) or np.any(np.diff(np.linspace(low, high, bins + 1)) <= 0):
        return np.ones((2, 1))
    return np.array([np.histogram(side.scores, bins, (low, high))[0] / len(side.scores) for side in scores.sides])
