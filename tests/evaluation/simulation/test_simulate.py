import json
import re

import numpy as np
import polars as pl
import pytest

from tests.deployments import WITH_FEW_GROUPS, run_cli
from veilmatch import Embeddings, InvalidInputError
from veilmatch.evaluation.dataset import Dataset, split
from veilmatch.evaluation.population import synthesise
from veilmatch.evaluation.reports import formatting
from veilmatch.evaluation.reports.simulation import simulation_report
from veilmatch.evaluation.simulation.run import simulate
from veilmatch.inputs.extractors.base import Origin


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulate")
    people = synthesise(140, seed=5, samples=2, dimension=32, correlation=0.9)
    names = np.char.replace(people.subjects, "synthetic-", "=1+")
    np.savez(folder / "<script>.npz", embeddings=people.vectors, subjects=names)
    done = run_cli(
        "simulate",
        folder / "<script>.npz",
        "--subjects",
        32,
        "--scheme",
        "he",
        "--scheme",
        "biohash",
        "--json",
        "--out",
        folder / "out",
        program=WITH_FEW_GROUPS,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), folder / "out"


def test_the_fixed_keys(run):
    figures, out = run
    assert figures == json.loads((out / "report.json").read_text())
    assert [each["scheme"] for each in figures["schemes"]] == ["unprotected", "he", "biohash"]
    for each in figures["schemes"]:
        assert max(each["eer"], each["fmr"], each["fnmr"]) <= 0.15
        assert set(each["linkability"]) == {"value", "lower", "upper", "noise_floor"}
    assert figures["schemes"][0]["linkability"]["lower"] > 0.3
    assert figures["schemes"][2]["verdict"] == "no link found"
    assert {"method", "size", "false_negative_rate", "false_positive_rate"} <= set(figures["groups"][0])
    misses = {(each["method"], each["size"]): each["false_negative_rate"] for each in figures["groups"]}
    assert misses["dense", 16] > max(misses["dense", 4], misses["exact", 16])
    assert {method for method, _ in misses} == {"dense", "sparse", "two-sided", "exact"}


def test_blind_decisions_are_those_from_scores(run):
    assert run[0]["blind_decisions"]["agreed"] == run[0]["blind_decisions"]["checked"] > 40


def test_the_bytes_at_the_client_and_at_a_device(run):
    _, he, biohash = (each["verify_bytes"] for each in run[0]["schemes"])
    probe, result = 262_144, 196_608
    # The probe goes up once. The checks of its length and its scores are two products, which come down and go on.
    for each in (he, run[0]["searches"][0]["identify_bytes"]):
        assert probe + 4 * result < each["client"] < 1.1e6
    assert biohash["client"] < 3_000
    assert 32 * 15 < he["device_embedding"] < he["device_sealed"] < 3_000
    assert biohash["device_sealed"] is None


def test_the_raw_scores_give_the_reported_rates(run):
    figures, out = run
    scores = {each["scheme"]: pl.read_csv(out / f"scores-{each['scheme']}.csv") for each in figures["schemes"]}
    for each in figures["schemes"]:
        frame = scores[each["scheme"]]
        assert frame["accepted"].to_list() == (frame["score"] >= each["threshold"]).to_list()
        assert frame.filter(~pl.col("mated"))["accepted"].mean() == pytest.approx(each["fmr"])
        assert 1 - frame.filter("mated")["accepted"].mean() == pytest.approx(each["fnmr"])
    assert (scores["he"]["score"] - scores["unprotected"]["score"]).abs().max() < 0.01


def test_searches_are_served_as_computed_and_their_scores_give_the_rates(run):
    figures, out = run
    assert [each["scheme"] for each in figures["searches"]] == ["he", "biohash"]
    for each in figures["searches"]:
        frame = pl.read_csv(out / f"search-{each['scheme']}.csv")
        assert (each["gallery_size"], each["served"], each["served_as_computed"]) == (16, 6, 6)
        assert (frame.filter("mated")["score"] < each["threshold"]).mean() == pytest.approx(each["fnir"])
        assert (frame.filter(~pl.col("mated"))["score"] >= each["threshold"]).mean() == pytest.approx(each["fpir"])
        assert max(each["fnir"], each["fpir"], each["fnir_against_fpir"][0]["fnir"]) <= 0.25


def test_users_text_stays_text_and_the_page_stands_alone(run):
    _, out = run
    page = (out / "report.html").read_text()
    assert "&lt;script&gt;.npz" in page
    assert "<script" not in page
    assert set(re.findall(r'(?:src|href)="(\w+):', page)) == {"data"}
    assert pl.read_csv(out / "scores-he.csv")["probe_subject"].str.starts_with("'=1+").all()


@pytest.mark.thorough
def test_a_seed_repeats_and_small_data_say_what_they_could_not_do():
    data = Dataset("few", True, *split(synthesise(15, seed=0, dimension=16), 100, 10, seed=0))
    first, second = (simulate(data, ["biohash"], 0.01, seed=4) for _ in range(2))
    assert first.schemes[1].verifications.scores.tolist() == second.schemes[1].verifications.scores.tolist()
    notes = " ".join(simulation_report(first).notes)
    assert all(words in notes for words in ("synthetic", "too few to set thresholds", "Groups were not tried"))


def test_nobody_is_both_tested_and_in_the_cohort(rng):
    subjects = np.repeat(np.arange(60), rng.integers(1, 30, 60))
    tested, cohort = split(Embeddings(rng.normal(size=(len(subjects), 8)), subjects), 1000, 10, seed=0)
    assert (len(tested.names), len(set(cohort.subjects))) == (40, 20)
    assert not set(tested.names) & set(cohort.subjects)
    assert 2 <= np.bincount(tested.person).min() <= np.bincount(tested.person).max() == 10
    with pytest.raises(InvalidInputError, match="0 of them with two or more"):
        split(Embeddings(rng.normal(size=(50, 8))), 10, 10, seed=0)


def test_the_synthetic_population_is_uneven_like_a_real_one():
    vectors = synthesise(500, seed=0, samples=8).vectors
    variances = np.linalg.eigvalsh(np.cov(vectors.T))
    assert variances.max() > 10 * variances.min()
    faces = vectors.reshape(500, 4, 2, -1)
    cosines = (faces[:, :, 0] * faces[:, :, 1]).sum(axis=2)
    assert np.corrcoef(cosines[:, :2].mean(axis=1), cosines[:, 2:].mean(axis=1))[0, 1] > 0.3


def test_the_report_opens_with_what_it_means_and_admits_too_few_pairs(run):
    figures, out = run
    he = figures["schemes"][1]
    opening = (out / "report.html").read_text().partition("<section>")[0]
    assert f"turned the right person away in {he['false_non_matches']} of {he['mated']} tries" in opening
    assert "32 impostors&#39; tries are too few to test an FMR of 1.00%" in opening


def test_parts_that_are_left_out_read_as_not_measured():
    data = Dataset("few", True, *split(synthesise(30, seed=0, samples=2, dimension=16), 100, 10, seed=0), asked=100)
    report = simulation_report(simulate(data, ["biohash"], 0.1, seed=4, parts=["verification"]))
    assert (report.figures["searches"], report.figures["groups"]) == ([], [])
    assert {(each["linkability"], each["verdict"]) for each in report.figures["schemes"]} == {(None, "not measured")}
    assert "Linkability" not in [each.title for each in report.sections()]
    assert "100 subjects were asked for, but only 20" in " ".join(report.notes)
    with pytest.raises(InvalidInputError, match="no part 'group'"):
        simulate(data, [], 0.1, seed=4, parts=["group"])


def test_refused_photos_are_reported_by_group():
    people = synthesise(30, seed=0, samples=2, dimension=16)
    people.origin, people.refusals = Origin("model", bytes(32)), {"glasses": (3, 12), "none": (0, 48)}
    data = Dataset.of("photos", people, 10, 2, 0)
    assert data.describe()["failures_by_group"]["glasses"] == {"failed": 3, "photos": 12}
    assert "glasses: 3 of 12 (25.0%)" in formatting.data_line(data, 0)
