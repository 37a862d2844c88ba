import time

import pytest

from tests.deployments import FACES, Running, edit
from veilmatch import Client, RateLimitedError
from veilmatch.service.rate_limits import RateLimiter, Rates
from veilmatch.service.tables import ALLOWANCES
from veilmatch.v1 import common_pb2


def claim(pseudonym, purpose=common_pb2.PURPOSE_VERIFY_SUBJECT):
    return common_pb2.Claim(purpose=purpose, collection="staff", pseudonym=pseudonym)


def allowed(limiter, asked, credential):
    for count in range(99):
        try:
            limiter.spend(asked, credential)
        except RateLimitedError as refusal:
            return count, refusal.retry_after
    return None


def test_each_allowance_is_its_own_and_comes_back_evenly(tmp_path, monkeypatch):
    clock = [1e9]
    monkeypatch.setattr(time, "time", lambda: clock[0])
    limiter = RateLimiter(
        ALLOWANCES.create(tmp_path / "allowances.db"), "attempts", Rates(subject=4, group=6, credential=9)
    )
    assert allowed(limiter, claim(b"ann"), "door") == (4, 900)
    assert allowed(limiter, claim(b"ann"), "gate") == (0, 900)
    assert allowed(limiter, claim(b"ann", common_pb2.PURPOSE_VERIFY_MEMBER), "gate") == (6, 600)
    assert allowed(limiter, claim(b"", common_pb2.PURPOSE_IDENTIFY), "door") == (5, 400)
    clock[0] += 1_900
    assert allowed(limiter, claim(b"ann"), "lift") == (2, 800)
    clock[0] += 1e6
    assert allowed(limiter, claim(b"ann"), "lift") == (4, 900)


def test_whoever_sees_outcomes_limits_failures_across_restarts_and_then_tells_none(tmp_path):
    running = Running(tmp_path)
    for role in ("server", "keyholder"):
        edit(tmp_path / role / f"{role}.toml", "failures_per_subject = 60", "failures_per_subject = 2")
    with running, Client.from_profile(running.profile) as client:
        for scheme, role in (("he", "keyholder"), ("biohash", "server")):
            staff = client.create_collection(scheme, scheme=scheme, dimension=8, threshold=0.9)
            staff.enroll("ann", FACES[0])
            staff.enroll("bob", FACES[1])
            assert [bool(staff.verify("ann", sign * FACES[0])) for sign in (1, -1, 1, 1, -1)] == [1, 0, 1, 1, 0]
            running.restart(role)
            client.credentials()  # It waits until both services can be reached again.
            for sign in (1, -1):
                with pytest.raises(
                    RateLimitedError, match=r"subject has had too many failed attempts.*try again in"
                ) as refusal:
                    staff.verify("ann", sign * FACES[0])
                assert 1_700 < refusal.value.retry_after <= 1_800
            assert staff.verify("bob", FACES[1])


@pytest.mark.parametrize("fast", [3_700, 86_400, 1e9])
def test_a_clock_that_was_fast_locks_nobody_out(tmp_path, monkeypatch, fast):
    clock = [1e9 + fast]
    monkeypatch.setattr(time, "time", lambda: clock[0])
    limiter = RateLimiter(ALLOWANCES.create(tmp_path / "allowances.db"), "attempts", Rates(4, 6, 9))
    limiter.spend(claim(b"ann"), "door")
    clock[0] = 1e9
    assert allowed(limiter, claim(b"ann"), "door") == (4, 900)
