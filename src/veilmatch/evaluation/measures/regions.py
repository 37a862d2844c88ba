"""The adversary's test on one score: the set of score values that it calls mated.

Scores are put in bins by rank alone, so that neither an outlier nor a monotone transform changes anything. The
best set for known distributions is every bin where mated scores are the likelier. On a sample that would follow
the noise, so each switch between "mated" and "non-mated" has a price, chosen by cross-validation.
"""

import numpy as np

from veilmatch.inputs.scores import Scores
from veilmatch.shared.arrays import Booleans, Floats, Integers

Bins = np.typing.NDArray[np.int16]
_KNOTS = 256
_ONE_THRESHOLD = np.inf
_PRICES = (_ONE_THRESHOLD, 0.5, 0.12, 0.03, 0.0)
"""Of a switch, in units of the sample's noise, from the simplest test to the freest."""
_MARGIN = 0.5
"""By how much noise a freer test must do better than a simpler one."""


def rank_bins(scores: Scores) -> tuple[Bins, Bins, Floats]:
    """Each mated and non-mated score's bin, and a score that stands for each bin.

    Order statistics of both classes are the knots. A knot is a bin to itself, so ties are never split, and so is
    the stretch between two knots. Bins are numbered in the direction in which mated scores lie.
    """
    chosen = []
    for side in scores.sides:
        ranks = np.linspace(0, (len(side.scores) - 1) / 2, _KNOTS).astype(int)
        chosen.append(np.sort(side.scores)[np.concatenate([ranks, -1 - ranks])])
    knots = np.unique(np.concatenate(chosen))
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


def fit_region(whole: Integers, first: Integers, second: Integers) -> Booleans:
    """The bins to call mated. Each argument counts mated and non-mated scores by bin.

    `first` and `second` are parts of `whole` that share no subject. They choose the price.
    """
    chosen = _ONE_THRESHOLD
    if first.sum(axis=1).all() and second.sum(axis=1).all():
        best, margin = -np.inf, _MARGIN * _noise(first + second)
        for price in _PRICES:
            gain = (_excess(second) @ _region(first, price) + _excess(first) @ _region(second, price)) / 2
            if gain > best + margin:
                chosen, best = price, float(gain)
    return _region(whole, chosen)


def _excess(counts: Integers) -> Floats:
    mated, non_mated = counts / counts.sum(axis=1, keepdims=True)
    return np.asarray(mated - non_mated)


def _noise(counts: Integers) -> float:
    return float(np.sqrt((1 / counts.sum(axis=1)).sum()))


def _region(counts: Integers, price: float) -> Booleans:
    excess = _excess(counts)
    if price != _ONE_THRESHOLD:
        region = _cheapest_path(excess, price * _noise(counts))
        if region.any() and not region.all():
            return region
    below = np.cumsum(excess)
    best = np.flatnonzero(np.abs(below) >= np.abs(below).max() - 1e-12)
    cut = best[len(best) // 2]
    return np.asarray((np.arange(len(excess)) > cut) == (below[cut] <= 0))


def _cheapest_path(excess: Floats, price: float) -> Booleans:
    """The region with the most excess, less `price` for each switch (Viterbi's algorithm with two states)."""
    leads, lead = [], 0.0  # How far the best path that ends inside is ahead of the best that ends outside.
    for value in excess.tolist():
        lead = value + max(-price, min(price, lead))
        leads.append(lead)
    inside, region = lead > 0, []
    for lead in reversed(leads):
        if abs(lead) > price:
            inside = lead > 0
        region.append(inside)
    return np.array(region[::-1])
