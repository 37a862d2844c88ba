import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from veilmatch import InvalidInputError
from veilmatch.evaluation import measures
from veilmatch.evaluation.measures.rates import Rate

GAUSSIANS = [
    ((1.1, 0.5), (1, 0.5), 0.1106, (0.0000, 0.0448, 0.8188)),
    ((1.5, 0.5), (1, 0.5), 0.4677, (0.0067, 0.2935, 0.8363)),
    ((2.0, 0.5), (1, 0.5), 0.7508, (0.2340, 0.6165, 0.8957)),
    ((2.5, 0.5), (1, 0.5), 0.9002, (0.6040, 0.8346, 0.9520)),
    ((1, 0.5), (1, 1.75), 0.6214, (0.0000, 0.3969, 0.8930)),
    ((1.7, 0.5), (1, 0.5), 0.6003, (0.0563, 0.4305, 0.8568)),
]
"""Mated and non-mated mean and deviation; the exact M; the exact Dsys at ω of 0.1, 1 and 10."""
small_scores = st.lists(st.integers(-5, 5) | st.floats(-1e6, 1e6), min_size=1, max_size=80)


@pytest.mark.parametrize(("mated", "non_mated", "exact", "d_sys"), GAUSSIANS)
def test_a_million_gaussian_scores_give_the_exact_values(mated, non_mated, exact, d_sys, rng):
    scores = rng.normal(*mated, 10**6), rng.normal(*non_mated, 10**6)
    assert measures.linkability(*scores).value == pytest.approx(exact, abs=0.004)
    assert [measures.d_sys(*scores, omega=omega) for omega in (0.1, 1, 10)] == pytest.approx(d_sys, abs=0.004)


N = 100_000
FAULTS = {
    "identical": (lambda rng: (rng.normal(size=N), rng.normal(size=N)), 0, 0.010),
    "outlier": (lambda rng: (1 + rng.random(N) / 3, np.append(rng.random(N) / 3 + 0.5, -100)), 1, 0.00001),
    "parity": (lambda rng: (2 * rng.integers(50, size=N), 2 * rng.integers(50, size=N) + 1), 1, 0.27),
    "constant": (lambda rng: (np.ones(N), np.ones(N)), 0, 0),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_where_fixed_bins_go_wrong(fault, rng):
    make, truth, published = FAULTS[fault]
    scores = make(rng)
    found = measures.linkability(*scores)
    assert (found.value, measures.d_sys(*scores)) == pytest.approx((truth, truth), abs=0.01)
    assert found.linkable == bool(truth)
    assert measures.fixed_bin_linkability(*scores) == pytest.approx(published, rel=0.5, abs=1e-9)


def test_the_published_estimators_give_the_papers_figures(rng):
    scores = rng.normal(2, 0.5, 10**6), rng.normal(1, 0.5, 10**6)
    assert measures.fixed_bin_linkability(*scores) == pytest.approx(0.7450, abs=0.007)
    assert measures.fixed_bin_d_sys(*scores) == pytest.approx(0.6111, abs=0.007)


def test_sorted_input_makes_no_link(rng):
    assert not measures.linkability(np.sort(rng.normal(size=2000)), np.sort(rng.normal(size=2000))).linkable


@pytest.mark.parametrize("transform", [np.exp, np.negative, lambda s: s**3 + 100 * (s > 0), lambda s: 1 / (9 + s)])
@pytest.mark.parametrize("decimals", [1, 9])
def test_a_monotone_transform_changes_nothing(transform, decimals, rng):
    scores = rng.normal(0.3, 1.4, 5000).round(decimals), rng.normal(0, 1, 7000).round(decimals)
    for measure in (measures.linkability, measures.d_sys):
        assert measure(*scores) == measure(*map(transform, scores))


@given(small_scores, small_scores, st.floats(0.001, 1))
def test_lemma_4_and_the_order_of_an_interval(mated, non_mated, omega):
    found = measures.linkability(mated, non_mated)
    assert 0 <= measures.d_sys(mated, non_mated, omega=omega) <= found.value + 1e-12
    assert 0 <= found.lower <= found.value <= found.upper <= 1
    assert found.linkable == (found.value > found.noise_floor)


def test_where_the_bins_end_tells_nothing_of_the_held_out_scores(rng):
    """With few mated scores among many, each is a knot, and a test that saw all knots would gain on nothing."""
    found = [measures.linkability(rng.normal(size=400), rng.normal(size=4000)).value for _ in range(80)]
    assert np.mean(found) < 0.02


def test_two_scores_that_show_nothing_alone_show_everything_together(rng):
    def scores(sign):
        first = rng.normal(size=4000)
        return np.column_stack([first, sign * first + 0.02 * rng.normal(size=4000)])

    mated, non_mated = scores(1), scores(-1)
    assert not any(measures.linkability(mated[:, n], non_mated[:, n], adversaries=2).linkable for n in (0, 1))
    assert measures.linkability(mated, non_mated).lower > 0.85
    assert not measures.linkability(mated, scores(1)).linkable


def test_scores_that_share_a_subject_are_not_counted_as_independent():
    """Each subject's mated scores repeat one value, so 20,000 of them are worth 100."""
    verdicts = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        own = np.repeat(np.arange(100), 200)
        pairs = np.column_stack([own, (own + rng.integers(1, 100, len(own))) % 100])
        scores = rng.normal(size=100)[own], rng.normal(size=len(own))
        verdicts.append([measures.linkability(*scores, subjects=known).linkable for known in ((own, pairs), None)])
    by_subject, naive = np.sum(verdicts, axis=0)
    assert (by_subject <= 1, naive) == (True, 20)


def test_more_adversaries_widen_the_interval(rng):
    scores = rng.normal(0.5, 1, 1000), rng.normal(0, 1, 1000)
    one, many = (measures.linkability(*scores, adversaries=count) for count in (1, 20))
    assert many.lower < one.lower < one.value == many.value < one.upper < many.upper
    assert many.noise_floor > one.noise_floor


def test_too_few_subjects_prove_nothing(rng):
    subjects = np.repeat([0, 1], 50), np.tile([0, 1], (100, 1))
    found = measures.linkability(5 + rng.normal(size=100), rng.normal(size=100), subjects=subjects)
    assert (found.value > 0.9, found.lower, found.upper) == (True, 0, 1)


def test_the_curves_match_their_closed_forms(rng):
    scores, epsilon = (rng.normal(1, 1, 300_000), rng.normal(0, 1, 300_000)), np.array([0, 0.5, 1, 2])
    gaussian_mechanism = norm.cdf(0.5 - epsilon) - np.exp(epsilon) * norm.cdf(-0.5 - epsilon)
    assert measures.delta(*scores, epsilon) == pytest.approx(gaussian_mechanism, abs=0.006)
    at, local = measures.local_linkability(*scores)
    assert np.abs(local - np.maximum(np.tanh((at - 0.5) / 2), 0)).mean() < 0.01
    curve = measures.det(*scores)
    slack = measures.roc_bound(measures.linkability(*scores).upper, curve.fmr) - (1 - curve.fnmr)
    assert 0 <= slack[(curve.fmr > 0.1) & (curve.fmr < 0.6)].min() < 0.01
    assert measures.eer(*scores).value == pytest.approx(norm.cdf(-0.5), abs=0.002)
    assert measures.eer(*scores).threshold == pytest.approx(0.5, abs=0.01)


@given(small_scores, small_scores, st.floats(0.01, 0.99))
def test_error_rates_against_brute_force(mated, non_mated, target):
    thresholds = [*sorted({*mated, *non_mated}), np.inf]
    rates = [(np.mean(np.array(non_mated) >= at), np.mean(np.array(mated) < at)) for at in thresholds]
    assert max(map(min, rates)) - 1e-12 <= measures.eer(mated, non_mated).value <= min(map(max, rates)) + 1e-12
    assert measures.fnmr_at_fmr(mated, non_mated, target).fnmr == min(
        fnmr for fmr, fnmr in rates if fmr <= target + 1e-12
    )


def test_wilsons_interval():
    assert Rate.of(np.arange(1000) < 100, None).interval() == pytest.approx((0.0829, 0.1202), abs=1e-4)


@pytest.mark.parametrize(
    ("mated", "cause"), [([], "no mated"), ([1, np.nan], "1 mated scores are NaN"), (["a"], "numbers")]
)
def test_unusable_scores(mated, cause):
    with pytest.raises(InvalidInputError, match=cause):
        measures.linkability(mated, [0, 1])
