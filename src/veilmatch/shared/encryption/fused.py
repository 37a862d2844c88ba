"""BGV's public arithmetic as compiled loops over plain arrays, which release the GIL. No key ever comes here.

Each function gives the very bits that SEAL would. A BGV ciphertext is in NTT form, so a sum of products is a
multiply-accumulate on each coefficient, modulo each prime. Importing this module compiles the loops, or loads them from
Numba's cache, so no query waits for the compiler. That cache follows this file alone, so the loops take their moduli as
arguments.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from veilmatch.shared.arrays import Integers, Words
from veilmatch.shared.encryption.formats import PLAIN_MODULUS, PRIMES, SLOTS

AT_ONCE = 4
"""Blocks that are multiplied in one pass over the probe."""
_TILE = 256
"""Slots of the probe that stay in the processor's cache while those blocks go by."""
_WORD, _ZERO, _ONE = numba.uint64, np.uint64(0), np.uint64(1)
_FACTOR = numba.types.UniTuple(_WORD, 2)


def _compiled(*arguments: Any) -> Callable[[Any], Any]:
    def compile_now(function: Any) -> Any:
        try:
            return numba.njit(arguments, nogil=True, cache=True)(function)
        except (RuntimeError, OSError):  # There is nowhere to write a cache, so each start takes a few seconds more.
            return numba.njit(arguments, nogil=True)(function)

    return compile_now


def _array(dimensions: int, *, written: bool = False) -> Any:
    return numba.types.Array(_WORD, dimensions, "C", readonly=not written)


@intrinsic  # type: ignore[untyped-decorator]
def _multiply_add(_: Any, a: Any, b: Any, low: Any, high: Any) -> Any:
    """a × b + (low, high), in 128 bits."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide, narrow = ir.IntType(128), ir.IntType(64)
        a, b, low, high = (builder.zext(each, wide) for each in arguments)
        total = builder.add(builder.mul(a, b), builder.or_(low, builder.shl(high, wide(64))))
        halves = builder.trunc(total, narrow), builder.trunc(builder.lshr(total, wide(64)), narrow)
        return context.make_tuple(builder, signature.return_type, halves)

    return numba.types.UniTuple(_WORD, 2)(_WORD, _WORD, _WORD, _WORD), generate


@numba.njit(inline="always")  # type: ignore[untyped-decorator]
def _below(value: Any, bound: Any) -> Any:
    """For a value below twice the bound. If it is below the bound already, the difference wraps and is larger."""
    return min(value, value - bound)


@numba.njit(inline="always")  # type: ignore[untyped-decorator]
def _reduce(low: Any, high: Any, prime: Any) -> Any:
    """128 bits modulo a prime that is less than 2^18 below 2^60. What lies above 2^60 is worth that gap each."""
    sixty, four = np.uint64(60), np.uint64(4)
    gap, bits = (_ONE << sixty) - prime, (_ONE << sixty) - _ONE
    low, high = _multiply_add(high, gap << four, low, _ZERO)
    return _below((low & bits) + ((high << four) | (low >> sixty)) * gap, prime)


@numba.njit(inline="always")  # type: ignore[untyped-decorator]
def _times(value: Any, factor: Any, quotient: Any, prime: Any) -> Any:
    """Shoup's product, below twice the prime. `quotient` is factor × 2^64 / prime, rounded down."""
    return value * factor - _multiply_add(value, quotient, _ZERO, _ZERO)[1] * prime


@numba.njit(inline="always")  # type: ignore[untyped-decorator]
def _scaled(value: Any, factor: Any, prime: Any) -> Any:
    """The same, below the prime, for a factor that has its quotient beside it."""
    return _below(_times(value, factor[0], factor[1], prime), prime)


@_compiled(_array(4), numba.types.UniTuple(_array(4), AT_ONCE), _array(1), _array(4, written=True))
def _accumulate(probe: Any, blocks: Any, primes: Any, out: Any) -> None:
    """Karatsuba's three products are summed unreduced. Each is below 2^122, so 64 of them fit into 128 bits."""
    width = np.uint64(2 * probe.shape[2])
    for at, prime in enumerate(primes):
        for start in range(0, probe.shape[1], _TILE):
            for number in range(len(out)):
                ours, theirs = probe[at].ravel(), blocks[number][at].ravel()
                for slot in range(np.uint64(start), np.uint64(start + _TILE)):
                    first = last = both = (_ZERO, _ZERO)
                    for word in range(slot * width, slot * width + width, _ONE + _ONE):
                        a, b, c, d = ours[word], ours[word + _ONE], theirs[word], theirs[word + _ONE]
                        first = _multiply_add(a, c, first[0], first[1])
                        last = _multiply_add(b, d, last[0], last[1])
                        both = _multiply_add(a + b, c + d, both[0], both[1])
                    low, high = _reduce(first[0], first[1], prime), _reduce(last[0], last[1], prime)
                    middle = _below(_reduce(both[0], both[1], prime) + prime - _below(low + high, prime), prime)
                    out[number, 0, at, slot], out[number, 1, at, slot], out[number, 2, at, slot] = low, middle, high


@_compiled(_array(1, written=True), _array(2), _WORD)
def _forward(values: Any, roots: Any, prime: Any) -> None:
    """The negacyclic NTT with Harvey's butterflies, which let values grow to four times the prime."""
    twice, groups, gap = prime + prime, _ONE, np.uint64(len(values)) >> _ONE
    while gap:
        for group in range(groups):
            root, quotient, start = roots[groups + group, 0], roots[groups + group, 1], group * (gap + gap)
            for at in range(start, start + gap):
                left, right = _below(values[at], twice), _times(values[at + gap], root, quotient, prime)
                values[at], values[at + gap] = left + right, left + twice - right
        groups, gap = groups << _ONE, gap >> _ONE
    for at in range(len(values)):
        values[at] = _below(_below(values[at], twice), prime)


@_compiled(_array(1, written=True), _array(2), _WORD)
def _inverse(values: Any, roots: Any, prime: Any) -> None:
    """Undoes `_forward`, given the inverse roots. The first of those is the inverse of the length."""
    twice, groups, gap = prime + prime, np.uint64(len(values)) >> _ONE, _ONE
    while groups:
        for group in range(groups):
            root, quotient, start = roots[groups + group, 0], roots[groups + group, 1], group * (gap + gap)
            for at in range(start, start + gap):
                left, right = values[at], values[at + gap]
                values[at] = _below(left + right, twice)
                values[at + gap] = _times(left + twice - right, root, quotient, prime)
        groups, gap = groups >> _ONE, gap << _ONE
    for at in range(len(values)):
        values[at] = _scaled(values[at], roots[0], prime)


@_compiled(_array(1), _FACTOR, _WORD, _array(1, written=True))
def _add_multiple(values: Any, factor: Any, prime: Any, total: Any) -> None:
    for at in range(len(values)):
        total[at] = _below(total[at] + _scaled(values[at], factor, prime), prime)


@_compiled(_array(3), _array(2), _array(2), _array(1), numba.types.UniTuple(_FACTOR, 3), _array(3, written=True))
def _drop(ciphertext: Any, dropped_roots: Any, kept_roots: Any, moduli: Any, factors: Any, out: Any) -> None:
    kept, dropped, plain = moduli
    to_quotient, minus_inverse, inverse = factors
    for number in range(len(out)):
        target = out[number, 0]
        for at in range(len(target)):
            target[at] = ciphertext[number, 1, at]
        _inverse(target, dropped_roots, dropped)
        for at in range(len(target)):
            quotient = _scaled(target[at], to_quotient, plain)
            target[at] = _below(_scaled(target[at], minus_inverse, kept) + kept - quotient, kept)
        _forward(target, kept_roots, kept)
        _add_multiple(ciphertext[number, 0], inverse, kept, target)


class _Field(NamedTuple):
    """A prime with its roots of unity, as SEAL chooses and orders them. Each root has its quotient beside it."""

    prime: int
    roots: Words
    inverse_roots: Words

    def forward(self, values: Words) -> Words:
        _forward(values, self.roots, self.prime)
        return values

    def inverse(self, values: Words) -> Words:
        _inverse(values, self.inverse_roots, self.prime)
        return values

    def times(self, values: Words, factor: int, *, plus: Words | None = None) -> Words:
        """The values may have any 64 bits. `plus` is written to."""
        total = np.zeros(SLOTS, np.uint64) if plus is None else plus
        _add_multiple(values, self.factor(factor), self.prime, total)
        return total

    def factor(self, value: int) -> tuple[np.uint64, np.uint64]:
        return np.uint64(value % self.prime), np.uint64((value % self.prime << 64) // self.prime)


def _powers(base: int, modulus: int, count: int) -> list[int]:
    return list(accumulate(range(count - 1), lambda power, _: power * base % modulus, initial=1))


_REVERSED = np.arange(SLOTS).reshape([2] * (SLOTS.bit_length() - 1)).T.ravel()
"""Each index with its bits in reverse order."""


def _field(prime: int) -> _Field:
    candidates = (pow(each, prime // (2 * SLOTS), prime) for each in range(2, prime))
    primitive = next(each for each in candidates if pow(each, SLOTS, prime) != 1)
    root = min(_powers(primitive, prime, 2 * SLOTS)[1::2])
    roots, inverses = (_powers(each, prime, SLOTS) for each in (root, pow(root, -1, prime)))
    inverses[0] = pow(SLOTS, -1, prime)
    tables = (np.array([(each, (each << 64) // prime) for each in table], np.uint64) for table in (roots, inverses))
    return _Field(prime, *(table[_REVERSED] for table in tables))


_KEPT, _DROPPED, _PLAIN = _field(PRIMES[0]), _field(PRIMES[1]), _field(PLAIN_MODULUS)
_MODULI = np.array([*PRIMES[:2], PLAIN_MODULUS], np.uint64)
_ROW = np.array(_powers(3, 2 * SLOTS, SLOTS // 2))
_SLOT_AT = np.argsort(_REVERSED[np.concatenate([_ROW, 2 * SLOTS - _ROW]) // 2])
"""The slot that SEAL's batch encoder puts at each place of the plain modulus's NTT."""
_CORRECTION = pow(_DROPPED.prime, -1, PLAIN_MODULUS)
"""Dropping a prime multiplies the plaintext by this, which SEAL undoes on decrypting."""
_INVERSE = pow(_DROPPED.prime, -1, _KEPT.prime)
_DROPPING = _PLAIN.factor(-_CORRECTION), _KEPT.factor(-_INVERSE), _KEPT.factor(_INVERSE)


def inner_products(probe: Words, blocks: Sequence[Words]) -> Words:
    """For each of up to `AT_ONCE` blocks, the sum of its pieces' products with the probe's, by polynomial and prime.

    The inputs are ordered by prime, slot, piece and polynomial.
    """
    assert probe.shape[2] <= 64
    assert all(each.shape == probe.shape == (2, SLOTS, probe.shape[2], 2) for each in blocks)
    out = np.empty((len(blocks), 3, 2, SLOTS), np.uint64)
    probe, *padded = (_as_compiled(each) for each in (probe, *blocks, *[probe] * (AT_ONCE - len(blocks))))
    _accumulate(probe, tuple(padded), _MODULI[:2], out)
    return out


def _as_compiled(array: Words) -> Words:
    """An array that Dask has carried may be read-only or not aligned, and Numba takes each kind for another type."""
    view = np.require(array, requirements=["C", "A"]).view()
    view.flags.writeable = False
    return view


def products(probe: Words, blocks: Sequence[Words]) -> list[Words]:
    """Dropping a prime halves a result, and buries the noise that depends on the inputs under rounding noise."""
    passes = (inner_products(probe, blocks[start : start + AT_ONCE]) for start in range(0, len(blocks), AT_ONCE))
    return [drop_prime(each) for some in passes for each in some]


def weighted_sum(ciphertexts: Words, weights: Sequence[int]) -> Words:
    """Multiplying by a number is the same in either suite."""
    total: Words = np.zeros_like(ciphertexts[0])
    for ciphertext, weight in zip(ciphertexts, weights, strict=True):
        for polynomial, target in zip(ciphertext, total, strict=True):
            _KEPT.times(polynomial[0], weight, plus=target[0])
            _DROPPED.times(polynomial[1], weight, plus=target[1])
    return total


def drop_prime(ciphertext: Words) -> Words:
    """SEAL's `mod_switch_to_next`: takes away the least multiple of the plain modulus that lets the prime divide."""
    assert ciphertext.shape[1:] == (2, SLOTS)
    out = np.empty((len(ciphertext), 1, SLOTS), np.uint64)
    _drop(_as_compiled(ciphertext), _DROPPED.inverse_roots, _KEPT.roots, _MODULI, _DROPPING, out)
    return out


def plaintext(slots: Integers, primes: int) -> Words:
    """What SEAL's `add_plain` adds to the first polynomial of a ciphertext that has this many primes left."""
    values = (slots % PLAIN_MODULUS).astype(np.uint64)[_SLOT_AT]
    encoded = _PLAIN.inverse(_PLAIN.times(values, _CORRECTION) if primes == 1 else values)
    negative, fields = encoded > PLAIN_MODULUS // 2, (_KEPT, _DROPPED)[:primes]
    return np.array([each.forward(encoded + negative * np.uint64(each.prime - PLAIN_MODULUS)) for each in fields])
