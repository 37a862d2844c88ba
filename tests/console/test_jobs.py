"""Each of an operator's jobs, done through the pages in Chromium, and checked at a door that calls a gateway."""

import base64
import json
from dataclasses import replace
from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.browsers import chromium, film, scene, tab_to
from tests.devices import Device
from veilmatch import Embeddings, NotFoundError, RateLimitedError
from veilmatch.console import operators
from veilmatch.gateway.serving import run_gateway

ZONE = ZoneInfo("Pacific/Auckland")
HTML = """<img src=x onerror="document.title='run'"> & 'Co"""


@pytest.fixture(scope="module")
def camera(tmp_path_factory):
    return tmp_path_factory.mktemp("camera")


@pytest.fixture(scope="module")
def browser(camera):
    with chromium(camera) as running:
        yield running


@pytest.fixture
def signed_in(site, browser):
    """Signs in by keyboard. A page must call no other host, and break no rule of its own policy."""
    contexts, faults = [], []

    def sign_in(key, **options):
        contexts.append(browser.new_context(base_url=site.url, permissions=["camera"], timezone_id=ZONE.key, **options))
        page = contexts[-1].new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", faults.append)
        page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        page.on("request", lambda each: each.url.startswith((site.url, "data:")) or faults.append(each.url))
        page.goto("/")
        page.get_by_label("Your key").fill(key)
        page.keyboard.press("Enter")
        expect(page.get_by_text("Signed in as").first).to_be_visible()
        return page

    yield sign_in
    for context in contexts:
        context.close()
    assert faults == []


@pytest.fixture(scope="module")
def door(site):
    """Returns True or False for a decision, or the reason of a refusal. The key is one that admits everyone."""
    front = site.client.issue_api_key("front", rights=["query"], collections=["staff"])
    with run_gateway(site.client, "127.0.0.1:0") as url:

        def knock(name, person, key=front):
            sample = {"photo": base64.b64encode(site.photo(person, 2).read_bytes()).decode()}
            answer = Device(url, key, "staff").post("verify", subject=name, sample=sample).json()
            return answer.get("accepted", answer.get("reason"))

        yield knock


def press(page, name, role="button"):
    page.get_by_role(role, name=name, exact=True).first.press("Enter")


def follow(page, name):
    with page.expect_navigation():
        press(page, name, "link")


def submit(page, name):
    with page.expect_navigation():
        press(page, name)


def notice(page):
    return page.locator(".notice").first


def find(page, typed, name):
    page.goto("/")
    page.get_by_role("searchbox").fill(typed)
    page.wait_for_url("**/people?search=*")
    follow(page, name)


def fill_enrolment(page, name, *photos):
    page.get_by_label("Name or staff number").fill(name)
    page.get_by_label("Choose photos").set_input_files(photos)


def test_someone_is_enrolled_from_the_camera_by_keyboard(site, signed_in, door, camera):
    site.staff.create_group("offices", subjects=[])
    film(camera, scene((site.photo(30), 320)))
    page = signed_in(site.reception)
    tab_to(page, page.get_by_role("link", name="Enrol someone"))
    with page.expect_navigation():
        page.keyboard.press("Enter")
    expect(page.get_by_label("Name or staff number")).to_be_focused()
    for text in ("e1042", "Ann Lee", "Signed form 7"):
        page.keyboard.type(text)
        page.keyboard.press("Tab")
    for role, name in (
        ("checkbox", "offices"),
        ("button", "Use the camera"),
        ("button", "Take a photo"),
        ("button", "Enrol"),
    ):
        tab_to(page, page.get_by_role(role, name=name))
        page.keyboard.press("Space")
    expect(page.get_by_role("heading", level=1)).to_have_text("Ann Lee")
    ann = site.staff.person("e1042")
    assert (ann.consent, ann.enrolled_by, ann.until, ann.groups) == ("Signed form 7", "reception", None, ["offices"])
    assert (door("e1042", 30), door("e1042", 38)) == (True, False)

    page.goto("/")
    page.keyboard.press("/")
    page.keyboard.insert_text("LEE ann")
    page.wait_for_url("**/people?search=*")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    follow(page, "Edit details")
    page.get_by_label("Display name").fill("Ann Lee-Ng")
    submit(page, "Save")
    assert site.staff.person("e1042") == replace(ann, display_name="Ann Lee-Ng")


def test_a_visitor_is_admitted_from_a_photo_until_the_operators_midnight(site, signed_in, door):
    page = signed_in(site.reception, viewport={"width": 360, "height": 640})
    follow(page, "Admit a visitor")
    fill_enrolment(page, "Vi Sitor", site.photo(5))
    before = datetime.now(ZONE).date()
    submit(page, "Admit")
    expect(notice(page)).to_contain_text("Enrolled Vi Sitor, today only")
    end = site.staff.person("Vi Sitor").until.astimezone(ZONE)
    assert (end.time(), end.date() - before) == (time(23, 59, 59), timedelta(0))
    assert door("Vi Sitor", 5) is True


def test_a_mix_up_is_refused_and_the_form_keeps_its_photos(site, signed_in, door, tmp_path):
    site.staff.enroll("Bo Chen", site.photo(12))
    scene().save(tmp_path / "wall.png")
    page = signed_in(site.reception)
    follow(page, "Enrol someone")
    fill_enrolment(page, "bo chen", site.photo(21), tmp_path / "wall.png")
    submit(page, "Enrol")
    expect(page.get_by_label("Name or staff number")).to_be_focused()
    expect(page.locator(".error")).to_contain_text("Bo Chen is enrolled already")
    fill_enrolment(page, "Bo A. Chen")
    submit(page, "Enrol")
    expect(notice(page)).to_contain_text("Photo 2 cannot be used, and was taken out. No face was found")
    fill_enrolment(page, "Bo A. Chen", site.photo(12, 2))
    submit(page, "Enrol")
    expect(notice(page)).to_contain_text("do not all show the same person")
    page.get_by_label("Remove this photo").first.click()
    submit(page, "Enrol")
    expect(notice(page)).to_contain_text("This face is enrolled already")
    assert door("Bo A. Chen", 12) == "UNKNOWN_SUBJECT"
    page.get_by_label("such as a twin").check()
    submit(page, "Enrol")
    assert door("Bo A. Chen", 12) is True

    follow(page, "Add or replace photos")
    page.get_by_label("Choose photos").set_input_files(site.photo(21))
    submit(page, "Save")
    expect(notice(page)).to_contain_text("not the face that is enrolled")
    assert door("Bo A. Chen", 21) is False


def test_a_leavers_records_are_handed_over_and_they_are_removed(site, signed_in, door):
    site.staff.enroll("e2001", site.photo(24), display_name="Lea Verne", consent="Asked at the desk")
    page = signed_in(site.reception)
    visited = []
    page.on("request", lambda request: visited.append(request.url))
    page.on("load", lambda _: visited.append(page.title()))
    find(page, "verne", "Lea Verne")
    follow(page, "Records")
    expect(page.get_by_role("main")).to_contain_text("Asked at the desk")
    with page.expect_download() as download:
        press(page, "Download", "link")
    assert json.loads(download.value.path().read_text()) == site.staff.records("e2001")
    page.go_back()
    address = page.url
    assert door("e2001", 24) is True

    follow(page, "Remove")
    page.get_by_label("Keep their name and history").check()
    submit(page, "Remove")
    assert door("e2001", 24) == "UNKNOWN_SUBJECT"
    find(page, "e2001", "Open their record")
    follow(page, "Erase")
    submit(page, "Erase")
    expect(notice(page)).to_contain_text("Erased e2001")
    assert page.goto(address).status == 404
    assert [each for each in [*visited, page.content()] if "verne" in each.lower() or "e2001" in each] == []


def test_a_doors_key_is_issued_for_a_group_and_revoked(site, signed_in, door):
    site.staff.enroll("Cy", site.photo(3))
    page = signed_in(site.admin)
    follow(page, "Groups")
    page.get_by_label("Name of the group").fill("lab / R&D?")
    submit(page, "Make the group")
    group = page.url
    follow(page, "Devices")
    follow(page, "Issue a key")
    page.keyboard.type("door-3")
    submit(page, "Issue the key")
    expect(notice(page)).to_contain_text("Choose whom the door admits")
    page.get_by_label("lab / R&D?").check()
    submit(page, "Issue the key")
    key = page.locator("#api-key").inner_text()
    page.reload()
    assert key not in page.content()
    assert door("Cy", 3, key) == "UNKNOWN_MEMBER"

    page.goto(group)
    page.get_by_role("searchbox").fill("cy")
    submit(page, "Add Cy")
    assert door("Cy", 3, key) is True
    submit(page, "Take out Cy")
    assert door("Cy", 3, key) == "UNKNOWN_MEMBER"
    find(page, "cy", "Cy")
    page.get_by_label("lab / R&D?").check()
    submit(page, "Save groups")
    assert door("Cy", 3, key) is True

    follow(page, "Devices")
    follow(page, "Revoke door-3")
    submit(page, "Revoke the key")
    assert door("Cy", 3, key) == "UNAUTHENTICATED"


def test_a_limit_is_lifted(site, signed_in, door):
    site.staff.enroll("Di", site.photo(7))
    key = site.client.issue_api_key("door-4", rights=["verify"], collections=["staff"])
    guessing = site.client.with_api_key(key).collection("staff")
    with pytest.raises(RateLimitedError):
        any(guessing.verify("Di", guess) for guess in np.random.default_rng(0).normal(size=(200, 128)))
    assert door("Di", 7, key) == "RATE_LIMITED"
    page = signed_in(site.admin)
    follow(page, "Status")
    expect(notice(page)).to_contain_text("door-4 has had too many")
    follow(page, "Devices")
    submit(page, "Lift limit on door-4")
    assert door("Di", 7, key) is True


@pytest.mark.thorough
def test_an_operators_key_is_issued_and_finds_someone_by_face(site, signed_in):
    site.staff.enroll("e3001", site.photo(11), display_name="Ida Moss")
    page = signed_in(site.admin)
    page.goto("/c/staff/issue")
    page.keyboard.type("new-colleague")
    page.get_by_label("Someone at reception").check()
    submit(page, "Issue the key")
    page = signed_in(page.locator("#api-key").inner_text())
    follow(page, "Find by face")
    for person, words in ((38, "matches nobody"), (11, "Ida Moss")):
        page.get_by_label("Choose a photo").set_input_files(site.photo(person, 2))
        submit(page, "Find")
        expect(notice(page)).to_contain_text(words)


@pytest.mark.thorough
def test_a_stolen_keys_enrolments_are_undone(site, signed_in, door):
    stolen = site.client.issue_api_key("stolen", rights=["enroll"], collections=["staff"])
    site.client.with_api_key(stolen).collection("staff").enroll("Intruder", site.photo(13))
    site.staff.enroll("Jo", site.photo(14))
    page = signed_in(site.admin)
    for link in ("Devices", "Enrolments by stolen", "Undo all of these"):
        follow(page, link)
    expect(page.get_by_role("heading")).to_have_text("Remove 1 person?")
    assert door("Intruder", 13) is True
    submit(page, "Remove them")
    assert (door("Intruder", 13), door("Jo", 14)) == ("UNKNOWN_SUBJECT", True)


@pytest.mark.thorough
def test_the_history_is_off_until_it_is_turned_on(site, signed_in, door):
    site.staff.enroll("Ed", site.photo(9))
    page = signed_in(site.admin)
    assert door("Ed", 9) is True
    follow(page, "History")
    follow(page, "Turn it on")
    page.keyboard.type("30")
    submit(page, "Save")
    expect(page.get_by_text("Nothing is recorded")).to_be_visible()
    assert (door("Ed", 9), door("Ed", 38)) == (True, False)
    page.reload()
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.locator("tbody tr")).to_contain_text("front")
    follow(page, "Ed")
    expect(page.locator("section", has_text="Recent history")).to_contain_text("front")


@pytest.mark.thorough
def test_a_long_list_is_paged_and_each_page_fits_a_phone(site, signed_in):
    crowd = site.client.create_collection("the-crowd", dimension=8, threshold=0.9)
    names = [f"p{number:02}{'W' * 200}" for number in range(30)]
    crowd.enroll_many(Embeddings(np.random.default_rng(0).normal(size=(30, 8)), names))
    crowd.create_group("G" * 200, subjects=names)
    page = signed_in(site.admin, viewport={"width": 320, "height": 568})
    page.get_by_text("Collection staff").click()
    follow(page, "the-crowd")
    follow(page, "Next")
    expect(page.get_by_label("Pages")).to_contain_text("26 to 30 of 30")
    for link in (
        names[25],
        "Records",
        "People",
        names[0],
        "Remove",
        "Groups",
        "G" * 200,
        "Devices",
        "Issue a key",
        "Status",
    ):
        with page.expect_navigation():
            page.get_by_role("link", name=link, exact=True).first.click()
        assert page.evaluate("document.documentElement.scrollWidth") == 320, link
    site.client.delete_collection("the-crowd")


def test_a_name_that_is_html_stays_text(site, signed_in, door):
    site.staff.create_group(HTML, subjects=[])
    page = signed_in(site.admin)
    follow(page, "Enrol someone")
    fill_enrolment(page, HTML, site.photo(15))
    page.get_by_label("Note of consent").fill(HTML)
    page.get_by_label(HTML).check()
    submit(page, "Enrol")
    assert door(HTML, 15) is True
    person = page.url

    def check():
        assert (HTML in page.get_by_role("main").inner_text(), page.locator("img").count()) == (True, 0), page.url

    check()
    for action in ("edit", "records", "remove", "photos"):
        page.goto(f"{person}/{action}")
        check()
    for link in ("Groups", HTML, "Delete", "People"):
        follow(page, link)
        check()
    find(page, HTML, HTML)
    check()


def test_a_double_click_does_a_thing_once(site, signed_in, door):
    """The first answer is thrown away, as a browser does when the second click comes before it."""
    page = signed_in(site.admin)

    def twice(route):
        route.fetch(max_redirects=0)
        route.continue_()

    follow(page, "Enrol someone")
    fill_enrolment(page, "Flo", site.photo(18))
    expect(page.get_by_alt_text("A chosen photo")).to_be_visible()
    page.route("**/enrol", twice, times=1)
    page.get_by_role("button", name="Enrol").dblclick()
    expect(page.locator(".notice")).to_have_text(["Enrolled Flo."])
    assert site.staff.person("Flo").templates == 1

    page.goto("/c/staff/issue")
    page.keyboard.type("door-5")
    page.get_by_label("Everyone who is enrolled").check()
    page.route("**/issue", twice, times=1)
    page.get_by_role("button", name="Issue the key").dblclick()
    assert door("Flo", 18, page.locator("#api-key").inner_text()) is True


def test_a_missing_right_is_explained(site, signed_in):
    page = signed_in(site.reception)
    expect(page.get_by_label("Sections").get_by_role("link")).to_have_text(["People", "Groups", "History", "Status"])
    assert page.goto("/devices").status == 403
    expect(page.get_by_role("alert")).to_contain_text("Your key does not allow this")

    page = signed_in(site.client.issue_api_key("temp", rights=["enroll"], collections=["staff"]))
    expect(page.get_by_label("Sections").get_by_role("link")).to_have_text(["Enrol", "Status"])
    fill_enrolment(page, "Gus", site.photo(27))
    submit(page, "Enrol")
    expect(notice(page)).to_have_text("Enrolled Gus.")
    assert page.goto("/c/staff/people").status == 403


def test_an_expired_session_saves_nothing_and_leaves_the_screen(site, signed_in, monkeypatch):
    page = signed_in(site.reception)
    follow(page, "Groups")
    page.get_by_label("Name of the group").fill("too late")
    with monkeypatch.context() as later:
        later.setattr(operators, "IDLE_SECONDS", 0)
        submit(page, "Make the group")
    expect(notice(page)).to_contain_text("Your session has ended. What you had just sent was not saved.")
    with pytest.raises(NotFoundError):
        site.staff.group("too late")

    page.clock.install()
    page.get_by_label("Your key").fill(site.reception)
    submit(page, "Sign in")
    follow(page, "History")
    with monkeypatch.context() as later:
        later.setattr(operators, "LONGEST_SECONDS", 0)
        page.clock.fast_forward(61_000)
        page.get_by_label("Your key").fill(site.reception)
    submit(page, "Sign in")
    expect(page.get_by_role("heading", level=1)).to_have_text("History")


@pytest.mark.parametrize(
    ("role", "name", "person"),
    [("keyholder", "Key holder", 33), pytest.param("server", "Server", 35, marks=pytest.mark.thorough)],
)
def test_a_service_that_is_down_is_named_and_nothing_typed_is_lost(site, signed_in, door, role, name, person):
    page = signed_in(site.reception)
    follow(page, "Enrol someone")
    fill_enrolment(page, f"Hal {person}", site.photo(person))
    site.running.kill(role)
    try:
        submit(page, "Enrol")
        expect(page.get_by_role("heading")).to_have_text("A service is not answering")
        with page.context.new_page() as status:
            status.goto("/status")
            expect(status.get_by_role("region").filter(has_text="Not working").get_by_role("heading")).to_have_text(
                [name]
            )
    finally:
        site.running.start(role)
        site.client.ping(wait=60)
    submit(page, "Try again")
    expect(notice(page)).to_contain_text(f"Enrolled Hal {person}")
    assert door(f"Hal {person}", person) is True
