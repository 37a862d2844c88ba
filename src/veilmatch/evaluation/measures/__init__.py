"""Linkability and accuracy, as plain functions on arrays of mated and non-mated scores.

`subjects`, where a function takes it, is a pair: the subject of each mated score, and a row of two subjects for
each non-mated one. Give it whenever it is known, since pairs that share a subject are not independent.
"""

import numpy as np
from numpy.typing import ArrayLike

from veilmatch.evaluation.measures import published
from veilmatch.evaluation.measures.accuracy import Accuracy, DetCurve, EqualErrorRate, OperatingPoint
from veilmatch.evaluation.measures.distributions import Distributions
from veilmatch.evaluation.measures.joint import cross_fit_jointly
from veilmatch.evaluation.measures.leakage import Linkability, cross_fit
from veilmatch.evaluation.measures.scores import Scores
from veilmatch.shared import limits
from veilmatch.shared.arrays import Floats
from veilmatch.shared.errors import InvalidInputError

__all__ = [
    "DetCurve",
    "EqualErrorRate",
    "Linkability",
    "OperatingPoint",
    "d_sys",
    "delta",
    "det",
    "eer",
    "fixed_bin_d_sys",
    "fixed_bin_linkability",
    "fnmr_at_fmr",
    "linkability",
    "local_linkability",
    "roc_bound",
]

_Subjects = tuple[ArrayLike, ArrayLike] | None


def linkability(
    mated: ArrayLike, non_mated: ArrayLike, *, subjects: _Subjects = None, adversaries: int = 1, seed: int = 0
) -> Linkability:
    """Return the maximal linkability of these scores, with a 95% interval and a noise floor.

    With one column for each of several scores, it is theirs jointly. If you will report the worst of several
    calls, give their number as `adversaries`.
    """
    limits.check_range("the number of adversaries", adversaries, range(1, 10**9))
    if np.ndim(mated) != 2:
        return cross_fit(Scores.of(mated, non_mated, subjects), seed).held_out.linkability(adversaries)
    if np.shape(mated)[1:] != np.shape(non_mated)[1:] or not np.shape(mated)[1]:
        raise InvalidInputError("the mated and the non-mated scores must have the same columns")
    columns = [Scores.of(a, b, subjects) for a, b in zip(np.transpose(mated), np.transpose(non_mated), strict=True)]
    held_out = cross_fit_jointly(columns, seed) if len(columns) > 1 else cross_fit(columns[0], seed).held_out
    return held_out.linkability(adversaries)


def d_sys(
    mated: ArrayLike, non_mated: ArrayLike, *, omega: float = 1, subjects: _Subjects = None, seed: int = 0
) -> float:
    """Return the global linkability Dsys of Gomez-Barrero and others. `omega` is the prior odds of a mated pair."""
    return _distributions(mated, non_mated, subjects, seed).d_sys(omega)


def local_linkability(
    mated: ArrayLike, non_mated: ArrayLike, *, omega: float = 1, subjects: _Subjects = None, seed: int = 0
) -> tuple[Floats, Floats]:
    """Return rising scores, and the local measure D(s) of Gomez-Barrero and others at each."""
    distributions = _distributions(mated, non_mated, subjects, seed)
    return distributions.scores, distributions.local(omega)


def delta(
    mated: ArrayLike, non_mated: ArrayLike, epsilon: ArrayLike, *, subjects: _Subjects = None, seed: int = 0
) -> Floats:
    """Return, for each ε, the least δ at which the score is (ε, δ)-differentially private about being mated."""
    return _distributions(mated, non_mated, subjects, seed).delta(np.asarray(epsilon, np.float64))


def roc_bound(linkability: float, fmr: ArrayLike) -> Floats:
    """Return the highest true match rate that any test of a score with this linkability can reach (Lemma 3)."""
    return np.asarray(np.minimum(np.asarray(fmr, np.float64) + 2**linkability - 1, 1))


def fixed_bin_linkability(mated: ArrayLike, non_mated: ArrayLike, *, bins: int = published.LINKABILITY_BINS) -> float:
    """Return the maximal linkability as its authors estimate it, with a fixed number of bins.

    That estimate is biased, so use it only to compare with published figures.
    """
    return published.linkability(Scores.of(mated, non_mated), limits.check_range("bins", bins, range(1, 10**6)))


def fixed_bin_d_sys(mated: ArrayLike, non_mated: ArrayLike, *, omega: float = 1) -> float:
    """Return Dsys as its authors estimate it, with fixed bins.

    That estimate is biased, so use it only to compare with published figures.
    """
    return published.d_sys(Scores.of(mated, non_mated), omega)


def eer(mated: ArrayLike, non_mated: ArrayLike) -> EqualErrorRate:
    """Return the equal error rate, at which FMR and FNMR cross.

    If tied scores make the rates jump past each other, it lies on the line across that jump. The scores are
    similarities, so negate distances first.
    """
    return Accuracy(Scores.of(mated, non_mated)).eer()


def fnmr_at_fmr(mated: ArrayLike, non_mated: ArrayLike, fmr: float) -> OperatingPoint:
    """Return the lowest threshold whose FMR is at most `fmr`, with both error rates there.

    The scores are similarities, so negate distances first.
    """
    return Accuracy(Scores.of(mated, non_mated)).fnmr_at(fmr)


def det(mated: ArrayLike, non_mated: ArrayLike) -> DetCurve:
    """Return the FMR and the FNMR at rising thresholds. The scores are similarities, so negate distances first."""
    return Accuracy(Scores.of(mated, non_mated)).det()


def _distributions(mated: ArrayLike, non_mated: ArrayLike, subjects: _Subjects, seed: int) -> Distributions:
    return Distributions.estimate(cross_fit(Scores.of(mated, non_mated, subjects), seed))
