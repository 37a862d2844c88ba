"""Which faces count, on ORL with the real weights of a MobileFaceNet."""

import numpy as np
import pytest
from PIL import Image
from PIL.ImageFilter import GaussianBlur

from veilmatch import Extractor, UnusablePhotoError
from veilmatch.inputs.extractors.extractor import model_of
from veilmatch.inputs.extractors.quality import defects
from veilmatch.shared.vectors import unit

Y, X = np.indices((112, 92))
CLOTHS = {
    "dark": 40 + 10 * np.sin(Y / 2.5),
    "twill": 170 + 25 * np.sin((X + Y) / 2),
    "printed": 130 + 70 * np.sign(np.sin(X / 3 + 2 * np.sin(Y / 4))),
}


@pytest.fixture(scope="module")
def extractor(real_data):
    return Extractor("onnx", model_dir=real_data / "models/onnx")


@pytest.fixture(scope="module")
def people(real_data):
    return [Image.open(path).copy() for path in sorted(real_data.glob("orl/*/04.png"))[::8]]


@pytest.mark.parametrize("cloth", CLOTHS)
def test_masks_that_the_pixels_do_not_betray_are_refused(cloth, extractor, people, monkeypatch):
    monkeypatch.setattr(defects, "measures", lambda _: [])
    mask = (np.hypot((X - 46) / 37, (Y - 88) / 27) < 1) & (64 + abs(X - 46) / 5 < Y)
    for photo in people:
        with pytest.raises(UnusablePhotoError, match="take off any mask"):
            extractor.embed(np.where(mask, CLOTHS[cloth], photo).astype(np.uint8))


@pytest.mark.parametrize(
    ("size", "blur", "counts"), [(2, 0, True), (1.6, 0, True), (0.8, 0, False), (1.6, 2.5, False), (2.3, 2.5, False)]
)
def test_a_far_smaller_or_blurred_face_is_a_bystanders(size, blur, counts, extractor, people):
    scene = Image.new("RGB", (480, 300), (70, 70, 70))
    scene.paste(people[0].resize((202, 246)), (20, 20))
    alone = unit(extractor.embed(scene))
    scene.paste(people[1].filter(GaussianBlur(blur)).resize((int(92 * size), int(112 * size))), (260, 30))
    assert len(model_of(extractor).detect(np.asarray(scene))) == 2
    if counts:
        with pytest.raises(UnusablePhotoError, match="2 faces"):
            extractor.embed(scene)
    else:
        assert unit(extractor.embed(scene)) @ alone > 0.98
