"""What an HR system does over HTTP, and the right that each call needs."""

import pytest

from tests.deployments import FACES
from tests.devices import Device, sealed_for
from veilmatch import Client
from veilmatch.gateway.serving import run_gateway

SINCE = "2020-01-01T00:00:00Z"
CALLS = {
    "people": ({}, "manage"),
    "person": ({"subject": "ann"}, "manage"),
    "update": ({"subject": "ann", "consent": "Given"}, "manage"),
    "records": ({"subject": "ann"}, "manage"),
    "enrolments": ({"credential": "desk", "since": SINCE}, "manage"),
    "undo": ({"credential": "desk", "since": SINCE}, "manage"),
    "groups": ({}, "enroll"),
    "create-group": ({"group": "lab"}, "manage"),
    "join": ({"group": "lab", "subject": "ann"}, "manage"),
    "members": ({"group": "lab"}, "manage"),
    "remove": ({"group": "lab", "subject": "ann"}, "manage"),
    "history": ({}, "manage"),
    "forget": ({"subject": "ann"}, "manage"),
    "keep-history": ({"days": 7}, "administer"),
    "keys": ({}, "administer"),
    "issue-key": ({"credential": "spare", "rights": ["verify"]}, "administer"),
    "lift": ({"credential": "spare"}, "administer"),
    "revoke-key": ({"credential": "spare"}, "administer"),
}


def plain(row):
    return {"embedding": FACES[row].tolist()}


@pytest.fixture(scope="module")
def url(own):
    with Client.from_profile(own.profile) as client, run_gateway(client, "127.0.0.1:0") as at:
        yield at


@pytest.fixture
def device(url, admin, staff, name):
    def with_rights(*rights):
        return Device(url, admin.issue_api_key(f"{name}-{'-'.join(rights)}", rights=rights), "staff")

    return with_rights


def test_each_call_needs_its_right(device):
    keys = {right: device(right) for right in ("query", "enroll", "manage", "administer")}
    for call, (body, needed) in CALLS.items():
        for right in list(keys)[: list(keys).index(needed)]:
            assert keys[right].refusal(call, **body)[:2] == (403, "NOT_ALLOWED"), (call, right)
        keys[needed](call, **body)


def test_a_key_administers_only_through_a_gateway_that_does(admin, staff, name, tmp_path):
    admin.issue_credential(f"{name}-gateway", tmp_path / "gateway", rights=["gateway"], all_collections=True)
    with Client.from_profile(tmp_path / "gateway") as gateway, run_gateway(gateway, "127.0.0.1:0") as at:
        hr = Device(at, admin.issue_api_key(name, rights=["administer", "manage"]), "staff")
        assert hr("people")["total"] == 4
        assert hr.refusal("issue-key", credential="mine", rights=["verify"])[:2] == (403, "NOT_ALLOWED")


def test_a_person_from_their_first_day_to_their_erasure(url, device, name):
    hr, end = device("enroll", "administer"), "2099-03-31T16:00:00Z"
    hr("keep-history", days=7), hr("create-group", group="lab")
    hr("enroll", subject="e8", samples=[plain(8)], display_name="Zoë", until="2099-03-31T18:00:00+02:00")
    hr("join", subject="e8", group="lab")
    (found,) = hr("people", search="zoe")["people"]
    assert (found["subject"], found["until"], found["groups"]) == ("e8", end, ["lab"])
    assert hr("update", subject="e8", until=None)["person"] == found | {"until": None}
    door = Device(url, hr("issue-key", credential=name, rights=["query"], groups=["lab"])["api_key"], "staff")
    assert [door("identify", sample=plain(each))["subjects"] for each in (8, 0)] == [["e8"], []]
    assert [(each["subject"], each["credential"]) for each in hr("history")["passages"]] == [("e8", name)]
    assert hr("forget", subject="e8")["records"]["display_name"] == "Zoë"
    assert (door("identify", sample=plain(8))["subjects"], hr("history")["passages"]) == ([], [])
    for until in ("2099-03-31T18:00:00", "soon", "2001-01-01T00:00:00Z", "9999-12-31T23:59:59-23:00"):
        assert hr.refusal("update", subject="ann", until=until)[0] == 400


def test_a_desk_cannot_mix_people_up(own, device):
    desk, searching, manager = device("enroll"), device("enroll", "query"), device("enroll", "manage")
    sealed = {"sealed": sealed_for(own, desk("challenge", purpose="enroll", subject="ann"), FACES[8]).text}
    for sample in (plain(8), sealed):
        assert desk.refusal("enroll", subject="ann", samples=[sample])[:2] == (409, "NOT_THE_SUBJECT")
    assert desk.refusal("enroll", subject="ed", samples=[plain(8), plain(9)])[:2] == (409, "SAMPLES_DIFFER")
    assert desk.refusal("enroll", subject="ANN", samples=[plain(8)])[:2] == (409, "SIMILAR_NAME")
    refusals = [each.refusal("enroll", subject="twin", samples=[plain(1)]) for each in (desk, searching)]
    assert [(*each[:2], "bob" in each[2]) for each in refusals] == [(409, "DUPLICATE_FACE", named) for named in (0, 1)]
    assert desk.refusal("enroll", subject="twin", samples=[plain(1)], force=True)[0] == 403
    assert manager("enroll", subject="twin", samples=[plain(1)], force=True)["templates"] == 1
