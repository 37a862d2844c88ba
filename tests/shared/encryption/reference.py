"""What the encryption is compared with: SEAL's own operations, and noise as exact integers."""

import math
from functools import cache

import numpy as np
from scipy import stats
from tenseal import sealapi

from veilmatch.shared.encryption import library, opening
from veilmatch.shared.encryption.formats import FRESH, PLAIN_MODULUS, PRIMES, SECRET_KEY, Shape, Suite
from veilmatch.shared.schemes.quantised import quantise
from veilmatch.shared.vectors import unit

MODULI = np.array(PRIMES[:2], object)[:, None]
UNLIKELY = 1e-6
"""A distribution is rejected below this p-value."""


@cache
def _generated(suite, generation):
    return opening.generate_keys(suite)


def keys(suite, generation=0):
    return _generated(suite, generation)


rotation_keys = cache(opening.SecretKey.rotation_keys)


def random_codes(layout, count, seed=0):
    """Returns the values of `count` codes: scaled vectors, or signs."""
    vectors = unit(np.random.default_rng(seed).normal(size=(count, layout.width)))
    return np.where(vectors > 0, 1, -1) if layout.signs else quantise(vectors)


def extremes(dimension, rng):
    spike = np.eye(1, dimension, dimension - 1)[0]
    return quantise(unit(np.array([np.ones(dimension), -np.ones(dimension), spike, rng.normal(size=dimension)])))


def is_uniform(values, bound=PLAIN_MODULUS):
    return stats.kstest(np.ravel(values % bound).astype(float) / bound, "uniform").pvalue > UNLIKELY


def is_even(values, bound):
    """Whether all whole numbers below the bound are equally frequent."""
    return stats.chisquare(np.bincount(np.ravel(values), minlength=bound)).pvalue > UNLIKELY


def load(suite, words):
    return library.engine(suite).load(words.tobytes(), Shape(*words.shape[:2]))


def dump(suite, native):
    engine, shape = library.engine(suite), Shape(native.size(), native.coeff_modulus_size())
    if not native.is_ntt_form():
        engine.evaluator.transform_to_ntt(native, native := engine.empty())
    return shape.view(engine.dump(native, shape))


def plaintext(suite, slots):
    library.engine(suite)._encoder.encode(
        (np.asarray(slots) % suite.plain_modulus).tolist(), plain := sealapi.Plaintext()
    )
    return plain


def encrypted_by_seal(secret, slots):
    engine = library.engine(secret.suite)
    generator(secret).create_public_key(public := sealapi.PublicKey())
    sealapi.Encryptor(engine._context, public).encrypt(plaintext(secret.suite, slots), native := engine.empty())
    return native


def generator(secret):
    engine = library.engine(secret.suite)
    return sealapi.KeyGenerator(engine._context, engine._secret_key(secret.coefficients))


def decrypted(secret, words):
    return secret.decrypt(words.tobytes(), Shape(*words.shape[:2]))


def budget(secret, words):
    return secret._decryptor.invariant_noise_budget(load(secret.suite, words))


def integers(polynomial):
    """Returns the centred coefficients of a polynomial in NTT form over one prime or two. SEAL undoes the NTT."""
    primes = len(polynomial)
    native, shape = load(Suite.BFV, np.array([polynomial, np.ones_like(polynomial)], np.uint64)), Shape(2, primes)
    residues = shape.view(library.engine(Suite.BFV).dump(native, shape))[0].astype(object)
    modulus = math.prod(PRIMES[:primes])
    factors = [modulus // prime * pow(modulus // prime, -1, prime) for prime in PRIMES[:primes]]
    return (sum(map(np.multiply, residues, factors)) + modulus // 2) % modulus - modulus // 2


def noise(secret, words):
    """Returns each coefficient's noise, on the scale at which decryption fails past half of the two primes' product."""
    primes, total = words.shape[1], 0
    key, moduli = SECRET_KEY.view(secret.coefficients)[0, :primes].astype(object), MODULI[:primes]
    for polynomial in words[::-1].astype(object):
        total = (total * key + polynomial) % moduli
    scale = 1 if secret.suite.is_bgv else secret.suite.plain_modulus
    return integers(total * scale % moduli) * math.prod(PRIMES[primes : FRESH.primes])


def bits(values):
    return math.log2(np.abs(values).max())


def with_noise(suite, words, amount):
    """Adds that much noise to the constant coefficient, which leaves the slots as they are."""
    noisy = words.astype(object)
    noisy[0] = (noisy[0] + amount * suite.noise_factor) % MODULI
    return noisy.astype(np.uint64)
