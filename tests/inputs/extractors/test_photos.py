import base64
import io
import struct
import sys
import threading
import warnings
import zlib
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageFile

from tests.photos import FORMS, RESIZED
from veilmatch import Extractor, ModelError, UnusablePhotoError
from veilmatch.inputs.extractors.base import Effort
from veilmatch.inputs.extractors.decoding import decode
from veilmatch.inputs.extractors.extractor import model_of
from veilmatch.inputs.extractors.reader import PhotoReader
from veilmatch.inputs.extractors.recipes import Dlib
from veilmatch.shared.vectors import unit


@pytest.fixture(scope="module")
def dlib(dlib_models):
    return Extractor("dlib", model_dir=dlib_models)


@pytest.fixture(scope="module")
def faces(real_data):
    return [Image.open(real_data / f"orl/s000{person}/01.png").copy() for person in (1, 2)]


@pytest.fixture(scope="module")
def plain(dlib, faces):
    return [unit(dlib.embed(face)) for face in faces]


def scene(*placed):
    frame = Image.new("L", (600, 300), "grey")
    for face, scale, left in placed:
        frame.paste(face.resize((round(face.width * scale), round(face.height * scale))), (left, 20))
    return frame


@pytest.mark.parametrize("form", FORMS)
def test_each_form_decodes_to_the_same_upright_pixels(form, tmp_path):
    y, x = np.mgrid[:60, :40]
    picture = Image.fromarray((255 - 2 * y - 3 * x).astype(np.uint8))
    FORMS[form](picture, tmp_path / form)
    for photo in (tmp_path / form, (tmp_path / form).read_bytes()):
        assert np.abs(np.asarray(decode(photo), float) - np.asarray(picture)[:, :, None]).max() <= 12


@pytest.mark.parametrize("form", FORMS | RESIZED)
def test_each_form_gives_the_plain_photos_embedding(form, dlib, faces, plain, tmp_path):
    (FORMS | RESIZED)[form](faces[0], tmp_path / form)
    embedding = unit(dlib.embed(tmp_path / form))
    assert embedding @ plain[0] >= 0.98 > embedding @ plain[1]


def test_a_face_that_reaches_past_the_frame(dlib, faces, plain):
    assert unit(dlib.embed(faces[0].crop((10, 32, 82, 108)).resize((1_440, 1_520)))) @ plain[0] >= 0.98


def test_arrays_of_every_usual_kind(rng):
    pixels = rng.integers(0, 256, (20, 30, 3), np.uint8)
    opaque = np.dstack([pixels, np.full((20, 30), 255, np.uint8)])
    for array in (pixels, opaque, pixels / 255, pixels.astype(float), pixels.astype(np.uint16) * 257, pixels.tolist()):
        assert np.array_equal(decode(array), pixels)
    assert np.array_equal(np.asarray(decode(pixels[:, :, :1]))[:, :, 2], pixels[:, :, 0])


def test_no_face_several_and_one_too_small_each_have_a_message(dlib, faces):
    for photo, message in (
        (scene(), "no face was found"),
        (Image.new("L", (1, 900)), "no face was found"),
        (scene((faces[0], 1, 20), (faces[1], 1.5, 300)), "2 faces.*--largest-face"),
        (scene((faces[0], 0.35, 20)), r"too small: \d\d pixels across, where 40"),
    ):
        with pytest.raises(UnusablePhotoError, match=message):
            dlib.embed(photo)


def test_the_largest_face_is_taken_on_request(dlib_models, faces, plain):
    largest = Extractor("dlib", model_dir=dlib_models, largest_face=True)
    assert unit(largest.embed(scene((faces[0], 1, 20), (faces[1], 2, 300)))) @ plain[1] >= 0.98
    assert unit(largest.embed(scene((faces[0], 2, 20), (faces[1], 1, 300)))) @ plain[0] >= 0.98


@pytest.mark.parametrize("side", [9_000, 10_000, 60_000])
def test_a_photo_past_the_limit_is_refused_before_it_is_decoded(side, monkeypatch, recwarn):
    warnings.resetwarnings()  # A program's own filters come first.
    file = io.BytesIO()
    Image.new("L", (1, 1)).save(file, "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + file.getvalue()[24:29]
    claimed = file.getvalue()[:12] + header + struct.pack(">I", zlib.crc32(header)) + file.getvalue()[33:]
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda _: pytest.fail("it was decoded"))
    with pytest.raises(UnusablePhotoError, match="limit is 80 megapixels"):
        decode(claimed)
    assert not recwarn


@pytest.mark.parametrize("form", ["grey.jpg", "alpha.png", "plain.heic", "plain.webp", "plain.pgm", "plain.bmp"])
def test_a_file_cut_short_is_refused(form, tmp_path, rng):
    FORMS[form](Image.fromarray(rng.integers(0, 256, (64, 64), np.uint8)), tmp_path / form)
    whole = (tmp_path / form).read_bytes()
    with pytest.raises(UnusablePhotoError, match=r"damaged|not an image"):
        decode(whole[: len(whole) // 2])


def test_with_little_effort_only_a_jpeg_of_one_scan_may_be_large_and_is_decoded_smaller():
    def saved(side, kind, mode="RGB", **options):
        Image.new(mode, (side, side), "grey").save(file := io.BytesIO(), kind, **options)
        return file.getvalue()

    plain = (saved(100, "PNG"), saved(160, "JPEG"), saved(160, "JPEG", "L"), saved(320, "JPEG", "CMYK"))
    assert [decode(each, 100**2).width for each in plain] == [100, 80, 80, 80]
    start, scan = saved(160, "JPEG").split(b"\xff\xda\x00\x0c\x03")
    by_component = start + b"\xff\xda\x00\x08\x01" + scan[:2] + scan[6:]
    for large in (saved(101, "PNG"), saved(160, "JPEG", progressive=True), by_component):
        with pytest.raises(UnusablePhotoError, match="scale it down"):
            decode(large, 100**2)


def test_a_frame_without_a_face_is_searched_in_few_pixels_and_a_blank_one_in_none(dlib_models, rng, monkeypatch):
    def searched(frame, effort):
        seen.clear()
        with pytest.raises(UnusablePhotoError, match="no face"):
            PhotoReader(dlib_models, effort=effort).extractor("dlib").embed(frame)
        return sum(seen) / 1e6

    seen, model = [], model_of(Extractor("dlib", model_dir=dlib_models))
    monkeypatch.setattr(model, "detect", lambda pixels: seen.append(pixels[:, :, 0].size) or [])
    monkeypatch.setattr(Dlib, "load", lambda _: model)
    corridor = Image.fromarray(rng.integers(0, 256, (9, 16), np.uint8)).resize((1_920, 1_080))
    assert searched(Image.new("L", corridor.size, 90), Effort()) == 0
    assert 0 < searched(corridor, Effort(searched_side=1_280)) < 2.5 < searched(corridor, Effort()) < 8


def test_a_slow_photo_holds_up_no_other(dlib, faces, plain):
    class Slow(io.BytesIO):
        def read(self):
            begun.set()
            assert done.wait(300)
            return b""

    begun, done = threading.Event(), threading.Event()
    with ThreadPoolExecutor(3) as threads:
        slow = threads.submit(dlib.embed, Slow())
        assert begun.wait(30)
        found = list(threads.map(dlib.embed, faces * 2, timeout=200))
        done.set()
    assert (np.allclose(list(map(unit, found)), plain * 2), "not an image" in str(slow.exception())) == (True, True)


def test_open_files_and_data_urls(rng, tmp_path):
    pixels = rng.integers(0, 256, (20, 30, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    content = (tmp_path / "a.png").read_bytes()
    url, read_before = "data:image/png;base64," + base64.b64encode(content).decode(), io.BytesIO(content)
    read_before.read()
    with (tmp_path / "a.png").open("rb") as file:
        for photo in (
            file,
            read_before,
            SimpleNamespace(read=lambda: content),
            SimpleNamespace(read=None, file=io.BytesIO(content)),
            url,
            url.encode(),
            url.replace("+", " ").rstrip("="),
            url.replace("+", "%2B").replace("data:", " DATA:") + "\n",
        ):
            assert np.array_equal(decode(photo), pixels)
    with (tmp_path / "a.png").open() as text:
        for photo in (file, text):
            with pytest.raises(UnusablePhotoError, match="mode 'rb'"):
                decode(photo)


def test_heic_alone_needs_its_library(tmp_path, monkeypatch):
    for form in ("plain.heic", "plain.webp"):
        FORMS[form](Image.new("RGB", (64, 64)), tmp_path / form)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    assert decode(tmp_path / "plain.webp").size == (64, 64)
    with pytest.raises(ModelError, match=r"pillow_heif.*pip install"):
        decode(tmp_path / "plain.heic")


def test_what_is_no_photo(tmp_path):
    (tmp_path / "empty.jpg").touch()
    for photo, message in (
        (tmp_path / "empty.jpg", "is empty"),
        (tmp_path / "absent.jpg", "no such file"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not an image"),
        (np.zeros((3, 20, 20)), "height × width"),
        (np.full((20, 20, 3), -1.0), "before normalising"),
        (np.full((20, 20, 3), np.nan), "before normalising"),
    ):
        with pytest.raises(UnusablePhotoError, match=message):
            decode(photo)
