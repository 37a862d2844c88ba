import numpy as np
import pytest
from scipy.stats import binomtest, norm

from veilmatch.evaluation import measures
from veilmatch.evaluation.measures.error_rates import ErrorRates, error_rate
from veilmatch.evaluation.measures.scores import Scores


def scores_of_people(rng, people, pairs, spread):
    """Unit-variance classes 2.5 apart. `spread` of each mated score's deviation is its subject's own."""
    own = np.repeat(np.arange(people), pairs)
    mated = 2.5 + spread * rng.normal(size=people)[own] + np.sqrt(1 - spread**2) * rng.normal(size=len(own))
    first = rng.integers(people, size=1000)
    others = np.column_stack([first, (first + rng.integers(1, people, 1000)) % people])
    return Scores.of(mated, rng.normal(size=1000), (own, others) if spread else None)


@pytest.mark.parametrize(("people", "pairs", "spread"), [(200, 1, 0), (40, 20, 0.7)])
def test_the_intervals_hold_the_true_rates_as_often_as_they_claim(rng, people, pairs, spread):
    truths = norm.cdf(-1.25), norm.cdf(norm.isf(0.02) - 2.5)
    covered, widths = [], []
    for _ in range(150):
        rates = ErrorRates(scores_of_people(rng, people, pairs, spread))
        found = rates.eer()[1], rates.fnmr_at(0.02)[1]
        covered.append([each.lower <= truth <= each.upper for each, truth in zip(found, truths, strict=True)])
        widths.append([(each.value, each.upper - each.lower) for each in found])
    values, widths = np.transpose(widths, (2, 0, 1))
    assert (np.mean(covered, axis=0) > 0.9).all()
    assert (widths.mean(axis=0) < 1.5 * 3.92 * values.std(axis=0)).all()


def test_a_rate_at_a_given_threshold_has_wilsons_interval():
    scores = Scores.of(np.arange(2000.0), np.arange(3000.0))
    fnmr, fmr = (error_rate(side, 100, mated=side is scores.mated) for side in scores.sides)
    assert (fnmr.value, fmr.value) == (100 / 2000, 2900 / 3000)
    assert (fnmr.lower, fnmr.upper) == pytest.approx(binomtest(100, 2000).proportion_ci(method="wilson"), abs=1e-4)


def test_no_errors_is_not_a_rate_of_zero():
    found = ErrorRates(Scores.of(np.arange(100) + 1000, np.arange(1000))).eer()[1]
    assert (found.value, found.lower, found.upper) == (0, 0, pytest.approx(0.038, abs=0.001))


def test_ties_enter_the_eer_as_the_manual_says():
    assert measures.eer([2, 3, 3, 3], [1, 1, 2, 2]).value == pytest.approx(1 / 6)
