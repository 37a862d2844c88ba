"""The ONNX path, with small models that the tests build, a stand-in for YuNet, and a stand-in for the hub."""

import hashlib
import os
import subprocess
import sys
from dataclasses import replace
from functools import partial

import cv2
import huggingface_hub
import numpy as np
import pytest
from PIL import Image, ImageDraw

import veilmatch
from tests.photos import save_model
from veilmatch import InvalidInputError, ModelError, UnusablePhotoError
from veilmatch.inputs.extractors import model_files
from veilmatch.inputs.extractors.arcface import LANDMARKS, Embedder, align
from veilmatch.inputs.extractors.extractor import model_of
from veilmatch.inputs.extractors.onnx_settings import OnnxSettings
from veilmatch.shared.vectors import unit

Extractor = partial(veilmatch.Extractor, allow_poor_photos=True)
"""Five discs are no face to the quality check."""
COLOURS = np.array([(250, 0, 0), (0, 250, 0), (0, 0, 250), (250, 250, 0), (0, 250, 250)])


def drawn(scale=1.0, degrees=0.0, shift=(0, 0), size=(112, 112)):
    """A 'face' of five coloured discs at ArcFace's landmarks, and where those have gone."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    points = scale * LANDMARKS @ np.array([[cos, sin], [-sin, cos]]) + shift
    image = Image.new("RGB", (4 * size[0], 4 * size[1]))
    for point, colour in zip(points, COLOURS.tolist(), strict=True):
        ImageDraw.Draw(image).circle(tuple(4 * point + 1.5), 32 * scale, tuple(colour))
    return image.reduce(4), points


def discs(pixels):
    near = [np.abs(pixels - colour).max(axis=2) < 110 for colour in COLOURS]
    return np.array([np.argwhere(each).mean(axis=0)[::-1] for each in near]) if all(map(np.any, near)) else None


class DiscDetector:
    """Answers as OpenCV's YuNet does before suppression: from BGR, several rows for one face."""

    def setInputSize(self, size):  # noqa: N802
        self.size = size

    def detect(self, bgr):
        assert bgr.shape[1::-1] == self.size
        if (points := discs(bgr[:, :, ::-1])) is None:
            return 1, None
        points = points[[*np.argsort(points[:2, 0]), 2, *3 + np.argsort(points[3:, 0])]]
        width = 2.3 * np.hypot(*points[0] - points[1])
        corner = points.mean(axis=0) - width / 2
        return 1, np.array([[*corner + off, width, width, *(points + off).ravel(), 0.9] for off in (-1.5, 1.5)])


@pytest.fixture
def hub(tmp_path, monkeypatch, rng):
    """Holds stand-ins for both of sface's files, whose hashes take the place of the real ones."""
    folder, fetched = save_model(tmp_path / "hub", rng.normal(size=(3 * 112**2, 128))), []
    (folder / "model.onnx").rename(folder / model_files.SFACE.name)
    (folder / model_files.YUNET.name).write_bytes(b"a detector")
    for constant in ("YUNET", "SFACE"):
        file = getattr(model_files, constant)
        digest = hashlib.sha256((folder / file.name).read_bytes()).hexdigest()
        monkeypatch.setattr(model_files, constant, replace(file, sha256=digest))

    def download(repository, name, revision, token):
        assert (len(revision), token) == (40, False)
        if not (folder / name).exists():
            raise OSError("403")
        fetched.append((repository, name))
        return str(folder / name)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(
        huggingface_hub,
        "try_to_load_from_cache",
        lambda *key, revision: str(folder / key[1]) if key in fetched else None,
    )
    monkeypatch.setattr(cv2, "FaceDetectorYN", type("Factory", (), {"create": lambda *_, **__: DiscDetector()}))
    return folder, fetched


@pytest.mark.parametrize(("side", "kept"), [(640, True), (641, False)])
def test_a_detector_that_holds_large_buffers_is_not_kept(hub, monkeypatch, side, kept):
    model, used = model_of(Extractor("sface")), []
    monkeypatch.setattr(DiscDetector, "detect", lambda self, _: (used.append(self), None))
    for _ in range(2):
        model.detect(np.zeros((side, 100, 3), np.uint8))
    assert (used[0] is used[1]) == kept


@pytest.mark.parametrize("size", [112, 160])
def test_alignment_puts_the_landmarks_where_arcface_has_them(size):
    image, points = drawn(1.3, 25, (90, 10), (260, 220))
    assert np.abs(discs(align(np.asarray(image), points, size)) - LANDMARKS * size / 112).max() < 0.5


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("channels", ["RGB", "bgr"])
def test_the_model_is_fed_as_its_settings_say(channels, channels_last, tmp_path, rng):
    settings = f'channels = "{channels}"\nmean = [10, 20, 30]\nscale = [2, 4, 8]'
    save_model(tmp_path, np.eye(768), size=16, channels_last=channels_last, settings=settings)
    crop = rng.integers(0, 256, (16, 16, 3), np.uint8)
    fed = Embedder(tmp_path / "model.onnx", OnnxSettings.load(tmp_path)).embed(crop)
    planes = fed.reshape(16, 16, 3).transpose(2, 0, 1) if channels_last else fed.reshape(3, 16, 16)
    for plane, letter, mean, scale in zip(planes, channels.upper(), (10, 20, 30), (2, 4, 8), strict=True):
        assert np.allclose(plane * scale + mean, crop[:, :, "RGB".index(letter)])


@pytest.mark.parametrize(
    "framing", [(1, 0, (0, 0), (112, 112)), (1.2, -20, (200, 150), (500, 400)), (9, 15, (500, 0), (1_600, 1_300))]
)
def test_from_a_photo_in_any_framing_to_the_aligned_crops_embedding(framing, hub, tmp_path, rng):
    weights = rng.normal(size=(3 * 112**2, 64))
    folder = save_model(tmp_path / "own", weights, settings='channels = "RGB"\nmean = 0\nscale = 1')
    expected = np.asarray(drawn()[0]).transpose(2, 0, 1).ravel() @ weights
    assert unit(Extractor("onnx", model_dir=folder).embed(drawn(*framing)[0])) @ unit(expected) > 0.97


def test_sface_is_fetched_once_and_gets_plain_rgb(hub):
    folder, fetched = hub
    settings = OnnxSettings(model="", channels="RGB", mean=0, scale=1)
    expected = Embedder(folder / model_files.SFACE.name, settings).embed(np.asarray(drawn()[0]))
    for _ in range(2):
        assert unit(Extractor().embed(drawn()[0])) @ unit(expected) > 0.97
    assert [repository for repository, _ in fetched] == ["opencv/face_detection_yunet", "opencv/face_recognition_sface"]


def test_a_file_that_the_release_fetched_is_not_fetched_again(hub, monkeypatch):
    folder, fetched = hub
    monkeypatch.setattr(
        huggingface_hub,
        "try_to_load_from_cache",
        lambda _, name, revision: str(folder / name) if revision == "main" else None,
    )
    assert Extractor().embed(drawn()[0]).shape == (128,)
    assert not fetched


def test_telemetry_is_off_before_any_library_is_imported(real_data, tmp_path):
    """With it on, ONNX Runtime stores a device id under the home folder."""
    script = """
import os, sys, veilmatch
seen = dict()
sys.addaudithook(lambda event, of: event == "import" and seen.setdefault(of[0], dict(os.environ)))
veilmatch.Extractor("onnx", model_dir=sys.argv[1]).embed(sys.argv[2])
assert seen["onnxruntime"]["ORT_DISABLE_TELEMETRY"] == seen["onnxruntime"]["HF_HUB_DISABLE_TELEMETRY"] == "1"
assert not {"pillow_heif", "huggingface_hub"} & set(seen)
"""
    command = [sys.executable, "-c", script, real_data / "models/onnx", real_data / "orl/s0001/01.png"]
    subprocess.run(command, env={"HOME": str(tmp_path), "PATH": os.environ["PATH"]}, check=True)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("weight", "message"), [(np.nan, "NaN"), (0, "only zeros"), (1, "the same embedding")])
def test_a_model_that_tells_nothing_apart_is_refused(weight, message, hub, tmp_path):
    save_model(tmp_path, np.full((768, 8), weight), size=16, settings='channels = "RGB"\nmean = 0\nscale = 1')
    with pytest.raises(ModelError, match=message):
        Extractor("onnx", model_dir=tmp_path).embed(drawn()[0])


def test_a_model_dir_spares_the_download(hub, monkeypatch):
    monkeypatch.setenv("VEILMATCH_MODEL_DIR", str(hub[0]))
    assert Extractor().embed(drawn()[0]).shape == (128,)
    assert not hub[1]


def test_a_model_that_is_damaged_or_cannot_be_had_says_which_file_to_put_where(hub, tmp_path):
    file = hub[0] / model_files.SFACE.name
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(ModelError, match=f"{file.name} is damaged or is another model"):
        Extractor().embed(drawn()[0])
    file.unlink()
    hub[1].clear()
    with pytest.raises(ModelError, match=f"{file.name} could not.*face_recognition_sface.*in {tmp_path}") as caught:
        Extractor(model_dir=tmp_path).embed(drawn()[0])
    assert isinstance(caught.value, InvalidInputError)
    assert not isinstance(caught.value, UnusablePhotoError)
    with pytest.raises(ModelError, match=r"shape_predictor_5_face_landmarks.dat is missing.*--model-dir"):
        Extractor("dlib").embed(drawn()[0])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("size = 16", "size = 32", "takes one colour image of 32 × 32"),
        ("model.onnx", "other.onnx", "there is no .*other.onnx"),
        ("model.onnx", "onnx.toml", "not an ONNX model"),
        ("scale = 127.5", "scale = 0", "scale"),
        ("mean = 127.5", "", "mean: Field required"),
        ('"RGB"', "RGB", "onnx.toml is not valid"),
    ],
)
def test_faulty_settings(old, new, message, tmp_path):
    file = save_model(tmp_path, np.ones((768, 8)), size=16) / "onnx.toml"
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(ModelError, match=message):
        Extractor("onnx", model_dir=tmp_path).embed(drawn()[0])


def test_a_collection_refuses_other_weights_and_other_settings(deployment, client, name, hub, tmp_path, rng):
    weights, settings = rng.normal(size=(768, 32)), 'channels = "RGB"\nmean = 0\nscale = 1\nthreshold = 0.4'

    def connected(folder, weights, settings):
        save_model(tmp_path / folder, weights, size=16, external=True, settings=settings)
        return client.from_profile(deployment.profile, model_dir=tmp_path / folder, allow_poor_photos=True)

    with connected("first", weights, settings) as first:
        staff = first.create_collection(name, extractor="onnx")
        assert (staff.dimension, staff.threshold, staff.extractor) == (32, 0.4, "onnx")
        staff.enroll("ann", drawn()[0])
    with connected("same", weights, settings.replace("0.4", "0.5")) as same:
        assert same.collection(name).verify("ann", drawn()[0])
    for folder, *model in (("retrained", -weights, settings), ("bgr", weights, settings.replace("RGB", "BGR"))):
        with connected(folder, *model) as other, pytest.raises(ModelError, match=f"{folder} holds onnx"):
            other.collection(name).verify("ann", drawn()[0])


@pytest.mark.parametrize(
    ("extractor", "module", "user", "package"),
    [
        ("sface", "cv2", "arcface", r"veilmatch\[faces\]"),
        ("wld", "PIL", "decoding", "faces"),
        ("dlib", "dlib", "dlib_resnet", "dlib-bin"),
    ],
)
def test_a_missing_library_says_what_to_install(extractor, module, user, package, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(sys.modules, f"veilmatch.inputs.extractors.{user}", raising=False)
    with pytest.raises(ModelError, match=f"pip install .*{package}"):
        Extractor(extractor).embed(np.zeros((60, 60), np.uint8))
