"""One estimate of the two score distributions, from which the measures other than M are read."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from veilmatch.evaluation.measures.leakage import Fit
from veilmatch.shared.arrays import Floats
from veilmatch.shared.errors import InvalidInputError


def check_omega(omega: float) -> float:
    if not 0 < omega < np.inf:
        raise InvalidInputError(f"omega is the prior odds of a mated pair, a number above 0, not {omega}")
    return omega


@dataclass(frozen=True, eq=False)
class Distributions:
    """Probabilities of the same bins under each hypothesis."""

    mated: Floats
    non_mated: Floats
    scores: Floats
    """The median score of each bin."""

    @classmethod
    def estimate(cls, fit: Fit) -> Self:
        """Makes bins of equal mass, also cut wherever the fitted tests change their answer.

        Noise makes two histograms differ more than their distributions do. So they are drawn towards their mean
        until their total variation is no more than held-out subjects confirmed. Every measure then agrees with M,
        and Lemma 4 holds for the estimates as it does for the truth.
        """
        totals = fit.counts.sum(axis=1, keepdims=True)
        shares = fit.counts / totals
        mass = shares.mean(axis=0)
        middle = np.cumsum(mass) - mass / 2
        cuts = np.diff(np.floor(middle * np.ceil(totals.min() ** (1 / 3))), prepend=-1) != 0
        for region in fit.regions:
            cuts[1:] |= region[1:] != region[:-1]
        starts = np.flatnonzero(cuts)
        merged = np.add.reduceat(shares, starts, axis=1)
        merged = merged[:, merged.any(axis=0)]
        mean, half_gap = merged.mean(axis=0), (merged[0] - merged[1]) / 2
        variation = np.abs(half_gap).sum()
        kept = min(fit.held_out.advantage / variation, 1) if variation else 0
        medians = fit.values[np.searchsorted(np.cumsum(mass), np.cumsum(mean) - mean / 2)]
        order = np.argsort(medians, kind="stable")
        return cls((mean + kept * half_gap)[order], (mean - kept * half_gap)[order], medians[order])

    def local(self, omega: float) -> Floats:
        """Returns D(s) of Gomez-Barrero and others (2018) for each bin. `omega` is the prior odds of a mated pair."""
        check_omega(omega)
        return np.maximum((omega * self.mated - self.non_mated) / (omega * self.mated + self.non_mated), 0)

    def d_sys(self, omega: float) -> float:
        return min(float(self.mated @ self.local(omega)), 1.0)

    def delta(self, epsilon: Floats) -> Floats:
        """Returns the least δ for which the score is (ε, δ)-differentially private about whether a pair is mated."""
        factor = np.exp(np.minimum(epsilon, 700))[..., None]
        ways = ((self.mated, self.non_mated), (self.non_mated, self.mated))
        return np.asarray(np.max([np.maximum(p - factor * q, 0).sum(axis=-1) for p, q in ways], axis=0))

    def roc(self) -> tuple[Floats, Floats]:
        """Returns false and true match rates of the best tests, which take the bins in the order of their likelihood
        ratio."""
        order = np.argsort(self.non_mated / (self.mated + self.non_mated), kind="stable")
        return np.cumsum([0, *self.non_mated[order]]), np.cumsum([0, *self.mated[order]])
