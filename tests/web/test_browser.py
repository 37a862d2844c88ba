import json
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image
from PIL.ImageFilter import GaussianBlur
from scipy import stats

from tests.web.vectors import parse
from veilmatch import Client, Extractor, UnusablePhotoError
from veilmatch.inputs.extractors.extractor import acquire, recipe_of
from veilmatch.shared.protocol import sealed
from veilmatch.shared.vectors import unit

FILES = {"/", "/kiosk.css", "/kiosk.js", "/settings.json", "/ort-wasm-simd-threaded.wasm"}


def scene(*placed):
    """A camera's frame, with each photo enlarged and centred at its own distance from the left."""
    frame = Image.new("RGB", (640, 480), (70, 70, 70))
    for photo, across in placed:
        frame.paste(Image.open(photo).resize((230, 280), Image.Resampling.BICUBIC), (across - 115, 90))
    return frame


def test_the_kiosk(kiosk, real_data, tmp_path):
    ann, ann_again, bob, bob_again, stranger = (
        real_data / f"orl/s00{each}.png" for each in ("30/01", "30/02", "05/01", "05/02", "38/01")
    )
    films = {"ann": ann, "ann-again": ann_again, "bob": bob_again, "stranger": stranger}
    frames = {name: scene((photo, 320)) for name, photo in films.items()}
    frames |= {"pair": scene((ann, 200), (bob, 440)), "aside": scene((ann, 465))}
    frames["blurred"] = frames["ann"].filter(GaussianBlur(6))
    for name, frame in frames.items():
        frame.save(tmp_path / f"{name}.mjpeg", "JPEG", quality=95)
    with Client.from_profile(kiosk.profile, model_dir=kiosk.models) as client:
        lobby = client.collection("lobby")
        lobby.enroll("Bob", bob)
        requests = kiosk.run("kiosk", films=tmp_path)
        assert [bool(lobby.verify("Ann <b>", photo)) for photo in (ann_again, stranger)] == [True, False]
        assert (client.collections(), lobby.group("members").members()) == (["lobby"], ["Ann <b>"])
        key = lobby._keys.key

    fetched = {each["url"].removeprefix(kiosk.url) for each in requests if each["method"] == "GET"}
    assert fetched <= FILES | {f"/{each.name}" for each in kiosk.models.iterdir()}
    pads = []
    for request in (each for each in requests if each["method"] != "GET"):
        url, body = urlsplit(request["url"]), json.loads(request["body"])
        assert (request["method"], url.hostname, url.query) == ("POST", "127.0.0.1", "")
        for sample in [*body.pop("samples", []), *filter(None, [body.pop("sample", None)])]:
            content = parse(sample.pop("sealed"))
            assert (sample, len(content.client_share), len(content.server_share)) == ({}, 688, 688)
            assert content.ByteSize() < 2 * 688 + 200
            share = sealed.pb.Share(terms=content.terms, sealed=content.client_share)
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(sealed.time, "time", lambda: 0)
                pads += sealed._open_share(share, key, "client", content.terms, 128).tolist()
        assert (set(body) <= {"purpose", "subject", "group", "nonce", "limit"}, len(json.dumps(body)) < 120) == (
            True,
            True,
        )
    assert len(pads) > 12 * 128
    assert (
        stats.kstest(np.array(pads) / sealed.SHARE_MODULUS, "uniform").pvalue > 1e-6
    )  # This is all that the gateway can read.


def both_ways(kiosk, photos):
    """Returns what Python and the browser make of each photo: an embedding and a quality, or why it is refused."""
    extractor, found = Extractor("onnx", model_dir=kiosk.models), kiosk.run("embed", photos=photos)
    assert found["digest"] == recipe_of(extractor).origin.digest.hex()

    def in_python(photo):
        try:
            acquired = acquire(extractor, photo)
        except UnusablePhotoError as error:
            return {"fault": str(error)}
        return {"embedding": acquired.vector, "quality": acquired.quality}

    return list(zip(map(in_python, photos), found["results"], strict=True))


@pytest.mark.parametrize("step", [31, pytest.param(1, marks=pytest.mark.thorough)])
def test_the_browser_embeds_and_judges_as_python_does(kiosk, real_data, tmp_path, step):
    photos = sorted(real_data.glob("orl/*/*.png"))[::step]
    face = Image.open(photos[0]).convert("RGB")
    masked, tinted = face.copy(), np.asarray(scene((photos[0], 300)).resize((1280, 960))) * [1, 0.8, 0.7]
    masked.paste((150, 190, 220), (15, 68, 77, 108))
    others = [
        Image.fromarray(tinted.astype(np.uint8)),
        masked,
        face.filter(GaussianBlur(2.2)),
        face.point(lambda v: v // 7),
    ]
    for number, each in enumerate(others):
        each.save(tmp_path / f"{number}.png")
    *pairs, large, mask, blur, dark = both_ways(kiosk, [*photos, *sorted(tmp_path.iterdir())])
    assert all(python == browser and "fault" in python for python, browser in (mask, blur, dark))

    def cosine(pair):
        return float(unit(pair[0]["embedding"]) @ unit(np.array(pair[1]["embedding"])))

    taken = [pair for pair in pairs if all("embedding" in each for each in pair)]
    cosines, disputed = list(map(cosine, taken)), sum(("fault" in a) != ("fault" in b) for a, b in pairs)
    print(f"{len(taken)} taken, {disputed} disputed: median cosine {np.median(cosines):.5f}, least {min(cosines):.4f}")
    assert min(np.median(cosines), cosine(large)) > 0.995
    assert (len(taken) > 0.9 * len(photos), disputed <= 0.01 * len(photos)) == (True, True)
    assert np.median([abs(python["quality"] - browser["quality"]) for python, browser in taken]) < 0.01
