"""Visits to the kiosk in Chromium, by keyboard, with photos in front of the camera."""

import json
from base64 import b64encode
from contextlib import contextmanager
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL.ImageFilter import GaussianBlur
from playwright.sync_api import expect
from scipy import stats

from tests.browsers import chromium, film, scene, tab_to
from tests.web.vectors import parse
from veilmatch.shared.protocol import sealed

FILES = {"/", "/kiosk.css", "/kiosk.js", "/settings.json", "/ort-wasm-simd-threaded.wasm"}
ANN, ANN_AGAIN, BOB, BOB_AGAIN = "30/01", "30/02", "05/01", "05/02"
CY, DI, ED, STRANGER = "12/02", "21/01", "24/01", "38/01"
NOT_RECOGNISED, NO_MEMBER = "no: We could not recognise you", "no: We did not find you among the members"
UNAVAILABLE = "fault: Check-in is not available"
TAKING_TURNS = """people => {
  const frames = people.map(each => Uint8ClampedArray.from(atob(each), byte => byte.charCodeAt(0)));
  const context = CanvasRenderingContext2D.prototype, usual = context.getImageData;
  let turn = 0;
  context.getImageData = () => new ImageData(frames[turn++ % frames.length], 640);
  window.restoreCamera = () => { context.getImageData = usual; };
}"""


class Visitor:
    def __init__(self, page, folder, photos):
        self.page, self.folder, self.photos, self.requests = page, folder, photos, []
        page.set_default_timeout(120_000)
        page.on("request", lambda request: self.requests.append(request))

    def photo(self, who):
        return self.photos / f"s00{who}.png"

    def frame(self, who):
        return scene((self.photo(who), 320))

    @contextmanager
    def taking_turns(self, *people):
        """Each frame that the page takes shows the next of these people. A film could not be timed so exactly."""
        pixels = [b64encode(self.frame(who).convert("RGBA").tobytes()).decode() for who in people]
        self.page.evaluate(TAKING_TURNS, pixels)
        try:
            yield
        finally:
            self.page.evaluate("restoreCamera()")

    def posts(self):
        return [each for each in self.requests if each.method != "GET"]

    def choose(self, choice, name=None):
        self.page.keyboard.press("Escape")
        tab_to(self.page, self.page.locator(f"#{choice}"))
        self.page.keyboard.press("Enter")
        if name:
            self.page.keyboard.type(f"{name}\n")

    def result(self):
        self.page.locator("#result").wait_for()
        return f"{self.page.get_attribute('body', 'data-outcome')}: {self.page.inner_text('#headline')}"

    def visit(self, who, choice, name=None):
        film(self.folder, self.frame(who))
        self.choose(choice, name)
        return self.result()


@pytest.fixture(scope="module")
def opened(kiosk, real_data, tmp_path_factory):
    """The page stays open from test to test, as a kiosk's does. Ann has enrolled at it, and Python has enrolled Bob."""
    folder = tmp_path_factory.mktemp("camera")
    with chromium(folder, "--host-resolver-rules=MAP lobby.test 127.0.0.1") as browser:
        visitor = Visitor(browser.new_context(permissions=["camera"]).new_page(), folder, real_data / "orl")
        visitor.page.goto(kiosk.url)
        kiosk.lobby.enroll("Bob", visitor.photo(BOB))
        assert visitor.visit(ANN, "enrol", "Ann <b>") == "yes: You are enrolled, Ann <b>"
        yield visitor


@pytest.fixture
def visitor(opened):
    yield opened
    opened.page.unroute_all()


def test_someone_who_enrolled_is_admitted_in_all_three_ways(kiosk, visitor):
    assert visitor.visit(ANN_AGAIN, "by-name", "Ann <b>") == "yes: Welcome, Ann <b>"
    assert visitor.visit(ANN_AGAIN, "as-member") == "yes: Welcome, member"
    before = len(visitor.posts())
    assert visitor.visit(ANN_AGAIN, "by-face") == "yes: Welcome, Ann <b>"
    sent = sum(len(each.post_data) for each in visitor.posts()[before:])
    assert visitor.page.inner_text("#traffic").startswith(f"{sent:,} bytes")
    assert [bool(kiosk.lobby.verify("Ann <b>", visitor.photo(who))) for who in (ANN_AGAIN, STRANGER)] == [True, False]


def test_a_stranger_is_not_admitted_and_is_asked_for_another_name(visitor):
    assert visitor.visit(STRANGER, "by-name", "Ann <b>") == NOT_RECOGNISED
    assert visitor.visit(STRANGER, "as-member") == NO_MEMBER
    assert visitor.visit(STRANGER, "by-face") == NOT_RECOGNISED
    assert visitor.visit(STRANGER, "enrol", "Ann <b>") == "no: That name is taken"
    visitor.page.get_by_role("button", name="Change the name").click()
    expect(visitor.page.get_by_label("Your name")).to_be_focused()
    expect(visitor.page.get_by_label("Your name")).to_have_value("Ann <b>")


@pytest.mark.thorough
def test_a_name_in_other_capitals_serves_its_owner_alone(visitor):
    assert visitor.visit(ANN_AGAIN, "by-name", " ann  <B>") == "yes: Welcome, Ann <b>"
    assert visitor.visit(BOB_AGAIN, "by-name", "ann <b>") == "no: We do not know that name"


@pytest.mark.thorough
def test_enrolling_again_adds_no_template_and_makes_no_member(kiosk, visitor):
    assert visitor.visit(BOB_AGAIN, "enrol", "Bob") == "yes: You are enrolled already, Bob"
    assert visitor.visit(BOB_AGAIN, "enrol", "bob") == "yes: You are enrolled already, bob"
    assert visitor.visit(BOB_AGAIN, "as-member") == NO_MEMBER
    assert kiosk.lobby.subjects()["Bob"] == 1


def test_one_face_takes_one_name_and_one_name_one_face(kiosk, visitor):
    before = kiosk.lobby.subjects()
    assert visitor.visit(BOB_AGAIN, "enrol", "Rob") == "no: This face is enrolled already"
    assert visitor.visit(STRANGER, "enrol", "BOB") == "no: That name is taken"
    with visitor.taking_turns(DI, STRANGER):
        assert visitor.visit(DI, "enrol", "Both") == "no: The face changed"
    assert kiosk.lobby.subjects() == before


def test_a_member_who_was_removed_in_the_console_is_not_welcomed(kiosk, visitor):
    assert kiosk.lobby.group("members").threshold >= kiosk.lobby.threshold == 0.5
    assert visitor.visit(CY, "as-member") == "yes: Welcome, member"
    with visitor.page.context.new_page() as console:
        console.goto(kiosk.console)
        console.get_by_label("Your key").fill(kiosk.key)
        for role, name in (("button", "Sign in"), ("link", "Cy"), ("link", "Remove"), ("button", "Remove")):
            console.get_by_role(role, name=name, exact=True).click()
        expect(console.locator(".notice")).to_contain_text("Erased Cy")
    assert visitor.visit(CY, "as-member") == NO_MEMBER


def lose_answer(route):
    route.fetch()
    route.abort()


@pytest.mark.thorough
def test_an_enrolment_whose_answer_is_lost_is_finished(kiosk, visitor):
    page = visitor.page
    page.route("**/enroll", lose_answer)
    assert visitor.visit(DI, "enrol", "Di") == "yes: You are enrolled, Di"

    def lose_all(route):
        page.route("**/challenge", lambda later: later.abort())
        lose_answer(route)

    page.route("**/enroll", lose_all)
    assert visitor.visit(ED, "enrol", "Ed") == "fault: We lost the connection"
    page.unroute_all()
    page.get_by_role("button", name="Try again").click()
    assert visitor.result() == "yes: You are enrolled, Ed"
    assert {"Di", "Ed"} <= set(kiosk.lobby.group("members").members())
    assert [kiosk.lobby.subjects()[name] for name in ("Di", "Ed")] == [3, 3]


def test_a_poor_frame_is_explained_and_nothing_is_sent(visitor):
    ann, before = visitor.frame(ANN), len(visitor.posts())
    for frame, words in (
        (scene((visitor.photo(ANN), 200), (visitor.photo(BOB), 440)), "2 faces"),
        (ann.point(lambda level: 0), "too dark"),
        (ann.filter(GaussianBlur(6)), "blurred"),
        (ann.point(lambda level: level // 40), "too dark"),
        (scene((visitor.photo(ANN), 465)), "into the oval"),
        (scene(), "No face"),
    ):
        film(visitor.folder, frame)
        visitor.choose("by-face")
        expect(visitor.page.locator("#guidance")).to_contain_text(words)
    visitor.page.keyboard.press("Escape")
    expect(visitor.page.locator("video")).to_have_js_property("srcObject", None)
    assert len(visitor.posts()) == before


def test_the_gateway_gets_nothing_but_uniform_shares(kiosk, visitor, monkeypatch):
    monkeypatch.setattr(sealed.time, "time", lambda: 0)
    fetched = {each.url.removeprefix(kiosk.url) for each in visitor.requests if each.method == "GET"}
    assert fetched <= FILES | {f"/{each.name}" for each in kiosk.models.iterdir()}
    pads = []
    for request in visitor.posts():
        url, body = urlsplit(request.url), json.loads(request.post_data)
        assert (request.method, url.hostname, url.query) == ("POST", "127.0.0.1", "")
        for sample in [*body.pop("samples", []), *filter(None, [body.pop("sample", None)])]:
            content = parse(sample.pop("sealed"))
            assert (sample, len(content.client_share), len(content.server_share)) == ({}, 688, 688)
            assert content.ByteSize() < 2 * 688 + 200
            share = sealed.pb.Share(terms=content.terms, sealed=content.client_share)
            pads += sealed._open_share(share, kiosk.lobby._keys.key, "client", content.terms, 128).tolist()
        assert set(body) <= {"purpose", "subject", "group", "nonce", "limit"}
        assert len(json.dumps(body)) < 120
    assert len(pads) >= 4 * 128
    assert stats.kstest(np.array(pads) / sealed.SHARE_MODULUS, "uniform").pvalue > 1e-6


def test_a_gateway_that_is_down_or_lies_admits_nobody(visitor):
    page = visitor.page

    def accept(route):
        response = route.fetch()
        route.fulfill(response=response, json=response.json() | {"accepted": True})

    page.route("**/verify", accept)
    assert visitor.visit(STRANGER, "by-name", "Bob") == NOT_RECOGNISED
    page.route("**/challenge", lambda route: route.continue_(post_data={"purpose": "enroll", "subject": "Bob"}))
    assert visitor.visit(BOB_AGAIN, "by-name", "Bob") == UNAVAILABLE
    assert "to enroll, not to verify" in page.inner_text("#detail")
    page.route("**/challenge", lambda route: route.abort())
    assert visitor.visit(BOB_AGAIN, "by-face") == UNAVAILABLE
    assert "cannot be reached" in page.inner_text("#detail")


@pytest.mark.thorough
def test_every_button_is_in_sight_on_a_small_phone(visitor):
    page, usual = visitor.page, visitor.page.viewport_size

    def check(screen):
        for width, height in ((320, 568), (568, 320), (375, 667), (740, 360)):
            page.set_viewport_size({"width": width, "height": height})
            for button in page.locator(f"#{screen} button:visible").all():
                box = button.bounding_box()
                assert 0 <= box["y"] <= height - box["height"], (screen, width, button.inner_text())
            assert page.evaluate("[document.documentElement.scrollWidth, scrollY]") == [width, 0]

    assert visitor.visit(STRANGER, "as-member") == NO_MEMBER
    check("result")
    film(visitor.folder, scene())
    visitor.choose("by-face")
    check("aiming")
    visitor.choose("enrol")
    check("naming")
    page.keyboard.press("Escape")
    check("home")
    page.set_viewport_size(usual)


@pytest.mark.thorough
def test_a_typed_name_does_not_stay_for_the_next_visitor(visitor):
    page = visitor.page
    page.clock.install()
    visitor.choose("by-name")
    page.keyboard.type("Ann")
    page.clock.fast_forward(21_000)
    expect(page.locator("#home")).to_be_visible()
    assert page.input_value("#name") == ""
    assert visitor.visit(ANN_AGAIN, "by-name", "Ann <b>") == "yes: Welcome, Ann <b>"
    page.clock.fast_forward(21_000)
    assert ("Ann" in page.text_content("body"), page.input_value("#name")) == (False, "")


@pytest.mark.parametrize("lacking", ["HTTPS", "Ed25519", "X25519"])
def test_a_browser_that_cannot_seal_is_told_what_it_needs(kiosk, visitor, lacking):
    with visitor.page.context.new_page() as page:
        page.add_init_script(f"""
            const generateKey = crypto.subtle?.generateKey.bind(crypto.subtle);
            if (generateKey) crypto.subtle.generateKey = (name, ...more) =>
              generateKey(name === "{lacking}" ? "unknown" : name, ...more);""")
        page.goto(kiosk.url.replace("127.0.0.1", "lobby.test") if lacking == "HTTPS" else kiosk.url)
        expect(page.locator("#headline")).to_have_text("Check-in cannot run here")
        expect(page.locator("#detail")).to_contain_text(lacking)
        assert ("Firefox 130" in page.inner_text("#detail")) == (lacking != "HTTPS")


@pytest.mark.thorough
def test_an_open_page_outlasts_a_restart_of_the_services(kiosk, visitor):
    kiosk.stop()
    try:
        assert visitor.visit(CY, "by-face") == UNAVAILABLE
    finally:
        kiosk.start(urlsplit(kiosk.url).port)
    assert visitor.visit(CY, "by-face") == "yes: Welcome, Cy"


@pytest.mark.thorough
def test_a_denied_camera_is_explained(visitor):
    visitor.page.context.clear_permissions()
    visitor.page.context.grant_permissions([])
    assert visitor.visit(BOB, "by-face") == "fault: We cannot use the camera"
    assert "blocked" in visitor.page.inner_text("#detail")
