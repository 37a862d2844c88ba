import base64
import json

import numpy as np
import polars as pl
import pytest
from scipy.stats import ortho_group

from tests.deployments import run_cli
from veilmatch import InvalidInputError, Key, evaluation
from veilmatch.evaluation.population import synthesise
from veilmatch.evaluation.readers.template_files import read_templates
from veilmatch.shared import schemes

PEOPLE = synthesise(150, seed=3, samples=2, dimension=48, correlation=0.85)
NAMES = PEOPLE.subjects[::2]


def biohashes(sample, key):
    return schemes.named("biohash")(48, 256).encode(PEOPLE.vectors[sample::2], Key(bytes(32)).derive(key))


def worst(*databases):
    report = evaluation.audit(leaked=databases, known_attacks=False)
    return report.figures["schemes"][0]["worst"]["templates"]


def test_one_key_a_database_links_through_known_people_even_between_two_schemes():
    rotated = [PEOPLE.vectors[side::2] @ ortho_group.rvs(48, random_state=side) for side in (0, 1)]
    for left, right in (rotated, (biohashes(0, "a"), biohashes(1, "b")), (rotated[0], biohashes(1, "b"))):
        found = worst((left, NAMES), (right, NAMES))
        assert (found["adversary"], found["verdict"]) in {("known-people", "linkable"), ("joint", "linkable")}
        assert found["linkability"]["value"] > 0.8


def test_the_known_people_are_never_scored():
    report = evaluation.audit(leaked=[(biohashes(0, "a"), NAMES), (biohashes(1, "b"), NAMES)], known_people=30)
    scored = report.raw_scores()["scores-leaked"].drop_nulls("known-people (templates)")
    assert len({*scored["reference_subject"], *scored["probe_subject"]}) == 120


def test_wrong_labels_give_no_link(rng):
    assert worst((biohashes(0, "a"), NAMES), (biohashes(1, "a"), rng.permutation(NAMES)))["verdict"] == "no link found"


def test_a_short_id_at_another_offset(rng):
    ids = rng.integers(2, size=(150, 12))
    left, right = rng.integers(2, size=(2, 150, 200))
    left[:, 5:17], right[:, 131:143] = ids, 1 - ids
    found = worst((left, NAMES), (right, NAMES))
    assert found["linkability"]["value"] > 0.9


def test_pooling_shows_more_than_one_pair_does(rng):
    people = np.repeat(rng.normal(size=(90, 24)), 4, axis=0)
    sides = [(people + 2 * rng.normal(size=people.shape), np.repeat(range(90), 4)) for _ in range(2)]
    found = evaluation.audit(leaked=sides, known_attacks=False).figures["schemes"][0]
    assert found["situations"]["pooled"]["linkability"]["value"] > found["worst"]["templates"]["linkability"]["upper"]


def holding(ids, rng, size):
    """Each id somewhere among random bytes, after a header that all have."""
    return [b"v1.0" + (filler := rng.bytes(size()))[: (at := rng.integers(8))] + each + filler[at:] for each in ids]


def test_an_id_anywhere_in_templates_of_unequal_length(rng):
    ids = [rng.bytes(8) for _ in NAMES]
    report = evaluation.audit(leaked=[(holding(ids, rng, lambda: rng.integers(8, 20)), NAMES) for _ in range(2)])
    assert report.figures["schemes"][0]["worst"]["templates"]["linkability"]["value"] > 0.9
    assert "Each template was read as 160 to 248 bits." in report.notes


def test_three_dumps_of_which_two_share_an_id(tmp_path, rng):
    ids, others = ([rng.bytes(8) for _ in NAMES] for _ in range(2))
    for name, own, skipped, size in (("bank", ids, 0, 8), ("gym", ids, 10, 12), ("shop", others, 0, 8)):
        rows = [row.hex() for row in holding(own, rng, lambda size=size: size)]
        pl.DataFrame({"subject": NAMES, "template": rows})[skipped:].write_csv(tmp_path / f"{name}.csv")
    done = run_cli("audit", "--leaked", *(tmp_path / f"{name}.csv" for name in ("bank", "gym", "shop")), "--json")
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    found = {each["scheme"]: each["worst"]["templates"] for each in report["schemes"]}
    assert found.pop("bank.csv and gym.csv")["linkability"]["value"] > 0.9
    assert [each["verdict"] for each in found.values()] == ["no link found"] * 2
    assert "bank.csv and gym.csv: 10 subjects are in one file only, and were left out." in report["notes"]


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


@pytest.mark.parametrize(
    ("databases", "cause"),
    [
        ([(np.eye(5), range(5))], "from 2 to 12"),
        ([(np.eye(5), range(5)), (np.eye(5), range(3, 8))], "2 subjects in common"),
        ([(np.eye(5), range(5)), (np.eye(5), range(4))], "for each of its subjects"),
        ([(np.eye(5), range(5)), (["a"] * 5, range(5))], "finite numbers, or bytes"),
    ],
)
def test_dumps_that_cannot_be_audited(databases, cause):
    with pytest.raises(InvalidInputError, match=cause):
        evaluation.audit(leaked=databases)


def test_rank_1_is_that_of_a_brute_force_search_and_leads_the_report(rng):
    people = rng.normal(size=(400, 12))
    left, right = (people + 0.55 * rng.normal(size=people.shape) for _ in range(2))
    report = evaluation.audit(leaked=[(left[:150], range(150)), (right, range(400))], known_attacks=False)
    found = report.figures["schemes"][0]["rank_1"]
    nearest = np.linalg.norm(left[:150, None] - right, axis=2).argmin(axis=1)
    assert (found["of"], found["gallery"]) == (100, 350)
    assert found["value"] == pytest.approx((nearest == np.arange(150)).mean(), abs=0.12)
    assert report.headline.startswith(f"About {found['value'] * 150:.0f} of 150 people")
    assert f"'{found['adversary']}' named the right one" in report.headline


def test_ties_and_noise_re_identify_nobody(rng):
    for make in (np.ones, rng.random):
        report = evaluation.audit(leaked=[(make((150, 16)), NAMES), (make((150, 16)), NAMES)], known_attacks=False)
        assert report.figures["schemes"][0]["rank_1"]["count"] <= 4
        assert report.headline.startswith("No more people were re-identified")
