"""The forms that a body can take, and the limits on each."""

import base64
import http.client
import io
import json
import socket
from urllib.parse import quote

import httpx
import numpy as np
import pytest
from openapi_spec_validator import validate

from tests.devices import Device, problem
from tests.photos import finger
from veilmatch import Client
from veilmatch.gateway.serving import run_gateway
from veilmatch.gateway.turns import BODY_BYTES

FACES = np.random.default_rng(3).normal(size=(4, 128))


def photo(person, sample=0):
    finger(person, sample).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.fixture(scope="module")
def served(own):
    with Client.from_profile(own.profile) as client, run_gateway(client, "127.0.0.1:0") as url:
        client.create_collection("bodies-plain", dimension=128, threshold=0.8).enroll("ann", FACES[0])
        client.create_collection("bodies-photos", extractor="wld-aligned", threshold=0.8)
        yield url, client.issue_api_key("bodies", rights=["enroll", "query"])


@pytest.fixture
def plain(served):
    with (device := Device(*served, "bodies-plain")).http:
        yield device


@pytest.fixture
def camera(served):
    with (device := Device(*served, "bodies-photos")).http:
        yield device


def test_a_photo_comes_as_a_form_as_the_whole_body_or_in_json(camera):
    name, post = 'Zoë "李" 100%', camera.http.post
    form = {"data": {"subject": name, "replace": "true"}, "files": [("photo", photo(1, each)) for each in (0, 1)]}
    assert [post("enroll", **form).json()["templates"] for _ in range(2)] == [2, 2]
    named = {"Veilmatch-Subject": quote(name)}
    for person, shown in ((1, photo(1, 2)), (2, photo(2))):
        answers = [
            post("verify", data={"subject": name}, files={"photo": shown}),
            *(
                post("verify", content=shown, headers=named | {"Content-Type": kind})
                for kind in ("image/png", "application/x-www-form-urlencoded")
            ),
            post("verify", content=iter([shown[:2], shown[2:]]), headers=named),
            *(
                camera.post("verify", subject=name, sample={"photo": encode(shown).decode().rstrip("=")})
                for encode in (base64.b64encode, base64.urlsafe_b64encode)
            ),
        ]
        assert [each.json()["accepted"] for each in answers] == [person == 1] * 6
    assert post("identify", content=photo(1, 3), headers={"Veilmatch-Limit": "1"}).json()["subjects"] == [name]


@pytest.mark.parametrize(
    ("sent", "words"),
    [
        ({"data": {"subject": "ann"}, "files": {"file": b"\xff\xd8"}}, "a photo's field is 'photo'"),
        ({"data": {"subject": "ann"}, "files": [("photo", b"a"), ("photo", b"b")]}, "the form has 2"),
        ({"data": {"subject": ["ann", "bob"]}, "files": {"photo": b"a"}}, "given twice"),
        ({"data": {"subject": "ann", "colour": "red"}, "files": {"photo": b"a"}}, "colour"),
        ({"data": {"subject": "ann"}, "files": {"photo": b"/etc/passwd"}}, "not an image"),
        ({"files": [(f"f{each}", b"") for each in range(1_000)]}, "over 32 parts"),
        ({"content": b"--x\r\n", "headers": {"Content-Type": "multipart/form-data"}}, "no boundary"),
        ({"content": b"--x\r\nA: b\r\n\r\n", "headers": {"Content-Type": "multipart/form-data; boundary=x"}}, "cut"),
        ({"content": b"--x\r\n\r\n--x--", "headers": {"Content-Type": "multipart/form-data; boundary=x"}}, "no name"),
        ({"content": b"\x89PNG", "params": {"subject": "ann"}}, "Veilmatch-Subject"),
        ({"content": b"\x89PNG"}, "either a subject or a group"),
        ({"content": b'{"subject": "ann"\n"sample": {}}'}, "line 2 column 1"),
    ],
    ids=range(12),
)
def test_a_bad_form_is_explained(camera, sent, words):
    code, _, detail = problem(camera.http.post("verify", **sent))
    assert (code, words in detail) == (400, True), detail


@pytest.mark.parametrize("unit", [b"[],", b"0.5,", b'"a":{"a":', b"["])
def test_a_body_of_too_many_values_is_refused_before_it_has_all_come(served, unit):
    url, key = served
    head = f"POST /v1/collections/bodies-photos/enroll HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {key}\r\n"
    with socket.create_connection(("127.0.0.1", httpx.URL(url).port), timeout=20) as device:
        device.sendall(f"{head}Content-Length: {BODY_BYTES}\r\n\r\n".encode() + b"[" + unit * 80_000)
        (answer := http.client.HTTPResponse(device)).begin()
        assert (answer.status, "more values" in json.load(answer)["detail"]) == (413, True)


def test_each_call_has_a_limit_that_fits_it(served, plain, camera):
    def padded(device, call, size, **body):
        return device.http.post(call, content=json.dumps(body).encode().ljust(size))

    ann = {"subject": "ann", "sample": {"embedding": FACES[0].tolist()}}
    assert padded(plain, "verify", 200_000, **ann).json()["accepted"]
    assert "takes no photos" in problem(padded(plain, "verify", 300_000, **ann))[2]
    assert problem(padded(camera, "revoke", 20_000, subject="ann"))[0] == 413
    assert "128 dimensions" in problem(padded(camera, "verify", BODY_BYTES, **ann))[2]
    assert problem(camera.http.post("verify", content=(b" " * 2**20 for _ in range(17))))[0] == 413
    # This client reads nothing until it has sent everything, and fails if it is cut off.
    simple = http.client.HTTPConnection(served[0].removeprefix("http://"), timeout=20)
    headers = {"Authorization": f"Bearer {served[1]}"}
    simple.request("POST", "/v1/collections/bodies-photos/verify", bytes(BODY_BYTES + 1), headers)
    assert "scale photos down" in json.load(simple.getresponse())["detail"]


def test_the_openapi_document_is_valid_and_has_every_form(served):
    document = httpx.get(f"{served[0]}/openapi.json", trust_env=False).json()
    validate(document)
    forms = document["paths"]["/v1/collections/{name}/verify"]["post"]["requestBody"]["content"]
    assert list(forms) == ["application/json", "multipart/form-data", "application/octet-stream"]
    assert document["components"]["schemas"]["Challenge"]["properties"]["mean"]["contentEncoding"] == "base64url"
    assert '"base64"' not in json.dumps(document)
    assert httpx.head(f"{served[0]}/health", trust_env=False).status_code == 200
