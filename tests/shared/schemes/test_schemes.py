import hashlib

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from veilmatch.cli import options
from veilmatch.shared import schemes
from veilmatch.shared.keys import Key
from veilmatch.shared.vectors import unit

KEY = Key(bytes(range(32)))
FROZEN = {
    "biohash": "36508715a7afb9696ca9e843d638bcca",
    "biohash+he": "36508715a7afb9696ca9e843d638bcca",
    "bloom": "ac21a11d90be5433e20fb40d8fc27649",
    "bloom-xor": "cc417d469784c47a916492d0b2d4489c",
    "iom-grp": "bd27e91f065c98c831ef01b4cd9553ec",
    "iom-urp": "933a42db53970197cc406cbe3b30b33c",
    "mlp-hash": "92f957ab30de8b9f009b2d985a9a6a16",
}
"""SHA-256 of the codes in 24 and in 200 dimensions. If one changes, stored templates stop matching."""


def fixed_vectors(dimension):
    return unit((np.arange(3 * dimension).reshape(3, dimension) ** 2 * 7919 % 1009) - 504.3)


def digest(name):
    codes = [schemes.named(name)(dimension).encode(fixed_vectors(dimension), KEY) for dimension in (24, 200)]
    return hashlib.sha256(np.hstack(codes).astype("<i8").tobytes()).hexdigest()[:32]


@pytest.mark.parametrize("name", [name for name, scheme in schemes.available().items() if scheme.keyed])
def test_frozen_vectors(name):
    assert digest(name) == FROZEN[name]


def test_the_help_names_every_scheme():
    assert set(options.SCHEMES.split(", ")) == set(schemes.available())


@pytest.mark.parametrize("name", schemes.available())
@pytest.mark.parametrize("dimension", [2, 33, 150])
def test_a_code_does_not_depend_on_its_batch_and_scores_follow_the_angle(name, dimension, rng):
    scheme, (face, other) = schemes.named(name)(dimension), np.linalg.qr(rng.normal(size=(dimension, 2)))[0].T
    vectors = np.array([np.cos(angle) * face + np.sin(angle) * other for angle in np.linspace(0, 1.4, 9)])
    codes = scheme.encode(vectors, KEY)
    assert codes.shape == (9, scheme.length)
    assert codes[3].tolist() == type(scheme)(dimension).encode(vectors[3:4], KEY)[0].tolist()
    if dimension > 2:
        scores = scheme.compare(codes[:1], codes)[0]
        assert scores[0] == pytest.approx(1, abs=0.01)
        assert scores[0] > scores[2] > scores[7]
        assert (scheme.encode(vectors, KEY.derive("other")) != codes).any() == scheme.keyed


def test_biohash_bits_differ_in_proportion_to_the_angle():
    scheme = schemes.named("biohash")(64, 8192)
    codes = scheme.encode(np.array([np.eye(64)[0], np.cos(1) * np.eye(64)[0] + np.sin(1) * np.eye(64)[1]]), KEY)
    assert (codes[0] != codes[1]).mean() == pytest.approx(1 / np.pi, abs=0.015)


def test_index_of_max_against_loops():
    vectors = fixed_vectors(120)
    grp, urp = (schemes.named(name)(120) for name in ("iom-grp", "iom-urp"))
    matrices, orders = KEY.draws().normals(300, 16, 120), KEY.draws().permutations(1200, 120).reshape(600, 2, 120)
    assert (np.sort(orders) == np.arange(120)).all()
    assert grp.encode(vectors, KEY).tolist() == [[np.argmax(matrix @ x) for matrix in matrices] for x in vectors]
    codes = urp.encode(vectors, KEY)
    assert codes.tolist() == [[np.argmax((x[a] * x[b])[:100]) for a, b in orders] for x in vectors]
    np.testing.assert_allclose(urp.compare(codes, codes), 1 - cdist(codes, codes, "hamming"), atol=1e-12)


@pytest.mark.parametrize("name", ["bloom", "bloom-xor"])
def test_bloom_filters_against_sets(name):
    scheme, vectors = schemes.named(name)(24), fixed_vectors(24)
    filters = []
    for bits in scheme.binarisation.apply(vectors) > 0:
        blocks = bits.reshape(-1, 4)[scheme.row_order(KEY)].reshape(-1, 4, 4)
        filters.append([{int(word @ [1, 2, 4, 8]) ^ scheme.offset(KEY) for word in block.T} for block in blocks])
    codes = scheme.encode(vectors, KEY)
    assert [[set(np.flatnonzero(block)) for block in code.reshape(-1, 16)] for code in codes] == filters
    distance = np.mean([len(a ^ b) / (len(a) + len(b)) for a, b in zip(filters[0], filters[1], strict=True)])
    assert scheme.compare(codes, codes)[0, 1] == pytest.approx(1 - distance)
