"""An encrypted template matches nothing until the key holder has approved it, for the write that stores it."""

import os
import time
from contextlib import closing, suppress
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from tests.deployments import FACES, Raw, Running, edit, run_cli, store_of, until
from tests.devices import sealed_for
from veilmatch import Client, Embeddings, InvalidInputError, ServiceError, UnavailableError
from veilmatch.client import access
from veilmatch.server import waiting
from veilmatch.server.folder import ServerKeys
from veilmatch.server.serving import run_server
from veilmatch.shared import limits
from veilmatch.shared.encryption.encrypting import encrypt
from veilmatch.shared.encryption.formats import FRESH, PLAIN_MODULUS, PRIMES, Ciphertext, Suite
from veilmatch.shared.encryption.lanes import SCALE, Layout
from veilmatch.shared.errors import Reason
from veilmatch.shared.keys import Key
from veilmatch.shared.protocol import approval
from veilmatch.shared.signing import Signer
from veilmatch.v1 import enrollment_pb2 as pb
from veilmatch.v1.common_pb2 import ProtectedCode, Signed
from veilmatch.v1.keyholder_pb2 import Receipt, ResultHeader
from veilmatch.v1.maintenance_pb2 import CheckTemplatesRequest
from veilmatch.v1.storage_pb2 import Roster

pytestmark = pytest.mark.filterwarnings("ignore:.* members are so few")
COHORT = np.random.default_rng(1).normal(size=(400, 8))
LAYOUT = Layout(8, signs=False)
WAYS = ["singly", "in bulk", "as a group", "as an aggregate", "as a member"]
TABLES = ("subjects", "blocks", "places", "groups", "group_blocks", "members")


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    with Running(tmp_path_factory.mktemp("own")) as running:
        yield running


class Write:
    """One of the five writes that store encrypted templates, with the submission that it needs."""

    def __init__(self, collection, way):
        self.raw, self.way = Raw(collection), way
        self.arrangement = {
            "singly": LAYOUT.singly(2),
            "in bulk": LAYOUT.packed(3),
            "as a group": LAYOUT.packed(3),
        }.get(way, LAYOUT.singly())
        if way == "as a member":
            if not collection.groups():
                collection.create_group("g", Embeddings(FACES[:1], ["a"]), cohort=COHORT)
            self.group = collection.group("g")
        self.pseudonym = self.group._pseudonym if way == "as a member" else b"" if way == "in bulk" else bytes(16)
        self.values = self.raw.values(FACES[10 : 10 + self.arrangement.count])

    def templates(self, values=None, **options):
        return self.raw.encrypted(self.values if values is None else values, self.arrangement, **options)

    def receipt(self):
        return self.raw.receipt(self.pseudonym, self.templates())

    def send(self, receipt):
        common = {"request_id": os.urandom(16), "collection": self.raw.reference, "receipt": receipt}
        people = [os.urandom(16) for _ in self.values]
        if self.way == "singly":
            request = pb.EnrollRequest(pseudonym=self.pseudonym, templates=[ProtectedCode()] * 2, **common)
            request.force = access.own(self.raw.session).may("manage")  # The two templates are of different people.
            return self.raw.enrollment("Enroll", request)
        if self.way == "in bulk":
            batch = pb.Batch(subjects=[pb.Subject(pseudonym=each, template_count=1) for each in people], **common)
            return self.raw.enrollment("EnrollMany", pb.EnrollManyRequest(batch=batch))
        if self.way == "as a member":
            key_id = self.group._state.message.key_id
            request = pb.AddMemberRequest(pseudonym=self.pseudonym, member=people[0], key_id=key_id, **common)
            return self.raw.enrollment("AddMember", request)
        exact = self.way == "as a group"
        group = pb.Group(
            pseudonym=self.pseudonym,
            key_id=os.urandom(16),
            method="exact" if exact else "dense",
            size=3,
            code_length=8,
            thresholds=[0.9] * (13 if exact else 1),
            encryption_key_id=self.raw.session.public_keys(Suite.BGV)[0].key_id,
        )
        request = pb.CreateGroupRequest(group=group, listed_members=people * exact, replace=True, **common)
        return self.raw.enrollment("CreateGroup", request)


def stored(own):
    return [own.sql(f"SELECT count(*) FROM {table}") for table in TABLES]


def refusal(call, *arguments):
    with pytest.raises(ServiceError) as failure:
        call(*arguments)
    return failure.value.reason


@pytest.mark.parametrize("way", WAYS)
def test_a_write_takes_only_its_own_receipt_and_only_once(own, admin, staff, way, name, tmp_path):
    write, elsewhere = Write(staff, way), Raw(admin.create_collection("visitors", dimension=8, threshold=0.9))
    raw, before = write.raw, stored(own)

    header = write.raw.submit(write.pseudonym, write.templates())[0].header
    unapproved = Receipt(result_id=ResultHeader.FromString(header.body).result_id)
    genuine = write.receipt()
    for forged in (
        None,
        header,
        Signed(body=unapproved.SerializeToString()),
        Signed(body=unapproved.SerializeToString(), signature=genuine.signature),
        Signer(ServerKeys.load(own.folder / "server").signing_key).sign(unapproved),
    ):
        assert refusal(write.send, forged) == "RESULT_INVALID"

    admin.issue_credential(name, tmp_path / "desk", rights=["enroll"], collections=["staff"])
    with Client.from_profile(tmp_path / "desk") as desk:
        assert refusal(Write(desk.collection("staff"), way).send, genuine) == "CONFLICT"

    shape = write.arrangement
    for receipt in (
        raw.receipt(b"x" * 16, write.templates()),
        elsewhere.receipt(write.pseudonym, write.templates()),
        raw.receipt(write.pseudonym, raw.encrypted(raw.values(FACES[:4]), replace(shape, count=4))),
        raw.receipt(write.pseudonym, raw.encrypted(write.values, replace(shape, rotations=1 - shape.rotations))),
        raw.receipt(write.pseudonym, raw.encrypted(np.ones_like(write.values), replace(shape, layout=Layout(8, True)))),
    ):
        assert refusal(write.send, receipt) == "RESULT_INVALID"
    under_bfv = write.templates(keys=raw.session.public_keys(Suite.BFV))
    assert refusal(write.send, raw.receipt(write.pseudonym, under_bfv)) == "KEY_MISMATCH"

    checks = raw.session.server.receive(
        raw.session.maintenance.CheckTemplates, CheckTemplatesRequest(collection=raw.reference)
    )
    assert refusal(write.send, approval.carry(raw.session.party, [each.result for each in checks])) == "CONFLICT"
    assert stored(own) == before

    write.send(genuine)
    assert (after := stored(own)) != before
    assert (refusal(write.send, genuine), stored(own)) == ("CONFLICT", after)


@pytest.mark.parametrize("way", WAYS)
def test_crafted_templates_get_no_receipt(own, staff, way, rng):
    write = Write(staff, way)
    before = stored(own)

    def outcome(templates):
        return refusal(lambda: write.send(write.raw.receipt(write.pseudonym, templates)))

    wrapping = np.array([4_680, 4_749, 4_759, 0, 0, 0, 0, 0])
    assert abs((wrapping @ wrapping) % PLAIN_MODULUS / SCALE**2 - 1) < 0.04
    last = write.values[-1]
    for code in (np.rint(1.1 * last), 40 * last, 0 * last, wrapping, rng.integers(PLAIN_MODULUS, size=8)):
        assert outcome(write.templates(np.vstack([write.values[:-1], code]).astype(int))) == "PROBE_REFUSED"

    noisy, swapped = write.templates(), write.templates()
    words = FRESH.view(noisy.split.ciphertexts[-1]).copy()
    words[0] = (words[0] + PLAIN_MODULUS) % np.array(PRIMES[:2], np.uint64)[:, None]  # It still decrypts to the pad.
    noisy.split.ciphertexts[-1], swapped.split.ciphertexts[-1] = words.tobytes(), noisy.split.ciphertexts[-1]
    assert [outcome(noisy), outcome(swapped)] == ["RESULT_INVALID"] * 2
    assert stored(own) == before


def test_a_crafted_template_among_diagonals_or_signs_gets_no_receipt(admin, rng):
    raw = Raw(admin.create_collection("wide", dimension=1_000, threshold=0.9))
    values, arrangement = raw.values(rng.normal(size=(20, 1_000))), raw.protector.scheme.layout.packed(20)
    assert arrangement.rotations == 4
    raw.receipt(b"", raw.encrypted(values, arrangement))
    values[-1, -1] = 100
    assert refusal(raw.receipt, b"", raw.encrypted(values, arrangement)) == "PROBE_REFUSED"

    raw = Raw(admin.create_collection("signs", scheme="biohash+he", dimension=8, threshold=0.9, shared_key=True))
    values, layout = raw.values(FACES[:20]), raw.protector.scheme.layout
    values[-1, -1] = 2
    assert refusal(raw.receipt, b"", raw.encrypted(values, layout.packed(20))) == "PROBE_REFUSED"
    assert refusal(raw.receipt, bytes(16), raw.encrypted(values[-2:])) == "PROBE_REFUSED"


def test_a_template_that_was_approved_before_a_rotation_is_not_stored_under_the_earlier_key(admin, staff):
    request = (raw := Raw(staff)).enrolment("eve", FACES[9])
    admin.rotate_keys()
    assert refusal(raw.enrollment, "Enroll", request) == "KEY_MISMATCH"
    assert "eve" not in staff.subjects()


def test_a_sealed_sample_becomes_a_subjects_template_and_never_a_groups(own, staff):
    write = Write(staff, "as an aggregate")
    write.pseudonym = write.raw.pseudonym("eve")
    sample = sealed_for(own, staff.challenge("enroll", "eve"), FACES[9])
    shares, _ = staff._sealing().open([sample], "enroll", write.pseudonym)
    split, disclosure = shares.encrypt(write.raw.protector.protection().keys, write.arrangement)
    receipt = write.raw.receipt(write.pseudonym, replace(write.templates(), split=split, disclosure=disclosure))
    assert (refusal(write.send, receipt), staff.groups()) == ("RESULT_INVALID", [])


def test_a_wrong_length_is_a_failed_attempt_which_suspends_nobody_and_can_be_forgotten(tmp_path):
    running = Running(tmp_path)
    edit(tmp_path / "keyholder/keyholder.toml", "failures_per_credential = 100", "failures_per_credential = 8")
    with running, Client.from_profile(running.profile) as admin:
        raw = Raw(staff := admin.create_collection("staff", dimension=8, threshold=0.9))
        staff.enroll("ann", FACES[0])
        admin.issue_credential("door", tmp_path / "door", rights=["verify"], all_collections=True)
        too_long = 2 * raw.values(FACES[0])
        forgeries = [
            lambda: raw.decide(raw.query("ann", raw.encrypted(too_long))),
            lambda: raw.decide(raw.search(raw.encrypted(too_long))),
            lambda: raw.receipt(bytes(16), raw.encrypted(too_long)),
            lambda: raw.receipt(b"", raw.encrypted(too_long, LAYOUT.packed(1))),
        ]
        honest = [lambda: staff.verify("ann", FACES[0]), lambda: staff.enroll("bob", FACES[1])]
        for forge in forgeries * 2:
            assert all(each() for each in honest)
            assert refusal(forge) == "PROBE_REFUSED"
        assert [refusal(each) for each in (*forgeries, *honest)] == ["RATE_LIMITED"] * 6
        with Client.from_profile(tmp_path / "door") as door:
            assert door.collection("staff").verify("ann", FACES[0])
        assert run_cli("access", "reinstate", tmp_path / "keyholder", "admin").returncode == 0
        assert all(each() for each in honest)


def test_a_submission_is_bounded_in_all_that_the_server_keeps_of_it(staff):
    raw = Raw(staff)
    with pytest.raises(InvalidInputError, match="pseudonym's length"):
        raw.submit(bytes(10**6), raw.encrypted(raw.values(FACES[0])))
    for arrangement in (LAYOUT.singly(18), LAYOUT.packed(limits.BATCH + 1)):
        with pytest.raises(InvalidInputError, match="number of templates"):
            raw.submit(b"", raw.encrypted(np.zeros((arrangement.count, 8), int), arrangement))


def test_the_server_drops_the_oldest_pending_templates_and_those_that_nobody_comes_for(tmp_path, monkeypatch):
    monkeypatch.setattr(waiting, "_MOST_OF_A_CREDENTIAL", 3)
    running = Running(tmp_path)
    running.start("keyholder")
    with closing(running), run_server(tmp_path / "server"), Client.from_profile(running.profile) as admin:
        raw = Raw(admin.create_collection("staff", dimension=8, threshold=0.9))
        oldest, *others = (raw.enrolment(name, *FACES[:count]) for name, count in (("a", 1), ("b", 2), ("c", 1)))
        others[0].force = True
        assert refusal(raw.enrollment, "Enroll", oldest) == "CONFLICT"
        assert [raw.enrollment("Enroll", each).template_count for each in others] == [2, 1]

        late, asked, now = raw.enrolment("d", FACES[0]), [], time.monotonic() + limits.STREAM_SECONDS
        monkeypatch.setattr(waiting, "time", SimpleNamespace(monotonic=lambda: asked.append(now) or now))
        assert until(lambda: asked)
        assert refusal(raw.enrollment, "Enroll", late) == "CONFLICT"


def held(pending, credential, name):
    with suppress(UnavailableError), pending.taking(credential, name):
        return True
    return False


def test_whoever_has_most_pending_makes_room_for_the_others():
    pending = waiting.Waiting("enrolment")
    pending.put("desk", b"one", None, 1)
    for number in range(20):
        for credential in "abc":
            pending.put(credential, bytes([number]), None, 256)
    kept = [[number for number in range(20) if held(pending, each, bytes([number]))] for each in "abc"]
    assert (kept, held(pending, "desk", b"one")) == ([list(range(15, 20))] * 3, True)


@pytest.mark.parametrize(("reason", "kept"), [(Reason.UNAVAILABLE, True), (Reason.CONFLICT, False)])
def test_what_is_pending_outlives_only_a_failure_of_the_database(reason, kept):
    pending = waiting.Waiting("enrolment")
    pending.put("desk", b"one", None, 1)
    with pytest.raises(UnavailableError, match="the write failed"), pending.taking("desk", b"one"):
        raise UnavailableError("the write failed", reason)
    assert held(pending, "desk", b"one") == kept


def test_a_check_names_stored_templates_that_no_approval_would_have_let_in(own, staff, rng):
    """No call can store them, so they are written into the database."""
    raw = Raw(staff)
    (key,), honest = raw.protector.protection().keys, raw.values(FACES[10])[0]
    codes = {"too long": np.rint(1.1 * honest), "far": 8 * honest, "random": rng.integers(PLAIN_MODULUS, size=8)}
    with store_of(own) as store, store.write() as transaction:
        for name, code in codes.items():
            slots = next(LAYOUT.singly().slots(code[None].astype(int) % PLAIN_MODULUS))
            template = Ciphertext(key.suite, key.key_id, encrypt(key, slots, Key.generate()).tobytes())
            transaction.add_subjects(raw.reference.id, [pb.Subject(pseudonym=raw.pseudonym(name), template_count=1)])
            transaction.blocks(raw.reference.id).add(Roster(pseudonyms=[raw.pseudonym(name)]), [template])
    for _ in ("single", "packed"):
        faults = {each["subject"]: each["fault"] for each in staff.check()}
        assert faults == {"too long": "too long", "far": "too long", "random": "malformed"}
        assert [bool(staff.verify("ann", sign * FACES[0])) for sign in (1, -1)] == [True, False]
        staff.compact()
    done = run_cli("collection", "check", "staff", "--profile", own.profile)
    assert (done.returncode, "subject too long: too long\n" in done.stdout) == (1, True)
    for name in codes:
        staff.revoke(name)
    assert staff.check() == []


@pytest.mark.parametrize(("scheme", "shared_key"), [("he-bfv", False), ("biohash+he", True), ("biohash", False)])
def test_honest_templates_of_every_kind_pass_a_check(admin, scheme, shared_key):
    collection = admin.create_collection("staff", scheme=scheme, dimension=8, threshold=0.9, shared_key=shared_key)
    collection.enroll_many(people := Embeddings(FACES[:3], list("abc")))
    collection.enroll("d", FACES[3])
    for method, encrypted in (("two-sided", True), ("dense", False), ("exact", True)):
        collection.create_group(
            method, people, cohort=COHORT, method=method, encrypted=encrypted, false_positive_rate=0.05
        )
    collection.group("exact").remove("a")
    assert collection.check() == []
