"""Maximal linkability (Otroshi Shahreza, Shkel and Marcel, 2023), estimated on held-out subjects.

M = log2 Σ max(p(s | mated), p(s | non-mated)) = log2(1 + total variation), and the total variation is the largest
advantage, true match rate less false match rate, of any test. A histogram's own advantage is never zero, even for
identical distributions. So a test is fitted on one half of the subjects and scored on the other, and the other
way round.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from veilmatch.evaluation.measures import folds, regions
from veilmatch.evaluation.measures.rates import TAIL, Rate
from veilmatch.evaluation.measures.scores import Scores, Side
from veilmatch.shared.arrays import Booleans, Floats, Integers


@dataclass(frozen=True)
class Linkability:
    """How well mated pairs can be told from others, from 0 (no better than a guess) to 1 (with certainty).

    `lower` bounds the system's linkability. `upper` speaks only for the tests that were tried.
    """

    value: float
    """The estimate of the linkability."""
    lower: float
    """The lower end of the 95% interval."""
    upper: float
    """The upper end of the 95% interval."""
    noise_floor: float
    """What `value` stays under, 39 times in 40, when there is no link at all."""

    @property
    def linkable(self) -> bool:
        """Whether a link was shown, which means that `lower` is above 0."""
        return self.lower > 0

    @property
    def severity(self) -> tuple[float, float]:
        """A key for sorting findings: first by what is proven, and then by the estimate."""
        return self.lower, self.value

    @property
    def verdict(self) -> str:
        """The finding in words: 'linkable' or 'no link found'."""
        return "linkable" if self.linkable else "no link found"


@dataclass(frozen=True, eq=False)
class HeldOut:
    """How often each half's mated and non-mated pairs were called mated, by the test of the other half."""

    halves: Sequence[tuple[Rate, Rate]]

    @property
    def advantage(self) -> float:
        return max(0.0, float(np.mean([mated.value - non_mated.value for mated, non_mated in self.halves] or 0)))

    def linkability(self, tests: int) -> Linkability:
        """Returns the linkability with its interval.

        `tests` is how many adversaries were tried. The intervals of all of them hold together (Bonferroni).
        """
        if not self.halves:
            return Linkability(0.0, 0.0, 1.0, 1.0)
        tail = TAIL / tests
        mated, non_mated = (_together(rates) for rates in zip(*self.halves, strict=True))
        (mated_low, mated_high), (non_mated_low, non_mated_high) = mated.interval(tail), non_mated.interval(tail)
        # Newcombe's interval for a difference of rates, and the score test of their equality.
        below = math.hypot(mated.value - mated_low, non_mated_high - non_mated.value)
        above = math.hypot(mated_high - mated.value, non_mated.value - non_mated_low)
        pooled = np.average([mated.value, non_mated.value], weights=[mated.trials, non_mated.trials])
        chance = math.sqrt(
            pooled * (1 - pooled) * sum(rate.critical_value(tail) ** 2 / rate.trials for rate in (mated, non_mated))
        )
        value, floor = self.advantage, max(chance, below)
        lower = value - below if value > floor else 0
        return Linkability(*(math.log2(1 + min(each, 1)) for each in (value, lower, value + above, floor)))


def _together(rates: Sequence[Rate]) -> Rate:
    """Returns the mean of the halves, credited with the trials of one half only.

    Each half's test was fitted on the other, so their errors can be correlated.
    """
    trials = len(rates) / sum(1 / rate.trials for rate in rates)
    return Rate(float(np.mean([rate.value for rate in rates])), trials, min(rate.clusters for rate in rates))


@dataclass(frozen=True, eq=False)
class Fit:
    """One score's held-out rates, and its histogram by rank."""

    held_out: HeldOut
    counts: Integers
    """How many mated and non-mated scores fall into each bin."""
    values: Floats
    regions: Sequence[Booleans]


def cross_fit(scores: Scores, seed: int) -> Fit:
    rng = np.random.default_rng(seed)
    by_subject = folds.split_by_subject(scores, rng)
    parts = by_subject or folds.split_at_random(scores, rng)
    knots = [
        regions.order_statistics(*(side.scores[at == quarter] for side, at in zip(scores.sides, parts, strict=True)))
        for quarter in range(4)
    ]
    mated_bins, non_mated_bins, values = regions.rank_bins(scores, np.concatenate(knots))
    own_knots = [np.isin(values, each) & (np.arange(len(values)) % 2 == 0) for each in knots]
    bins = mated_bins, non_mated_bins
    counts = np.stack([_count_by_part(*side, len(values)) for side in zip(bins, parts, strict=True)], axis=1)
    fitted, halves = [], []
    if min(len(side.scores) for side in scores.sides) >= 2:
        for trained, tested in ((0, 1), (1, 0)):
            region = _fit_half(counts, own_knots, trained)
            rates = []
            for side, side_bins, at in zip(scores.sides, bins, parts, strict=True):
                chosen = folds.in_half(at, tested)
                rates.append(held_out_rate(region[side_bins[chosen]], side, chosen, by_subject is not None))
            fitted.append(region)
            halves.append((rates[0], rates[1]))
    return Fit(HeldOut(halves), counts.sum(axis=0), values, fitted)


def _count_by_part(bins: regions.Bins, parts: folds.Parts, size: int) -> Integers:
    return np.bincount(parts.astype(np.int16) * np.int16(size) + bins, minlength=folds.PARTS * size).reshape(-1, size)


def _fit_half(counts: Integers, knots: Sequence[Booleans], half: int) -> Booleans:
    *quarters, between = folds.HALVES[half]
    first, second = (regions.Sample(counts[quarter], knots[quarter]) for quarter in quarters)
    whole = regions.Sample(first.counts + second.counts + counts[between], first.knots | second.knots)
    return regions.fit_region(whole, first, second)


def held_out_rate(hits: Booleans, side: Side, tested: Booleans, split_by_subject: bool) -> Rate:
    if side.subjects is None:
        return Rate.of(hits, None)
    if not split_by_subject:  # Too few subjects to split: the rate can be told, but it is worth one trial.
        return Rate(float(hits.mean()), 1, 1)
    return Rate.of(hits, side.subjects[tested])
