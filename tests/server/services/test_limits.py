"""The ways round the limits, against a deployment with its default settings."""

import json
import os

import numpy as np
import pytest

from tests.deployments import FACES, Raw, Running, edit, run_cli
from veilmatch import (
    Client,
    Embeddings,
    InvalidDecisionError,
    InvalidInputError,
    RateLimitedError,
    RefusedError,
    RelyingParty,
)
from veilmatch.v1 import enrollment_pb2 as pb
from veilmatch.v1.common_pb2 import ProtectedCode

pytestmark = pytest.mark.filterwarnings("ignore:.* members are so few")
COHORT = np.random.default_rng(1).normal(size=(400, 8))


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    running = Running(tmp_path_factory.mktemp("own"))
    edit(running.folder / "server/server.toml", "searches_per_credential = 3600", "searches_per_credential = 12")
    edit(running.folder / "keyholder/keyholder.toml", "failures_per_credential = 100", "failures_per_credential = 6")
    with running:
        yield running


def test_a_client_that_may_only_enrol_packs_the_members_that_it_adds(own, admin, staff, tmp_path):
    group = staff.create_group("g", Embeddings(FACES[:1], ["0"]), cohort=COHORT, false_positive_rate=0.01)
    admin.issue_credential("desk", tmp_path / "desk", rights=["enroll"], collections=["staff"])
    with Client.from_profile(tmp_path / "desk") as desk:
        desk.collection("staff").group("g").add("1", FACES[1])
    assert own.sql("SELECT count(*) FROM group_blocks") == [(1,)]
    assert [bool(group.verify(face)) for face in FACES[:2]] == [True, True]


def test_a_door_that_may_verify_cannot_search_and_searches_are_limited(admin, staff, tmp_path):
    hashed = admin.create_collection("hashed", scheme="biohash", dimension=8, threshold=0.9, shared_key=True)
    hashed.enroll("ann", FACES[0])
    for right in ("verify", "query"):
        admin.issue_credential(right, tmp_path / right, rights=[right], all_collections=True)
    with Client.from_profile(tmp_path / "verify") as door, Client.from_profile(tmp_path / "query") as kiosk:
        assert door.collection("staff").verify("ann", FACES[0])
        with pytest.raises(RefusedError, match="lacks the right to query"):
            door.collection("staff").identify(FACES[0])
        searched = kiosk.collection("hashed")
        assert all(searched.identify(FACES[0]) for _ in range(12))
        with pytest.raises(RateLimitedError, match="too many searches"):
            searched.identify(FACES[0])
        assert searched.verify("ann", FACES[0])


def test_a_credential_that_is_issued_again_starts_clean(admin, staff, tmp_path):
    hashed = admin.create_collection("hashed", scheme="biohash", dimension=8, threshold=0.9, shared_key=True)
    admin.issue_credential("door", tmp_path / "old", rights=["query"], all_collections=True)
    with Client.from_profile(tmp_path / "old") as old:
        assert not any(old.collection("staff").identify(FACES[9]) for _ in range(6))
        with pytest.raises(RateLimitedError, match="credential has had too many failed attempts"):
            old.collection("staff").identify(FACES[0])
        assert not any(old.collection(hashed.name).identify(FACES[0]) for _ in range(5))
        with pytest.raises(RateLimitedError, match="too many searches"):
            old.collection(hashed.name).identify(FACES[0])
    admin.revoke_credential("door")
    admin.issue_credential("door", tmp_path / "new", rights=["query"], all_collections=True)
    with Client.from_profile(tmp_path / "new") as new:
        assert new.collection("staff").identify(FACES[0]).subjects == ["ann"]


def test_a_group_cannot_stand_in_for_a_subject(own, staff, monkeypatch, tmp_path):
    def group_as(subject):
        hide, pseudonym = staff._keys.pseudonyms.hide, bytes.fromhex(staff.pseudonym(subject))
        with monkeypatch.context() as patch:
            patch.setattr(
                staff._keys.pseudonyms, "hide", lambda kind, *rest: pseudonym if kind == "group" else hide(kind, *rest)
            )
            return staff.create_group("g", Embeddings(FACES[9:10], ["me"]), cohort=COHORT)

    with pytest.raises(InvalidInputError, match="cannot share a pseudonym"):
        group_as("ann")
    token = group_as("eve").verify(FACES[9], nonce=b"0123456789abcdef").token
    door, asked = (
        RelyingParty.from_file(own.profile / "decision-keys.json"),
        {"collection": "staff", "pseudonym": staff.pseudonym("eve")},
    )
    assert door.require_match(token, nonce=b"0123456789abcdef", purpose="group", **asked)
    with pytest.raises(InvalidDecisionError, match="another purpose"):
        door.require_match(token, nonce=b"0123456789abcdef", purpose="subject", **asked)
    (tmp_path / "token").write_text(token)
    options = [f"--{name}={value}" for name, value in asked.items()]
    done = run_cli(
        "check",
        tmp_path / "token",
        "--keys",
        own.profile / "decision-keys.json",
        *options,
        "--nonce=0123456789abcdef",
        "--purpose=subject",
        "--json",
    )
    assert (done.returncode, "another purpose" in json.loads(done.stdout)["error"]) == (2, True)
    for enrol in (lambda: staff.enroll("eve", FACES[8]), lambda: staff.enroll_many(Embeddings(FACES[8:9], ["eve"]))):
        with pytest.raises(InvalidInputError, match="cannot share a pseudonym"):
            enrol()
    staff.enroll("eve", FACES[8], replace=True)
    assert staff.groups() == []


def test_a_retried_batch_must_have_the_same_codes(admin):
    raw = Raw(admin.create_collection("hashed", scheme="biohash", dimension=8, threshold=0.9, shared_key=True))
    batch = pb.Batch(request_id=os.urandom(16), collection=raw.reference)
    batch.subjects.add(pseudonym=raw.pseudonym("ann"), template_count=1)

    def send(symbols):
        requests = [pb.EnrollManyRequest(batch=batch), pb.EnrollManyRequest(codes=[ProtectedCode(symbols=symbols)])]
        raw.session.server.send(raw.session.enrollment.EnrollMany, requests)

    send(bytes(128)), send(bytes(128))
    with pytest.raises(InvalidInputError, match="used for another request"):
        send(b"\1" * 128)
