"""Newcomers are packed as they come, by a gateway or by `veilmatch pack`."""

import logging

import pytest

from tests.deployments import FACES, run_cli, until
from veilmatch import Client, Embeddings, UnavailableError
from veilmatch.client import maintenance, packer
from veilmatch.evaluation.simulation.deployment import ServiceProcess
from veilmatch.gateway.serving import run_gateway
from veilmatch.server.repack_plans import WORTH_PACKING


def enroll_singly(collection, numbers):
    for number in numbers:
        collection.enroll(str(number), FACES[number])


def blocks(own):
    return sorted(own.sql("SELECT packed, live FROM blocks"))


def test_newcomers_join_the_smallest_block_and_full_ones_are_left_alone(own, admin, rng):
    staff, faces = admin.create_collection("staff", dimension=8192, threshold=0.5), rng.normal(size=(43, 8192))
    staff.enroll_many(Embeddings(faces[:35], range(35)))
    (full,) = own.sql("SELECT id FROM blocks WHERE live = 32")
    for number in range(35, 35 + WORTH_PACKING):
        assert maintenance.pack_newcomers(admin._session) is None
        staff.enroll(str(number), faces[number])
    assert [maintenance.pack_newcomers(admin._session) for _ in range(2)] == ["staff", None]
    assert (blocks(own), full in own.sql("SELECT id FROM blocks")) == ([(1, 11), (1, 32)], True)
    assert staff.identify(faces[42]).subjects == ["42"]
    assert all(staff.verify(str(number), faces[number]) for number in range(30, 43))


def test_whoever_is_revoked_during_a_packing_is_not_copied(own, admin, staff, monkeypatch):
    enroll_singly(staff, range(4, 12))
    carry = maintenance.repacking.carry
    with monkeypatch.context() as patch:
        patch.setattr(maintenance.repacking, "carry", lambda *given: (carry(*given), staff.revoke("4"))[0])
        with pytest.raises(UnavailableError, match="begin again"):
            maintenance.pack_newcomers(admin._session)
    assert maintenance.pack_newcomers(admin._session) == "staff"
    assert own.sql("SELECT filled, live FROM blocks") == [(11, 11)]
    assert [staff.identify(FACES[number]).subjects for number in (0, 4, 5)] == [["ann"], [], ["5"]]


def test_the_command_packs_only_the_collections_of_its_credential(own, admin, staff, tmp_path):
    visitors = admin.create_collection("visitors", dimension=8, threshold=0.99)
    enroll_singly(visitors, range(WORTH_PACKING))
    admin.issue_credential("desk", tmp_path / "desk", rights=["enroll"], collections=["staff"])
    with ServiceProcess("pack", tmp_path / "desk") as command:
        command.wait_for_address()
        enroll_singly(staff, range(4, 3 + WORTH_PACKING))
        assert until(lambda: "packed the newcomers of 'staff'" in command.log.read_text())
    assert (command.process.returncode, blocks(own)) == (0, [(0, 1)] * WORTH_PACKING + [(1, 3 + WORTH_PACKING)])


def test_a_gateway_packs_or_says_that_it_may_not(own, admin, staff, tmp_path, caplog):
    enroll_singly(staff, range(4, 12))
    admin.issue_credential("door", tmp_path / "door", rights=["verify"])
    with Client.from_profile(tmp_path / "door") as door, run_gateway(door, "127.0.0.1:0"):
        assert until(lambda: "will not be packed here" in caplog.text)
    refused = run_cli("pack", "--profile", tmp_path / "door")
    assert (refused.returncode, "lacks the right to enroll" in refused.stderr) == (3, True)
    with run_gateway(admin, "127.0.0.1:0"):
        assert until(lambda: blocks(own) == [(1, 12)])


def test_packing_goes_on_after_a_failure(admin, monkeypatch, caplog):
    outcomes = [None, "staff", UnavailableError("the server is down")]

    def step(session):
        if isinstance(outcome := outcomes.pop() if outcomes else None, Exception):
            raise outcome
        return outcome

    monkeypatch.setattr(packer, "pack_newcomers", step)
    monkeypatch.setattr(packer, "_AFTER_A_FAILURE_SECONDS", 0)
    with caplog.at_level(logging.INFO), packer.packing(admin._session):
        assert until(lambda: "packed the newcomers of 'staff'" in caplog.text)
    assert "the server is down" in caplog.text
