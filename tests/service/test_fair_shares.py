"""One credential must not be able to block, or much slow, the others."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from itertools import pairwise
from types import SimpleNamespace

import grpc
import pytest

from tests.deployments import FACES, Raw, until
from veilmatch import Client, UnavailableError
from veilmatch.server.services import repacking
from veilmatch.service import admission
from veilmatch.service.spooling import spooled
from veilmatch.shared import limits
from veilmatch.shared.access import Credential
from veilmatch.shared.protocol import search
from veilmatch.v1.maintenance_pb2 import ScrubRequest
from veilmatch.v1.query_pb2 import IdentifyRequest


@contextmanager
def idling(client, calls=32, streams=8):
    """Opens calls, and sends nothing."""
    server, done = client._session.server, threading.Event()

    def silence():
        done.wait(120)
        yield b""

    paths = ["VerifySubject"] * calls + ["Identify"] * streams
    opening = (server.channel.stream_stream(f"/veilmatch.v1.QueryService/{path}") for path in paths)
    try:
        yield [each(silence(), metadata=server._metadata) for each in opening]
    finally:
        done.set()


def running(calls):
    return sum(not each.done() for each in calls)


def device(admin, name, folder, rights=("query",)):
    admin.issue_credential(name, folder / name, rights=rights, collections=["staff"])
    return Client.from_profile(folder / name)


def test_an_idle_device_blocks_nobody_and_its_revocation_ends_its_calls(admin, staff, tmp_path):
    with device(admin, "idle", tmp_path) as idle, idling(idle, calls=33, streams=9) as held:
        assert until(lambda: running(held) == 32 + 8)
        assert staff.verify("ann", FACES[0])
        assert staff.identify(FACES[0]).subjects == ["ann"]
        admin.revoke_credential("idle")
        assert until(lambda: running(held) == 0)
        assert {each.code() for each in held} == {grpc.StatusCode.RESOURCE_EXHAUSTED, grpc.StatusCode.CANCELLED}


def test_one_credential_can_still_make_as_many_calls_at_once_as_the_service_takes():
    shares, release, placed = admission.Admission(32, 8, 30), threading.Event(), []

    def work(number):
        with shares.entering(SimpleNamespace(is_active=lambda: True), stream=False) as call:
            shares.admit(call, b"busy", administration=False)
            placed.append(number)
            return release.wait(20)

    with ThreadPoolExecutor(32) as threads:
        outcomes = threads.map(work, range(32))
        assert until(lambda: sum(bool(each.token_digest) for each in list(shares._inside)) == 32)
        assert until(lambda: len(placed) == 16)
        with pytest.raises(UnavailableError, match="this credential is at its limit"):
            work(33)
        release.set()
        assert all(outcomes)


def test_an_administrator_gets_in_when_all_places_are_taken_and_idle_calls_are_dropped(own, admin, staff, tmp_path):
    with device(admin, "first", tmp_path) as first, ExitStack() as stack:
        own.restart("server", VEILMATCH_SERVER_MAX_CALLS="2", VEILMATCH_SERVER_IDLE_SECONDS="6")
        stack.callback(own.restart, "server")
        first.ping(wait=30), admin.ping(wait=30)
        held = stack.enter_context(idling(first, calls=3, streams=0))
        assert until(lambda: running(held) == 2)
        assert "first" in [each.name for each in admin.credentials()]
        with pytest.raises(UnavailableError, match="at its limit"):
            admin.collections()
        assert until(lambda: running(held) == 0)
        assert admin.collections() == ["staff"]


def test_a_search_that_is_not_read_holds_up_neither_compaction_nor_writes(admin, staff, tmp_path):
    for number in range(4, 40):
        staff.enroll(str(number), *[FACES[number]] * 3)
    with device(admin, "slow", tmp_path) as slow:
        raw, server = Raw(slow.collection("staff")), slow._session.server
        disclosure = raw.fill(request := IdentifyRequest(limit=1), raw.code("ann", FACES[0]))
        stream = raw.session.query.Identify(request, metadata=server._metadata)
        first = next(stream)
        staff.revoke("ann")
        staff.compact()
        assert (staff.enroll("eve", FACES[0]), stream.done()) == (1, False)
        # It is still whole, and of the collection as it was.
        outcomes = (each.outcome for each in (first, *stream))
        decision = search.carry(raw.session.party, request, disclosure, outcomes)
    assert decision.candidates[0].pseudonym == raw.pseudonym("ann")


def test_a_spool_keeps_the_order_ends_its_source_and_raises_what_that_raised():
    ended = threading.Event()

    def bodies():
        try:
            yield from (b"%d" % number for number in range(200))
            raise KeyError
        finally:
            ended.set()

    stream = spooled(bodies())
    assert (next(stream), ended.wait(10)) == (b"0", True)
    assert [int(next(stream)) for _ in range(199)] == list(range(1, 200))
    with pytest.raises(KeyError):
        next(stream)


def test_a_flooding_credential_takes_turns_only_while_another_is_at_work(monkeypatch):
    monkeypatch.setattr(admission, "default_workers", lambda: 2)
    shares, release, working = admission.Admission(32, 8, 30), threading.Event(), []

    def work(whose):
        with shares.entering(None, stream=False) as call:
            shares.admit(call, whose, administration=False)
            with shares.turn(call):
                working.append(whose)
                release.wait(10)

    with ThreadPoolExecutor(8) as threads:
        for expected, whose in ((3, [b"flood"] * 3), (4, [b"door"]), (4, [b"flood"] * 3)):
            calls = [threads.submit(work, each) for each in whose]
            assert until(
                lambda calls=calls, expected=expected: (
                    all(each.running() for each in calls) and len(working) == expected
                )
            )
        time.sleep(0.1)
        assert len(working) == 4
        release.set()
    assert len(working) == 7


@pytest.mark.parametrize(("calls", "door_at_work", "rests"), [(8, True, True), (7, True, False), (8, False, False)])
def test_a_flood_rests_after_a_call_only_beside_a_modest_credential(monkeypatch, calls, door_at_work, rests):
    shares, slept = admission.Admission(32, 8, 30), []
    monkeypatch.setattr(admission, "time", SimpleNamespace(monotonic=time.monotonic, sleep=slept.append))
    with ExitStack() as stack:
        for whose in [b"door"] * door_at_work + [b"flood"] * calls:
            shares.admit(call := stack.enter_context(shares.entering(None, stream=False)), whose, administration=False)
            with shares.turn(call):
                pass
    assert len(slept) == rests


def test_a_call_that_outstays_its_time_is_cancelled(monkeypatch):
    shares, cancelled, now = admission.Admission(1, 1, 30), [], time.monotonic()
    call, stream = (SimpleNamespace(cancel=lambda kind=kind: cancelled.append(kind)) for kind in ("call", "stream"))
    with shares.entering(call, stream=False), shares.entering(stream, stream=True):
        monkeypatch.setattr(time, "monotonic", lambda: now + limits.CALL_SECONDS + 5)
        shares.cancel_overdue()
    assert cancelled == ["call"]


def test_a_two_way_stream_that_has_sent_its_answer_still_counts_as_waiting_for_its_client(monkeypatch):
    shares, cancelled, now = admission.Admission(1, 1, 30), [], time.monotonic()
    with shares.entering(SimpleNamespace(cancel=lambda: cancelled.append(True)), stream=True) as call:

        def send():
            with call.waiting():
                pass

        with call.waiting(), ThreadPoolExecutor(1) as thread:
            thread.submit(send).result()
            monkeypatch.setattr(time, "monotonic", lambda: now + 35)
            shares.cancel_overdue()
    assert cancelled == [True]


def test_a_collections_administrator_may_scrub_only_a_small_file_and_must_let_it_rest(monkeypatch):
    clock, scrubs, size = [100.0], [], [10**6]

    def scrub():
        scrubs.append(clock[0])
        clock[0] += 1

    monkeypatch.setattr(
        repacking, "time", SimpleNamespace(monotonic=lambda: clock[0], sleep=lambda s: clock.append(clock.pop() + s))
    )
    monkeypatch.setattr(repacking, "_erasure_state", lambda _: None)
    service = repacking.Repacking(
        None, SimpleNamespace(read=nullcontext, database=SimpleNamespace(scrub=scrub, file_bytes=lambda: size[0]))
    )
    limited, whole = Credential("a", ("administer",), ("staff",)), Credential("b", ("administer",))
    assert not any(service.scrub(ScrubRequest(), limited).skipped for _ in range(3))
    assert [later - earlier for earlier, later in pairwise(scrubs)] == [10, 10]
    size[0] = 10**9
    assert [service.scrub(ScrubRequest(), each).skipped for each in (limited, whole)] == [True, False]
    assert (service.scrub(ScrubRequest(if_quick=True), whole).skipped, len(scrubs)) == (True, 4)
