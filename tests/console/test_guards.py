"""Sessions, CSRF, rights and bad input, over plain HTTP requests."""

import base64
import html
import re
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import httpx
import pytest

from tests.deployments import run_cli, unreadable_collection
from veilmatch import Client, UnavailableError
from veilmatch.console import operators
from veilmatch.console.admission import BODY_BYTES
from veilmatch.console.app import create_app, run_console
from veilmatch.gateway import request_warnings

OPEN_TO_ALL = {"sign_in", "session_state"}


def hidden_fields(page):
    return dict(re.findall(r'type="hidden" name="(\w+)" value="(.*?)"', page))


class Browser(httpx.Client):
    def __init__(self, url, key=None, **options):
        super().__init__(base_url=url, trust_env=False, timeout=60, **options)
        if key:
            assert self.sign_in(key).status_code == 303

    def tokens(self):
        """An operator gets them from a page that calls no service."""
        return hidden_fields(self.get("/nowhere" if self.signed_in else "/sign-in").text)

    def send_form(self, path, **fields):
        return self.post(path, data=self.tokens() | fields)

    def sign_in(self, key, **fields):
        return self.send_form("/sign-in", key=key, **fields)

    @property
    def signed_in(self):
        return self.get("/session").status_code == 204


def calls(site, collection="staff", tag="00" * 16):
    """Yields the name, a method and an address of every page."""
    for route in create_app(site.client).routes:
        for method in sorted((getattr(route, "methods", None) or set()) - {"HEAD"}):
            yield route.name, method, route.path.format(collection=collection, tag=tag, name="nothing")


def test_a_stranger_is_sent_to_sign_in_from_every_page(site):
    stranger = Browser(site.url)
    for name, method, path in calls(site):
        if name not in OPEN_TO_ALL:
            answer = stranger.request(method, path, data=stranger.tokens())
            assert (answer.status_code, answer.headers["location"]) == (303, "/sign-in"), path


def test_every_form_needs_its_own_sessions_token(site):
    operator, others = Browser(site.url, site.admin), Browser(site.url, site.admin).tokens()
    for _, method, path in calls(site):
        for tokens in ({"once": "1"}, others) if method == "POST" else ():
            answer = operator.post(path, data=tokens | {"name": "forged"})
            assert (answer.status_code, "out of date" in answer.text) == (403, True), path
    assert "forged" not in site.staff.groups()
    stranger = Browser(site.url)
    stranger.post("/sign-in", data={"key": site.admin})
    assert not stranger.signed_in


def test_the_cookie_holds_no_key_and_ends_with_signing_out(site):
    operator = Browser(site.url)
    operator.tokens()
    before = dict(operator.cookies)
    cookie = operator.sign_in(site.reception).headers["set-cookie"]
    assert {"httponly", "samesite=lax"} <= set(cookie.split("; "))
    content = base64.b64decode(operator.cookies["veilmatch"].split(".")[0]).decode()
    assert (site.reception.split("~")[-1] in content, "reception" in content) == (False, False)
    copy = Browser(site.url, cookies=dict(operator.cookies))
    assert (copy.signed_in, Browser(site.url, cookies=before).signed_in) == (True, False)
    operator.send_form("/sign-out")
    assert not copy.signed_in


@pytest.mark.parametrize("limit", ["IDLE_SECONDS", "LONGEST_SECONDS"])
def test_a_session_ends_at_each_limit_for_good(site, monkeypatch, limit):
    operator = Browser(site.url, site.reception)
    with monkeypatch.context() as later:
        later.setattr(operators, limit, 0)
        assert operator.get("/c/staff/people").status_code == 303
    assert not operator.signed_in


def test_a_revoked_key_ends_its_session(site):
    operator = Browser(site.url, site.client.issue_api_key("short", rights=["manage"], collections=["staff"]))
    assert operator.get("/c/staff/people").status_code == 200
    site.client.revoke_credential("short")
    assert "has been revoked" in operator.get("/c/staff/people", follow_redirects=True).text
    assert not operator.signed_in


def test_a_key_that_is_no_operators_does_not_sign_in(site):
    door = site.client.issue_api_key("a-door", rights=["query"], collections=["staff"])
    for key, words in (
        (door, "operator&#39;s key"),
        (site.admin[:-2], "not known"),
        ("é\0~~~", "not known"),
        (" ", "Paste"),
    ):
        answer = (browser := Browser(site.url)).sign_in(key, zone="../../nowhere")
        assert (words in answer.text, browser.signed_in) == (True, False)
        assert key.isspace() or key[-20:] not in answer.text


def test_the_services_see_the_operator_and_not_the_console(site, monkeypatch):
    """Even if the console forgot a right, its own administrator's profile would not be what acts."""
    monkeypatch.setattr("veilmatch.console.page.Page.may", lambda *_: True)
    site.client.issue_api_key("stays", rights=["verify"], collections=["staff"])
    site.client.create_collection("unshared", dimension=4, threshold=0.9)
    operator = Browser(site.url, site.reception)
    assert operator.send_form("/devices/stays/revoke").status_code == 403
    assert operator.get("/c/unshared/people").status_code == 403
    assert [each.revoked for each in site.client.credentials() if each.name == "stays"] == [False]
    site.client.delete_collection("unshared")


def test_a_console_that_may_not_administer_carries_no_administrator(site, tmp_path):
    site.client.issue_credential("desk-console", tmp_path / "desk", rights=["gateway"], collections=["staff"])
    key = site.client.issue_api_key("deputy", rights=["administer", "enroll"], collections=["staff"])
    with Client.from_profile(tmp_path / "desk") as desk, run_console(desk, "127.0.0.1:0") as url:
        assert Browser(url, site.reception).get("/c/staff/people").status_code == 200
        assert Browser(url, key).send_form("/c/staff/history/keep", days="9").status_code == 403


def test_the_consoles_own_credential_is_not_revoked_through_it(site, tmp_path):
    site.client.issue_credential("own", tmp_path / "own", rights=["administer"], all_collections=True)
    with Client.from_profile(tmp_path / "own") as own, run_console(own, "127.0.0.1:0") as url:
        assert Browser(url, site.admin).send_form("/devices/own/revoke").status_code == 400
        own.ping()


def test_forms_that_arrive_together_are_carried_out_once(site):
    operator = Browser(site.url, site.admin)
    fields = operator.tokens() | {"name": "door-6", "role": "verify", "groups": ""}
    with ThreadPoolExecutor(4) as threads:
        answers = list(threads.map(lambda _: operator.post("/c/staff/issue", data=fields), range(4)))
    assert [each.status_code for each in answers] == [303] * 4
    assert operator.get("/devices").text.count("veilmatch~door-6") == 1
    assert "is in use" in operator.post("/c/staff/issue", data=fields | operator.tokens()).text


def test_an_erasure_that_was_cut_off_is_finished_and_names_other_collections(site, monkeypatch):
    site.staff.enroll("Kit", site.photo(37))
    site.client.create_collection("annex", dimension=4, threshold=0.9).enroll("kit", [1, 2, 3, 4])
    operator, address = Browser(site.url, site.admin), f"/c/staff/people/{site.staff.records('Kit')['tag']}/remove"
    searched = operator.send_form("/c/staff/people", search="Kit").headers["location"]

    def submit(page):
        return operator.post(address, data=hidden_fields(page) | {"how": "forget"}, follow_redirects=True)

    form = operator.get(address).text
    with monkeypatch.context() as cut:
        cut.setattr("veilmatch.client.records.history.erase", Mock(side_effect=UnavailableError("it is down")))
        failed = submit(form)
    assert (failed.status_code, operator.get(address).status_code) == (503, 404)
    said = html.unescape(submit(failed.text).text)
    assert ("Erased Kit" in said, "'annex' still has kit" in said) == (True, True)
    assert "Kit" not in operator.get(searched).text
    site.client.delete_collection("annex")


def test_a_collection_that_cannot_be_read_is_named_and_spoils_no_page(site):
    site.staff.enroll("Lou", site.photo(36), force=True)
    address = f"/c/staff/people/{site.staff.records('Lou')['tag']}/remove"
    operator = Browser(site.url, site.admin)
    with unreadable_collection(site.client, "other"):
        status = operator.get("/status")
        removed = operator.post(
            address, data=hidden_fields(operator.get(address).text) | {"how": "forget"}, follow_redirects=True
        )
    for page, expected in ((status, "/c/staff/people"), (removed, "Erased Lou")):
        said = html.unescape(page.text)
        assert (page.status_code, expected in said, "'other' could not be looked at" in said) == (200, True, True)


def test_a_warning_is_shown_only_for_what_was_carried_out(site, monkeypatch):
    site.staff.enroll("Max", site.photo(36))
    operator, address = Browser(site.url, site.reception), f"/c/staff/people/{site.staff.records('Max')['tag']}"
    two_people = [("photo", site.photo(person).read_bytes()) for person in (21, 12)]
    monkeypatch.setattr("veilmatch.client.upkeep.erasures.hand_over", Mock(side_effect=UnavailableError("it is down")))
    with request_warnings.diverting():  # Pytest has put its own handler of warnings in front of the console's.
        assert operator.post(f"{address}/photos", data=operator.tokens(), files=two_people).status_code == 422
        assert "notice warning" not in operator.get(address).text
        operator.send_form(f"{address}/remove", how="revoke")
    assert "the key holder has no record of it yet" in operator.get(address).text


def test_text_is_never_taken_for_the_path_of_a_photo(site):
    answer = Browser(site.url, site.reception).send_form("/c/staff/enrol", subject="Path", photo=str(site.photo(2)))
    assert (answer.status_code in (400, 422), site.staff.spelling("Path")) == (True, None)


def test_bad_input_gets_a_page_and_no_fault(site):
    site.staff.enroll("Odd", site.photo(39))
    operator = Browser(site.url, site.client.issue_api_key("prober", rights=["administer", "enroll", "query"]))
    token = operator.tokens()["csrf_token"]
    names = "name subject display_name consent last_day days role groups how search add remove photo page door day "
    names += "before person since"
    for junk in ("", "\0\u202e<", "<junk>", "9" * 400, "0001-01-01", "9999-12-31"):
        fields = dict.fromkeys(names.split(), junk) | {"csrf_token": token}
        for name, method, path in [*calls(site, tag=site.staff.pseudonym("Odd")[:32]), *calls(site, "no%20such", "zz")]:
            if name != "sign_out" and "no%20such" not in path * bool(junk):
                answer = operator.request(method, path, params=fields, data=fields)
                assert answer.status_code < 500, (method, path, junk)
                assert "<junk>" not in answer.text or "json" in answer.headers["content-type"]
                assert answer.headers["cache-control"] == "no-store"
                assert "default-src 'none'" in answer.headers["content-security-policy"]
    no_image = operator.post("/c/staff/enrol", data=operator.tokens() | {"subject": "New"}, files={"photo": b"%PDF-1"})
    assert (no_image.status_code, "The photo cannot be used" in no_image.text) == (422, True)
    assert operator.post("/c/staff/enrol", content=bytes(BODY_BYTES + 1)).status_code == 413
    assert Browser(site.url).post("/sign-in", content=bytes(5_000)).status_code == 413
    assert (
        operator.post("/c/staff/enrol", content=b"-", headers={"content-type": "multipart/form-data"}).status_code
        == 400
    )


@pytest.mark.thorough
def test_the_command_serves_tls_and_refuses_plain_http_off_loopback(site):
    profile, tls = site.running.profile, site.running.folder / "server/tls"
    refused = run_cli("console", "--profile", profile, "--listen", "0.0.0.0:0")
    assert (refused.returncode, "--certificate" in refused.stderr) == (2, True)
    options = [
        "--listen",
        "127.0.0.1:0",
        "--certificate",
        f"{tls}.crt",
        "--private-key",
        f"{tls}.key",
        "--until-input-ends",
    ]
    command = [sys.executable, "-m", "veilmatch", "console", "--profile", profile, *options]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as console:
        trust = ssl.create_default_context(cafile=f"{tls}.crt")
        with Browser(console.stdout.readline().split()[-1], verify=trust) as operator:
            cookie = operator.sign_in(site.reception).headers["set-cookie"]
            assert (cookie.startswith("__Host-"), "; secure" in cookie, operator.signed_in) == (True, True, True)
