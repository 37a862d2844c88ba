"""Malformed templates, and the ways round the limits, against a deployment with its default settings."""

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
from veilmatch.shared.encryption.formats import FRESH, PLAIN_MODULUS, PRIMES, SLOTS
from veilmatch.v1 import enrollment_pb2 as pb
from veilmatch.v1.common_pb2 import ProtectedCode

pytestmark = pytest.mark.filterwarnings("ignore:.* members are so few")
COHORT = np.random.default_rng(1).normal(size=(400, 8))


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    running = Running(tmp_path_factory.mktemp("own"))
    edit(running.folder / "server/server.toml", "searches_per_credential = 3600", "searches_per_credential = 12")
    with running:
        yield running


def spoiled(raw, slots, kind, rng):
    """A ciphertext that no honest client would send in place of these slots."""
    if kind == "too long":
        return raw.encrypted(np.rint(1.1 * slots).astype(int))
    if kind == "far too long":
        return raw.encrypted(40 * slots)
    code = raw.encrypted(rng.integers(PLAIN_MODULUS, size=SLOTS))
    if kind == "noise":
        code.ciphertext.coefficients = rng.integers(1, PRIMES[0], FRESH.words).astype("<u8").tobytes()
    return code


def test_a_malformed_template_is_nobodys_fault_but_is_named(own, admin, staff, rng):
    raw, layout = Raw(staff), staff._protector.scheme.layout
    codes = raw.protector.codes(FACES[10:14])
    for kind, code in zip(("noise", "random", "too long", "far too long"), codes, strict=True):
        template = spoiled(raw, layout.spread(code), kind, rng)
        request = {"collection": raw.reference, "pseudonym": raw.pseudonym(kind), "templates": [template]}
        raw.enrollment("Enroll", pb.EnrollRequest(request_id=os.urandom(16), **request))
    rows, *pieces = raw.protector.protection().write_batch(codes[:1], searchable=True)[0][:1] + [
        spoiled(raw, None, "random", rng) for _ in range(layout.piece_count)
    ]
    batch = pb.Batch(request_id=os.urandom(16), collection=raw.reference)
    batch.subjects.add(pseudonym=bytes(16), template_count=1)
    raw.session.server.send(
        raw.session.enrollment.EnrollMany, [pb.EnrollManyRequest(batch=batch, codes=[rows, *pieces])]
    )
    faults = {"noise": "malformed", "random": "malformed", "too long": "too long", "far too long": "too long"}
    for stage in ("single", "packed"):
        assert [staff.identify(FACES[n]).subjects for n in (0, 3)] == [["ann"], ["di"]]
        assert [bool(staff.verify(name, FACES[n])) for name, n in (("noise", 10), ("random", 11), ("ann", 0))] == [
            0,
            0,
            1,
        ]
        expected = faults | ({"00" * 16: "malformed"} if stage == "single" else {})  # Packing makes its pieces anew.
        assert {each["subject"]: each["fault"] for each in staff.check()} == expected
        staff.compact()
    assert "00" * 16 in staff.subjects()
    assert own.sql("SELECT count(*) FROM blocks") == [(1,)]
    assert "forged" not in own.services["keyholder"].log.read_text()
    done = run_cli("collection", "check", "staff", "--profile", own.profile)
    assert (done.returncode, "subject too long: too long\n" in done.stdout) == (1, True)


def test_honest_templates_of_every_kind_pass_the_check_and_a_wrong_sign_does_not(admin, rng):
    for scheme, shared_key in (("he-bfv", False), ("biohash+he", True), ("biohash", False)):
        collection = admin.create_collection(
            scheme[:3] + str(len(scheme)), scheme=scheme, dimension=8, threshold=0.9, shared_key=shared_key
        )
        collection.enroll_many(people := Embeddings(FACES[:3], list("abc")))
        collection.enroll("d", FACES[3])
        for method, encrypted in (("two-sided", True), ("dense", False), ("exact", True)):
            collection.create_group(method, people, cohort=COHORT, method=method, encrypted=encrypted)
        assert collection.check() == []
    raw = Raw(admin.collection("bio10"))
    request = {
        "collection": raw.reference,
        "pseudonym": raw.pseudonym("e"),
        "templates": [raw.encrypted(np.full(SLOTS, 2))],
    }
    raw.enrollment("Enroll", pb.EnrollRequest(request_id=os.urandom(16), **request))
    assert raw.collection.check() == [{"subject": "e", "group": None, "fault": "malformed"}]


def add_raw(group, raw, member, template):
    group._refresh()
    template.key_id = group._state.message.key_id
    request = pb.AddMemberRequest(
        request_id=os.urandom(16),
        collection=raw.reference,
        pseudonym=group._pseudonym,
        member=group._keys.pseudonyms.hide("member", member, group._pseudonym),
        place=group._state.next_place,
        template=template,
    )
    raw.enrollment("AddMember", request)


@pytest.mark.parametrize("kind", ["noise", "random"])
def test_a_malformed_member_harms_no_other_before_or_after_packing_or_removal(staff, kind, rng):
    group = staff.create_group("g", Embeddings(FACES[:2], ["a", "b"]), cohort=COHORT, false_positive_rate=0.01)

    def admitted():
        return [bool(group.verify(face)) for face in (*FACES[:3], -FACES[0])]

    add_raw(group, Raw(staff), "bad", spoiled(Raw(staff), None, kind, rng))
    assert admitted() == [True, True, False, False]
    assert staff.check() == [{"subject": "bad", "group": "g", "fault": "malformed"}]
    group.add("c", FACES[2])
    assert (admitted(), len(staff.check())) == ([True, True, True, False], 1)
    group.remove("bad")
    assert (admitted(), staff.check()) == ([True, True, True, False], [])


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
        admin.issue_credential(right, tmp_path / right, rights=[right])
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
    admin.issue_credential("door", tmp_path / "old", rights=["query"])
    with Client.from_profile(tmp_path / "old") as old:
        raw = Raw(old.collection("staff"))
        for reason in ["PROBE_REFUSED"] * 3 + ["SUSPENDED"]:
            with pytest.raises(RefusedError) as refusal:
                raw.decide(raw.query("ann", raw.encrypted(np.full(SLOTS, 999))).result)
            assert refusal.value.reason == reason
        assert not any(old.collection(hashed.name).identify(FACES[0]) for _ in range(12))
    admin.revoke_credential("door")
    admin.issue_credential("door", tmp_path / "new", rights=["query"])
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
