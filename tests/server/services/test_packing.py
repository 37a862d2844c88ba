"""Newcomers are packed as they come, and leavers erased, by a gateway or by `veilmatch pack`."""

import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.deployments import FACES, Carrier, Raw, Running, run_cli, store_of, until
from veilmatch import Client, Embeddings, UnavailableError
from veilmatch.client.fitting.cohort import member_vectors
from veilmatch.client.upkeep import maintenance, packer
from veilmatch.evaluation.simulation.deployment import ServiceProcess
from veilmatch.gateway.serving import run_gateway
from veilmatch.keyholder.folder import KeyHolderKeys
from veilmatch.server.repack_plans import WORTH_PACKING
from veilmatch.server.storage.blocks import arrangement_of
from veilmatch.shared import wire
from veilmatch.shared.encryption.formats import FRESH
from veilmatch.shared.encryption.lanes import Layout, centred
from veilmatch.v1.maintenance_pb2 import Plan, PlanPackingResponse

pytestmark = pytest.mark.filterwarnings("ignore:.* members are so few")


def enroll_singly(collection, numbers):
    for number in numbers:
        collection.enroll(str(number), FACES[number])


def blocks(own):
    return sorted(own.sql("SELECT packed, live FROM blocks"))


def pack(client, **options):
    """Returns the names of the collections in which there was something to do."""
    plans = maintenance.packing_plans(client._session, **options).plans
    for plan in plans:
        maintenance.carry_out(client._session, plan)
    return [plan.collection for plan in plans]


def decrypted(own, ciphertext):
    keys = (key for each in KeyHolderKeys.load(own.folder / "keyholder").generations for key in each.decryption_keys)
    key = next(each for each in keys if each.key_id == ciphertext.key_id)
    return centred(key.decrypt(ciphertext.coefficients, FRESH))


def assert_holds(own, ciphertexts, arrangement, codes, erased):
    """Every slot of every row and diagonal is as it should be, except that nothing is left of the `erased` place."""
    marks = np.zeros_like(codes)
    marks[erased] = 1
    for ciphertext, slots, gone in zip(ciphertexts, arrangement.slots(codes), arrangement.slots(marks), strict=True):
        found, gone = decrypted(own, ciphertext), gone.astype(bool)
        assert found[~gone].tolist() == slots[~gone].tolist()
        assert not (found[gone] == slots[gone]).any()
        assert not gone.any() or np.abs(found[gone]).max() > 10**6


def test_newcomers_join_the_smallest_block_and_full_ones_are_left_alone(own, admin, rng):
    staff, faces = admin.create_collection("staff", dimension=8192, threshold=0.5), rng.normal(size=(43, 8192))
    staff.enroll_many(Embeddings(faces[:35], range(35)))
    (full,) = own.sql("SELECT id FROM blocks WHERE live = 32")
    for number in range(35, 35 + WORTH_PACKING):
        assert pack(admin) == []
        staff.enroll(str(number), faces[number])
    assert [pack(admin), pack(admin)] == [["staff"], []]
    assert (blocks(own), full in own.sql("SELECT id FROM blocks")) == ([(1, 11), (1, 32)], True)
    assert staff.identify(faces[42]).subjects == ["42"]
    assert all(staff.verify(str(number), faces[number]) for number in range(30, 43))


def test_whoever_leaves_during_a_step_costs_only_their_own_lane_and_is_erased_from_it(own, admin, rng):
    staff, faces = admin.create_collection("staff", dimension=500, threshold=0.9), rng.normal(size=(21, 500))
    staff.enroll_many(Embeddings(faces[:18], range(18)))
    staff.enroll("18", faces[18]), staff.enroll("19", faces[19])
    raw, carrier = Raw(staff), Carrier(staff)
    repacked = carrier.repack(carrier.begin())
    staff.revoke("7")
    staff.enroll("20", faces[20])
    carrier.finish(repacked)

    assert sorted(own.sql("SELECT packed, filled, live FROM blocks")) == [(0, 1, 1), (1, 19, 19)]
    assert [staff.identify(face).subjects for face in faces] == [[str(n)] * (n != 7) for n in range(21)]
    with store_of(own) as store, store.read() as transaction:
        stored = transaction.blocks(raw.reference.id)
        ((block, roster, _),), (key,) = stored.holding(raw.pseudonym("0")), raw.protector.protection().keys
        arrangement = arrangement_of(roster, raw.protector.scheme.layout)
        ciphertexts = [stored.part(block, key, position) for position in range(len(arrangement))]
    order = [int(staff._keys.pseudonyms.reveal("subject", each)) if each else 7 for each in roster.pseudonyms]
    assert (sorted(order), arrangement.rotations) == (list(range(20)), 2)
    assert_holds(own, ciphertexts, arrangement, raw.values(faces[order]), order.index(7))


def test_a_member_who_leaves_during_a_step_is_erased_and_one_who_joins_is_kept(own, staff, rng, monkeypatch):
    staff.compact()
    group = staff.create_group("g", Embeddings(FACES[:5], range(5)), cohort=rng.normal(size=(99, 8)))
    group.remove("0")
    repacked = (carrier := Carrier(staff)).repack(carrier.begin())
    with monkeypatch.context() as patch:
        patch.setattr(maintenance, "carry_out", lambda *_: None)  # Otherwise `add` would repack the group itself.
        group.remove("2"), group.remove("3"), group.add("5", FACES[5]), group.add("3", FACES[6])
    carrier.finish(repacked)

    def admitted():
        group.update(threshold=0.99)
        return group.size, group.members(), [number for number in range(7) if group.verify(FACES[number])]

    assert admitted() == (4, list("1345"), [1, 4, 5, 6])
    with store_of(own) as store, store.read() as transaction:
        stored = transaction.group(staff._keys.reference.id, group._pseudonym)
        lanes, taken = Layout(8, False).cut(decrypted(own, wire.parse_ciphertext(stored.row(0)))), stored.places(1024)
    codes = group._state.method.probes(member_vectors(FACES[[1, 4], None], group._state.preprocessing))
    assert sorted(lanes[taken[0]].tolist()) == sorted(codes.tolist())
    assert (np.abs(np.delete(lanes[:4], taken[0], axis=0)).max(axis=1) > 10**6).all()
    staff.compact()
    assert (admitted(), own.sql("SELECT count(*) FROM group_blocks")) == ((4, list("1345"), [1, 4, 5, 6]), [(1,)])


def test_a_member_who_joins_under_the_earlier_key_is_not_lost_to_a_rotation(admin, staff, rng, monkeypatch):
    group = staff.create_group("g", Embeddings(FACES[:2], range(2)), cohort=rng.normal(size=(99, 8)))
    carrier = Carrier(staff)
    carrier.install_keys()
    repacked = carrier.repack(carrier.begin(Plan(collection="staff", groups=[group._pseudonym])))
    with monkeypatch.context() as patch:
        patch.setattr(maintenance, "carry_out", lambda *_: None)
        group.add("2", FACES[2])
    with pytest.raises(UnavailableError, match="joined under the earlier key"):
        carrier.finish(repacked)
    admin.rotate_keys()
    group.update(threshold=0.99)
    assert [bool(group.verify(face)) for face in FACES[:4]] == [True, True, True, False]


@pytest.mark.parametrize("order", [1, -1])
def test_two_packers_whose_steps_overlap_lose_and_duplicate_nobody(own, staff, order):
    carrier = Carrier(staff)
    steps = [carrier.repack(carrier.begin())]
    enroll_singly(staff, range(4, 8))
    steps += [carrier.repack(carrier.begin()) for _ in range(2)]
    for step in steps[::order]:
        carrier.finish(step)
    assert own.sql("SELECT count(*), count(DISTINCT pseudonym) FROM places") == [(8, 8)]
    assert own.sql("SELECT sum(live), min(packed) FROM blocks") == [(8, 1)]
    names, raw = ["ann", "bob", "cy", "di", *"4567"], Raw(staff)
    for name, face in zip(names, FACES, strict=False):
        found = raw.decide(raw.search(raw.code(name, face)))
        assert (found.matches, found.candidates[0].pseudonym) == (1, raw.pseudonym(name))


def test_the_packer_erases_leavers_by_itself(own, admin, staff, rng, monkeypatch):
    def ciphertexts():
        return {row for table in ("block_parts", "group_blocks") for row in own.sql(f"SELECT sealed FROM {table}")}

    monkeypatch.setattr(packer, "_IDLE_SECONDS", 0.05)
    monkeypatch.setattr(packer, "_ERASING_SECONDS", 0.2)
    group = staff.create_group("g", Embeddings(FACES[:3], list("abc")), cohort=rng.normal(size=(99, 8)))
    staff.compact()
    with packer.packing(admin._session):
        for subject, member in (("ann", "a"), ("bob", "b")):
            before = ciphertexts()
            staff.revoke(subject), group.remove(member)
            assert until(lambda before=before: not before & ciphertexts())
    assert (own.sql("SELECT filled, live FROM blocks"), pack(admin, leavers=True)) == ([(2, 2)], [])
    group.update(threshold=0.99)
    assert [(staff.identify(face).subjects, bool(group.verify(face))) for face in FACES[1:3]] == [([], 0), (["cy"], 1)]


@pytest.mark.thorough
def test_packing_forgetting_and_a_rotation_keep_up_with_a_leaver_and_a_newcomer_each_second(tmp_path, rng):
    faces, stop, seconds = rng.normal(size=(2_500, 512)), threading.Event(), {}
    with Running(tmp_path) as running, Client.from_profile(running.profile) as admin, ThreadPoolExecutor(1) as thread:
        staff = admin.create_collection("staff", dimension=512, threshold=0.9)
        staff.enroll_many(Embeddings(faces[:1_500], range(1_500)))

        def come_and_go():
            start, number = time.monotonic(), 0
            while not stop.wait(start + number - time.monotonic()):
                number += 1
                staff.revoke(str(number)), staff.enroll(str(1_500 + number), faces[1_500 + number])
            return number

        def packed(subject):
            rows = running.sql("SELECT pseudonym FROM places JOIN blocks ON id = block_id WHERE packed")
            return (Raw(staff).pseudonym(subject),) in rows

        def pack_newcomers():
            assert any(until(lambda: packed(str(1_500 + 2 * WORTH_PACKING))) for _ in range(8))

        def forget():
            (block,) = running.sql(f"SELECT block_id FROM places WHERE pseudonym = x'{staff.pseudonym('0')}'")
            staff.forget("0")
            assert block not in running.sql("SELECT id FROM blocks")

        with ServiceProcess("pack", running.profile) as command:
            command.wait_for_address()
            churning = thread.submit(come_and_go)
            try:
                for task in (pack_newcomers, forget, admin.rotate_keys):
                    start = time.monotonic()
                    task()
                    seconds[task.__name__] = round(time.monotonic() - start, 1)
            finally:
                stop.set()
            left = churning.result()
        print(f"{left} left and came; seconds: {seconds}")
        assert (admin.destroy_old_keys(), "could not pack" in command.log.read_text()) == ([1], False)
        expected = {*range(left + 1, 1_500), *range(1_501, 1_501 + left)}
        assert staff.subjects() == dict.fromkeys(map(str, expected), 1)
        assert running.sql("SELECT count(*), count(DISTINCT pseudonym) FROM places") == [(1_499, 1_499)]
        for number in (0, 1, left, left + 1, 1_499, 1_501, 1_500 + left):
            assert staff.identify(faces[number]).subjects == [str(number)] * (number in expected)


def test_the_command_packs_only_the_collections_of_its_credential(own, admin, staff, tmp_path):
    visitors = admin.create_collection("visitors", dimension=8, threshold=0.99)
    enroll_singly(visitors, range(WORTH_PACKING))
    admin.issue_credential("packer", tmp_path / "packer", rights=["pack"], collections=["staff"])
    with ServiceProcess("pack", tmp_path / "packer") as command:
        command.wait_for_address()
        enroll_singly(staff, range(4, 3 + WORTH_PACKING))
        assert until(lambda: "packed 'staff'" in command.log.read_text())
    assert (command.process.returncode, blocks(own)) == (0, [(0, 1)] * WORTH_PACKING + [(1, 3 + WORTH_PACKING)])


def test_a_gateway_packs_or_says_that_it_may_not(own, admin, staff, tmp_path, caplog):
    enroll_singly(staff, range(4, 12))
    admin.issue_credential("door", tmp_path / "door", rights=["verify"], all_collections=True)
    with Client.from_profile(tmp_path / "door") as door, run_gateway(door, "127.0.0.1:0"):
        assert until(lambda: "will not be packed here" in caplog.text)
    refused = run_cli("pack", "--profile", tmp_path / "door")
    assert (refused.returncode, "lacks the right `pack`" in refused.stderr) == (3, True)
    admin.issue_credential("gateway", tmp_path / "gateway", rights=["gateway"], collections=["staff"])
    with Client.from_profile(tmp_path / "gateway") as gateway, run_gateway(gateway, "127.0.0.1:0"):
        assert until(lambda: blocks(own) == [(1, 12)])


def test_packing_goes_on_after_a_failure(admin, monkeypatch, caplog):
    failures = [UnavailableError("the server is down")]

    def plans(session, leavers):
        if failures:
            raise failures.pop()
        return PlanPackingResponse(plans=[Plan(collection="gone", blocks=[bytes(16)]), Plan(collection="staff")])

    monkeypatch.setattr(maintenance, "packing_plans", plans)
    monkeypatch.setattr(packer, "_AFTER_A_FAILURE_SECONDS", 0.05)
    with caplog.at_level(logging.INFO), packer.packing(admin._session):
        assert until(lambda: "packed 'staff'" in caplog.text)
    assert ("the server is down" in caplog.text, "no collection 'gone'" in caplog.text) == (True, True)
