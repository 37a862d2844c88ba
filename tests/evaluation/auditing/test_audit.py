import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from tests.deployments import WITH_SHORT_PRACTICE, run_cli
from veilmatch import Inversion
from veilmatch.evaluation.auditing import batches, calls, linking, plugins
from veilmatch.evaluation.auditing.attacks import classic
from veilmatch.evaluation.auditing.plan import Plan
from veilmatch.evaluation.auditing.run import audit
from veilmatch.evaluation.dataset import Dataset, split
from veilmatch.evaluation.population import synthesise
from veilmatch.evaluation.reports import formatting
from veilmatch.evaluation.reports.audit import audit_report
from veilmatch.shared import schemes
from veilmatch.shared.keys import Key
from veilmatch.shared.vectors import unit

EXAMPLE = Path(__file__).parents[3] / "examples/audit_your_own.py"
KEY = Key(bytes(32))
SOME = ["he", "biohash", "bloom-xor"]


def links(scheme):
    return {found.adversary: found.assessment.linkability for found in scheme.findings.each}


def by_name(data, **plan):
    return {each.name: each for each in audit(data, Plan(**plan, known_attacks=False)).schemes}


@pytest.fixture(scope="module", params=[SOME, pytest.param([], marks=pytest.mark.thorough)], ids=["some", "all"])
def run(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("audit")
    people = synthesise(130, seed=2, samples=3, dimension=48, correlation=0.9)
    np.savez(folder / "people.npz", embeddings=people.vectors, subjects=people.subjects)
    options = ["--subjects", 48, "--forgeries", 1, "--no-known-attacks", "--json", "--out", folder]
    options += [f"--scheme={name}" for name in request.param]
    options += [f"--method={name}" for name in ("two-sided", "exact") if request.param]
    done = run_cli("audit", folder / "people.npz", *options, program=WITH_SHORT_PRACTICE)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), folder, request.param or schemes.available()


def test_every_scheme_is_linkable_with_its_keys_and_only_the_weak_ones_without(run):
    worst = {each["scheme"]: each["worst"] for each in run[0]["schemes"]}
    assert set(worst) == {"unprotected", *run[2]}
    assert all(worst[name]["keys"]["verdict"] == "linkable" for name in run[2])
    assert all(worst[name]["templates"]["verdict"] == "linkable" for name in ("unprotected", "bloom-xor"))
    assert all(worst[name]["templates"]["verdict"] == "no link found" for name in {"biohash", "iom-grp"} & {*worst})
    assert worst["he"]["templates"]["linkability"]["lower"] < 0.15
    assert run[0]["schemes"][0]["scheme"] == "bloom-xor"


def test_the_keys_are_never_the_lower_case(run):
    for each in run[0]["schemes"][:-1]:
        without, with_keys = (each["worst"][knows]["linkability"] for knows in ("templates", "keys"))
        assert all(with_keys[end] >= without[end] for end in ("value", "lower", "upper"))


def test_the_fixed_keys_and_table_vi(run):
    assert all({"scheme", "adversary", "knows", "linkability", "d_sys"} <= set(each) for each in run[0]["results"])
    found = {each["adversary"]: each["linkability"] for each in run[0]["results"] if each["scheme"] == "bloom-xor"}
    assert found["hamming"] == found["euclidean"] == found["sokal-michener"] != found["russell-rao"]
    assert {"cosine", "correlation", "kulsinski", "block-weights", "xor-offsets", "learned", "joint"} < set(found)


def test_a_worst_case_allows_for_any_adversary_being_the_best(run):
    for scheme in run[0]["schemes"]:
        for knows, worst in scheme["worst"].items():
            own = [each for each in run[0]["results"] if each["scheme"] == scheme["scheme"]]
            tried = [each for each in own if each["knows"] in (knows, "templates")]
            assert worst["linkability"]["upper"] == max(each["linkability"]["upper"] for each in tried)


def test_an_audit_whose_control_fails_says_so(run):
    plan, few = Plan(["unprotected"]), Dataset("few", True, *split(synthesise(30, seed=0, dimension=16), 4, 2, seed=0))
    assert "Not even unprotected" in audit_report(audit(few, plan), plan, few).warnings[0]
    assert "Not even unprotected" not in (run[1] / "report.html").read_text()


def test_the_other_demands(run):
    found = {each["scheme"]: each for each in run[0]["schemes"]}
    passes = {name: each["renewability"]["revoked_passes"]["value"] for name, each in found.items()}
    assert max(passes[name] for name in {"biohash", "biohash+he", "iom-grp"} & {*passes}) < 0.1 < 0.8 < passes["he"]
    assert found["biohash"]["irreversibility"]["passes"]["value"] > 0.8
    assert found["he"]["accuracy"]["eer"] == pytest.approx(found["unprotected"]["accuracy"]["eer"], abs=0.01)
    assert [each["past_checks"]["value"] for each in found["he"]["forgeries"]] == [0] * 9


def test_what_groups_leak(run):
    groups = {(each["method"], each["encrypted"]): each for each in run[0]["groups"]}
    assert len(groups) == (3 if run[2] is SOME else 7)
    for (method, encrypted), each in groups.items():
        # Encryption is not seeded, so now and then chance alone takes an interval just above 0.
        assert each["server"]["linkability"]["lower"] < 0.15 if encrypted else each["server"]["verdict"] == "linkable"
        assert (each["keyholder"] is None) == (each["keyholder_blind"] is None) == (not encrypted)
        assert not encrypted or each["keyholder_blind"]["linkability"]["lower"] < 0.15
        assert (each["insider_cosine"] > 0.99) == (method == "exact")
        assert each["forged_passes"] == 1
    assert groups["exact", True]["keyholder"]["linkability"]["lower"] > 0.5


def test_measure_reads_an_audits_raw_scores(run):
    done = run_cli("measure", run[1] / "scores-biohash.csv", "--column", "back-projection (keys)", "--json")
    assert json.loads(done.stdout)["linkability"]["value"] > 0.9


def test_table_vi_against_scipy_and_its_old_formulas(rng):
    bits = rng.integers(2, size=(6, 40))
    first, second = np.triu_indices(6, 1)
    found = classic.distances(bits, 2, first, second)
    for name in ("hamming", "euclidean", "cosine", "correlation", "russell-rao"):
        np.testing.assert_allclose(found[name], cdist(bits, bits, name.replace("-", ""))[first, second], atol=1e-12)
    differ, both = (bits[first] != bits[second]).sum(axis=1), (bits[first] & bits[second]).sum(axis=1)
    np.testing.assert_allclose(found["kulsinski"], (differ - both + 40) / (differ + 40))
    np.testing.assert_allclose(found["sokal-michener"], 2 * differ / (40 + differ))


@pytest.mark.parametrize("dimension", [64, 300])
@pytest.mark.parametrize(
    ("name", "least"),
    [
        ("biohash", 0.85),
        ("iom-grp", 0.8),
        ("iom-urp", 0.3),
        ("mlp-hash", 0.6),
        ("bloom", 0.45),
        ("bloom-xor", 0.45),
        (f"{EXAMPLE}:UniformBioHash", 0.6),
    ],
)
def test_a_reconstruction_needs_the_right_key(name, least, dimension, rng):
    scheme, faces = plugins.load_scheme(name, dimension), unit(rng.normal(size=(8, dimension)))
    codes = calls.encode(scheme, faces, KEY)
    lineup = linking.Lineup(scheme, {}, lambda kind: issubclass(kind, Inversion))
    (attack,) = lineup.adversaries.values()
    right, wrong = (np.abs((attack.view(codes, key) * faces).sum(axis=1)).mean() for key in (KEY, KEY.derive("x")))
    assert right > least
    assert wrong < 0.2 or name == "bloom-xor"


def test_pairs_grow_linearly_with_the_templates(rng):
    def pairs(subjects):
        return sum(len(block.first) for block in batches.deal(np.repeat(np.arange(subjects), 4), rng))

    assert pairs(4000) == pytest.approx(10 * pairs(400), rel=0.05)


@pytest.mark.thorough
def test_the_example_is_caught_with_no_hint_and_shared_keys_link(short_practice):
    data = Dataset("synthetic", True, *split(synthesise(700, seed=1, dimension=32), 450, 10, 0))
    found = links(
        by_name(data, schemes=[f"{EXAMPLE}:UniformBioHash"], adversaries=[f"{EXAMPLE}:FirstBit"])["uniform-biohash"]
    )
    assert [found[name].linkable for name in ("hamming", "learned", "first-bit", "probing")] == [
        False,
        True,
        True,
        True,
    ]
    assert links(by_name(data, schemes=["biohash"], keys="shared")["biohash"])["usual"].lower > 0.7


@pytest.mark.thorough
def test_on_real_faces(real_data):
    data = Dataset.load(real_data / "embeddings/lfw_mobilefacenet.npz", None, 600, 10, 0)
    own = by_name(data, schemes=["biohash", "iom-grp", f"{EXAMPLE}:UniformBioHash"])
    assert links(own["unprotected"])["cosine"].value > 0.97
    assert links(own["uniform-biohash"])["learned"].linkable
    shared = by_name(data, schemes=["biohash", "iom-grp"], keys="subject")
    for name in ("biohash", "iom-grp"):
        assert not links(own[name])["usual"].linkable
        assert own[name].findings.worst("keys").assessment.linkability.value > 0.9
        assert links(shared[name])["usual"].value > 0.9


def test_the_report_can_serve_as_evidence(run):
    about, page = run[0]["provenance"], (run[1] / "report.html").read_text()
    digest = hashlib.sha256((run[1] / "people.npz").read_bytes()).hexdigest()
    assert about["sha256"][str(run[1] / "people.npz")] == digest
    assert all(each in page for each in (digest, about["date"], about["version"]))
    assert ">0.00%" not in page
    found = next(each for each in run[0]["schemes"] if each["scheme"] == "biohash")
    assert found["accuracy"]["fnmr"]["of"] == 48 * 2
    revoked = found["renewability"]["revoked_passes"]
    assert f">{revoked['count']} of 48" in page
    assert f"at most {formatting.percent(revoked['upper'])}<" in page
    assert found["key_space"]["keys_tried"] == 96


def test_a_plugin_is_hashed_with_the_files_of_its_base_classes(tmp_path):
    (tmp_path / "child.py").write_text("from examples.audit_your_own import UniformBioHash as B\nclass Mine(B): pass")
    files = [tmp_path / "child.py", EXAMPLE]
    found = Plan([f"{files[0]}:Mine", "biohash"]).hashes()
    assert found == {str(each): hashlib.sha256(each.read_bytes()).hexdigest() for each in files}
