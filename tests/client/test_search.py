import itertools
import os

import numpy as np
import pytest

from tests.thresholds import decisions_around, search_threshold_of, subject_score
from veilmatch import (
    Embeddings,
    InvalidDecisionError,
    InvalidInputError,
    Key,
    NoMatchError,
    RelyingParty,
    UnavailableError,
)
from veilmatch.client import bulk, carrying
from veilmatch.client.fitting import calibration
from veilmatch.evaluation.population import synthesise
from veilmatch.inputs.embeddings import select
from veilmatch.shared.ranking import threshold_at
from veilmatch.shared.schemes.quantised import Quantised

PEOPLE = synthesise(40, seed=3, samples=3, dimension=64, correlation=0.9)
ENROLLED, NAMES = select(PEOPLE, [n for n in range(90) if n % 3]), PEOPLE.subjects[::3].tolist()
PROBES = PEOPLE.vectors[::3]


@pytest.mark.parametrize(
    "scheme",
    [
        "he",
        "biohash",
        *(pytest.param(each, marks=pytest.mark.thorough) for each in ("he-bfv", "biohash+he", "iom-grp")),
    ],
)
def test_a_search_finds_the_enrolled_however_they_came_and_no_stranger(client, name, cohort, scheme):
    staff = client.create_collection(name, scheme=scheme, calibrate=cohort, fmr=1e-4, fpir=1e-3, shared_key=True)
    assert (staff.identify(PROBES[0]).subjects, staff.searchable) == ([], True)
    assert staff.enroll_many(ENROLLED, force=True) == dict.fromkeys(sorted(NAMES[:30]), 2)
    staff.enroll("twin", PROBES[0])
    found = staff.identify(PROBES[0])
    assert (found.subjects, found.scores) == (["twin", NAMES[0]], None)
    with search_threshold_of(staff, 0.99):
        assert staff.identify(PROBES[0]).subjects == ["twin"]
    score = subject_score(staff, NAMES[0], ENROLLED.vectors[:2], PROBES[0])
    assert staff.verify(NAMES[0], PROBES[0])
    searched = decisions_around(
        score, staff, lambda: NAMES[0] in staff.identify(PROBES[0]).subjects, search_threshold_of
    )
    assert searched == [True, False]
    assert not staff.identify(-PROBES[35])
    staff.revoke("twin")
    assert staff.identify(PROBES[0], limit=1).subjects == [NAMES[0]]


@pytest.mark.parametrize("scheme", ["he", "biohash"])
def test_revealed_scores_are_those_in_the_clear_and_come_best_first(revealing_client, name, scheme):
    staff = revealing_client.create_collection(name, scheme=scheme, dimension=64, threshold=0.5, shared_key=True)
    enrolled = {"twin": PROBES[:1], "ann": ENROLLED.vectors[:2], "stranger": -PROBES[:1]}
    for subject, samples in enrolled.items():
        staff.enroll(subject, samples)
    expected = [subject_score(staff, subject, samples, PROBES[0]) for subject, samples in enrolled.items()]
    assert [staff.verify(subject, PROBES[0]).score for subject in enrolled] == expected
    found = staff.identify(PROBES[0])
    assert (found.subjects, found.scores) == (["twin", "ann"], expected[:2])


@pytest.mark.parametrize("scheme", ["biohash", "biohash+he"])
def test_subjects_with_keys_of_their_own_are_enrolled_in_bulk_and_compacted_but_not_searched(client, name, scheme):
    staff = client.create_collection(name, scheme=scheme, dimension=64, threshold=0.4)
    staff.enroll_many(select(ENROLLED, range(6)))
    staff.enroll(NAMES[0], PROBES[9], force=True)
    staff.revoke(NAMES[1])
    staff.compact()
    assert [staff.verify(NAMES[n], PROBES[m]).accepted for n, m in ((0, 0), (0, 9), (2, 2), (2, 0))] == [1, 1, 1, 0]
    with pytest.raises(InvalidInputError, match="shared key"):
        staff.identify(PROBES[0])


def test_an_interrupted_bulk_enrolment_is_taken_up_where_it_stopped(client, name, rng, monkeypatch):
    staff, faces = client.create_collection(name, dimension=8192, threshold=0.5), rng.normal(size=(70, 8192))
    data, steps, batches, submit = Embeddings(faces, np.arange(70) // 2), [], itertools.count(), carrying.submit

    def fail_after_one_block(*arguments):
        if next(batches):
            raise UnavailableError("cut off")
        return submit(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(bulk, "_MOST_AT_ONCE", 1)
        patch.setattr(carrying, "submit", fail_after_one_block)
        with pytest.raises(UnavailableError):
            staff.enroll_many(data, force=True)
    assert list(staff.subjects().values()) == [2] * 16
    assert len(staff.enroll_many(data, force=True, progress=lambda *step: steps.append(step))) == 19
    assert (steps, staff.subjects()) == ([(0, 19), (16, 19), (19, 19)], dict.fromkeys(map(str, range(35)), 2))
    assert staff.enroll_many(Embeddings(faces[:1], ["34"]), replace=True, force=True) == {"34": 1}
    assert set(staff.identify(faces[0]).subjects) == {"0", "34"}
    assert not staff.identify(faces[69])


def test_bulk_enrolment_in_threads(client, name, rng):
    staff, faces = (
        client.create_collection(name, scheme="biohash+he", dimension=8, threshold=0.9, code_length=4096),
        rng.normal(size=(260, 8)),
    )
    assert sum(staff.enroll_many(Embeddings(faces, np.arange(260) // 16), workers=2, force=True).values()) == 260
    staff.update(threshold=1)
    assert [staff.verify("16", face).accepted for face in faces[[-1, 0]]] == [True, False]


def test_a_relying_party_checks_a_search(client, deployment, name):
    staff = client.create_collection(name, dimension=64, threshold=0.6)
    staff.enroll("ann", PROBES[0])
    door, nonce = RelyingParty.from_file(deployment.profile / "decision-keys.json"), os.urandom(16)
    asked, token = {"collection": name, "nonce": nonce}, staff.identify(PROBES[0], nonce=nonce).token
    assert door.require_identity(token, **asked) == staff.pseudonym("ann")
    with pytest.raises(NoMatchError):
        door.require_identity(staff.identify(-PROBES[0], nonce=nonce).token, **asked)
    with pytest.raises(InvalidDecisionError, match="no search; give their pseudonym"):
        door.require_identity(staff.verify("ann", PROBES[0], nonce=nonce).token, **asked)
    with pytest.raises(InvalidDecisionError, match="another subject"):
        door.require_match(token, pseudonym=staff.pseudonym("ann"), **asked)
    with pytest.raises(InvalidInputError, match="pseudonym is empty"):
        door.require_match(token, pseudonym="", **asked)


@pytest.mark.parametrize("size", [100, 20_000])
def test_the_threshold_holds_the_fpir_in_a_gallery_larger_than_the_cohort(size):
    people = synthesise(size + 3_400, seed=5, samples=1)
    fitted = calibration.calibrate(Quantised(128), select(people, range(400)), 0.01, Key(bytes(32)), fpir=0.05)
    vectors = fitted.preprocessing.apply(people.vectors[400:]).astype(np.float32)
    best = np.concatenate([(vectors[n : n + 500] @ vectors[3_000:].T).max(axis=1) for n in range(0, 3_000, 500)])
    assert 0.005 < (best >= threshold_at(fitted.search_thresholds, size)).mean() < 0.08
    assert (best >= fitted.threshold).mean() > 0.5


@pytest.mark.parametrize("threshold", [-0.2, 0.36, 0.93, 1])
def test_a_threshold_that_was_given_is_where_those_of_a_search_start(threshold):
    found = calibration.uncalibrated(Quantised(128), threshold, force=True).search_thresholds
    assert found[0] == threshold
    assert (np.diff(found) >= 0).all()
    assert found[-1] <= 1
