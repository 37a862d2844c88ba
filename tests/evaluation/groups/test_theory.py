import math
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.optimize import brentq, minimize_scalar

from veilmatch.evaluation.groups.theory import Channel, best_thresholds, figures, induced_channel
from veilmatch.shared.groups import surjections
from veilmatch.shared.groups.model import Model

DENSE = Channel(0.5)


@pytest.mark.parametrize(
    ("size", "channel", "options", "exact"),
    [
        (2, DENSE, {}, (1.039721, 0.346574, 0.346574)),
        (16, DENSE, {}, (2.111707, 0.660820, 0.032327)),
        (64, DENSE, {}, (2.805212, 0.685272, 0.007875)),
        (15, DENSE, {"surjection": "majority"}, (0.693147, 0.671044, 0.022103)),
        (16, Channel(1.338 / 16), {}, (1.447229, 0.250958, 0.036577)),
        (16, Channel(math.log(2) / 16), {"surjection": "all-1"}, (0.693029, 0.148041, 0.030320)),
        (16, Channel(0.1, 0.02, 0.1), {}, (1.542381, 0.288753, 0.023363)),
        (15, induced_channel(0, 0, 0.83), {}, (2.079380, 0.658578, 0.013119)),
        (15, induced_channel(1.5, 1.7, 0.9), {"surjection": "all-1"}, (0.650166, 0.214761, 0.008828)),
        (16, DENSE, {"surjection": "optimal:4"}, (1.301815, 0.664437, 0.028710)),
        (4, Channel(1 / 3), {"alphabet": 3}, (2.481124, 0.782749, 0.315864)),
        (3, Channel(1 / 4), {"alphabet": 4}, (2.869004, 0.770019, 0.616276)),
    ],
)
def test_exact_values(size, channel, options, exact):
    found = figures(size, channel, **options)
    assert (found.compactness, found.security, found.verification) == pytest.approx(exact, abs=5e-7)


def test_the_induced_channel(rng):
    found = induced_channel(1.5, 1.7, 0.9)
    assert (found.p, found.eta0, found.eta1) == pytest.approx((0.066807, 0.011180, 0.489088), abs=5e-7)
    assert induced_channel(0, 0, 0.6).eta0 == pytest.approx(math.acos(0.6) / math.pi)
    assert (induced_channel(1, 1, 1).eta0, induced_channel(1, 1, 1).eta1) == pytest.approx((0, 0), abs=1e-7)
    enrolled, query = np.abs(rng.multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], 10**6).T) > 1.5
    found = induced_channel(1.5, 1.5, 0.7, two_sided=True)
    assert (found.p, found.eta0, found.eta1) == pytest.approx(
        (enrolled.mean(), query[~enrolled].mean(), 1 - query[enrolled].mean()), abs=0.004
    )


def test_equations_7_to_14():
    n = 4001
    dense = figures(n, DENSE)
    assert n * dense.verification == pytest.approx(1 / 2, rel=1e-3)
    assert dense.compactness == pytest.approx(math.log(math.pi * math.e * n / 2) / 2, abs=1e-3)
    assert dense.security == pytest.approx(math.log(2), abs=1e-3)
    best = minimize_scalar(lambda alpha: -n * figures(n, Channel(alpha / n)).verification, bounds=(0.5, 3))
    assert (best.x, -best.fun) == pytest.approx((1.338, 0.580), abs=2e-3)
    sparse = figures(n, Channel(1.338 / n))
    assert sparse.compactness == pytest.approx(stats.poisson(1.338).entropy(), abs=1e-3)
    assert sparse.security + sparse.verification == pytest.approx(1.338 / n * (1 - math.log(1.338 / n)), rel=1e-3)
    assert n * figures(n, DENSE, surjection="majority").verification == pytest.approx(1 / math.pi, rel=1e-3)
    assert n * figures(n, Channel(math.log(2) / n), surjection="all-1").verification == pytest.approx(
        math.log(2) ** 2, rel=1e-3
    )


def test_all_1_without_noise_is_a_bloom_filter(rng):
    n, rate = 500, 0.01
    model = Model(n, Channel(math.log(2) / n))
    length = figures(n, model.channel, surjection="all-1").length_needed(rate)
    assert length == pytest.approx(-n * math.log(rate) / math.log(2) ** 2, rel=0.002)
    hashes = round(math.log(2) * length / n)
    members, strangers = rng.integers(length, size=(n, hashes)), rng.integers(length, size=(50_000, hashes))
    codes, bloom = np.zeros((n, length), int), np.zeros(length, int)
    np.put_along_axis(codes, members, 1, axis=1)
    bloom[members] = 1
    aggregate = surjections.cells("all-1", model)[codes.sum(axis=0)]
    assert aggregate.tolist() == bloom.tolist()
    assert aggregate[strangers].all(axis=1).mean() == pytest.approx(rate, rel=0.25)


def test_all_1_overtakes_majority_only_when_queries_are_nearly_noiseless():
    def verification(surjection, correlation):
        thresholds = best_thresholds(15, correlation, surjection=surjection)
        return figures(15, induced_channel(*thresholds, correlation), surjection=surjection).verification

    assert best_thresholds(15, 0.8) == (0, 0)
    assert brentq(
        lambda c: verification("all-1", c) - verification("majority", c), 0.9, 0.99, xtol=1e-5
    ) == pytest.approx(0.9548, abs=3e-4)


@given(st.integers(2, 6), st.floats(0.02, 0.5), st.floats(0, 0.3), st.floats(0, 0.3))
def test_the_optimal_surjection_against_brute_force(size, p, eta0, eta1):
    model = Model(size, Channel(p, eta0, eta1))
    every = np.eye(3)[np.array(list(product(range(3), repeat=size + 1)))].mT @ model.joint @ model.transitions
    best = (
        stats.entropy(every.sum(axis=1), axis=1)
        + stats.entropy(every.sum(axis=2), axis=1)
        - stats.entropy(every.reshape(-1, 6), axis=1)
    ).max()
    optimal, greedy = (figures(size, model.channel, surjection=name).verification for name in ("optimal:3", "greedy:3"))
    assert optimal == pytest.approx(best, abs=1e-10)
    assert greedy <= optimal + 1e-12


def test_greedy_merging_is_not_optimal():
    assert (
        figures(16, DENSE, surjection="greedy:2").verification
        < 0.98 * figures(16, DENSE, surjection="optimal:2").verification
    )


@given(
    st.integers(1, 7),
    st.integers(2, 4),
    st.floats(0.05, 1),
    st.sampled_from(["types", "majority", "all-1", "greedy:3"]),
)
def test_without_noise_verification_and_security_add_up_to_the_entropy(size, alphabet, density, surjection):
    p = density / alphabet
    found = figures(size, Channel(p), surjection=surjection, alphabet=alphabet)
    assert found.verification + found.security == pytest.approx(
        stats.entropy([1 - p * (alphabet - 1), *[p] * (alphabet - 1)])
    )
    assert found.verification <= found.compactness + 1e-12
