"""Changing thresholds."""

import json
from functools import partial

import numpy as np
import pytest

from tests.deployments import FACES, run_cli
from tests.thresholds import decisions_around, group_score, subject_score
from veilmatch import Client, Embeddings, InvalidInputError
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


@pytest.mark.parametrize("calibrated", [True, False])
def test_several_templates_raise_a_calibrated_threshold_and_not_a_given_one(client, cohort, name, calibrated):
    options = {"calibrate": cohort} if calibrated else {"dimension": 64, "threshold": 0.5}
    staff, (face, aside) = client.create_collection(name, **options), np.eye(64)[:2]
    mean = staff._protector.preprocessing.mean

    def at(cosine):
        """Returns a vector of length 1 that, once centred, has this cosine with the face."""
        direction = cosine * face + np.sqrt(1 - cosine**2) * aside
        return mean + direction * (np.sqrt((along := direction @ mean) ** 2 + 1 - mean @ mean) - along)

    staff.enroll("one", at(1)), staff.enroll("many", *[at(1)] * 8)
    just_above, far_above = at(staff.threshold + 0.02), at(staff.threshold + 0.15)
    assert [bool(staff.verify(each, just_above)) for each in ("one", "many")] == [True, not calibrated]
    assert staff.verify("many", far_above)
