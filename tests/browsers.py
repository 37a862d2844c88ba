"""Chromium, with a picture of the test's choice in front of its camera."""

import shutil
from contextlib import contextmanager

import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=60_000)


@contextmanager
def chromium(folder, *options):
    """Its camera shows whatever `film` last put into `folder` before the camera was opened."""
    program = shutil.which("chromium") or pytest.skip("put chromium on the PATH, to test the pages")
    film(folder, scene())
    camera = ["--use-fake-device-for-media-stream", f"--use-file-for-fake-video-capture={folder}/camera.mjpeg"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=["--disable-gpu", "--disable-quic", *camera, *options]
        )


def film(folder, *frames):
    with (folder / "next.mjpeg").open("wb") as file:
        for frame in frames:
            frame.save(file, "JPEG", quality=95)
    (folder / "next.mjpeg").replace(folder / "camera.mjpeg")  # A camera that is still closing keeps its own file.


def scene(*placed):
    """A camera's frame, with each photo enlarged and centred at its own distance from the left."""
    frame = Image.new("RGB", (640, 480), (70, 70, 70))
    for photo, across in placed:
        frame.paste(Image.open(photo).resize((230, 280), Image.Resampling.BICUBIC), (across - 115, 90))
    return frame


def tab_to(page, target):
    """Moves the focus to `target` by keyboard alone."""
    target.wait_for()
    for _ in range(80):
        if target.evaluate("element => element === document.activeElement"):
            return
        page.keyboard.press("Tab")
    raise AssertionError(f"Tab does not reach {target}")
