"""Changing thresholds, and a person's rights."""

import json
from functools import partial

import numpy as np
import pytest

from tests.deployments import FACES, run_cli
from tests.thresholds import decisions_around, group_score, subject_score
from veilmatch import Client, Embeddings, InvalidInputError, NotFoundError
from veilmatch.evaluation.population import synthesise

pytestmark = pytest.mark.filterwarnings("ignore:.* members are so few")
COHORT = np.random.default_rng(1).normal(size=(400, 8))


@pytest.mark.parametrize("scheme", ["he", "biohash"])
def test_a_running_client_follows_a_new_threshold(own, admin, scheme):
    staff = admin.create_collection("staff", scheme=scheme, dimension=8, threshold=0.99, shared_key=True)
    staff.enroll("ann", FACES[0])
    near = FACES[0] + 0.3 * FACES[1]
    with Client.from_profile(own.profile) as other:
        door = other.collection("staff")
        score, at_first = subject_score(door, "ann", FACES[0], near), door.search_threshold(1_000)
        for threshold, admitted in ((score, True), (score + 1e-6, False)):
            staff.update(threshold=threshold)
            assert (bool(door.identify(near)), door.threshold, bool(door.verify("ann", near))) == (
                admitted,
                threshold,
                admitted,
            )
            assert threshold < door.search_threshold(1_000) < at_first
    staff.update(threshold=0.99)
    assert staff.search_threshold(1_000) == pytest.approx(at_first)
    for arguments in ({}, {"threshold": 1.5}, {"threshold": float("nan")}, {"threshold": 0.5, "fmr": 0.1}):
        with pytest.raises(InvalidInputError):
            staff.update(**arguments)


def test_a_threshold_of_1_and_back_keeps_the_calibration_of_searches(admin):
    people = synthesise(300, seed=0, samples=2, dimension=32)
    staff = admin.create_collection("staff", calibrate=people)
    staff.enroll("ann", people.vectors[0])
    threshold, sizes, near = staff.threshold, (1, 1_000, 10**6), people.vectors[0] + 0.3 * people.vectors[2]
    before = [staff.search_threshold(each) for each in sizes]
    for _ in range(2):
        staff.update(threshold=1)
    assert (staff.search_threshold(1), staff.identify(near).subjects) == (1, [])
    (staff := admin.collection("staff")).update(threshold=threshold)
    assert [staff.search_threshold(each) for each in sizes] == pytest.approx(before, abs=1e-6)
    assert staff.identify(near).subjects == ["ann"]


def test_a_new_calibration_keeps_the_centring_and_meets_its_rate(own, admin, tmp_path):
    first, other = (synthesise(300, seed=seed, samples=2, dimension=32) for seed in (0, 1))
    staff = admin.create_collection("staff", calibrate=first, fmr=0.001)
    staff.enroll("ann", first.vectors[0])
    pseudonym, score = staff.pseudonym("ann"), subject_score(staff, "ann", *first.vectors[:2])
    np.savez(tmp_path / "other.npz", embeddings=other.vectors, subjects=other.subjects)
    options = ["--calibrate", tmp_path / "other.npz", "--fmr", 0.02, "--profile", own.profile, "--json"]
    said = json.loads(run_cli("collection", "update", "staff", *options).stdout)
    staff = admin.collection("staff")
    assert (staff.pseudonym("ann"), staff.threshold) == (pseudonym, said["threshold"])
    assert decisions_around(score, staff, lambda: staff.verify("ann", first.vectors[1])) == [True, False]
    centred = staff._protector.preprocessing.apply(other.vectors[::2])
    assert (centred @ centred.T >= staff.threshold)[np.triu_indices(300, 1)].mean() == pytest.approx(0.02, rel=0.2)


def test_a_groups_threshold_can_be_changed(staff):
    people = Embeddings(FACES[:3], list("abc"))
    for method, encrypted in (("dense", False), ("two-sided", True), ("exact", True)):
        group = staff.create_group(
            method, people, cohort=COHORT, method=method, encrypted=encrypted, false_positive_rate=0.05
        )
        # An encrypted threshold cannot be below 0, so this takes the stranger who scores best.
        probe = max(FACES[5:], key=partial(group_score, group, FACES[:3]))
        door, score = staff.group(method), group_score(group, FACES[:3], probe)
        for step in (-1e-3, 1e-3):
            group.update(threshold=score + step)
            assert (bool(door.verify(probe)), door.threshold) == (step < 0, pytest.approx(score + step))
    strangers = np.random.default_rng(2).normal(size=(4_000, 8))
    group.update(calibrate=COHORT, false_positive_rate=0.2)
    inside, outside = map(group._state.preprocessing.apply, (FACES[:3], strangers))
    assert ((inside @ outside.T).max(axis=0) >= group.threshold).mean() == pytest.approx(0.2, abs=0.06)
    with pytest.raises(InvalidInputError, match="only when it is made"):
        staff.group("dense").update(calibrate=COHORT)


def test_forgetting_leaves_nothing_but_the_aggregates_that_it_names(own, staff):
    def command(*arguments):
        return run_cli(*arguments, "--profile", own.profile).stdout

    with_ann, without = Embeddings(FACES[:3], ["ann", "bob", "cy"]), Embeddings(FACES[1:3], ["bob", "cy"])
    for name, people, method in (
        *(("x1", with_ann, "exact"), ("x2", with_ann, "exact"), ("x3", without, "exact")),
        *(("mixed", with_ann, "two-sided"), ("other", without, "dense"), ("nameless", FACES[:3], "dense")),
    ):
        staff.create_group(name, people, cohort=COHORT, method=method, false_positive_rate=0.01)
    held = staff.records("ann")
    assert (held["templates"], list(held["exact_groups"]), list(held["aggregates"]), held["unlisted_aggregates"]) == (
        1,
        ["x1", "x2"],
        ["mixed"],
        ["nameless"],
    )
    assert "The exact group 'x2' has a template of them" in command("records", "staff", "ann")
    traces = [bytes.fromhex(each) for each in (held["pseudonym"], *held["exact_groups"].values())]
    traces += [sealed[-32:] for (sealed,) in own.sql("SELECT sealed FROM block_parts")]

    def found():
        content = b"".join(path.read_bytes() for path in (own.folder / "server").glob("*.db*"))
        return sum(trace in content for trace in traces)

    assert found() > 3
    said = command("forget", "staff", "ann")
    assert all(
        words in said
        for words in ("Erased 1 template", "out of the group 'x2'", "'mixed' still admits", "'nameless' has no list")
    )
    assert (found(), [bool(staff.group("x1").verify(face)) for face in FACES[:2]]) == (0, [False, True])
    assert staff.forget("ann") == held | {"templates": 0, "exact_groups": {}}
    assert (staff.group("mixed").members(), staff.check()) == (["ann", "bob", "cy"], [])


def test_a_pseudonym_from_a_log_is_named_and_revoked(own, staff):
    group = staff.create_group("g", Embeddings(FACES[:1], ["Zoë"]), cohort=COHORT)
    logged = json.loads((own.folder / "server/audit.log").read_text().splitlines()[-1])["pseudonyms"]
    assert [staff.whois(each) for each in (*logged, f' "{staff.pseudonym("bob").upper()}",')] == [
        {"subject": None, "group": "g"},
        {"subject": "Zoë", "group": "g"},
        {"subject": "bob", "group": None},
    ]
    assert run_cli("whois", "staff", logged[1], "--profile", own.profile).stdout == "Zoë, a member of the group 'g'\n"
    with pytest.raises(NotFoundError, match="no pseudonym of collection"):
        staff.whois(group.pseudonym[:-2])
    with pytest.raises(InvalidInputError, match="in hex"):
        staff.revoke("bob", by_pseudonym=True)
    assert run_cli("revoke", "staff", "--pseudonym", staff.pseudonym("bob"), "--profile", own.profile).returncode == 0
    assert "bob" not in staff.subjects()
