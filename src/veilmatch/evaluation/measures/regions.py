"""The adversary's test on one score: the set of score values that it calls mated.

Scores are put in bins by rank alone, so that neither an outlier nor a monotone transform changes anything. The
best set for known distributions is every bin where mated scores are the likelier. On a sample that would follow
the noise, so each switch between "mated" and "non-mated" has a penalty, chosen by cross-validation.

Where the bins end tells where each class's scores lie. So a set that is free to switch often may switch only at the
knots that came from the scores it is fitted on. Otherwise it would learn something of the scores it is tested on.
"""

from dataclasses import dataclass

import numpy as np

from veilmatch.evaluation.measures.scores import Scores
from veilmatch.shared.arrays import Booleans, Floats, Integers

Bins = np.typing.NDArray[np.int16]
_KNOTS = 128
_ONE_THRESHOLD = np.inf
_SWITCH_PENALTIES = (_ONE_THRESHOLD, 0.5, 0.12, 0.03, 0.0)
"""What each edge of the set costs, in units of the sample's noise, from the simplest test to the freest."""
_MARGIN = 0.5
"""By how much noise a freer test must do better than a simpler one."""


@dataclass(frozen=True, eq=False)
class Sample:
    """Some of the scores, to fit a set on."""

    counts: Integers
    """How many mated and non-mated scores fall into each bin."""
    knots: Booleans
    """The bins that are knots because of these scores."""


def order_statistics(*classes: Floats) -> Floats:
    """Returns evenly spaced scores of each class, counted from both ends."""
    chosen = [np.empty(0)]
    for scores in filter(len, classes):
        ranks = np.linspace(0, (len(scores) - 1) / 2, _KNOTS).astype(int)
        chosen.append(np.sort(scores)[np.concatenate([ranks, -1 - ranks])])
    return np.concatenate(chosen)


def rank_bins(scores: Scores, knots: Floats) -> tuple[Bins, Bins, Floats]:
    """Returns each mated and non-mated score's bin, and a score that stands for each bin.

    A knot is a bin to itself, so ties are never split, and so is the stretch between two knots.
    Bins are numbered in the direction in which mated scores lie.
    """
    knots = np.unique([*knots, *(end(side.scores) for side in scores.sides for end in (np.min, np.max))])
    mated, non_mated = (_bins(side.scores, knots) for side in scores.sides)
    values = np.repeat(knots, 2)[:-1]
    if int(mated.sum(dtype=np.int64)) * len(non_mated) < int(non_mated.sum(dtype=np.int64)) * len(mated):
        last = np.int16(len(values) - 1)
        return last - mated, last - non_mated, values[::-1]
    return mated, non_mated, values


def _bins(scores: Floats, knots: Floats) -> Bins:
    bins = np.empty(len(scores), np.int16)
    for start in range(0, len(scores), 2**16):
        part = scores[start : start + 2**16]
        at = np.searchsorted(knots, part)
        bins[start : start + 2**16] = 2 * at - (knots[at] != part)
    return bins


def fit_region(whole: Sample, first: Sample, second: Sample) -> Booleans:
    """Returns the bins to call mated.

    `first` and `second` are parts of `whole` with no common subject, and set the penalty.
    """
    chosen = _ONE_THRESHOLD
    if first.counts.sum(axis=1).all() and second.counts.sum(axis=1).all():
        best, margin = -np.inf, _MARGIN * _noise(first.counts + second.counts)
        for penalty in _SWITCH_PENALTIES:
            gain = (
                _excess(second.counts) @ _region(first, penalty) + _excess(first.counts) @ _region(second, penalty)
            ) / 2
            if gain > best + margin:
                chosen, best = penalty, float(gain)
    return _region(whole, chosen)


def _excess(counts: Integers) -> Floats:
    mated, non_mated = counts / counts.sum(axis=1, keepdims=True)
    return np.asarray(mated - non_mated)


def _noise(counts: Integers) -> float:
    return float(np.sqrt((1 / counts.sum(axis=1)).sum()))


def _region(sample: Sample, penalty: float) -> Booleans:
    excess = _excess(sample.counts)
    if penalty != _ONE_THRESHOLD:
        merged = np.cumsum(sample.knots | np.append(False, sample.knots[:-1]))
        merged_excess = np.asarray(np.bincount(merged, excess), np.float64)
        region: Booleans = _cheapest_path(merged_excess, penalty * _noise(sample.counts))[merged]
        if region.any() and not region.all():
            return region
    below = np.cumsum(excess)
    best = np.flatnonzero(np.abs(below) >= np.abs(below).max() - 1e-12)
    cut = best[len(best) // 2]
    return np.asarray((np.arange(len(excess)) > cut) == (below[cut] <= 0))


def _cheapest_path(excess: Floats, penalty: float) -> Booleans:
    """Returns the region with the most excess, less `penalty` for each switch (Viterbi's algorithm with two states)."""
    leads, lead = [], 0.0  # How far the best path that ends inside is ahead of the best that ends outside.
    for value in excess.tolist():
        lead = value + max(-penalty, min(penalty, lead))
        leads.append(lead)
    inside, region = lead > 0, []
    for lead in reversed(leads):
        if abs(lead) > penalty:
            inside = lead > 0
        region.append(inside)
    return np.array(region[::-1])
