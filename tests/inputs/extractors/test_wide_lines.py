"""All fingers here are synthetic."""

import numpy as np
import pytest
from PIL import Image

from tests.photos import finger
from veilmatch import Extractor, UnusablePhotoError
from veilmatch.evaluation.auditing import inversion, run
from veilmatch.evaluation.auditing.plan import Plan
from veilmatch.evaluation.dataset import Dataset
from veilmatch.inputs.extractors.extractor import recipe_of
from veilmatch.inputs.extractors.wide_lines import finger_mask, wide_lines
from veilmatch.shared import schemes
from veilmatch.shared.keys import Key
from veilmatch.shared.vectors import unit


@pytest.fixture(scope="module")
def veins():
    """Of a size that is just past what a ciphertext holds."""
    wld = Extractor("wld")
    return np.array([[wld.embed(finger(person, sample, (504, 288))) for sample in range(2)] for person in range(9)])


def test_the_detector_is_the_count_of_its_definition(rng):
    grey = rng.integers(100, 108, (24, 30)).astype(float)
    disc = [(y, x) for y in range(-5, 6) for x in range(-5, 6) if x * x + y * y <= 25]
    counts = [[sum(grey[r + y, c + x] <= grey[r, c] + 1 for y, x in disc) for c in range(5, 25)] for r in range(5, 19)]
    assert {41, 42} <= set(np.ravel(counts))
    assert np.array_equal(wide_lines(grey)[5:-5, 5:-5], np.array(counts) <= 41)


def test_the_mask_is_the_finger_or_all_of_a_cropped_image():
    grey = np.asarray(finger(0, 0, (161, 91)), float)
    mask = finger_mask(grey)
    assert not mask[grey < 50].any()
    assert mask[grey > 50].mean() > 0.9
    assert finger_mask(grey[20:70]).all()


@pytest.mark.parametrize("name", ["biohash", "mlp-hash", "bloom", "iom-grp", "iom-urp"])
def test_hashed_schemes_tell_fingers_apart(name, veins):
    assert veins.shape[2] == 120 * 69
    centred, scheme, key = unit(veins - veins.mean(axis=(0, 1))), schemes.named(name)(veins.shape[2]), Key(bytes(32))
    codes = scheme.encode(centred.reshape(18, -1), key)
    assert np.array_equal(scheme.compare(codes[::2], codes[1::2]).argmax(axis=1), range(9))


def test_the_audit_inverts_a_narrowed_mlp_hash(veins):
    vectors, scheme, key = (
        unit(veins[:, 0] - veins.mean(axis=(0, 1))),
        schemes.named("mlp-hash")(120 * 69),
        Key(bytes(32)),
    )
    guesses = inversion.reconstruct(scheme, scheme.encode(vectors, key), key)
    assert np.array_equal((guesses @ vectors.T).argmax(axis=1), range(9))


@pytest.mark.thorough
def test_the_audit_leaves_out_by_default_what_cannot_take_veins(veins, tmp_path, monkeypatch, short_practice):
    np.savez(tmp_path / "veins.npz", embeddings=veins)
    two = {name: schemes.named(name) for name in ("he", "bloom-xor")}
    monkeypatch.setattr(schemes, "available", lambda: two)
    found = run.audit(Dataset.load(tmp_path / "veins.npz", None, 4, 2, 0), Plan(known_attacks=False))
    assert [each.name for each in found.schemes] == ["unprotected", "bloom-xor"]
    assert any("Not audited: he takes at most 8,192" in note for note in found.notes)


def test_aligning_finds_a_finger_that_was_shifted_and_tilted():
    def first_ranks(name):
        extractor, place = Extractor(name), {"fillcolor": 15, "resample": Image.Resampling.BILINEAR}
        enrolled = [extractor.embed(finger(person, 0, (320, 240))) for person in range(8)]
        moved = [finger(person, 1, (320, 240)).rotate(3, translate=(0, 20), **place) for person in range(8)]
        scores = unit(np.array(list(map(extractor.embed, moved)))) @ unit(np.array(enrolled)).T
        return (scores.argmax(axis=1) == np.arange(8)).sum()

    assert first_ranks("wld-aligned") == 8
    assert first_ranks("wld") <= 4


def test_aligning_gives_its_stated_dimension_at_any_size_and_needs_both_edges():
    aligned, whole = Extractor("wld-aligned"), finger(0, 0)
    small, large = aligned.embed(finger(0, 0, (200, 120))), aligned.embed(whole)
    assert len(small) == len(large) == recipe_of(aligned).dimension
    assert unit(small) @ unit(large) > 0.9
    for image in (
        whole.crop((0, 80, 672, 300)),
        whole.rotate(90, expand=True),
        Image.new("L", (320, 240), 90),
        whole.resize((9, 1)),
    ):
        with pytest.raises(UnusablePhotoError, match="edges"):
            aligned.embed(image)


def test_images_that_cannot_be_used():
    for shape, message in (
        ((380, 672), "no veins"),
        ((30, 672), "at least 50 a side"),
        ((900, 900), "at most 568,889"),
    ):
        with pytest.raises(UnusablePhotoError, match=message):
            Extractor("wld").embed(np.full(shape, 100, np.uint8))
