import json
import time

import pytest

from tests.deployments import FACES, Running, run_cli
from veilmatch import Client, InvalidInputError, NotFoundError, RateLimitedError
from veilmatch.keyholder.folder import KeyHolderSettings
from veilmatch.server.folder import ServerSettings
from veilmatch.service.rate_limits import AttemptRates, Attempts, Failures
from veilmatch.service.tables import ALLOWANCES
from veilmatch.v1 import common_pb2

DEFAULTS = ServerSettings(listen="127.0.0.1:0")


def claim(pseudonym, purpose=common_pb2.PURPOSE_VERIFY_SUBJECT):
    return common_pb2.Claim(purpose=purpose, collection="staff", pseudonym=pseudonym)


ANN, BOB = claim(b"ann"), claim(b"bob")
GROUP, SEARCH = claim(b"crew", common_pb2.PURPOSE_VERIFY_MEMBER), claim(b"", common_pb2.PURPOSE_IDENTIFY)


@pytest.fixture
def clock(monkeypatch):
    now = [1e9]
    monkeypatch.setattr(time, "time", lambda: now[0])
    return now


@pytest.fixture
def counts(tmp_path):
    return ALLOWANCES.create(tmp_path / "allowances.db")


@pytest.fixture
def failures(counts, clock):
    return Failures(counts, DEFAULTS.failures)


def allowed(limiter, asked, credential="door"):
    for count in range(999):
        try:
            limiter.spend(asked, credential)
        except RateLimitedError as refusal:
            return count, refusal.retry_after
    return None


def attempt(failures, asked, *outcomes, found=b""):
    for matches in outcomes:
        failures.spend(asked, "door")
        failures.refund(asked, "door", count=bool(matches), found=found * matches)


def test_each_allowance_of_attempts_is_one_credentials_and_comes_back_evenly(counts, clock):
    attempts = Attempts(counts, AttemptRates(credential=9, subject=4, group=6, searches=3))
    assert [allowed(attempts, each) for each in (ANN, SEARCH, GROUP)] == [(4, 900), (3, 1_200), (2, 400)]
    assert [allowed(attempts, each, "gate") for each in (GROUP, ANN)] == [(6, 600), (3, 400)]
    assert attempts.limited(["door", "lift"]) == {"door": ["attempts", "attempts for 1 subject", "searches"]}
    clock[0] += 1_900
    assert allowed(attempts, ANN) == (2, 800)
    clock[0] += 1e6
    assert (attempts.limited(["door"]), allowed(attempts, ANN)) == ({}, (4, 900))


def test_a_device_has_100_failures_a_day_and_locks_nobody_out_at_another(failures, clock):
    for device in ("kiosk", "door"):
        assert [allowed(failures, each, device) for each in (ANN, GROUP, BOB)] == [(20, 4_320), (80, 864), (0, 864)]
    clock[0] += 43_200
    failures.forget("kiosk")
    assert [allowed(failures, SEARCH, device)[0] for device in ("kiosk", "door")] == [100, 50]


@pytest.mark.parametrize("asked", [ANN, GROUP, SEARCH])
def test_a_match_forgives_three_failures_just_before_it_and_only_once(failures, clock, asked):
    attempt(failures, asked, 0)
    clock[0] += 300
    attempt(failures, asked, 1, 0, 0, 0, 0, 0, 1, 1, found=b"ann")
    assert allowed(failures, SEARCH)[0] == 97


def test_a_match_forgives_no_guess_at_anything_else_nor_a_query_that_was_left_open(failures):
    for other in (BOB, GROUP, SEARCH):
        attempt(failures, other, 0)
    failures.spend(ANN, "door")
    attempt(failures, ANN, 1)
    assert allowed(failures, SEARCH)[0] == 96


@pytest.mark.parametrize(("asked", "daily"), [(ANN, 10), (SEARCH, 10), (GROUP, 300)])
def test_forgiveness_has_a_daily_bound(failures, asked, daily):
    attempt(failures, asked, *[0, 1] * (daily + 5), found=b"ann")
    attempt(failures, SEARCH, 0, 1, found=b"bob")
    assert allowed(failures, SEARCH)[0] == 95


def test_searches_that_keep_finding_one_subject_become_failures(failures):
    attempt(failures, SEARCH, *[1] * 40, found=b"ann")
    attempt(failures, SEARCH, 1, found=b"bob")
    attempt(failures, ANN, *[1] * 40)
    assert allowed(failures, SEARCH)[0] == 90


def test_a_larger_budget_is_for_one_credential_and_no_more_for_a_subject(counts, clock):
    settings = KeyHolderSettings(listen="127.0.0.1:0", larger_budgets="web=500, other = 7")
    failures = Failures(counts, settings.failures)
    assert [allowed(failures, *each)[0] for each in ((ANN, "web"), (SEARCH, "web"), (SEARCH, "door"))] == [20, 480, 100]


@pytest.mark.parametrize("text", ["web", "web=0", "web=5,", "web=1e9", "=5"])
def test_a_budget_that_cannot_be_read_is_refused(tmp_path, monkeypatch, text):
    DEFAULTS.save(tmp_path)
    monkeypatch.setenv("VEILMATCH_SERVER_LARGER_BUDGETS", text)
    with pytest.raises(InvalidInputError, match="write it as CREDENTIAL=NUMBER"):
        ServerSettings.load(tmp_path)


@pytest.mark.parametrize("kind", [ServerSettings, KeyHolderSettings])
def test_the_loose_limits_that_earlier_releases_wrote_are_ignored(tmp_path, kind):
    old = "failures_per_subject = 60\nfailures_per_group = 1000\nfailures_per_credential = 5000\n"
    (tmp_path / f"{kind.role}.toml").write_text(f'listen = "127.0.0.1:0"\n{old}')
    assert kind.load(tmp_path).failures == DEFAULTS.failures


@pytest.mark.parametrize("fast", [3_700, 86_400, 1e9])
def test_a_clock_that_was_fast_locks_nobody_out(counts, clock, fast):
    attempts = Attempts(counts, AttemptRates(9, 4, 6, 3))
    clock[0] += fast
    attempts.spend(ANN, "door")
    clock[0] = 1e9
    assert allowed(attempts, ANN) == (4, 900)


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    with Running(tmp_path_factory.mktemp("limited")) as running:
        yield running


@pytest.mark.parametrize(("scheme", "role"), [("he", "keyholder"), ("biohash", "server")])
def test_whoever_sees_outcomes_limits_one_device_until_an_administrator_lifts_it(limited, tmp_path, scheme, role):
    def access(*arguments):
        return run_cli("access", *arguments, "--profile", limited.profile).stdout

    with Client.from_profile(limited.profile) as admin:
        staff = admin.create_collection(scheme, scheme=scheme, dimension=8, threshold=0.9)
        staff.enroll("ann", FACES[0])
        staff.enroll("bob", FACES[1])
        admin.issue_credential(scheme, tmp_path / "kiosk", rights=["verify"], collections=[scheme])
        with Client.from_profile(tmp_path / "kiosk") as client:
            kiosk, signs = client.collection(scheme), [-1, -1, 1] + [-1] * 20
            assert [bool(kiosk.verify("ann", sign * FACES[0])) for sign in signs] == [sign > 0 for sign in signs]
            limited.restart(role)
            admin.ping(wait=60), client.ping(wait=60)
            for sign in (1, -1):
                with pytest.raises(RateLimitedError, match=f"for this subject.*access lift {scheme}") as refusal:
                    kiosk.verify("ann", sign * FACES[0])
                assert 3_600 < refusal.value.retry_after <= 4_320
            assert (kiosk.verify("bob", FACES[1]).accepted, staff.verify("ann", FACES[0]).accepted) == (True, True)
            assert f"in {scheme} (limited: too many failed attempts for 1 subject)" in access("list")
            assert json.loads(access("lift", scheme, "--json")) == {"lifted": scheme}
            assert kiosk.verify("ann", FACES[0])
        assert not any(each.limited for each in admin.credentials())
        with pytest.raises(NotFoundError, match="no credential 'nobody'"):
            admin.lift_limits("nobody")


@pytest.mark.parametrize("scheme", ["he", "biohash"])
def test_whoever_sees_outcomes_counts_finds_for_each_subject(limited, tmp_path, scheme):
    """With 98 failures used, the 31st and 32nd finds of one subject use up the rest."""
    name, role = f"finds-{scheme}", "keyholder" if scheme == "he" else "server"
    with Client.from_profile(limited.profile) as admin:
        staff = admin.create_collection(name, scheme=scheme, dimension=8, threshold=0.95, shared_key=True)
        staff.enroll("ann", FACES[0])
        staff.enroll("bob", FACES[1])
        admin.issue_credential(name, tmp_path / "kiosk", rights=["query"], collections=[name])
    failures = Failures(ALLOWANCES.open(limited.folder / role / "allowances.db"), DEFAULTS.failures)
    for _ in range(98):
        failures.spend(SEARCH, name)
    with Client.from_profile(tmp_path / "kiosk") as client:
        kiosk = client.collection(name)
        assert all(kiosk.identify(FACES[person]) for person in [0] * 31 + [1, 1, 0])
        with pytest.raises(RateLimitedError, match=r"too many failed attempts: the limit is 100 a day.*larger_budgets"):
            kiosk.identify(FACES[0])
