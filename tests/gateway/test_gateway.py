import base64
import json
import socket
import ssl
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest

from tests.deployments import free_ports, run_cli, until
from tests.devices import Device, gateway_of, problem, sealed_for
from tests.service.test_access import RPCS, status
from veilmatch import Client, Embeddings, RelyingParty, VeilmatchError
from veilmatch.client.connection import Connection
from veilmatch.client.profile import Profile
from veilmatch.evaluation.population import synthesise
from veilmatch.gateway.serving import run_gateway
from veilmatch.shared import schemes

pytestmark = pytest.mark.filterwarnings("ignore:.* members are so few")
COHORT = synthesise(300, seed=2, dimension=128)
FACES = np.random.default_rng(3).normal(size=(8, 128))
ORIGIN = "https://kiosk.example.com"


def plain(face):
    return {"embedding": face.tolist()}


@pytest.fixture(scope="module")
def operator(own):
    with Client.from_profile(own.profile) as client:
        staff = client.create_collection("staff", dimension=128, threshold=0.8)
        staff.enroll_many(Embeddings(FACES[:2], ["ann", "bob"]))
        staff.create_group(
            "night shift", Embeddings(FACES[:2], ["ann", "bob"]), cohort=COHORT, false_positive_rate=0.02
        )
        staff.create_group("lobby", subjects=["ann"])
        yield client


@pytest.fixture(scope="module")
def metrics_at():
    return f"127.0.0.1:{free_ports()[0]}"


@pytest.fixture(scope="module")
def url(own, operator, metrics_at):
    options = ["--origin", "HTTPS://Kiosk.example.com:443/", "--decision-log", own.folder / "in"]
    with gateway_of(own.profile, *options, "--metrics", metrics_at, "--no-photos") as at:
        yield at


@pytest.fixture
def api_key(operator, name):
    return operator.issue_api_key(name, rights=["query", "enroll"])


@pytest.fixture
def door(url, api_key):
    return Device(url, api_key, "staff")


@pytest.fixture
def seal(own, door):
    def sealed(face=None, code=None, changes=(), **asked):
        return {"sealed": sealed_for(own, door("challenge", **asked) | dict(changes), face, code=code).text}

    return sealed


@pytest.mark.parametrize("scheme", schemes.available())
def test_every_scheme_through_a_life(url, operator, api_key, name, scheme):
    operator.create_collection(name, scheme=scheme, dimension=16, threshold=0.95, shared_key=True)
    device, (zoe, stranger) = Device(url, api_key, name), map(plain, FACES[:2, :16])
    assert device("enroll", subject="Zoë / 李", samples=[zoe])["templates"] == 1
    assert [device("verify", subject="Zoë / 李", sample=each)["accepted"] for each in (zoe, stranger)] == [True, False]
    assert device("identify", sample=zoe, limit=1)["subjects"] == ["Zoë / 李"]
    device("revoke", subject="Zoë / 李")
    assert device.refusal("verify", subject="Zoë / 李", sample=zoe)[:2] == (404, "UNKNOWN_SUBJECT")


@pytest.mark.parametrize(("method", "encrypted"), [("exact", True), ("two-sided", True), ("dense", False)])
def test_every_kind_of_group(operator, door, name, method, encrypted):
    options = {"method": method, "encrypted": encrypted, "false_positive_rate": 0.02}
    operator.collection("staff").create_group(name, FACES[:4], cohort=COHORT, **options)
    assert [door("verify", group=name, sample=plain(each))["accepted"] for each in FACES[[0, 7]]] == [
        True,
        False,
    ]


def test_a_sealed_enrolment_joins_a_group_of_enrolled_people_and_leaves_it(url, operator, seal, name):
    def admitted():
        samples = (plain(FACES[3]), seal(FACES[3], purpose="verify", group=name))
        return [door("verify", group=name, sample=each)["accepted"] for each in samples]

    operator.collection("staff").create_group(name, subjects=["ann"])
    door = Device(url, operator.issue_api_key(f"{name}-desk", rights=["verify", "enroll", "manage"]), "staff")
    assert door.refusal("join", subject="di", group=name)[:2] == (404, "UNKNOWN_SUBJECT")
    door("enroll", subject="di", samples=[seal(FACES[3], purpose="enroll", subject="di")])
    assert admitted() == [False, False]
    assert [door("join", subject="di", group=name) for _ in range(2)] == [{"members": 2}] * 2
    assert admitted() == [True, True]
    assert door.refusal("join", subject="di", group="nowhere")[:2] == (404, "UNKNOWN_GROUP")
    assert "stores templates" in door.refusal("join", subject="di", group="night shift")[2]
    door("revoke", subject="di")
    assert admitted() == [False, False]


@pytest.mark.parametrize("group", ["lobby", "night shift"])
def test_a_group_is_fetched_once_for_a_request(own, operator, api_key, group, monkeypatch):
    def fetches(call, **body):
        sent.clear()
        return door(call, group=group, **body), sent.count("GetGroupRequest")

    def recording(self, method, request, **how):
        sent.append(type(request).__name__)
        return call(self, method, request, **how)

    sent, call = [], Connection.call
    monkeypatch.setattr(Connection, "call", recording)
    with run_gateway(operator, "127.0.0.1:0") as at:
        door = Device(at, api_key, "staff")
        challenge, count = fetches("challenge", purpose="verify")
        samples = ({"sealed": sealed_for(own, challenge, FACES[0]).text}, plain(FACES[0]), plain(FACES[7]))
        answers = [fetches("verify", sample=each) for each in samples]
        door.http.close()
    assert (count, [(answer["accepted"], count) for answer, count in answers]) == (
        1,
        [(True, 1), (True, 1), (False, 1)],
    )


def test_photos(own, operator, api_key, name, real_data):
    models = real_data / "models/onnx"
    with Client.from_profile(own.profile, model_dir=models) as client:
        client.create_collection(name, extractor="onnx", threshold=0.5)
    first, second, other = (
        (real_data / f"orl/{each}.png").read_bytes() for each in ("s0030/01", "s0030/02", "s0038/01")
    )
    with gateway_of(own.profile, "--model-dir", models) as at:
        device = Device(at, api_key, name)
        device("enroll", subject="ann", samples=[{"photo": base64.encodebytes(first).decode()}])
        photos = (f"data:image/png;base64,{base64.b64encode(each).decode()}" for each in (second, other))
        assert [device("verify", subject="ann", sample={"photo": each})["accepted"] for each in photos] == [True, False]
        for text in (str(real_data / "orl/s0030/02.png"), "", "é"):
            assert device.refusal("verify", subject="ann", sample={"photo": text})[:2] == (400, "INVALID_INPUT")


def test_sealed_samples_take_under_8_kb_and_give_a_token_for_a_relying_party(own, door, seal):
    pseudonym = door("enroll", subject="cy", samples=[seal(FACES[2], purpose="enroll", subject="cy")])["pseudonym"]
    relying, nonce = RelyingParty.from_file(own.profile / "decision-keys.json"), "a nonce of the door's"
    door.body_bytes = 0
    token = door("verify", subject="cy", sample=seal(FACES[2], purpose="verify", subject="cy", nonce=nonce))["token"]
    verification, door.body_bytes = door.body_bytes, 0
    assert relying.require_match(token, collection="staff", pseudonym=pseudonym, nonce=nonce.encode())
    assert door("identify", sample=seal(FACES[2], purpose="identify"))["subjects"] == ["cy"]
    assert 2_000 < min(verification, door.body_bytes) <= max(verification, door.body_bytes) < 8_000
    members = (seal(face, purpose="verify", group="night shift") for face in FACES[[1, 5]])
    assert [door("verify", group="night shift", sample=each)["accepted"] for each in members] == [True, False]


def test_each_bad_sealed_sample_is_refused_with_its_reason(door, seal):
    ann = {"purpose": "verify", "subject": "ann"}
    good, expired = seal(FACES[0], **ann), seal(FACES[0], changes={"expires_at": int(time.time()) - 1}, **ann)
    text = good["sealed"]
    altered = {"sealed": text[:-40] + "AB"[text[-40] == "A"] + text[-39:]}
    for call, body, code, reason, words in (
        ("verify", {"subject": "ann", "sample": altered}, 403, "RESULT_INVALID", "altered"),
        ("verify", {"subject": "ann", "sample": expired}, 409, "RESULT_EXPIRED", "expired"),
        ("verify", {"subject": "bob", "sample": good}, 403, "RESULT_INVALID", "another subject"),
        ("identify", {"sample": good}, 403, "RESULT_INVALID", "another purpose"),
        ("enroll", {"subject": "ann", "samples": [good]}, 403, "RESULT_INVALID", "another purpose"),
        ("verify", {"group": "night shift", "sample": good}, 403, "RESULT_INVALID", "another purpose"),
    ):
        found = door.refusal(call, **body)
        assert (*found[:2], words in found[2]) == (code, reason, True), found
    with ThreadPoolExecutor(4) as threads:
        answers = list(threads.map(lambda _: door.post("verify", subject="ann", sample=good).json(), range(4)))
    assert sorted(each.get("reason", "answered") for each in answers) == ["RESULT_REPLAYED"] * 3 + ["answered"]


def test_a_sample_of_the_wrong_length_is_refused_and_suspends_nobody(door, seal):
    scaled, random = np.full(128, 50), np.random.default_rng(0).integers(2**39, size=128)
    for call, body in (
        ("verify", {"subject": "ann", "sample": seal(code=scaled, purpose="verify", subject="ann")}),
        ("verify", {"group": "lobby", "sample": seal(code=scaled, purpose="verify", group="lobby")}),
        ("identify", {"sample": seal(code=random, purpose="identify")}),
        (
            "enroll",
            {"subject": "ann", "samples": [seal(code=random, purpose="enroll", subject="ann")], "replace": True},
        ),
    ):
        assert door.refusal(call, **body)[:2] == (403, "PROBE_REFUSED")
    assert door("verify", subject="ann", sample=plain(FACES[0]))["accepted"]


def test_an_api_key_is_a_credential_of_its_own(own, url, operator):
    issue = ["access", "issue", "door-7", "--right", "verify", "--collection", "staff", "--profile", own.profile]
    assert "either --out" in run_cli(*issue).stderr
    key = json.loads(run_cli(*issue, "--api-key", "--json").stdout)["api_key"]
    device, ann = Device(url, key, "staff"), {"subject": "ann", "sample": plain(FACES[0])}
    assert device("verify", **ann)["accepted"]
    audited, admitted = (
        json.loads((own.folder / at).read_text().splitlines()[-1]) for at in ("server/audit.log", "in")
    )
    assert (audited["credential"], audited["method"]) == ("door-7", "VerifySubject")
    assert admitted == {
        "time": admitted["time"],
        "credential": "door-7",
        "collection": "staff",
        "subject": "ann",
        "accepted": True,
    }
    for refusal in (
        device.refusal("identify", sample=ann["sample"]),
        device.refusal("revoke", subject="ann"),
        device.refusal("join", subject="bob", group="lobby"),
        device.refusal("join", subject="nobody", group="lobby"),
        Device(url, key, "visitors").refusal("verify", **ann),
    ):
        assert refusal[:2] == (403, "NOT_ALLOWED")
    services = Profile.load(own.profile).services
    for role, method in (each.values for each in RPCS if each.values[1].name in ("VerifySubject", "Compare")):
        for token in (key, key.rpartition("~")[2]):
            assert status(getattr(services, role), method, token, b"") == "UNAUTHENTICATED"
    for wrong in (key[:-1], key.replace("door-7", "admin"), key.replace("~staff~", "~~"), services.server.token):
        assert Device(url, wrong, "staff").refusal("verify", **ann)[:2] == (401, "UNAUTHENTICATED")
    operator.revoke_credential("door-7")
    assert device.refusal("verify", **ann)[:2] == (401, "UNAUTHENTICATED")
    assert device.refusal("challenge", purpose="verify", subject="ann")[:2] == (401, "UNAUTHENTICATED")


def test_a_limited_profile_over_tls_serves_the_keys_of_its_collections(own, operator, api_key, tmp_path):
    operator.issue_credential("gateway", tmp_path / "gateway", rights=["gateway"], collections=["staff"])
    key = operator.issue_api_key("desk", rights=["enroll"], collections=["staff", "visitors"])
    tls = ["--certificate", own.folder / "server/tls.crt", "--private-key", own.folder / "server/tls.key"]
    trust = ssl.create_default_context(cafile=own.profile / "server.crt")
    with gateway_of(tmp_path / "gateway", *tls) as at:
        desk, unlimited = (Device(at, each, "staff", verify=trust) for each in (key, api_key))
        assert (at[:8], desk("enroll", subject="Secret", samples=[plain(FACES[6])])["templates"]) == ("https://", 1)
        assert "with --collection" in unlimited.refusal("revoke", subject="x")[2]
        assert "Secret 2" in desk.refusal("revoke", subject="Secret 2")[2]
        desk.http.close(), unlimited.http.close()
    assert "Secret" not in (tmp_path / "gateway.log").read_text()


def test_a_warning_goes_into_each_answer_that_it_concerns_and_not_into_the_log(own, operator, url, api_key, name):
    triplets = operator.create_collection(name, dimension=128, threshold=0.8)
    for each in "abc":
        triplets.enroll(each, FACES[0], force=True)
    door = Device(url, api_key, name)
    first, again, stranger = (door("identify", sample=plain(FACES[each])).get("warnings") for each in (0, 0, 1))
    assert ("of several subjects" in first[0], again, stranger) == (True, first, None)
    assert "several subjects" not in own.profile.with_suffix(".log").read_text()


def test_what_it_refuses_at_start(own, operator, url):
    certificate, other_key = own.folder / "server/tls.crt", own.folder / "keyholder/tls.key"
    for listen, options, words in (
        ("0.0.0.0:0", {}, "loopback only"),
        ("7463", {}, "HOST:PORT"),
        (url.removeprefix("http://"), {}, "the port is in use"),
        ("127.0.0.1:0", {"origins": ["*"]}, "an origin is"),
        ("127.0.0.1:0", {"certificate": certificate}, "both"),
        ("127.0.0.1:0", {"certificate": certificate, "private_key": other_key}, "not the key"),
    ):
        with pytest.raises(VeilmatchError, match=words), run_gateway(operator, listen, **options):
            pass


def test_only_listed_origins_may_call_it(door):
    def allowed(response):
        return response.headers.get("access-control-allow-origin")

    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization,content-type"}
    assert allowed(door.http.options("verify", headers={"Origin": ORIGIN, **asking})) == ORIGIN
    assert allowed(door.http.options("verify", headers={"Origin": f"{ORIGIN}.evil.test", **asking})) is None
    assert allowed(door.http.post("verify", headers={"Origin": ORIGIN, "Authorization": ""})) == ORIGIN


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "body"),
        (b"\xff{", "body"),
        (b"[" * 2_000, "body"),
        (b'{"subject": "ann", "sample": {"embedding": [NaN, 1]}}', "finite"),
        (b'{"subject": "ann", "sample": {"embedding": [1, "123456"]}}', "sample.embedding.1"),
        (b'{"subject": "ann", "sample": {"embedding": [123456, 2]}}', "2 dimensions"),
        (b'{"subject": "ann", "sample": {"embedding": []}}', "at least 2"),
        (b'{"subject": "ann", "sample": {}}', "exactly one"),
        (b'{"subject": "ann", "sample": {"photo": "AAAA"}}', "--no-photos"),
        (b'{"subject": "ann", "sample": {"sealed": "!?a"}}', "not a sealed sample"),
        (b'{"subject": "\\ud800", "sample": {"sealed": ""}}', "subject"),
        (b'{"subject": "ann", "\\ud800": 1, "sample": {"sealed": ""}}', "body"),
        (b'{"subject": "ann", "group": "g", "sample": {"sealed": ""}}', "either a subject or a group"),
        (b'{"subject": "ann", "nonce": "short", "sample": {"sealed": ""}}', "nonce"),
    ],
    ids=range(14),
)
def test_a_bad_body_is_explained_and_not_repeated(door, body, words):
    code, reason, detail = problem(door.http.post("verify", content=body))
    assert (code, reason, words in detail, "123456" in detail) == (400, "INVALID_INPUT", True, False), detail


def test_unknown_paths_and_a_stranger_whose_body_is_not_awaited(url, door):
    assert [problem(each)[0] for each in (door.http.post("erase"), door.http.get("verify"))] == [404, 405]
    with socket.create_connection(("127.0.0.1", httpx.URL(url).port), timeout=10) as stranger:
        stranger.sendall(b"POST /v1/collections/staff/verify HTTP/1.1\r\nHost: x\r\nContent-Length: 9999\r\n\r\n")
        assert stranger.recv(12) == b"HTTP/1.1 401"


def test_schemathesis_finds_no_server_error_and_no_undocumented_answer(url, api_key, tmp_path):
    (tmp_path / "schemathesis.toml").write_text('[parameters]\n"path.name" = "staff"\n')
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    options = ["--checks", checks, "--max-examples", "15", "--seed", "1", "--phases", "coverage,fuzzing"]
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{url}/openapi.json", *options]
    command += ["--header", f"Authorization: Bearer {api_key}"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.returncode, "Tested: 24" in done.stdout) == (0, True), done.stdout + done.stderr


def test_health_metrics_and_a_service_that_is_down(own, url, door, metrics_at, name):
    ann = {"subject": "ann", "sample": plain(FACES[0])}
    assert (door("verify", **ann)["accepted"], door.http.get(f"{url}/health").json()) == (True, {"ready": True})
    own.kill("keyholder")
    assert until(lambda: not door.http.get(f"{url}/health").is_success)
    for code, reason, detail in (door.refusal("verify", **ann), problem(door.http.get(f"{url}/health"))):
        assert (code, reason, "127.0.0.1" in detail) == (503, "UNAVAILABLE", False)
    own.start("keyholder", VEILMATCH_KEYHOLDER_DAILY_FAILURES_PER_SUBJECT="1")
    assert until(lambda: door.http.get(f"{url}/health").is_success)
    assert until(lambda: door.post("verify", subject="bob", sample=ann["sample"]).status_code == 429)
    assert int(door.post("verify", subject="bob", sample=ann["sample"]).headers["Retry-After"]) > 60
    metrics = httpx.get(f"http://{metrics_at}/metrics", trust_env=False).text
    counted = (f'device="{name}",method="verify",outcome="{each}"' for each in ("OK", "UNAVAILABLE", "RATE_LIMITED"))
    assert all(each in metrics for each in counted)
    assert ("staff" in metrics, "certificate_expiry" in metrics) == (False, False)
    assert "--metrics" in problem(door.http.get(f"{url}/metrics"))[2]
