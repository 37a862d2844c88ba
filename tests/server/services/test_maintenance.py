"""Erasure, interrupted rotations, and a carrier who cheats."""

import shutil
from contextlib import suppress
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
from veilmatch.shared.protocol import search
from veilmatch.v1 import keyholder_pb2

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
        if len({key.generation for key in admin._session.keys_in_use()[1].keys}) > 1:
            with pytest.raises(InvalidInputError, match="rotation is unfinished"):
                admin.destroy_old_keys()
            if (unfinished := unfinished + 1) <= 2:
                own.restart("keyholder" if unfinished == 1 else "server")
        staff.enroll("di", FACES[10 + calls])
        assert [staff.identify(FACES[n]).subjects for n in (0, 10 + calls)] == [["ann"], ["di"]]
        assert staff.verify("di", FACES[3])
        assert admin.rotate_keys() == first + 1
        admin.destroy_old_keys()
    assert unfinished > 2
    assert staff.subjects() == {"ann": 1, "bob": 1, "cy": 1, "di": calls - 1}


def test_the_carrier_can_change_nothing(staff):
    carrier = Carrier(staff)
    other = carrier.begin()
    for cheat in (lambda p: p[:-1], lambda p: [p[0], *p[:0:-1]], lambda p: [p[0], *other[1:]], lambda p: p[1:]):
        with pytest.raises(RefusedError, match="altered"):
            carrier.repack(cheat(carrier.begin()))
    others = carrier.repack(other)
    with pytest.raises(RefusedError, match="replayed"):
        carrier.repack(other)
    for cheat in (lambda p: p[:-1], lambda p: p[::-1], lambda p: [p[0], *others[1:]], lambda p: other[1:]):
        with pytest.raises(RefusedError, match="altered"):
            carrier.finish(cheat(carrier.repack(carrier.begin())))
    carrier.finish(others)
    with pytest.raises(UnavailableError, match="finished or forgotten"):
        carrier.finish(others)
    assert [staff.identify(face).subjects for face in FACES[:4]] == [["ann"], ["bob"], ["cy"], ["di"]]


def test_a_search_opens_whole_in_order_and_once_and_hides_the_roster_from_the_client(staff):
    raw = Raw(staff)

    def parts():
        request = search.ask(raw.protector.protection(), raw.protector.codes(FACES[:1])[0], raw.reference, bytes(16), 1)
        return [each.outcome.result for each in raw.session.server.receive(raw.session.query.Identify, request)]

    def rank(results):
        return raw.session.keyholder.send(
            raw.session.opening.Rank, [keyholder_pb2.RankRequest(result=each) for each in results]
        )

    other = parts()
    assert not any(raw.pseudonym(name) in part.SerializeToString() for part in other for name in ("ann", "di"))
    for cheat in (lambda p: p[1:], lambda p: p[:-1], lambda p: [p[0], *other[1:]], lambda p: [p[0], p[-1]]):
        with pytest.raises(RefusedError, match="missing or out of order"):
            rank(cheat(parts()))
    with pytest.raises(RefusedError, match="goes to Rank"):
        raw.decide(other[1])
    assert raw.pseudonym("ann") in rank(other).decision.body
    with pytest.raises(RefusedError, match="replayed"):
        rank(other)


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
