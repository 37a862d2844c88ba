import base64
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.spatial.distance import cdist

from tests.deployments import run_cli
from veilmatch import InvalidInputError
from veilmatch.evaluation.auditing import blocks, classic, forgery, inversion, plugins
from veilmatch.evaluation.auditing.leaks import audit_leaks
from veilmatch.evaluation.auditing.run import Plan, audit
from veilmatch.evaluation.dataset import Dataset, split
from veilmatch.evaluation.population import synthesise
from veilmatch.evaluation.reports.audit import audit_report
from veilmatch.inputs.files.template_files import read_templates
from veilmatch.shared import schemes
from veilmatch.shared.encryption.formats import PLAIN_MODULUS
from veilmatch.shared.encryption.lanes import Layout
from veilmatch.shared.keys import Key
from veilmatch.shared.vectors import unit

EXAMPLE = Path(__file__).parents[3] / "examples/audit_your_own.py"
KEY = Key(bytes(32))


def links(scheme):
    return {found.adversary: found.assessment.linkability for found in scheme.findings.each}


def by_name(data, **plan):
    return {each.name: each for each in audit(data, Plan(**plan)).schemes}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audit")
    people = synthesise(130, seed=2, samples=3, dimension=48, correlation=0.9)
    np.savez(folder / "people.npz", embeddings=people.vectors, subjects=people.subjects)
    done = run_cli("audit", folder / "people.npz", "--subjects", 48, "--forgeries", 1, "--json", "--out", folder)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), folder


def test_every_scheme_is_linkable_with_its_keys_and_only_the_weak_ones_without(run):
    worst = {each["scheme"]: each["worst"] for each in run[0]["schemes"]}
    assert set(worst) == {"unprotected", *schemes.available()}
    assert all(worst[name]["keys"]["verdict"] == "linkable" for name in schemes.available())
    assert all(worst[name]["templates"]["verdict"] == "linkable" for name in ("unprotected", "bloom-xor"))
    assert all(worst[name]["templates"]["verdict"] == "no link found" for name in ("biohash", "iom-grp"))
    assert worst["he"]["templates"]["linkability"]["lower"] < 0.15
    assert run[0]["schemes"][0]["scheme"] == "bloom-xor"


def test_the_fixed_keys_and_table_vi(run):
    assert all({"scheme", "adversary", "knows", "linkability", "d_sys"} <= set(each) for each in run[0]["results"])
    found = {each["adversary"]: each["linkability"] for each in run[0]["results"] if each["scheme"] == "bloom-xor"}
    assert found["hamming"] == found["euclidean"] == found["sokal-michener"] != found["russell-rao"]
    assert {"cosine", "correlation", "kulsinski", "block-weights", "xor-offsets", "learned", "joint"} < set(found)


def test_a_worst_case_allows_for_any_adversary_being_the_best(run):
    for scheme in run[0]["schemes"]:
        for knows, worst in scheme["worst"].items():
            tried = [each for each in run[0]["results"] if (each["scheme"], each["knows"]) == (scheme["scheme"], knows)]
            assert worst["linkability"]["upper"] == max(each["linkability"]["upper"] for each in tried)


def test_an_audit_whose_control_fails_says_so(run):
    plan, few = Plan(["iom-urp"]), Dataset("few", True, *split(synthesise(30, seed=0, dimension=16), 4, 2, seed=0))
    assert "Not even unprotected" in audit_report(audit(few, plan), plan, "", {}, []).notes[0]
    assert "Not even unprotected" not in (run[1] / "report.html").read_text()


def test_the_other_demands(run):
    found = {each["scheme"]: each for each in run[0]["schemes"]}
    passes = {name: each["renewability"]["revoked_passes"]["value"] for name, each in found.items()}
    assert max(passes["biohash"], passes["biohash+he"], passes["iom-grp"]) < 0.1 < 0.8 < passes["he"]
    assert found["biohash"]["irreversibility"]["passes"]["value"] > 0.8
    assert found["he"]["accuracy"]["eer"] == pytest.approx(found["unprotected"]["accuracy"]["eer"], abs=0.01)
    assert [each["past_checks"]["value"] for each in found["he"]["forgeries"]] == [0] * 6


def test_what_groups_leak(run):
    groups = {(each["method"], each["encrypted"]): each for each in run[0]["groups"]}
    assert len(groups) == 7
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
    codes = plugins.encode(scheme, faces, KEY)
    right, wrong = (
        np.abs((inversion.reconstruct(scheme, codes, key) * faces).sum(axis=1)).mean() for key in (KEY, KEY.derive("x"))
    )
    assert right > least
    assert wrong < 0.2 or name == "bloom-xor"


@pytest.mark.thorough
def test_a_wrapping_forgery_has_the_right_length_and_is_caught_even_with_one_lane(rng):
    layout = Layout(8192, signs=False)
    assert sum(int(entry) ** 2 for entry in forgery.wrapping_vector(layout, rng)) % PLAIN_MODULUS == pytest.approx(
        250**2, rel=0.01
    )
    victims = np.eye(1, 8192).repeat(10, axis=0)
    counts = forgery.forge(forgery.ForgeryTask("he", victims, unit(rng.normal(size=(10, 8192))), 0.5, KEY))
    assert counts.sum() == 0


def test_pairs_grow_linearly_with_the_templates(rng):
    def pairs(subjects):
        return sum(len(block.first) for block in blocks.deal(np.repeat(np.arange(subjects), 4), rng))

    assert pairs(4000) == pytest.approx(10 * pairs(400), rel=0.05)


def test_the_example_is_caught_with_no_hint_and_shared_keys_link():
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


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("return 1 / 0", "line 4: ZeroDivisionError"),
        ("return vectors", "whole numbers from 0 to 1"),
        ("return vectors[0] > 0", "one row of numbers for each"),
    ],
)
def test_a_faulty_plugin_is_blamed(tmp_path, body, cause):
    path = tmp_path / f"plugin_{abs(hash(body))}.py"
    path.write_text(
        "import veilmatch\nclass Mine(veilmatch.Scheme):\n    def encode(self, vectors, key):\n        vectors = "
        f"vectors / 2; {body}\n"
    )
    with pytest.raises(InvalidInputError, match=cause):
        plugins.load_scheme(f"{path}:Mine", 8)


@pytest.mark.parametrize(
    ("name", "cause"), [("nowhere:Mine", "No module named"), ("json:Mine", "no attribute"), ("json:dumps", "subclass")]
)
def test_a_plugin_that_is_not_one(name, cause):
    with pytest.raises(InvalidInputError, match=cause):
        plugins.load_scheme(name, 8)


SPELLINGS = {
    "bits": lambda bits: "".join(map(str, bits)),
    "hex": lambda bits: np.packbits(bits).tobytes().hex(),
    "base64": lambda bits: base64.b64encode(np.packbits(bits).tobytes()).decode(),
    "list": lambda bits: str(bits.tolist()),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_templates_as_dumps_spell_them(tmp_path, spelling, rng):
    bits = rng.integers(2, size=(3, 64)) * [[1], [0], [1]]
    pl.DataFrame({"user_id": [7, 8, 7], "template": list(map(SPELLINGS[spelling], bits))}).write_csv(
        tmp_path / "dump.csv"
    )
    assert {name: np.array(rows).tolist() for name, rows in read_templates(tmp_path / "dump.csv").items()} == {
        "7": bits[::2].tolist(),
        "8": bits[1:2].tolist(),
    }


@pytest.mark.parametrize("header", ["Export\n\nCustomer ID;Template;Enrolled", "Member;template_hex;Joined"])
def test_a_dump_as_a_company_exports_it(tmp_path, header):
    (tmp_path / "dump.csv").write_text(f"{header}\nAnn;F000000A;2025-03-01\nBo;0000000F;2025-03-02\n")
    found = read_templates(tmp_path / "dump.csv")
    assert {name: np.packbits(rows).tolist() for name, rows in found.items()} == {
        "Ann": [240, 0, 0, 10],
        "Bo": [0, 0, 0, 15],
    }


@pytest.mark.parametrize(("header", "cause"), [("who,template", "'subject'"), ("subject,blob", "base64 'template'")])
def test_a_dump_with_unknown_names_says_which_to_give(tmp_path, header, cause):
    (tmp_path / "dump.csv").write_text(f"{header}\nAnn,F000000A\nBo,0000000F\n")
    with pytest.raises(InvalidInputError, match=cause):
        read_templates(tmp_path / "dump.csv")


@pytest.mark.parametrize("same_key", [True, False])
def test_two_leaked_databases(tmp_path, same_key):
    people, scheme = synthesise(150, seed=3, samples=2, dimension=64), schemes.named("biohash")(64)
    for index, key in enumerate((KEY, KEY if same_key else KEY.derive("other"))):
        codes = scheme.encode(people.vectors[index::2], key)
        np.savez(
            tmp_path / f"{index}.npz",
            templates=(2 * codes - 1)[index * 10 :],
            subjects=people.subjects[index::2][index * 10 :],
        )
    found = audit_leaks((tmp_path / "0.npz", tmp_path / "1.npz"), 1000, 10, Plan())
    assert found.schemes[0].findings.worst("templates").assessment.linkability.linkable == same_key
    assert found.notes == [
        "Each template was read as 1,024 bits.",
        "10 subjects are in one file only, and were left out.",
    ]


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
