import time
from functools import partial

import numpy as np
import pytest

import veilmatch
from veilmatch import Embeddings, InvalidDecisionError, InvalidInputError, NoMatchError, NotFoundError, RelyingParty
from veilmatch.shared import schemes
from veilmatch.shared.keys import Key
from veilmatch.shared.pseudonyms import Pseudonyms
from veilmatch.shared.schemes.quantised import quantise
from veilmatch.shared.vectors import unit

NONCE = b"a nonce of the door"


def near(face, rng):
    return face + 0.15 * rng.normal(size=len(face))


@pytest.fixture
def staff(client, name):
    return client.create_collection(name, dimension=64, threshold=0.5)


@pytest.mark.parametrize("scheme", sorted(schemes.available()))
def test_a_subjects_whole_life(client, name, scheme, cohort, rng):
    client.create_collection(name, scheme=scheme, calibrate=cohort, fmr=0.001)
    staff, (face, with_glasses) = client.collection(name), rng.normal(size=(2, 64))
    assert staff.enroll("ann", face) == 1
    assert staff.enroll("ann", with_glasses, force=True) == 2
    assert staff.verify("ann", near(face, rng))
    assert staff.verify("ann", near(with_glasses, rng)).accepted is True
    assert sum(staff.verify("ann", stranger).accepted for stranger in rng.normal(size=(5, 64))) <= 1
    assert staff.enroll("ann", with_glasses, replace=True) == 1
    staff.update(threshold=0.99)
    assert [staff.verify("ann", sample).accepted for sample in (face, with_glasses)] == [False, True]
    staff.revoke("ann")
    for attempt in (lambda: staff.verify("ann", face), lambda: staff.revoke("ann")):
        with pytest.raises(NotFoundError, match="has no subject 'ann'"):
            attempt()


@pytest.mark.parametrize("scheme", ["he", "he-bfv"])
@pytest.mark.parametrize("reveals", [False, True], ids=["default", "revealing"])
def test_the_score_is_numpys_and_the_threshold_is_inclusive(request, name, scheme, reveals, rng):
    client = request.getfixturevalue("revealing_client" if reveals else "client")
    faces = rng.normal(size=(2, 100))
    template, probe = quantise(unit(faces))
    expected = int(template @ probe) / 250**2
    for suffix, threshold, accepted in (("at", expected, True), ("above", np.nextafter(expected, 1), False)):
        staff = client.create_collection(name + suffix, scheme=scheme, dimension=100, threshold=threshold, force=True)
        staff.enroll("ann", faces[0])
        decision = staff.verify("ann", faces[1])
        assert (decision.accepted, bool(decision)) == (accepted, accepted)
        assert decision.score == (expected if reveals else None)


def test_a_subject_can_have_sixteen_templates_and_no_more(staff, rng):
    faces = rng.normal(size=(16, 64))
    assert staff.enroll("ann", faces, force=True) == 16
    assert staff.verify("ann", faces[15])
    with pytest.raises(InvalidInputError, match="16 templates"):
        staff.enroll("ann", faces[0])


@pytest.mark.parametrize(
    ("sample", "cause"),
    [
        (np.ones(512), "512 dimensions, but collection .* holds 64"),
        (np.full(64, np.nan), "NaN"),
        (np.zeros(64), "zero vector"),
    ],
)
def test_bad_samples_are_errors_and_not_decisions(staff, sample, cause):
    staff.enroll("ann", np.ones(64))
    for call in (staff.verify, staff.enroll):
        with pytest.raises(InvalidInputError, match=cause):
            call("ann", sample)
    assert staff.subjects() == {"ann": 1}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "either data to calibrate on"),
        ({"dimension": 64, "threshold": 0.5, "fmr": 0.01}, "either data to calibrate on"),
        ({"dimension": 64, "threshold": float("nan")}, "from -1 to 1"),
        ({"dimension": 9000, "threshold": 0.5}, "at most 8,192"),
        ({"dimension": 64.5, "threshold": 0.5}, "dimension must be"),
        ({"dimension": 64, "threshold": 0.5, "scheme": "unprotected"}, "choose from"),
    ],
)
def test_bad_collections(client, name, arguments, cause):
    with pytest.raises(InvalidInputError, match=cause):
        client.create_collection(name, **arguments)
    assert name not in client.collections()


def test_collections_are_unique_and_must_exist(client, staff):
    with pytest.raises(veilmatch.AlreadyExistsError):
        client.create_collection(staff.name, dimension=8, threshold=0.9)
    with pytest.raises(NotFoundError, match="no collection 'nowhere'"):
        client.collection("nowhere")


def test_a_cosine_threshold_on_another_scale_is_refused(client, name):
    with pytest.raises(InvalidInputError, match=r"mlp-hash accepts .* of unrelated"):
        client.create_collection(name, scheme="mlp-hash", dimension=64, threshold=0.36)


def test_names_come_back_and_have_one_spelling(client, name):
    staff = client.create_collection(name, scheme="biohash", dimension=8, threshold=0.5)
    names = ["Zoë", "'; DROP TABLE subjects; --", "<script>", "李", "x" * 255, "end"]
    for each in [*names, " Zoe\u0308 "]:
        staff.enroll(each, np.ones(8))
    assert staff.subjects() == {each: 1 + (each == "Zoë") for each in names}


def test_pseudonyms_hide_length_kind_and_collection():
    here, there = Pseudonyms(Key(bytes(32))), Pseudonyms(Key(b"\1" * 32))
    hidden = [
        here.hide("subject", "a"),
        here.hide("subject", "a" * 63),
        here.hide("group", "a"),
        there.hide("subject", "a"),
    ]
    assert (len(set(hidden)), set(map(len, hidden))) == (4, {80})


@pytest.mark.parametrize("scheme", ["he", "biohash"])
def test_a_relying_party_accepts_only_the_answer_to_its_own_question(client, deployment, name, scheme, monkeypatch):
    staff, face = client.create_collection(name, scheme=scheme, dimension=64, threshold=0.5), np.arange(64.0)
    staff.enroll("ann", face)
    door = RelyingParty.from_file(deployment.profile / "decision-keys.json")
    asked = {"collection": name, "pseudonym": staff.pseudonym("ann"), "nonce": NONCE}
    yes, no = (staff.verify("ann", sample, nonce=NONCE) for sample in (face, -face))
    assert door.require_match(yes.token, **asked) == yes
    with pytest.raises(NoMatchError):
        door.require_match(no.token, **asked)
    for key, other in (("collection", "other"), ("pseudonym", staff.pseudonym("bob")), ("nonce", NONCE + b"!")):
        with pytest.raises(InvalidDecisionError, match="made for another"):
            door.require_match(yes.token, **asked | {key: other})

    spliced = f"{yes.token.rpartition('.')[0]}.{no.token.rpartition('.')[2]}"
    for token in (spliced, "..", "a.b.c", "", "é", yes.token[:-9], None):
        with pytest.raises(InvalidDecisionError, match=r"signature|not a decision"):
            door.require_match(token, **asked)
    later = time.time() + 400
    monkeypatch.setattr(time, "time", lambda: later)
    with pytest.raises(InvalidDecisionError, match="seconds old"):
        door.require_match(yes.token, **asked)


def test_a_relying_party_allows_a_minute_of_clock_skew_and_no_decision_from_further_ahead(
    deployment, staff, monkeypatch
):
    staff.enroll("ann", face := np.arange(64.0))
    door = RelyingParty.from_file(deployment.profile / "decision-keys.json")
    asked = {"collection": staff.name, "nonce": NONCE}
    for decision, require in (
        (staff.verify("ann", face, nonce=NONCE), partial(door.require_match, pseudonym=staff.pseudonym("ann"))),
        (staff.identify(face, nonce=NONCE), door.require_identity),
    ):
        issued = decision.issued_at.timestamp()
        monkeypatch.setattr(time, "time", lambda now=issued - 60: now)
        assert require(decision.token, **asked)
        monkeypatch.setattr(time, "time", lambda now=issued - 61: now)
        with pytest.raises(InvalidDecisionError, match="by this clock"):
            require(decision.token, **asked)


def test_secrets_do_not_print(client, staff, deployment):
    from veilmatch.client.profile import ClientKeys, Profile

    keys = ClientKeys.load(deployment.profile)
    shown = repr([keys, Profile.load(deployment.profile), staff, Embeddings([[0.123456, 1]])])
    assert not any(secret in shown for secret in (repr(keys.secret), keys.server_token, "0.123456"))
