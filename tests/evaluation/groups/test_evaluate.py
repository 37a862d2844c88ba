import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import norm

from tests.deployments import run_cli
from veilmatch.client.fitting.cohort import Cohort, fit_cohort
from veilmatch.evaluation.dataset import Dataset, split
from veilmatch.evaluation.groups import privacy
from veilmatch.evaluation.groups.evaluate import Protocol, evaluate
from veilmatch.evaluation.groups.experiment import Participants, try_groups
from veilmatch.evaluation.groups.planning import plan
from veilmatch.evaluation.groups.recovery import nearest_guesses
from veilmatch.evaluation.population import synthesise
from veilmatch.evaluation.reports.group_privacy import plan_report
from veilmatch.shared import wire
from veilmatch.shared.encryption.formats import PLAIN_MODULUS
from veilmatch.shared.groups.design import Design
from veilmatch.shared.groups.methods import gives_members_away, method_for
from veilmatch.shared.keys import SYSTEM_DRAWS, Key
from veilmatch.shared.progress import silent
from veilmatch.shared.protocol import blind
from veilmatch.shared.protocol.splitting import Shares
from veilmatch.shared.vectors import Preprocessing, unit

KEY = Key(bytes(32))


def test_dense_misses_what_the_closed_form_says(rng):
    d, m, n, c = 64, 512, 8, 0.8
    enrolled, noise, cohort, impostors = unit(rng.normal(size=(4, 4000, d)))
    returning = c * enrolled + np.sqrt(1 - c**2) * unit(
        noise - enrolled * (noise * enrolled).sum(axis=1, keepdims=True)
    )
    cast = Participants(
        Cohort(Preprocessing.identity(d), cohort, 4000, c),
        np.arange(4000),
        enrolled,
        returning,
        np.arange(4000),
        impostors,
    )
    (margins,) = try_groups(method_for(Design("dense", False, m), d, c, KEY), cast, [n], 0.05, rng)
    # Each other member adds this variance. Orthogonal directions take 1 / m off what independent ones would give.
    variance = 1 / d + (np.pi**2 / 4 - 1) / m
    expected = norm.cdf((norm.ppf(0.95) * np.sqrt(n * variance) - np.arcsin(c)) / np.sqrt((n - 1) * variance))
    assert (margins.members < 0).mean() == pytest.approx(expected, abs=0.02)
    assert (margins.impostors >= 0).mean() == pytest.approx(0.05, abs=0.007)
    assert cast.signal_to_noise == pytest.approx(c**2 * d, rel=0.02)


@pytest.mark.parametrize("method", ["dense", "sparse", "two-sided"])
@pytest.mark.parametrize(("length", "recovered"), [(256, False), (4096, True)])
def test_the_warning_marks_the_codes_from_which_members_come_out(method, length, recovered, rng):
    design = Design(method, length=length)
    cosines = nearest_guesses(method_for(design, 64, 0.7, KEY), unit(rng.normal(size=(8, 64))), rng)
    assert gives_members_away(design, 8, 64) == recovered
    assert np.median(cosines) > 0.95 if recovered else np.median(cosines) < 0.6


def test_the_command(tmp_path):
    done = run_cli("group", "evaluate", "--sizes", "4, 16", "--runs", 2, "--subjects", 256, "--json", "--out", tmp_path)
    figures = json.loads(done.stdout)
    misses = {(each["method"], each["size"]): each["false_negative_rate"] for each in figures["results"]}
    assert len(misses) == 16
    assert all(misses[method, 4] < misses[method, 16] for method, _ in misses if method != "exact")
    assert misses["exact", 16] < misses["two-sided", 16] < misses["dense", 16] < misses["aoe-sp", 16]
    assert all(0.025 < each["false_positive_rate"] < 0.08 for each in figures["results"])
    assert [each["stored_bits"] for each in figures["storage"]] == [640, 1280, 2560, 5120, 1024, 2048, 3072]
    assert "synthetic" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(("correlation", "recommended"), [(0.6, {"exact"}), (0.99, {"two-sided", "sparse"})])
@pytest.mark.thorough
def test_the_plan(correlation, recommended):
    done = run_cli(
        "group", "plan", "--size", 12, "--correlation", correlation, "--dimension", 96, "--subjects", 48, "--json"
    )
    figures = json.loads(done.stdout)
    assert figures["recommended"]["method"] in recommended
    longest = max(figures["results"], key=lambda each: each["code_length"])
    assert (longest["code_length"], longest["insider_cosine"] > 0.9) == (8192, True)


@pytest.mark.thorough
def test_an_insider_recovers_real_members_at_the_longest_code(real_data):
    data = Dataset.load(real_data / "embeddings/lfw_mobilefacenet.npz", None, 2000, 10, 0)
    cohort = fit_cohort(data.cohort, 0.05)
    members = cohort.preprocessing.apply(data.tested.vectors[data.tested.first[64:80]])
    method = method_for(Design("two-sided", length=8192), 128, cohort.correlation, Key(bytes([4]) * 32))
    assert np.median(nearest_guesses(method, members, np.random.default_rng(4))) > 0.95


def test_a_small_plan():
    data = Dataset("synthetic", True, *split(synthesise(140, seed=0, samples=2, dimension=16), 8, 2, seed=0))
    found = plan(data, 4, 0.1, seed=0)
    assert (found.recommended.design.method, len(found.options)) == ("exact", 8)
    assert json.loads(plan_report(data, found, 0.1, 0).as_json())["recommended"]["method"] == "exact"


@pytest.mark.parametrize("name", ["lfw_mobilefacenet", "lfw_dlib"])
@pytest.mark.thorough
def test_on_real_faces(real_data, name):
    data = Dataset.load(real_data / f"embeddings/{name}.npz", None, 2000, 10, 0)
    results = evaluate(data, Protocol(["dense", "two-sided", "exact"], [16], runs=3)).results
    assert all(0.035 < each.intrusions().value < 0.065 for each in results)
    if name == "lfw_mobilefacenet":
        dense, two_sided, exact = (each.misses().value for each in results)
        assert (dense, two_sided <= 0.40, exact <= 0.03) == (pytest.approx(0.536, abs=0.04), True, True)


def exact_groups_privacy():
    data = Dataset("synthetic", True, *split(synthesise(160, seed=0, samples=3, dimension=64), 32, 3, seed=0))
    with ThreadPoolExecutor(1) as pool:
        (found,) = privacy.audit_groups(
            pool, data.tested, fit_cohort(data.cohort, 0.05), [Design("exact")], 16, 0.05, 0, silent
        )
    return found


def keys_that_draw(integers):
    return SimpleNamespace(generate=lambda: SimpleNamespace(draws=lambda: SimpleNamespace(integers=integers)))


def test_the_audit_would_notice_one_offset_for_all_members(monkeypatch):
    monkeypatch.setattr(
        blind, "Key", keys_that_draw(lambda bound, count: SYSTEM_DRAWS.integers(bound, 1).repeat(count))
    )
    assert exact_groups_privacy().keyholder_blind.linkability.verdict == "linkable"


def test_the_audit_would_notice_a_share_without_a_pad(monkeypatch):
    def unpadded(values):
        return Shares(0 * values, wire.write_numbers(values % PLAIN_MODULUS))

    monkeypatch.setattr(Shares, "of", unpadded)
    assert exact_groups_privacy().server.overall("templates").verdict == "linkable"
