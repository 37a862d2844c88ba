"""Takes the manual's pictures of the console, of a site whose people are invented and whose samples are random numbers.

python -m tests.console.screenshots
"""

import io
import sys
import tempfile
from contextlib import contextmanager, suppress
from datetime import datetime, time, timedelta
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from tests.browsers import chromium, film
from tests.deployments import Running
from veilmatch import Client, RateLimitedError
from veilmatch.console.app import run_console

PEOPLE = {
    "Ada Example": "lab offices",
    "Ben Placeholder": "offices",
    "Chloé Specimen": "lab offices server-room",
    "Dev Mockup": "workshop",
    "Eva Muster": "offices",
    "Finn Sample": "",
    "Gita Testcase": "lab",
    "Hugo Dummy": "offices workshop",
    "Inés Ejemplo": "offices server-room",
    "Jun Demo": "",
}
DOORS = {"front-door": [], "lab-door": ["lab"], "server-room": ["server-room"], "workshop-gate": ["workshop"]}


def populate(client):
    """Returns the key of an administrator."""
    random = np.random.default_rng(0)
    staff = client.create_collection("staff", extractor="sface")
    staff.keep_history(30)
    groups = {name: staff.create_group(name, subjects=[]) for name in ("lab", "offices", "server-room", "workshop")}
    reception = client.issue_api_key("reception", rights=["enroll", "manage"], collections=["staff"])
    desk, faces = client.with_api_key(reception).collection("staff"), {}
    for number, (name, within) in enumerate(PEOPLE.items()):
        subject, face = f"e{1041 + number}" if within else name, random.normal(size=128)
        last_day = datetime.now().date() + timedelta(days=number - 5)
        until = None if within else datetime.combine(last_day, time(23, 59, 59))
        desk.enroll(subject, face, display_name=within and name, consent="Signed the form at the desk", until=until)
        faces[subject] = face
        for group in within.split():
            groups[group].add(subject)
    doors = {}
    for name, limited_to in DOORS.items():
        key = client.issue_api_key(name, rights=["query"], collections=["staff"], groups=limited_to)
        doors[name] = client.with_api_key(key).collection("staff")
    for subject, face in faces.items():
        doors["front-door"].verify(subject, face)
    doors["server-room"].verify("e1043", faces["e1043"])
    doors["lab-door"].group("lab").verify(faces["e1047"])
    doors["lab-door"].verify("e1041", faces["e1041"])
    with suppress(RateLimitedError):
        for guess in random.normal(size=(200, 128)):
            doors["workshop-gate"].verify("e1044", guess)
    return client.issue_api_key("site-admin", rights=["query", "enroll", "administer"])


def drawn_figure():
    picture = Image.new("RGB", (1280, 960), "#cfdedd")
    draw = ImageDraw.Draw(picture)
    draw.ellipse((280, 660, 1000, 1400), "#5c8a8e")
    draw.ellipse((455, 170, 825, 620), "#7ba4a6")
    return picture.resize((640, 480), Image.Resampling.LANCZOS)


@contextmanager
def example_site():
    """Yields a function that opens a page of some size, signed in."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Running(Path(folder)) as running,
        Client.from_profile(running.profile) as client,
        run_console(client, "127.0.0.1:0") as url,
        chromium(Path(folder)) as browser,
    ):
        key = populate(client)
        film(Path(folder), drawn_figure())

        def signed_in(width, height, **options):
            size = {"width": width, "height": height}
            page = browser.new_page(base_url=url, viewport=size, permissions=["camera"], locale="en-GB", **options)
            page.goto("/")
            page.get_by_label("Your key").fill(key)
            page.keyboard.press("Enter")
            page.wait_for_url("**/people")
            return page

        yield signed_in


def shot(page):
    page.mouse.move(0, 0)
    return Image.open(io.BytesIO(page.screenshot())).convert("RGB")


def main(folder):
    with example_site() as signed_in:
        page = signed_in(1200, 760)
        pictures = {"people": shot(page)}
        page.get_by_role("link", name="Devices").click()
        pictures["devices"] = shot(page)
        page.goto("/c/staff/enrol")
        for label, text in {
            "staff number": "e1051",
            "Display name": "Kai Madeup",
            "consent": "Signed the form",
        }.items():
            page.get_by_label(label).fill(text)
        page.get_by_label("offices").check()
        page.get_by_role("button", name="Use the camera").click()
        page.get_by_role("button", name="Take a photo").click()
        page.evaluate("scrollTo(0, 0)")
        pictures["enrol"] = shot(page)

        phone, pictures["phone"] = signed_in(380, 720), Image.new("RGB", (1200, 720), "white")
        for place, link in enumerate(("People", "Chloé Specimen", "History")):
            with phone.expect_navigation():
                phone.get_by_role("link", name=link, exact=True).first.click()
            pictures["phone"].paste(shot(phone), (410 * place, 0))
    for name, picture in pictures.items():
        picture.quantize(256, Image.Quantize.MEDIANCUT, dither=Image.Dither.NONE).save(folder / f"console-{name}.png")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[2] / "docs/images")
