"""API keys need a live gateway, a profile holds no more secrets than it was asked to, and credentials expire."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime, timedelta

import grpc
import httpx
import pytest

from tests.deployments import FACES, run_cli, until
from tests.devices import Device, problem
from tests.service.test_access import LIST, RPCS, about_staff, status
from tests.service.test_fair_shares import idling, running
from veilmatch import Client, Credential, InvalidInputError, RefusedError
from veilmatch.client import access
from veilmatch.client.access import ApiKey
from veilmatch.client.profile import ClientKeys, Profile
from veilmatch.gateway.serving import run_gateway

ANN = {"subject": "ann", "sample": {"embedding": FACES[0].tolist()}}
VERIFYING = [each.values for each in RPCS if each.values[1].name in ("VerifySubject", "Compare")]


@pytest.fixture
def issued(admin, tmp_path, name):
    """Makes a profile, which is for `staff` unless told otherwise, and returns its client."""
    made = []

    def issue(*rights, **options):
        options.setdefault("collections", [] if options.get("all_collections") else ["staff"])
        own_name = f"{name}-{len(made)}"
        admin.issue_credential(own_name, tmp_path / own_name, rights=rights, **options)
        made.append(client := Client.from_profile(tmp_path / own_name))
        client.name, client.folder = own_name, tmp_path / own_name
        return client

    yield issue
    for client in made:
        client.close()


@pytest.fixture
def key(admin, name):
    return admin.issue_api_key(name, rights=["query", "enroll"], collections=["staff"])


def tomorrow():
    return datetime.now(UTC) + timedelta(days=1)


def let_a_day_pass(own):
    """Each expiry is moved a day nearer, so that no test has to race a clock."""
    for role in ("server", "keyholder"):
        with closing(sqlite3.connect(own.folder / role / f"{role}.db", timeout=30)) as database, database:
            database.execute("UPDATE credentials SET until = until - 86400")


def admitted(own, key, gateway):
    """For each service, whether it lets the key's own token begin a verification in `staff`."""
    derived = ApiKey.parse(key).services(Profile.load(own.profile))
    return [
        status(
            at := getattr(derived, role),
            method,
            at.token,
            about_staff(method),
            gateway and getattr(gateway, role).token,
        )
        not in ("UNAUTHENTICATED", "NOT_ALLOWED")
        for role, method in VERIFYING
    ]


def services_of(client):
    return client._session.profile.services


def test_both_services_take_an_api_key_only_with_a_live_gateway(own, admin, staff, key, issued):
    assert admitted(own, key, None) == [False, False]
    gateway = issued("gateway")
    assert admitted(own, key, services_of(gateway)) == [True, True]
    admin.revoke_credential(gateway.name)
    assert admitted(own, key, services_of(gateway)) == [False, False]


def test_who_may_be_a_gateway(own, staff, key, issued):
    for right, may in {"enroll": True, "administer": True, "verify": False, "query": False, "pack": False}.items():
        assert admitted(own, key, services_of(issued(right))) == [may, may], right
    assert admitted(own, key, ApiKey.parse(key).services(Profile.load(own.profile))) == [False, False]


def test_a_key_works_only_in_its_gateways_collections(own, admin, staff, key, issued, name):
    elsewhere = services_of(issued("gateway", collections=["visitors"]))
    for each in (key, admin.issue_api_key(f"{name}-all", rights=["verify"])):
        assert admitted(own, each, elsewhere) == [False, False]
        assert admitted(own, each, services_of(issued("gateway", all_collections=True))) == [True, True]


def test_an_earlier_releases_api_key_never_administers(own, admin, name):
    for right in ("gateway", "pack"):
        with pytest.raises(InvalidInputError, match="only the rights verify, query, enroll"):
            admin.issue_api_key(name, rights=["verify", right])
    derived = ApiKey(name, "", "as release 0.2 could issue it").services(profile := Profile.load(own.profile))
    access.register(admin._session, Credential(name, ("administer",)), derived)
    for role in ("server", "keyholder"):
        at = getattr(derived, role)
        assert status(at, LIST, at.token, b"", getattr(profile.services, role).token) == "NOT_ALLOWED"
    admin.revoke_credential(name)


def test_a_revoked_gateway_says_so_and_does_not_blame_the_key(own, admin, staff, key, issued, name, caplog):
    with run_gateway(gateway := issued("gateway"), "127.0.0.1:0") as url:
        device = Device(url, key, "staff")
        assert device("enroll", subject="zoe", samples=[{"embedding": FACES[9].tolist()}])["templates"] == 1
        assert (device("verify", **ANN)["accepted"], httpx.get(f"{url}/health", trust_env=False).status_code) == (
            True,
            200,
        )
        for role in ("server", "keyholder"):
            entry = json.loads((own.folder / role / "audit.log").read_text().splitlines()[-1])
            assert (entry["credential"], entry["gateway"]) == (name, gateway.name)
        admin.revoke_credential(gateway.name)
        code, reason, detail = refusal = device.refusal("verify", **ANN)
        assert (code, reason, "this gateway's own credential" in detail) == (503, "GATEWAY_REFUSED", True)
        assert refusal == Device(url, key[:-1], "staff").refusal("verify", **ANN)
        assert until(lambda: httpx.get(f"{url}/health", trust_env=False).is_error)
        assert refusal == problem(httpx.get(f"{url}/health", trust_env=False))
    assert f"'{gateway.name}' was revoked" in caplog.text
    with run_gateway(issued("verify"), "127.0.0.1:0") as url:
        assert refusal == problem(httpx.get(f"{url}/health", trust_env=False))
    assert "lacks the right `gateway`" in caplog.text


@pytest.mark.parametrize("ending", ["key", "gateway", "expiry"])
def test_running_calls_end_with_their_key_or_their_gateway(own, admin, key, issued, name, ending):
    gateway = issued("gateway", until=tomorrow() if ending == "expiry" else None)
    (device := gateway.with_api_key(key)).ping()
    with idling(device, calls=2, streams=1) as held:
        device.ping()
        if ending == "expiry":
            let_a_day_pass(own)
        else:
            admin.revoke_credential(name if ending == "key" else gateway.name)
        assert until(lambda: running(held) == 0)
        assert grpc.StatusCode.CANCELLED in [each.code() for each in held]


def test_the_whole_secret_is_given_only_when_it_is_asked_for(own, admin, issued, tmp_path):
    for right in ("verify", "gateway", "administer"):
        with pytest.raises(InvalidInputError, match="--all-collections"):
            admin.issue_credential("whole", tmp_path / "whole", rights=[right, "pack"])
    with pytest.raises(InvalidInputError, match="either"):
        issued("verify", collections=["staff"], all_collections=True)
    assert ((tmp_path / "whole").exists(), "whole" in [each.name for each in admin.credentials()]) == (False, False)
    assert ClientKeys.load(issued("verify", all_collections=True).folder).secret == ClientKeys.load(own.profile).secret


def test_a_packer_holds_no_secret_that_reads_a_name(issued):
    for options in ({"collections": []}, {"collections": ["staff"]}, {"all_collections": True}):
        keys = ClientKeys.load((packer := issued("pack", **options)).folder)
        assert (keys.secret, keys.collection_secrets) == (None, {})
    packer.ping()
    with pytest.raises(RefusedError, match="may only pack"):
        packer.create_collection("new", dimension=8, threshold=0.9)


def test_a_profile_a_key_and_a_gateway_expire_at_both_services(own, admin, staff, key, issued, name):
    lasting, end = services_of(issued("gateway")), tomorrow()
    door, gateway = issued("verify", until=end), services_of(issued("gateway", until=end))
    visitor = admin.issue_api_key(f"{name}-visitor", rights=["verify"], collections=["staff"], until=end)
    door.ping()
    assert admitted(own, visitor, gateway) == [True, True]
    let_a_day_pass(own)
    end -= timedelta(days=1)
    with pytest.raises(RefusedError, match=f"expired at {end:%Y-%m-%d %H:%M:%S} UTC"):
        door.ping()
    assert admitted(own, visitor, lasting) == admitted(own, key, gateway) == [False, False]
    assert {each.name: each.until for each in admin.credentials()}[door.name] == end.replace(microsecond=0)
    assert f"{door.name}: expired at " in run_cli("access", "list", "--profile", own.profile).stdout
    assert admitted(own, admin.issue_api_key(f"{name}-visitor", rights=["verify"]), lasting) == [True, True]
    assert admitted(own, visitor, lasting) == [False, False]


def test_an_administrator_who_never_expires_must_remain(admin, issued):
    for each in admin.credentials():
        if each.name != "admin" and "administer" in each.rights:
            admin.revoke_credential(each.name)
    deputy = issued("administer", all_collections=True, until=datetime.now() + timedelta(days=1))
    with pytest.raises(InvalidInputError, match="only 'admin' may administer all collections and never expires"):
        deputy.revoke_credential("admin")
    admin.ping()
    deputy.revoke_credential(deputy.name)


def test_an_administrator_who_expires_issues_nothing_that_outlasts_them(issued, tmp_path, name):
    deputy = issued("administer", all_collections=True, until=(end := tomorrow()))
    for later in (None, end + timedelta(seconds=2)):
        with pytest.raises(RefusedError, match="outlasts it; give --until"):
            deputy.issue_credential(name, tmp_path / name, rights=["administer"], all_collections=True, until=later)
    assert deputy.issue_api_key(name, rights=["verify"], until=end)


def test_times_that_cannot_be_used(own, admin, name):
    for end, words in ((datetime.now(UTC), "has passed"), (date(2099, 1, 1), "datetime"), (datetime.min, "range")):
        with pytest.raises(InvalidInputError, match=words):
            admin.issue_api_key(name, rights=["verify"], until=end)
    at = Profile.load(own.profile).services.server
    method = LIST.containing_service.methods_by_name["IssueCredential"]
    for seconds in (1, -1, 2**63 - 1):
        wanted = {"name": name, "rights": ["verify"], "until": seconds}
        body = access.pb.IssueCredentialRequest(credential=wanted, token_digest=bytes(32)).SerializeToString()
        assert status(at, method, at.token, body) == "INVALID_ARGUMENT"


def test_the_commands(own, tmp_path):
    def command(*arguments):
        return run_cli("access", *arguments, "--profile", own.profile)

    issue = ["issue", "hall", "--right", "gateway", "--out", tmp_path / "hall"]
    refused = command(*issue)
    assert (refused.returncode, "--all-collections" in refused.stderr) == (2, True)
    done = command(*issue, "--all-collections", "--until", "2099-03-31 18:00 +02:00", "--json")
    assert done.stderr == "Read --until as Tuesday 31 March 2099, 18:00:00 +0200.\n"
    assert json.loads(done.stdout)["until"] == "2099-03-31T16:00:00+00:00"
    assert "hall: may be a gateway in all collections, until 2099-03-31 16:00:00 UTC;" in command("list").stdout
