"""The check of each photo, on ORL with the real weights of a MobileFaceNet and of dlib."""

import re
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from PIL import Image, ImageOps

from benchmarks.spoiling import KINDS, blurred, turned
from veilmatch import Embeddings, Extractor, UnusablePhotoError
from veilmatch.inputs.extractors.base import Acquired
from veilmatch.inputs.extractors.extractor import model_of
from veilmatch.inputs.extractors.quality import defects, drawing
from veilmatch.inputs.extractors.quality.recognisability import BULGED, BY_CHANCE, Recognisability
from veilmatch.inputs.extractors.resuming import embed_to_file
from veilmatch.shared.progress import silent
from veilmatch.shared.vectors import unit

FRAME = drawing.Frame(112, 0.461, 0.315)
CROP = np.zeros((112, 112, 3), np.uint8)
PARTLY_CAUGHT = {"double exposure", "fisheye lens", "wide lens"}


@pytest.fixture(scope="module")
def extractors(real_data, dlib_models):
    return {
        "onnx": Extractor("onnx", model_dir=real_data / "models/onnx"),
        "dlib": Extractor("dlib", model_dir=dlib_models),
    }


@pytest.fixture(scope="module")
def people(real_data):
    """One photo of each of 40."""
    return [Image.open(path).copy() for path in sorted(real_data.glob("orl/*/04.png"))]


@pytest.fixture(scope="module")
def threshold(extractors, people):
    """The cosine that 1% of strangers' plain photos reach, with the ONNX model."""
    plain = usable(extractors["onnx"], people)
    assert len(plain) == len(people)
    return np.quantile(pairs(plain), 0.99)


def usable(extractor, photos):
    found = []
    for photo in photos:
        try:
            found.append(unit(extractor.embed(photo)))
        except UnusablePhotoError:
            continue
    return found


def refusals(extractor, photos):
    for photo in photos:
        try:
            extractor.embed(photo)
        except UnusablePhotoError as error:
            yield str(error)


def pairs(vectors):
    return np.array([left @ right for at, left in enumerate(vectors) for right in vectors[:at]])


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in PARTLY_CAUGHT])
def test_strangers_do_not_pass_with_spoiled_photos(kind, extractors, people, threshold):
    kept = usable(extractors["onnx"], map(KINDS[kind], people[::4]))
    assert (pairs(kept) >= threshold).sum() <= 0.03 * (10 * 9 / 2)


def test_far_fewer_strangers_pass_through_a_fisheye_lens(extractors, people, threshold):
    lifted = Extractor("onnx", model_dir=extractors["onnx"].model_dir, allow_poor_photos=True)
    photos = list(map(KINDS["fisheye lens"], people[::2]))
    without, checked = ((pairs(usable(each, photos)) >= threshold).sum() for each in (lifted, extractors["onnx"]))
    assert (without > 20 * 19 / 2 / 3, checked < without / 3) == (True, True)


def test_dlib_sees_a_bulge_in_some_fisheye_photos_and_in_no_plain_one(extractors, people):
    for photos, bulges in ((map(KINDS["fisheye lens"], people), True), (people, False)):
        assert any("the face bulges" in error for error in refusals(extractors["dlib"], photos)) == bulges


def test_a_smooth_face_in_flat_light_is_no_mask(extractors, people):
    flat = (Image.blend(photo, blurred(1.5)(photo), 0.6).point(lambda level: 70 + 0.6 * level) for photo in people[::4])
    assert len(usable(extractors["onnx"], flat)) >= 9


def test_without_the_check_they_do(real_data, people, threshold):
    lifted = Extractor("onnx", model_dir=real_data / "models/onnx", allow_poor_photos=True)
    kept = usable(lifted, map(KINDS["blurred by 3.5 pixels"], people[::5]))
    assert (len(kept), np.median(pairs(kept)) > threshold) == (8, True)


@pytest.mark.parametrize(
    ("kind", "advice"),
    [
        ("blurred by 2 pixels", "blurred or enlarged; hold still"),
        ("enlarged from 14 pixels", "blurred or enlarged.*move closer"),
        ("a tenth of the brightness", "too dark; add light"),
        ("washed out", "washed out"),
        ("overexposed", "overexposed; use less light"),
        ("noisy", "too noisy"),
        ("pleated mask", "take off any mask"),
        ("fisheye lens", "wide lens from close by; step back"),
        ("dark glasses", "blank, as if covered|dark glasses"),
    ],
)
def test_the_error_says_what_to_do(kind, advice, extractors, people):
    """The detector finds no face in some of these, and another defect can come first."""
    errors = filter(lambda error: "no face" not in error, refusals(extractors["onnx"], map(KINDS[kind], people)))
    assert sum(bool(re.search(advice, error)) for error in islice(errors, 4)) >= 3


@pytest.mark.parametrize(
    "kind", ["blurred by 2 pixels", "enlarged from 14 pixels", "a tenth of the brightness", "pleated mask"]
)
def test_dlib_is_checked_too(kind, extractors, people):
    assert not usable(extractors["dlib"], map(KINDS[kind], people[:1]))


@pytest.mark.parametrize(("name", "every"), [("onnx", 4), ("dlib", 40)])
def test_a_turned_photo_gives_the_upright_ones_embedding(name, every, extractors, people):
    for photo in people[::every]:
        upright = extractors[name].embed(photo)
        for degrees in (90, 180, 270):
            assert np.array_equal(extractors[name].embed(turned(degrees)(photo)), upright)


def test_a_turn_must_be_more_convincing_than_the_photo_as_it_lies(extractors, people, monkeypatch):
    """A broad smile can look more like the drawn face when it is upside down, and then just pass the check."""
    model, verdicts = model_of(extractors["onnx"]), [Acquired(np.array([1.0]), 0.3), Acquired(np.array([2.0]), 0.1)]
    likenesses = iter([0.15, 0.3, 0, 0])
    seen = model._sighting(people[0].convert("RGB"), 1)
    monkeypatch.setattr(model, "_sighting", lambda *_: replace(seen, likeness=next(likenesses)))
    monkeypatch.setattr(model, "_judged", lambda _: verdicts.pop(0))
    assert (extractors["onnx"].embed(people[0]), verdicts) == (1, [])


def test_a_sideways_photo_is_judged_and_its_faces_are_counted(extractors, people):
    two = Image.fromarray(np.hstack(people[:2]))
    for photo, message in ((two, "2 faces"), (KINDS["blurred by 2 pixels"](people[0]), "blurred")):
        with pytest.raises(UnusablePhotoError, match=message):
            extractors["onnx"].embed(turned(270)(photo))


def test_a_good_photo_is_embedded_as_the_release_did(extractors, people, monkeypatch):
    """dlib can align and embed in one call, which is what the release did."""
    model, pixels = model_of(extractors["dlib"]), people[0].convert("RGB").resize((138, 168))
    face = model.detect(np.asarray(pixels))[0]
    landmarks = []
    monkeypatch.setattr(
        model, "_landmarks", lambda *at, find=model._landmarks: landmarks.append(find(*at)) or landmarks[-1]
    )
    in_two_steps = model.describe(model.crop(np.asarray(pixels), face))
    assert np.array_equal(in_two_steps, model._embedder.compute_face_descriptor(np.asarray(pixels), landmarks[0]))


def test_the_model_alone_refuses_what_it_cannot_recognise(extractors, people, monkeypatch):
    monkeypatch.setattr(defects, "measures", lambda _: [])
    assert len(usable(extractors["onnx"], people[::5])) == 8
    for spoil in (KINDS["blurred by 3.5 pixels"], ImageOps.invert):
        assert len(usable(extractors["onnx"], map(spoil, people[::5]))) <= 1


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (0, 1e-3), (3, 1), (10, 50)])
def test_the_check_calibrates_itself_to_a_models_scale_and_mean(offset, scale, rng):
    """A synthetic model, whose unrecognisable pictures share half of their embedding. dlib's has such an offset."""
    common, nobody = unit(rng.normal(size=(2, 256)))

    def embedding(unrecognisable):
        own = unit(rng.normal(size=256))
        return scale * (offset * common + unit(own + unrecognisable * nobody))

    unrecognisable = True
    check = Recognisability(lambda _: embedding(unrecognisable), FRAME, BY_CHANCE, BULGED)
    for unrecognisable in (False, True):
        poor = [any(each.quality < 0 for each in check.measures(CROP, embedding(unrecognisable))) for _ in range(100)]
        assert np.mean(poor) == pytest.approx(float(unrecognisable), abs=0.02)


def test_a_model_whose_failures_are_not_alike_refuses_no_good_photo(rng):
    check = Recognisability(lambda _: rng.normal(size=256), FRAME, BY_CHANCE, BULGED)
    assert all(each.quality > 0 for _ in range(200) for each in check.measures(CROP, rng.normal(size=256)))


@pytest.mark.parametrize("level", [0, 128, 255])
def test_a_blank_patch_has_a_finite_and_negative_quality(level):
    qualities = [each.quality for each in defects.measures(np.full((64, 64), float(level)))]
    assert (np.isfinite(qualities).all(), min(qualities) < 0) == (True, True)


def test_a_file_of_the_release_opens_with_a_warning_and_is_judged_by_the_next_run(extractors, people, tmp_path):
    (tmp_path / "photos").mkdir()
    people[0].save(tmp_path / "photos/good.png")
    KINDS["blurred by 2 pixels"](people[1]).save(tmp_path / "photos/poor.png")
    lifted, out = (
        Extractor("onnx", model_dir=extractors["onnx"].model_dir, allow_poor_photos=True),
        tmp_path / "old.npz",
    )
    before = embed_to_file(tmp_path / "photos", out, lifted, 0, silent)
    with np.load(out) as arrays:
        old = {name: arrays[name] for name in arrays if name != "quality"}
    np.savez(out, **old)
    with pytest.warns(UserWarning, match="did not judge them"):
        assert len(Embeddings.read(out)) == 2
    after = embed_to_file(tmp_path / "photos", out, extractors["onnx"], 0, silent)
    assert (after.reused, len(after.failures)) == (0, 1)
    assert np.array_equal(after.vectors, before.vectors[:1])
