"""Arithmetic on ciphertexts that needs no secret key.

A ciphertext is an array ordered by polynomial, prime and slot. It is in NTT form in both suites, so a product of two
polynomials is one multiplication for each coefficient.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import accumulate

import numpy as np

from veilmatch.shared.arrays import Integers, Words
from veilmatch.shared.encryption import kernel
from veilmatch.shared.encryption.formats import PRIMES, ROTATION_KEYS, ROTATION_STEPS, SLOTS, Suite
from veilmatch.shared.encryption.lanes import MOST_ROTATIONS

Term = tuple[int, Integers, int]
"""A term is added to a ciphertext. It has the number of a polynomial, small coefficients, and a factor for them."""
_REVERSED = np.arange(SLOTS).reshape([2] * (SLOTS.bit_length() - 1)).T.ravel()
"""Each index with its bits in reverse order."""
_INTERLEAVED_AT_ONCE = 4


def _powers(base: int, modulus: int, count: int) -> list[int]:
    return list(accumulate(range(count - 1), lambda power, _: power * base % modulus, initial=1))


def _factors(values: Iterable[int], modulus: int) -> Words:
    return np.array([(each, (each << 64) // modulus) for each in values], np.uint64)


@cache
def _factor(value: int, modulus: int) -> Words:
    return np.asarray(_factors([value % modulus], modulus)[0])


@cache
def _roots(prime: int) -> tuple[Words, Words]:
    """Returns the roots of unity as SEAL chooses and orders them, and their inverses."""
    candidates = (pow(each, prime // (2 * SLOTS), prime) for each in range(2, prime))
    primitive = next(each for each in candidates if pow(each, SLOTS, prime) != 1)
    root = min(_powers(primitive, prime, 2 * SLOTS)[1::2])
    roots, inverses = (_powers(each, prime, SLOTS) for each in (root, pow(root, -1, prime)))
    inverses[0] = pow(SLOTS, -1, prime)
    return _factors(roots, prime)[_REVERSED], _factors(inverses, prime)[_REVERSED]


_ROOTS, _INVERSE_ROOTS = map(np.array, zip(*map(_roots, PRIMES), strict=True))
_PRIMES = np.array(PRIMES, np.uint64)
_ROW = np.array(_powers(3, 2 * SLOTS, SLOTS // 2))
_SLOT_AT = np.argsort(_REVERSED[np.concatenate([_ROW, 2 * SLOTS - _ROW]) // 2])
"""The slot that SEAL's batch encoder puts at each place of the plain modulus's NTT."""
_ROTATED_FROM = [_REVERSED[(2 * _REVERSED + 1) * _ROW[step] % (2 * SLOTS) // 2] for step in ROTATION_STEPS]


def encode(suite: Suite, slots: Integers, factor: int = 1) -> Integers:
    """Returns the centred coefficients of the polynomial whose slots these are, times `factor`.

    Each slot must be smaller than the plain modulus, and may be negative.
    """
    modulus, values = suite.plain_modulus, np.zeros(SLOTS, np.uint64)
    kernel.add_multiple(np.asarray(slots, np.int64).take(_SLOT_AT), _factor(factor, modulus), modulus, values)
    kernel.inverse(values, _roots(modulus)[1], modulus)
    signed = values.view(np.int64)
    return np.asarray(signed - modulus * (signed > modulus // 2))


def message(suite: Suite, slots: Integers) -> Term:
    """Returns what adds these slots to a ciphertext of two primes. For BFV that is q m / t, rounded, modulo q."""
    if suite.is_bgv:
        return 0, encode(suite, slots), 1
    modulus = PRIMES[0] * PRIMES[1]
    return 0, encode(suite, slots, modulus), -pow(suite.plain_modulus, -1, modulus)


def add(left: Words, right: Words) -> Words:
    """Adds modulo each prime. Subtracting the prime from a smaller sum wraps round, so the minimum is the residue."""
    total = left + right
    np.minimum(total, total - _PRIMES[: total.shape[-2], None], out=total)
    return total


def add_slots(suite: Suite, ciphertext: Words, slots: Integers) -> Words:
    total = ciphertext.copy()
    total[0] = add(total[0], to_ntt(sum_of([message(suite, slots)], 1, 2))[0])
    return total


def to_ntt(coefficients: Words) -> Words:
    transformed = coefficients.copy()
    for polynomial in transformed:
        for at, values in enumerate(polynomial):
            kernel.forward(values, _ROOTS[at], PRIMES[at])
    return transformed


def multiply_add(small: Integers, pair: Words, total: Words) -> None:
    """Adds `small` times each of two polynomials to the first two of `total`, modulo as many primes as that has."""
    kernel.multiply_add(small, _as_compiled(pair), _ROOTS, _PRIMES, total)


def drop_prime(suite: Suite, ciphertext: Words, addend: Words | None = None) -> Words:
    """Adds `addend`, which comes from `sum_of` and is overwritten, and divides by the last prime. BFV rounds.

    BGV first takes away a multiple of the plain modulus that lets the prime divide. SEAL takes the least positive one,
    and this takes the one nearest to zero, which leaves less noise.
    """
    polynomials, last = len(ciphertext), ciphertext.shape[1] - 1
    dropped, plain = PRIMES[last], suite.noise_factor
    addend = np.zeros_like(ciphertext) if addend is None else addend
    if not suite.is_bgv:
        addend = add(addend, np.full_like(addend, dropped // 2))
    out = np.empty((polynomials, last, SLOTS), np.uint64)
    kernel.drop_prime(ciphertext, addend, _ROOTS, _INVERSE_ROOTS, _PRIMES, plain, _division_factors(last, plain), out)
    return out


def rotations(suite: Suite, keys: bytes, probe: Words, step: int, count: int) -> list[Words]:
    """Returns the probe rotated to the left by 0, 1, … `count` − 1 times `step` slots, which is a power of 4.

    Each comes from an earlier one by a single rotation. They form a tree, so none carries the noise of more than 12.
    """
    parts, found = ROTATION_KEYS.view(keys).reshape(len(ROTATION_STEPS), 2, 2, len(PRIMES), SLOTS), {0: probe}
    for offset in range(step, count * step, step):
        digit = ((offset & -offset).bit_length() - 1) // 2
        moved = found[offset - ROTATION_STEPS[digit]].take(_ROTATED_FROM[digit], axis=2)
        total = np.zeros((2, len(PRIMES), SLOTS), np.uint64)
        kernel.switch_key(moved[1], parts[digit], _ROOTS, _INVERSE_ROOTS, _PRIMES, total)
        found[offset] = drop_prime(suite, total)
        found[offset][0] = add(found[offset][0], moved[0])
    return list(found.values())


def interleaved(ciphertexts: Sequence[Words]) -> Words:
    """Orders the coefficients by prime, slot, ciphertext and polynomial, which is how they are multiplied."""
    out = np.empty((2, SLOTS, len(ciphertexts), 2), np.uint64)
    for first in range(0, len(ciphertexts), _INTERLEAVED_AT_ONCE):
        kernel.interleave(np.array(ciphertexts[first : first + _INTERLEAVED_AT_ONCE]), first, out)
    return out


def products(probe: Words, blocks: Sequence[Words]) -> list[Words]:
    """Returns, for each BGV block, the sum of its ciphertexts' products with the probe's. All are `interleaved`."""
    assert probe.shape[2] <= MOST_ROTATIONS
    assert all(each.shape == probe.shape == (2, SLOTS, probe.shape[2], 2) for each in blocks)
    out, probe = np.empty((len(blocks), 3, 2, SLOTS), np.uint64), _as_compiled(probe)
    for first in range(0, len(blocks), kernel.AT_ONCE):
        some = (*map(_as_compiled, blocks[first : first + kernel.AT_ONCE]), *[probe] * kernel.AT_ONCE)
        kernel.accumulate(probe, some[: kernel.AT_ONCE], _PRIMES, out[first : first + kernel.AT_ONCE])
    return list(out)


def sum_of(terms: Iterable[Term], polynomials: int, primes: int) -> Words:
    """Returns the sum of the terms as coefficients, and not in NTT form."""
    total = np.zeros((polynomials, primes, SLOTS), np.uint64)
    for number, values, factor in terms:
        for at, prime in enumerate(PRIMES[:primes]):
            kernel.add_multiple(values, _factor(factor, prime), prime, total[number, at])
    return total


@cache
def _division_factors(last: int, plain: int) -> Words:
    inverses = [_factor(pow(PRIMES[last], -1, prime), prime) for prime in PRIMES[:last]]
    return np.array([*inverses, _factor(-pow(PRIMES[last], -1, plain), plain)])


def _as_compiled(array: Words) -> Words:
    """Returns an aligned, read-only view, which is the one type of array that the loops were compiled for.

    An array that Dask has carried may be read-only or not aligned, and Numba takes each kind for another type.
    """
    view = np.require(array, requirements=["C", "A"]).view()
    view.flags.writeable = False
    return view
