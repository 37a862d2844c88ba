import hashlib
import hmac

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

from veilmatch import InvalidInputError
from veilmatch.shared import packing
from veilmatch.shared.errors import ON_THE_WIRE, Reason
from veilmatch.shared.keys import Draws, Key
from veilmatch.shared.projection import Projection
from veilmatch.shared.schemes.quantised import quantise
from veilmatch.shared.vectors import Preprocessing, as_rows, unit
from veilmatch.v1 import common_pb2

KEY = Key(bytes(range(32)))


@given(arrays(float, st.integers(2, 8192), elements=st.floats(-1e300, 1e300)).filter(np.any))
def test_any_vector_is_quantised_to_the_right_length(vector):
    direction = unit(vector[None])
    code = quantise(direction)[0]
    assert abs(code @ code / 250**2 - 1) <= 0.005
    assert np.abs(code - 250 * direction[0]).max() <= 1


def test_quantising_barely_moves_a_cosine(rng):
    vectors = unit(rng.normal(size=(200, 512)))
    codes = quantise(vectors)
    assert np.std(codes @ codes.T / 250**2 - vectors @ vectors.T) < 0.002


def test_derivation_is_hkdf_as_the_contract_frames_it():
    info = b"\0\0\0\x0cveilmatch/v1" + b"\0\0\0\x07subject" + b"\0\0\0\x02ab" + b"\0\0\0\x0212"
    extracted = hmac.digest(bytes(32), KEY.secret, hashlib.sha256)
    assert KEY.derive("subject", b"ab", 12).secret == hmac.digest(extracted, info + b"\x01", hashlib.sha256)
    assert KEY.derive("subject", "a", "b") != KEY.derive("subject", "ab")


def test_words_past_the_last_whole_multiple_are_skipped():
    words = iter([2**64 - 1, 2**64 - 2, 4])
    draws = Draws(lambda count: b"".join(next(words).to_bytes(8, "little") for _ in range(count // 8)))
    assert draws.integers(3, 2).tolist() == [2, 1]


def test_normals_are_normal():
    assert stats.kstest(KEY.draws().normals(50_000), "norm").pvalue > 0.01


@pytest.mark.parametrize("rows", [1, 30])
def test_a_projection_stacks_orthonormal_bases(rows, rng):
    projection = Projection(KEY.draws(), 20, 50)
    directions, vectors = projection.apply(np.eye(20)), rng.normal(size=(rows, 20))
    for basis in np.split(directions, [20, 40], axis=1):
        np.testing.assert_allclose(basis.T @ basis, np.eye(basis.shape[1]), atol=1e-12)
    np.testing.assert_allclose(projection.apply(vectors), vectors @ directions, atol=1e-12)
    np.testing.assert_allclose(projection.transpose(vectors @ directions), vectors @ directions @ directions.T)


def test_a_basis_is_uniform_over_the_orthogonal_group():
    ours = np.array([Projection(KEY.derive("trial", n).draws(), 4, 4).apply(np.eye(4)) for n in range(1500)])
    reference = stats.ortho_group.rvs(4, 1500, random_state=0)
    for statistic in (lambda q: q[:, 0, 0], lambda q: q[:, 3, 3], lambda q: q[:, 1, 2], lambda q: q.trace(0, 1, 2)):
        assert stats.ks_2samp(statistic(ours), statistic(reference)).pvalue > 0.001
    assert abs(np.linalg.det(ours).mean()) < 0.1


@given(st.integers(2, 5000), st.integers(1, 200))
def test_symbols_survive_packing(alphabet, length):
    symbols = np.random.default_rng(length).integers(alphabet, size=length)
    assert packing.unpack(packing.pack(symbols, alphabet), alphabet, length).tolist() == symbols.tolist()


def test_packing_is_most_significant_first_and_checked():
    assert packing.pack(np.array([4, 1, 3]), 5) == bytes([0b100_001_01, 0b1_0000000])
    with pytest.raises(InvalidInputError, match="outside its alphabet"):
        packing.unpack(b"\xff\xff", 5, 3)
    with pytest.raises(InvalidInputError, match="takes 2 bytes"):
        packing.unpack(b"\0", 5, 3)


@pytest.mark.parametrize(
    ("sample", "cause"),
    [
        ([1, np.nan], "NaN"),
        ([[1, 2], [np.inf, 1]], "embedding 2 .* infinity"),
        ([0, 0], "zero vector"),
        ([[1, 2], [1]], "rows of one length"),
        (["a", "b"], "real numbers"),
        (None, "real numbers"),
        ([1j, 2], "real numbers"),
        (np.ones((2, 2, 2)), "shape"),
        ([], "shape"),
    ],
)
def test_unusable_samples_are_named(sample, cause):
    with pytest.raises(InvalidInputError, match=cause):
        as_rows(sample)


def test_whitening_evens_out_variances(rng):
    cohort = rng.normal(size=(4000, 16)) * np.linspace(1, 3, 16) + 2
    variances = np.linalg.eigvalsh(np.cov(Preprocessing.whitening(cohort).apply(cohort).T))
    assert variances.max() / variances.min() < 1.8


def test_every_reason_is_in_the_contract():
    in_contract = {value.name.removeprefix("ERROR_REASON_") for value in common_pb2.ErrorReason.DESCRIPTOR.values}
    assert set(Reason) == set(ON_THE_WIRE) == in_contract - {"UNSPECIFIED"}
