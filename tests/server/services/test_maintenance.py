"""Erasure, interrupted rotations, and a carrier who cheats."""

import shutil
from contextlib import suppress
from dataclasses import replace
from itertools import count

import pytest

from tests.deployments import FACES, Carrier, Raw, Running
from veilmatch import (
    Client,
    Embeddings,
    InvalidInputError,
    RefusedError,
    UnavailableError,
)
from veilmatch.client.connection import Connection
from veilmatch.v1 import keyholder_pb2
from veilmatch.v1.maintenance_pb2 import FinishRepackRequest
from veilmatch.v1.query_pb2 import VerifySubjectRequest

pytestmark = pytest.mark.filterwarnings("ignore:.* members are so few")


def test_after_compaction_nothing_of_a_revoked_subject_is_in_the_servers_files(own, admin, staff, rng):
    hashed = admin.create_collection("hashed", scheme="biohash", dimension=8, threshold=0.9, shared_key=True)
    hashed.enroll_many(Embeddings(rng.normal(size=(1500, 8)), range(1500)))
    group = staff.create_group("g", Embeddings(FACES[:3], list("abc")), cohort=rng.normal(size=(99, 8)))
    leaving = [bytes.fromhex(hashed.pseudonym(str(number))) for number in range(100)]
    traces = [*leaving, *(bytes.fromhex(staff.pseudonym(name)) for name in ("ann", "di"))]
    traces += [sealed for whose, sealed in own.sql("SELECT pseudonym, sealed FROM templates") if whose in leaving]
    for table in ("blocks", "block_parts", "group_blocks"):
        traces += [sealed[at : at + 32] for (sealed,) in own.sql(f"SELECT sealed FROM {table}") for at in (0, -64)]

    def found():
        content = b"".join(path.read_bytes() for path in (own.folder / "server").iterdir())
        return sum(trace in content for trace in traces)

    for number in range(100):
        hashed.revoke(str(number))
    staff.revoke("ann")
    staff.revoke("di")
    group.remove("a")
    own.change("UPDATE leavers SET pseudonym = NULL")  # Only `forget` takes the name out of the list of leavers.
    assert found() > 100
    staff.compact()
    assert found() == 0
    assert [staff.identify(face).subjects for face in FACES[:4]] == [[], ["bob"], ["cy"], []]
    group.update(threshold=0.99)
    assert [bool(group.verify(face)) for face in FACES[:3]] == [False, True, True]
    group.add("d", FACES[3])
    group.update(threshold=0.99)
    assert (group.members(), bool(group.verify(FACES[3]))) == (list("bcd"), True)


@pytest.mark.thorough
def test_a_rotation_that_is_cut_off_after_any_call_loses_nothing_and_is_finished_by_the_next(
    own, admin, staff, monkeypatch
):
    class CutOffError(Exception):
        pass

    def cut_off(connection, *arguments, **options):
        if not allowed:
            raise CutOffError
        allowed.pop()
        return calling(connection, *arguments, **options)

    calling, unfinished = Connection._calling, 0
    for calls in count(2):  # Until a rotation needs no more than that.
        allowed, first = [None] * calls, admin._session.keys_in_use()[1].keys[0].generation
        with monkeypatch.context() as patch, suppress(CutOffError):
            patch.setattr(Connection, "_calling", cut_off)
            admin.rotate_keys()
            break
        if len(in_use := {key.generation for key in admin._session.keys_in_use()[1].keys}) > 1:
            with pytest.raises(InvalidInputError, match="rotation is unfinished"):
                admin.destroy_old_keys()
            if (unfinished := unfinished + 1) <= 2:
                own.restart("keyholder" if unfinished == 1 else "server")
        staff.enroll("di", FACES[10 + calls], force=True)
        assert [staff.identify(FACES[n]).subjects for n in (0, 10 + calls)] == [["ann"], ["di"]]
        assert staff.verify("di", FACES[3])
        assert in_use == {first + 1} or admin.rotate_keys() == first + 1
        admin.destroy_old_keys()
    assert unfinished > 2
    assert staff.subjects() == {"ann": 1, "bob": 1, "cy": 1, "di": calls - 1}


def test_the_carrier_can_change_nothing(staff):
    carrier, raw = Carrier(staff), Raw(staff)
    other = carrier.begin()
    for cheat in (lambda p: p[:-1], lambda p: [p[0], *p[:0:-1]], lambda p: [p[0], *other[1:]]):
        with pytest.raises(RefusedError, match="altered"):
            carrier.repack(cheat(carrier.begin()))
    with pytest.raises(RefusedError, match="altered"):
        raw.session.party.repack([keyholder_pb2.RepackRequest(parcel=each) for each in other[1:]])
    others = carrier.repack(other)
    with pytest.raises(RefusedError, match="replayed"):
        carrier.repack(other)
    crafted = FinishRepackRequest(ciphertexts=raw.encrypted(raw.values(FACES[9])).split.ciphertexts)
    for cheat, error, cause in (
        (lambda p: p[:-1], InvalidInputError, "exactly 1 ciphertexts"),
        (lambda p: [*p, p[-1]], InvalidInputError, "exactly 1 ciphertexts"),
        (lambda p: p[::-1], RefusedError, "altered"),
        (lambda p: [FinishRepackRequest(repacked=other[0]), *p[1:]], RefusedError, "altered"),
        (lambda p: [p[0], *others[1:]], RefusedError, "not the encryption"),
        (lambda p: [p[0], crafted], RefusedError, "not the encryption"),
    ):
        with pytest.raises(error, match=cause):
            carrier.finish(cheat(carrier.repack(carrier.begin())))
    carrier.finish(others)
    with pytest.raises(UnavailableError, match="finished or forgotten"):
        carrier.finish(others)
    assert [staff.identify(face).subjects for face in FACES[:4]] == [["ann"], ["bob"], ["cy"], ["di"]]


def test_a_repacking_is_finished_only_by_its_own_credential_and_under_the_newest_key(admin, staff, tmp_path):
    carrier = Carrier(staff)
    repacked = carrier.repack(carrier.begin())
    admin.issue_credential("desk", tmp_path / "desk", rights=["enroll"], collections=["staff"])
    with Client.from_profile(tmp_path / "desk") as desk:
        with pytest.raises(RefusedError, match="another credential"):
            Carrier(desk.collection("staff")).repack(carrier.begin())
        with pytest.raises(UnavailableError, match="finished or forgotten"):
            Carrier(desk.collection("staff")).finish(repacked)
    admin.rotate_keys()
    with pytest.raises(UnavailableError, match="rotated meanwhile"):
        carrier.finish(repacked)


def test_a_search_opens_whole_in_order_and_once_and_hides_the_roster_from_the_client(staff):
    raw = Raw(staff)
    staff.enroll("eve", *[FACES[9]] * 16)

    def asked(cheat=lambda parts: parts):
        whole = raw.search(raw.code("ann", FACES[0]))
        assert len(whole.outcomes) == 3
        return replace(whole, outcomes=cheat(whole.outcomes))

    parts = (other := asked()).outcomes
    assert not any(raw.pseudonym(name) in part.SerializeToString() for part in parts for name in ("ann", "di"))
    for cheat in (lambda p: p[1:], lambda p: p[:-1], lambda p: [p[0], *parts[1:]], lambda p: [p[0], p[-1]]):
        with pytest.raises(RefusedError, match="altered"):
            raw.decide(asked(cheat))
    with pytest.raises(RefusedError, match="goes to another call"):
        raw.decide(replace(other, request=VerifySubjectRequest(nonce=bytes(16))))
    assert [each.pseudonym for each in raw.decide(other).candidates] == [raw.pseudonym("ann")]
    with pytest.raises(RefusedError, match="replayed"):
        raw.decide(other)


@pytest.mark.thorough
def test_a_backup_is_of_no_use_once_its_key_is_destroyed(tmp_path):
    with Running(tmp_path) as running, Client.from_profile(running.profile) as client:
        client.create_collection("staff", dimension=8, threshold=0.9).enroll("ann", FACES[0])
        shutil.copytree(tmp_path / "server", tmp_path / "backup")
        client.rotate_keys()
        client.destroy_old_keys()
        running.kill("server")
        shutil.rmtree(tmp_path / "server")
        (tmp_path / "backup").rename(tmp_path / "server")
        running.start("server")
        with pytest.raises(RefusedError, match="no key with the id"):
            client.collection("staff").verify("ann", FACES[0])
