"""An enrolment cannot mix people up, unless it is forced."""

import os
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from tests.deployments import FACES, Raw
from tests.devices import sealed_for
from tests.thresholds import subject_score
from veilmatch import (
    DuplicateError,
    Embeddings,
    InvalidInputError,
    MismatchError,
    NotFoundError,
    RefusedError,
    SimilarNameError,
    UnavailableError,
)
from veilmatch.client.records import enrolling
from veilmatch.v1 import enrollment_pb2 as pb

NEAR = FACES + 0.02 * FACES[::-1]


@pytest.fixture
def key_with(admin, name):
    def issue(*rights):
        return admin.with_api_key(admin.issue_api_key(f"{name}-{'-'.join(rights)}", rights=rights))

    return issue


def reason_of(kind, act, *arguments, **options):
    with pytest.raises(kind) as refusal:
        act(*arguments, **options)
    return refusal.value.reason


@pytest.mark.parametrize(
    ("scheme", "shared"), [("he", False), ("biohash", False), ("biohash", True), ("biohash+he", False)]
)
def test_a_strangers_sample_is_not_added_to_a_subject(admin, scheme, shared):
    staff = admin.create_collection("staff", scheme=scheme, dimension=8, threshold=0.9, shared_key=shared)
    assert reason_of(MismatchError, staff.enroll, "ann", FACES[0], NEAR[0], -FACES[0]) == "SAMPLES_DIFFER"
    assert staff.enroll("ann", FACES[0], NEAR[0]) == 2
    for replace in (False, True):
        for samples in ([-FACES[0]], [NEAR[0], -FACES[0]]):
            reason_of(MismatchError, staff.enroll, "ann", *samples, replace=replace)
    assert (staff.subjects(), bool(staff.verify("ann", -FACES[0]))) == ({"ann": 2}, False)
    assert [staff.enroll("ann", NEAR[0], replace=each) for each in (False, True)] == [3, 1]
    assert staff.enroll("ann", -FACES[0], force=True) == 2
    assert [each["forced"] for each in staff.records("ann")["enrolments"]] == [False, False, False, True]


def test_samples_that_hang_together_are_taken_in_any_order(admin):
    staff, angles = admin.create_collection("staff", dimension=8, threshold=0.9), np.radians([-20, 20, 0])
    left, right, front = np.pad(np.column_stack([np.cos(angles), np.sin(angles)]), ((0, 0), (0, 6)))
    assert reason_of(MismatchError, staff.enroll, "ann", left, right) == "SAMPLES_DIFFER"
    assert staff.enroll("ann", left, right, front) == 3


def test_sealed_samples_are_checked_too(own, staff):
    def enroll(subject, *faces):
        return staff.enroll(subject, *(sealed_for(own, staff.challenge("enroll", subject), each) for each in faces))

    assert reason_of(MismatchError, enroll, "ann", FACES[8]) == "NOT_THE_SUBJECT"
    assert reason_of(MismatchError, enroll, "ed", FACES[8], FACES[9]) == "SAMPLES_DIFFER"
    assert (enroll("ann", NEAR[0]), enroll("ed", FACES[8], NEAR[8])) == (2, 2)


def test_the_server_stores_nothing_without_the_key_holders_word_on_these_templates(staff, monkeypatch):
    raw, written = Raw(staff), []
    assert reason_of(UnavailableError, raw.enrollment, "Enroll", raw.enrolment("ann", FACES[8])) == "CONFLICT"
    carry = enrolling.verification.carry_blind
    monkeypatch.setattr(enrolling.verification, "carry_blind", lambda *a: written.append(carry(*a)) or written[-1])
    enroller = enrolling.Enroller(staff._keys, staff._protector, staff.threshold, False, False)
    reason_of(MismatchError, enroller._write, refused := raw.enrolment("ann", FACES[8]))
    with monkeypatch.context() as unsent:
        unsent.setattr(raw.session.enrollment, "Enroll", None)
        with pytest.raises(TypeError):
            enroller._write(raw.enrolment("ann", NEAR[0]))
    refused.checks.extend(written[:1])
    for check in written:  # The first says no, and the second is about another template.
        refused.request_id = os.urandom(16)
        refused.checks[0].CopyFrom(check)
        assert reason_of(UnavailableError, raw.enrollment, "Enroll", refused) == "CONFLICT"
    assert (len(written), staff.subjects()["ann"]) == (2, 1)
    assert not any(enrolling.Decision.FromString(each.body).token for each in written)


def test_the_server_lets_only_a_manager_force_or_send_an_unchecked_batch(staff, key_with):
    desk = key_with("enroll").collection("staff")
    assert reason_of(RefusedError, desk.enroll, "ann", FACES[8], force=True) == "NOT_ALLOWED"
    (forced := (raw := Raw(desk)).enrolment("ann", FACES[8])).force = True
    assert reason_of(RefusedError, raw.enrollment, "Enroll", forced) == "NOT_ALLOWED"
    subjects = [{"pseudonym": raw.pseudonym("ed"), "template_count": 1}]
    batch = pb.EnrollManyRequest(batch={"request_id": bytes(16), "collection": raw.reference, "subjects": subjects})
    with pytest.raises(RefusedError, match="cannot check"):
        raw.enrollment("EnrollMany", batch)
    later = datetime.now(UTC) + timedelta(days=1)
    assert reason_of(RefusedError, desk.enroll, "ann", NEAR[0], until=later) == "NOT_ALLOWED"
    assert key_with("enroll", "manage").collection("staff").enroll("ann", FACES[8], force=True) == 2


@pytest.mark.parametrize("scheme", ["he", "biohash"])
def test_a_known_face_gets_no_second_name_and_is_named_only_to_who_may_search(admin, key_with, scheme):
    staff = admin.create_collection("staff", scheme=scheme, dimension=8, threshold=0.9, shared_key=True)
    staff.enroll("ann", FACES[0])
    for rights, named in ((["enroll"], []), (["enroll", "query"], ["ann"])):
        with pytest.raises(DuplicateError) as refusal:
            key_with(*rights).collection("staff").enroll("twin", NEAR[0])
        assert (refusal.value.subjects, "'ann'" in str(refusal.value)) == (named, bool(named))
    reason_of(DuplicateError, staff.enroll, "twin", NEAR[0], unique=True)
    desk = key_with("enroll", "manage").collection("staff")
    assert (desk.enroll("bob", -FACES[0]), desk.enroll("twin", NEAR[0], force=True)) == (1, 1)


def test_a_check_is_void_once_another_desk_has_stored_the_same_face(staff, monkeypatch):
    carry = enrolling.verification.carry_blind

    def overtaken(*arguments):
        monkeypatch.undo()
        decision = carry(*arguments)
        staff.enroll("flo", FACES[8])
        return decision

    monkeypatch.setattr(enrolling.verification, "carry_blind", overtaken)
    reason_of(DuplicateError, staff.enroll, "ed", FACES[8], unique=True)


def test_a_name_that_looks_like_an_enrolled_one_is_refused_with_that_name(staff):
    staff.enroll("Ann Lee", FACES[8])
    for typed in ("ann lee", "Ann  Lee", "AnnLee", "Ann\u00a0Lee", "\u0410nn Lee", "\uff21nn Lee"):
        with pytest.raises(SimilarNameError) as refusal:
            staff.enroll(typed, FACES[9])
        assert refusal.value.subject == staff.spelling(typed) == "Ann Lee"
    with pytest.raises(NotFoundError, match="but it has 'Ann Lee'"):
        staff.verify("ANN LEE", FACES[8])
    assert [staff.enroll("Änn Lee", FACES[9]), staff.enroll("ann lee", FACES[10], force=True)] == [1, 1]


def test_invisible_characters_are_refused_in_a_new_name_and_work_in_a_stored_one(staff, monkeypatch):
    for name in ("e\u200bd", "ed\u202e", "e\nd", "e\x00d", "\u3164", "e\u00add", "ed\ufe0f"):
        with pytest.raises(InvalidInputError, match="invisible"):
            staff.enroll(name, FACES[8], force=True)
    assert staff.enroll("\u0639\u0644\u06cc\u200c\u0631\u0636\u0627", FACES[9]) == 1  # Persian needs its joiner.
    with monkeypatch.context() as earlier:
        earlier.setattr(enrolling, "check_visible", str)
        staff.enroll("e\u200bd", FACES[8])
    assert (staff.enroll("e\u200bd", NEAR[8]), bool(staff.verify("e\u200bd", FACES[8]))) == (2, True)


def test_a_file_enrols_nobody_whom_a_desk_would_refuse(staff, recwarn):
    rows = [(8, "ANN"), (9, "ed"), (10, "Ed"), (11, "flo"), (11, "flo"), (12, "flo"), (13, "bob"), (2, "cy")]
    data = Embeddings(FACES[[row for row, _ in rows]], [name for _, name in rows])
    assert staff.enroll_many(data, replace=True) == {"flo": 2, "cy": 1}
    said = " ".join(str(each.message) for each in recwarn)
    assert all(f"'{name}'" in said for name in ("ANN", "ed", "Ed", "flo", "bob"))
    assert (staff.verify("flo", FACES[12]).accepted, staff.verify("bob", FACES[1]).accepted) == (False, True)


def test_an_exact_groups_member_is_one_person(staff):
    group = staff.create_group("g", FACES[:2], cohort=np.random.default_rng(1).normal(size=(400, 8)))
    assert reason_of(MismatchError, group.add, "ed", FACES[8], FACES[9]) == "SAMPLES_DIFFER"
    group.add("ed", FACES[8], NEAR[8]), group.add("flo", FACES[9], FACES[10], force=True)
    assert group.size == 4


@pytest.mark.parametrize("scheme", ["he", "biohash"])
def test_a_sample_is_added_only_if_it_would_pass(admin, cohort, scheme):
    """The threshold of a verification rises with the subject's templates."""
    staff, face = admin.create_collection("staff", scheme=scheme, calibrate=cohort), cohort.vectors[0]
    staff.enroll("many", *[face] * 12, force=True)
    blends = [face + each * cohort.vectors[40] for each in np.linspace(4, 0, 200)]
    barely = next(each for each in blends if subject_score(staff, "many", face, each) >= staff.threshold)
    assert not staff.verify("many", barely)
    reason_of(MismatchError, staff.enroll, "many", barely)
