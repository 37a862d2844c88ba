"""Encrypting from a seed and concealing, against SEAL and exact integers."""

import os
import tempfile

import numpy as np
import pytest
from scipy import stats

from tests.shared.encryption import reference
from tests.shared.encryption.reference import MODULI, UNLIKELY, bits, decrypted, is_even, is_uniform, keys, noise
from veilmatch import InvalidInputError, Key
from veilmatch.shared.encryption import encrypting, library, opening, ring
from veilmatch.shared.encryption.encrypting import conceal, encrypt
from veilmatch.shared.encryption.formats import PLAIN_MODULUS, PRIMES, SLOTS, SUITES, Ciphertext, Shape, Suite

ZEROS = np.zeros(SLOTS, int)


@pytest.mark.parametrize("suite", SUITES)
def test_seal_decrypts_our_encryptions_which_have_no_more_noise_than_its_own(suite, rng):
    (public, secret), gains = keys(suite), []
    for slots in (rng.integers(PLAIN_MODULUS, size=SLOTS), ZEROS, ZEROS + PLAIN_MODULUS // 2, ZEROS - 1):
        ours = encrypt(public, slots, Key.generate())
        theirs = reference.dump(suite, reference.encrypted_by_seal(secret, slots))
        assert np.array_equal(decrypted(secret, ours), slots % PLAIN_MODULUS)
        gains.append(reference.budget(secret, ours) - reference.budget(secret, theirs))
        assert noise(secret, ours).astype(float).std() < 1.1 * noise(secret, theirs).astype(float).std()
    assert np.median(gains) >= 0  # A budget hangs on the largest coefficient, so SEAL's own can vary by a bit.


@pytest.mark.parametrize("suite", SUITES)
def test_an_encryption_is_made_of_its_seeds_samples(suite, monkeypatch):
    """The dropped prime times the ciphertext is pk·u, but for a small remainder. The errors vanish in that."""
    public, seed, added = keys(suite)[0], Key.generate(), []
    draws = seed.draws()
    u, *errors = encrypting.ternary(draws), encrypting.errors(draws), encrypting.errors(draws)
    sum_of = ring.sum_of
    monkeypatch.setattr(ring, "sum_of", lambda *given: added.extend(given[0]) or sum_of(*given))
    words = encrypt(public, ZEROS, seed).astype(object)
    transformed = ring.to_ntt((u % MODULI).astype(np.uint64)[None]).astype(object)
    for remainder in (words * PRIMES[2] - public.words[:, :2] * transformed) % MODULI:
        assert bits(reference.integers(remainder)) < np.log2(float(PRIMES[2] * (suite.noise_factor + 2))) + 0.01
    assert [(number, values.tolist(), factor) for number, values, factor in added if values.any()] == [
        (number, each.tolist(), suite.noise_factor) for number, each in enumerate(errors)
    ]


def test_a_seed_fixes_a_ciphertext_and_another_shares_nothing_with_it():
    public, seed = keys(Suite.BGV)[0], Key.generate()
    first, again, other = (encrypt(public, ZEROS, each) for each in (seed, seed, Key.generate()))
    assert np.array_equal(first, again)
    for difference in (first.astype(object) - other) % MODULI:
        assert is_uniform(reference.integers(difference), PRIMES[0] * PRIMES[1])


def test_ternary_samples_are_uniform_and_independent():
    draws = Key.generate().draws()
    samples = np.concatenate([encrypting.ternary(draws) for _ in range(30)]) + 1
    assert set(samples) == {0, 1, 2}
    assert is_even(samples.reshape(-1, 3) @ [9, 3, 1], 27)


def test_errors_are_seals_centred_binomial():
    draws = Key.generate().draws()
    samples = np.concatenate([encrypting.errors(draws) for _ in range(100)])
    expected = np.diff([0, *stats.binom.cdf(np.arange(-12, 12) + 21, 42, 0.5), 1]) * len(samples)
    assert stats.chisquare(np.bincount(samples.clip(-12, 12) + 12), expected).pvalue > UNLIKELY
    assert stats.pearsonr(samples[1:], samples[:-1]).pvalue > UNLIKELY
    assert np.abs(samples).max() <= 21


def concealed(public, words, mask, monkeypatch):
    """Returns the result, and what it was while both primes were still there."""
    before, drop_prime = [], ring.drop_prime

    def recording(suite, total, addend):
        before.append(ring.add(total, ring.to_ntt(addend)))
        return drop_prime(suite, total, addend)

    with monkeypatch.context() as patch:
        patch.setattr(ring, "drop_prime", recording)
        return Shape(len(words), 1).view(conceal(public, words, mask)), before[0]


@pytest.mark.parametrize("suite", Suite)
def test_the_flood_is_uniform_in_all_of_its_bits_and_leaves_the_slots_readable(suite, monkeypatch, rng):
    (public, secret), mask = keys(suite), rng.integers(suite.plain_modulus, size=SLOTS)
    result, before = concealed(public, np.zeros((2, 2, SLOTS), np.uint64), mask, monkeypatch)
    assert np.array_equal(decrypted(secret, result), mask)
    assert 1 <= reference.budget(secret, result) <= 2
    flood, span = noise(secret, before) // suite.plain_modulus, 2 ** (118 - suite.plain_modulus.bit_length())
    assert stats.kstest((flood / span).astype(float), "uniform", (-0.5, 1)).pvalue > UNLIKELY
    for shift in range(0, span.bit_length() - 8, 4):
        assert is_even((flood >> shift & 15).astype(int), 16), shift


@pytest.mark.parametrize("suite", SUITES)
@pytest.mark.parametrize("polynomials", [2, 3])
def test_concealing_adds_a_fresh_encryption_of_zero_to_each_pair_of_polynomials(suite, polynomials, monkeypatch):
    """Without its error, the last polynomial divided by the public key's would be ternary, and so give all away."""
    public, nothing = keys(suite)[0], np.zeros((polynomials, 2, SLOTS), np.uint64)
    first, second = (concealed(public, nothing, ZEROS, monkeypatch)[1].astype(object) for _ in range(2))
    inverse = np.array([pow(each, -1, PRIMES[0]) for each in public.words[1, 0].tolist()], object)
    assert is_uniform(reference.integers(first[-1, :1] * inverse % PRIMES[0]), PRIMES[0])
    for polynomial in (*first, *(first - second) % MODULI):
        assert is_uniform(reference.integers(polynomial), PRIMES[0] * PRIMES[1])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda good: good[:-8], "truncated"),
        (lambda good: b"", "truncated"),
        (lambda good: good + b"\0", "oversized"),
        (lambda good: PRIMES[0].to_bytes(8, "little") + good[8:], "not below its modulus"),
        (lambda good: good[: len(good) // 2] + bytes(len(good) // 2), "hides nothing"),
    ],
)
def test_malformed_bytes_never_reach_seal(change, cause):
    public, secret = keys(Suite.BGV)
    good = encrypt(public, ZEROS, Key.generate())
    with pytest.raises(InvalidInputError, match=cause):
        Ciphertext(public.suite, public.key_id, change(good.tobytes()))
    with pytest.raises(InvalidInputError, match=cause):
        secret.decrypt(change(conceal(public, good, ZEROS)), Shape(2, 1))


def test_it_works_without_memfd(monkeypatch, tmp_path):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    public, secret = opening.generate_keys(Suite.BGV)
    assert set(decrypted(secret, encrypt(public, ZEROS + 7, Key.generate()))) == {7}
    assert not list(tmp_path.iterdir())


def test_a_system_without_dev_fd_is_told_so(monkeypatch):
    monkeypatch.setattr(library.Path, "is_dir", lambda path: False)
    with pytest.raises(InvalidInputError, match="WSL"):
        library.Engine(Suite.BGV)
