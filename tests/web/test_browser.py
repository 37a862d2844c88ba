import base64
import subprocess

import numpy as np
import pytest
from PIL import Image
from PIL.ImageFilter import GaussianBlur

from benchmarks.spoiling import KINDS
from tests.browsers import chromium, scene
from tests.web.conftest import ROOT
from veilmatch import Extractor, UnusablePhotoError
from veilmatch.inputs.extractors.extractor import acquire, recipe_of
from veilmatch.shared.vectors import unit

EMBED_ALL = """async (photos) => {
  const { FaceModel, UnusablePhotoError } = await import("/capture.js");
  const model = await FaceModel.load((await (await fetch("settings.json")).json()).model);
  const results = [];
  for (const photo of photos) {
    const bitmap = await createImageBitmap(new Blob([Uint8Array.from(atob(photo), (each) => each.charCodeAt(0))]));
    const context = new OffscreenCanvas(bitmap.width, bitmap.height).getContext("2d");
    context.drawImage(bitmap, 0, 0);
    try {
      const { embedding, quality } = await model.embed(context.getImageData(0, 0, bitmap.width, bitmap.height));
      results.push({ embedding: [...embedding], quality });
    } catch (error) {
      if (!(error instanceof UnusablePhotoError)) throw error;
      results.push({ fault: error.message });
    }
  }
  return { digest: model.digest, results };
}"""


def in_the_browser(kiosk, photos, folder):
    command = ["node_modules/.bin/esbuild", "dist/capture/index.js", "--bundle", "--format=esm"]
    bundle = subprocess.run(command, cwd=ROOT / "web", capture_output=True, check=True).stdout
    with chromium(folder) as browser:
        page = browser.new_page()
        page.route("**/capture.js", lambda route: route.fulfill(body=bundle, content_type="text/javascript"))
        page.goto(f"{kiosk.url}/kiosk.css")
        return page.evaluate(EMBED_ALL, [base64.b64encode(each.read_bytes()).decode() for each in photos])


def both_ways(kiosk, photos, folder):
    """Returns what Python and the browser make of each photo: an embedding and a quality, or why it is refused."""
    extractor, found = Extractor("onnx", model_dir=kiosk.models), in_the_browser(kiosk, photos, folder)
    assert found["digest"] == recipe_of(extractor).origin.digest.hex()

    def in_python(photo):
        try:
            acquired = acquire(extractor, photo)
        except UnusablePhotoError as error:
            return {"fault": str(error)}
        return {"embedding": acquired.vector, "quality": acquired.quality}

    return list(zip(map(in_python, photos), found["results"], strict=True))


def test_the_browser_passes_over_bystanders_as_python_does(kiosk, real_data, tmp_path):
    main, other = (Image.open(real_data / f"orl/s000{n}/04.png") for n in (1, 2))
    for number, (size, blur) in enumerate([(1.6, 0), (0.8, 0), (1.6, 2.5)]):
        frame = Image.new("L", (480, 280), 70)
        frame.paste(main.resize((202, 246)), (20, 20))
        frame.paste(other.filter(GaussianBlur(blur)).resize((int(92 * size), int(112 * size))), (260, 30))
        frame.save(tmp_path / f"{number}.png")
    found = both_ways(kiosk, sorted(tmp_path.iterdir()), tmp_path)
    assert [["embedding" in each for each in pair] for pair in found] == [[False, False], [True, True], [True, True]]


@pytest.mark.parametrize("step", [31, pytest.param(1, marks=pytest.mark.thorough)])
def test_the_browser_embeds_and_judges_as_python_does(kiosk, real_data, tmp_path, step):
    photos = sorted(real_data.glob("orl/*/*.png"))[::step]
    face = Image.open(photos[0]).convert("RGB")
    tinted = np.asarray(scene((photos[0], 300)).resize((1280, 960))) * [1, 0.8, 0.7]
    masked = KINDS["mask with deep folds"](Image.open(photos[0]))
    others = [
        Image.fromarray(tinted.astype(np.uint8)),
        masked,
        face.filter(GaussianBlur(2.2)),
        face.point(lambda v: v // 7),
        KINDS["fisheye lens"](Image.open(photos[0])),
    ]
    for number, each in enumerate(others):
        each.save(tmp_path / f"{number}.png")
    *pairs, large, mask, blur, dark, bulged = both_ways(kiosk, [*photos, *sorted(tmp_path.iterdir())], tmp_path)
    assert all(python == browser and "fault" in python for python, browser in (mask, blur, dark, bulged))

    def cosine(pair):
        return float(unit(pair[0]["embedding"]) @ unit(np.array(pair[1]["embedding"])))

    taken = [pair for pair in pairs if all("embedding" in each for each in pair)]
    cosines, disputed = list(map(cosine, taken)), sum(("fault" in a) != ("fault" in b) for a, b in pairs)
    print(f"{len(taken)} taken, {disputed} disputed: median cosine {np.median(cosines):.5f}, least {min(cosines):.4f}")
    assert min(np.median(cosines), cosine(large)) > 0.995
    assert (len(taken) > 0.9 * len(photos), disputed <= 0.01 * len(photos)) == (True, True)
    assert np.median([abs(python["quality"] - browser["quality"]) for python, browser in taken]) < 0.01
