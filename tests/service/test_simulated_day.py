"""`benchmarks/guessing.py`, on synthetic people."""

import pytest

from benchmarks import guessing
from veilmatch.evaluation.population import synthesise


@pytest.mark.filterwarnings("ignore:.* extrapolated")
@pytest.mark.parametrize("cohort", [40, 400])
def test_a_stolen_key_seldom_gets_in_within_a_day(rng, cohort):
    everyone = list(synthesise(2_000, seed=0, samples=2).by_subject().values())
    rates = guessing.Site(everyone, rng, 500, cohort).rates()
    for kind, most in (("verify", 0.05), ("query", 0.35), ("group", 0.35)):
        assert 190 < (guesses := guessing.guesses_in_a_day(kind, 500)) <= 200
        assert guessing.chance(rates[kind][0], guesses) < most
    assert rates["verify"][0] > 0


@pytest.mark.parametrize("kind", guessing.PURPOSES)
def test_an_honest_door_is_never_limited(rng, kind):
    assert guessing.honest_refusals(kind, 1, rng) == 0
