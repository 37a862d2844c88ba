import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from tests.deployments import run_cli
from veilmatch import InvalidInputError
from veilmatch.evaluation.bare_schemes import Unprotected
from veilmatch.evaluation.dataset import Dataset
from veilmatch.evaluation.measures.rates import Rate
from veilmatch.evaluation.population import synthesise
from veilmatch.evaluation.reports.site import site_report
from veilmatch.evaluation.simulation import rush
from veilmatch.evaluation.simulation.queueing import Machine
from veilmatch.evaluation.simulation.site import Costs, Errors, Site, SiteRun, _errors, simulate_site
from veilmatch.shared.progress import silent

DATA = Dataset.of("few", synthesise(200, seed=2, samples=3, dimension=32, correlation=0.9), 60, 3, 0)


def one_core(seconds):
    return Machine(seconds, {count: count * seconds for count in (1, 2, 4, 8)})


def test_the_model_gives_the_waits_of_queueing_theory(rng):
    constant = one_core(np.array([0.1]))
    # A shared processor gives s / (1 - load), and a single door the formula of Pollaczek and Khinchine.
    assert constant.waits(5, 200, 0, rng).mean() == pytest.approx(0.2, rel=0.06)
    assert constant.waits(5, 1, 0, rng).mean() == pytest.approx(0.15, rel=0.06)
    assert constant.waits(0.25, 1, 1.9, rng).mean() == pytest.approx(1.1, rel=0.08)
    assert constant.waits(8.5, 200, 0, rng) is None
    assert constant.waits(1, 2, 3, rng) is None


def test_people_come_on_time_however_slow_the_door(rng):
    driven = rush.drive(lambda door: rush.time.sleep(0.1) or True, 40, 0.5, 1, rng, silent)
    assert len(driven.waits) == 20
    assert driven.waits[5] > 0.6 - driven.arrived[5]
    assert np.isinf(driven.waits[-1])


def test_a_plan_through_real_services(tmp_path):
    people = synthesise(200, seed=2, samples=3, dimension=32, correlation=0.9)
    np.savez(tmp_path / "faces.npz", embeddings=people.vectors, subjects=people.subjects)
    site = ("--headcount", 400, "--doors", 2, "--arrivals", 7200, "--query", "Search", "--seconds", 2)
    done = run_cli(
        "simulate", tmp_path / "faces.npz", *site, "--subjects", 500, "--fpir", 0.1, "--json", "--out", tmp_path
    )
    assert done.returncode == 0, done.stderr
    figures = json.loads(done.stdout)
    measured, extrapolated, notes = figures["measured"], figures["extrapolated"], " ".join(figures["notes"])
    assert measured["arrivals"] == len(pl.read_csv(tmp_path / "waits.csv")) == 4
    assert measured["wait_ms"]["p95"] is None
    assert min(*measured["cpu_seconds_a_query"].values(), measured["log_bytes_a_query"]["server"]) > 0
    assert measured["device_bytes_a_query"] < 10**4 < 10**6 < measured["services_bytes_a_query"]
    assert measured["turned_away"]["value"] < 0.2
    assert extrapolated["turned_away_a_day"]["value"] == pytest.approx(1600 * measured["turned_away"]["value"])
    assert "500 subjects were asked for, but only 134" in notes
    assert "266 made-up templates" in notes
    assert "No liveness check" in (tmp_path / "data-protection.html").read_text()


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("query", "scheme", "sealed"), [("verify", "he", True), ("group", "he", False), ("verify", "biohash", False)]
)
def test_other_kinds_of_query(query, scheme, sealed):
    run = simulate_site(Site(40, 2, 3600, query, scheme, sealed, seconds=3, fmr=0.01, fpir=0.05), DATA, 0)
    assert np.isfinite(run.waits).all()
    assert run.errors.missed.value < 0.2
    assert 0 < run.errors.let_in.interval()[1] < 0.25


@pytest.mark.parametrize("query", ["verify", "search"])
def test_the_errors_are_those_of_a_brute_force_count(query, rng):
    people, scheme = DATA.tested, Unprotected(32)
    protector = SimpleNamespace(scheme=scheme, codes=lambda rows: rows)
    collection = SimpleNamespace(_protector=protector, threshold=0.6, search_threshold=lambda count: 0.6)
    found = _errors(Site(590, 1, 1, query), collection, DATA, rng)
    matches = people.vectors[people.later] @ people.vectors[people.first].T >= 0.6
    own = people.person[people.later, None] == np.arange(60)
    strangers = matches[~own] if query == "verify" else (matches & ~own).any(axis=1)
    assert (found.missed.hits, found.missed.count) == ((~matches[own]).sum(), 120)
    assert (found.let_in.hits, found.let_in.count) == (strangers.sum(), len(strangers))
    assert found.let_in.hits > 0
    assert found.scale == (1 if query == "verify" else 10)


def planned(site, waits=(0.1,) * 30, missed=0.02, let_in=0.0):
    each = dict.fromkeys(("server", "keyholder", "gateway"), 1.0)
    errors = Errors(0.5, 0.001, Rate(missed, 500, 500, 500), None, Rate(let_in, 500, 500, 500), 6)
    costs, machine = Costs(each, each, each, each, 1, 1, 2, 0), one_core(np.array([0.1]))
    return site_report(SiteRun(site, DATA, 0, np.arange(len(waits)), np.array(waits), machine, costs, errors, []))


def test_saturation_is_said_and_given_no_times():
    report = planned(Site(3000, 20, 18_000, door_seconds=0))
    assert "At twice the rate this machine would be saturated" in report.headline
    assert [each["wait_ms"] is None for each in report.figures["extrapolated"]["waits"]] == [False, True, True, True]
    stuck = planned(Site(3000, 20, 90_000), waits=[np.inf] * 30)
    assert stuck.headline.startswith("This machine would be saturated")
    assert json.loads(stuck.as_json())["measured"]["wait_ms"] == {"median": None, "p95": None}
    assert "doors are too few" in planned(Site(3000, 2, 3000)).headline


def test_errors_a_day_are_scaled_and_never_read_as_zero():
    report = planned(Site(3000, 20, 3000), let_in=0.1)
    assert report.figures["extrapolated"]["strangers_let_in_a_day"]["value"] == pytest.approx(10 * (1 - 0.9**6))
    assert "about 240 (at most" in report.headline
    assert "at most 0.45 (none in the data)" in planned(Site(3000, 20, 3000)).headline
    assert "larger_budgets" in planned(Site(3000, 4, 3000), missed=0.05).warnings[0]


def test_the_officers_page_follows_the_site():
    def page(site):
        return str(planned(site).pages["data-protection"].sections())

    site = Site(3000, 20, 3000, "search")
    assert "Each face, while it answers" in page(site)
    assert "Each face, while it answers" not in page(replace(site, sealed=True))
    assert "rebuild the others" in page(replace(site, scheme="biohash"))
    assert "rebuild the others" not in page(site)


@pytest.mark.parametrize(
    "wrong", [{"doors": 0}, {"seconds": float("nan")}, {"strangers": -1}, {"scheme": "biohash", "sealed": True}]
)
def test_a_site_that_makes_no_sense_is_refused(wrong):
    with pytest.raises(InvalidInputError):
        replace(Site(100, 2, 100), **wrong)
