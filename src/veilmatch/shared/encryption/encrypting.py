"""Encryption under the key holder's public key.

A ciphertext is made from a seed so that it can be checked, or from fresh randomness to conceal another.
"""

from dataclasses import dataclass

import numpy as np

from veilmatch.shared.arrays import Integers, Words
from veilmatch.shared.encryption import ring
from veilmatch.shared.encryption.formats import PRIMES, SLOTS, PublicKey, Suite
from veilmatch.shared.keys import Draws, Key

_FLOOD_BITS = 118
"""The flood spans this many bits of the modulus's 120, which leaves 2 bits of the noise budget."""
_COIN_FLIPS = 21


def encrypt(key: PublicKey, slots: Integers, seed: Key) -> Words:
    """Encrypts the slots with randomness that the seed fixes.

    Use a seed only once: the difference of two ciphertexts from one seed would not be encrypted.
    """
    suite, draws, total = key.suite, seed.draws(), np.zeros((2, len(PRIMES), SLOTS), np.uint64)
    ring.multiply_add(ternary(draws), key.words, total)
    noise = [(number, errors(draws), suite.noise_factor) for number in range(2)]
    _, coefficients, factor = ring.message(suite, slots)
    return ring.drop_prime(suite, total, ring.sum_of([*noise, (0, coefficients, factor * PRIMES[-1])], 2, len(PRIMES)))


@dataclass(frozen=True, eq=False, repr=False)
class Cover:
    """A cover hides a ciphertext that goes to the key holder, which then learns only the slots plus the mask.

    The key holder knows the randomness of probes. So fresh encryptions of zero hide each polynomial but the first, and
    a flood hides the noise. A prime is dropped only after that. None of it depends on what is concealed.
    """

    suite: Suite
    mask: Integers
    in_ntt_form: Words
    in_coefficients: Words

    def conceal(self, ciphertext: Words) -> bytes:
        """Returns the ciphertext under this cover, which must never be used for another."""
        own = ring.to_ntt(ciphertext) if self.suite is Suite.OLD_BFV else ciphertext  # It was stored as coefficients.
        return ring.drop_prime(self.suite, ring.add(own, self.in_ntt_form), self.in_coefficients).tobytes()


def cover(key: PublicKey, polynomials: int, mask: Integers) -> Cover:
    suite, draws, total = key.suite, Key.generate().draws(), np.zeros((polynomials, 2, SLOTS), np.uint64)
    terms = [ring.message(suite, mask), *_flood(suite, draws)]
    for first in range(len(total) - 1):
        ring.multiply_add(ternary(draws), key.words, total[first:])
        terms += [(number, errors(draws), suite.noise_factor) for number in (first, first + 1)]
    return Cover(suite, mask, total, ring.sum_of(terms, polynomials, 2))


def conceal(key: PublicKey, ciphertext: Words, mask: Integers) -> bytes:
    return cover(key, len(ciphertext), mask).conceal(ciphertext)


def ternary(draws: Draws) -> Integers:
    return draws.integers(3, SLOTS) - 1


def errors(draws: Draws) -> Integers:
    """Draws noise from SEAL's centred binomial distribution, whose standard deviation is 3.24."""
    words, flips = draws.words(SLOTS), np.uint64(2**_COIN_FLIPS - 1)
    heads, tails = np.bitwise_count(words & flips), np.bitwise_count(words >> np.uint64(_COIN_FLIPS) & flips)
    return np.asarray(heads, np.int64) - tails


def _flood(suite: Suite, draws: Draws) -> list[ring.Term]:
    """Draws uniform noise, in two halves that each fit a word."""
    half = (_FLOOD_BITS - suite.plain_modulus.bit_length()) // 2
    low, high = draws.words(2 * SLOTS).view(np.int64).reshape(2, SLOTS) >> 64 - half
    return [(0, low, suite.noise_factor), (0, high, suite.noise_factor << half)]
