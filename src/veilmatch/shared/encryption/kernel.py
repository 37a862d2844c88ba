"""The compiled loops under `ring`, which release the GIL. No secret key ever comes here.

Importing this module compiles them, or loads them from Numba's cache. That cache follows this file alone, so the loops
take their moduli as arguments. A factor comes with its Shoup quotient beside it, and so does each root of unity.
"""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

AT_ONCE = 4
"""This many blocks are multiplied in one pass over the probe."""
_TILE_WORDS = 2**14
"""This many words of the probe stay in the processor's cache while those blocks go by."""
_WORD = numba.uint64
_ZERO, _ONE, _TWO, _THREE, _HALF_BITS, _LOW_HALF = map(np.uint64, (0, 1, 2, 3, 32, 2**32 - 1))


def _compiled(*arguments: Any) -> Callable[[Any], Any]:
    def compile_now(function: Any) -> Any:
        try:
            return _through_the_cache(function, arguments)
        except (RuntimeError, OSError):  # There is nowhere to write a cache, so each start takes a few seconds more.
            return numba.njit(arguments, nogil=True)(function)

    return compile_now


def _through_the_cache(function: Any, arguments: tuple[Any, ...]) -> Any:
    """Loads only cached files that are as they were written.

    Numba neither syncs nor checks them, so after a power cut it would run whatever was left of the machine code.
    """
    unused = numba.njit(cache=True)(function)
    record = Path(unused.stats.cache_path, f"{function.__name__}.sha256")

    def digest() -> bytes:
        files = sorted(record.parent.glob(f"*.{function.__name__}-*.nb[ci]"))
        return hashlib.sha256(b"".join(map(Path.read_bytes, files))).digest()

    if not record.exists() or record.read_bytes() != digest():
        unused.recompile()  # With nothing compiled yet, this only empties the cache.
    compiled = numba.njit(arguments, nogil=True, cache=True)(function)
    if compiled.stats.cache_misses:
        record.write_bytes(digest())
    return compiled


def _array(dimensions: int, *, written: bool = False, of: Any = _WORD) -> Any:
    return numba.types.Array(of, dimensions, "C", readonly=not written)


@intrinsic  # type: ignore[untyped-decorator]
def _multiply_add(_: Any, a: Any, b: Any, low: Any, high: Any) -> Any:
    """Returns a × b + (low, high), in 128 bits."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide, narrow = ir.IntType(128), ir.IntType(64)
        a, b, low, high = (builder.zext(each, wide) for each in arguments)
        total = builder.add(builder.mul(a, b), builder.or_(low, builder.shl(high, wide(64))))
        halves = builder.trunc(total, narrow), builder.trunc(builder.lshr(total, wide(64)), narrow)
        return context.make_tuple(builder, signature.return_type, halves)

    return numba.types.UniTuple(_WORD, 2)(_WORD, _WORD, _WORD, _WORD), generate


@numba.njit(inline="always")  # type: ignore[untyped-decorator]
def _below(value: Any, bound: Any) -> Any:
    """Reduces a value that is below twice the bound, and below 2^63.

    It tests a sign, because vector instructions can do that.
    """
    return value if np.int64(value - bound) < 0 else value - bound


@numba.njit(inline="always")  # type: ignore[untyped-decorator]
def _reduce(low: Any, high: Any, prime: Any) -> Any:
    """Reduces 128 bits modulo a prime that is less than 2^18 below 2^60.

    Each multiple of 2^60 is congruent to the gap between the two.
    """
    sixty, four = np.uint64(60), np.uint64(4)
    gap, bits = (_ONE << sixty) - prime, (_ONE << sixty) - _ONE
    low, high = _multiply_add(high, gap << four, low, _ZERO)
    return _below((low & bits) + ((high << four) | (low >> sixty)) * gap, prime)


@numba.njit(inline="always")  # type: ignore[untyped-decorator]
def _times(value: Any, factor: Any, quotient: Any, prime: Any) -> Any:
    """Returns Shoup's product, below twice the prime. `quotient` is factor × 2^64 / prime, rounded down."""
    return value * factor - _multiply_add(value, quotient, _ZERO, _ZERO)[1] * prime


@numba.njit(inline="always")  # type: ignore[untyped-decorator]
def _roughly_times(value: Any, factor: Any, quotient: Any, prime: Any) -> Any:
    """Returns Shoup's product, below four times the prime.

    It multiplies only half words, so loops over it are vectorised.
    """
    high, quotient_high = value >> _HALF_BITS, quotient >> _HALF_BITS
    crossed = (high * (quotient & _LOW_HALF) >> _HALF_BITS) + ((value & _LOW_HALF) * quotient_high >> _HALF_BITS)
    return value * factor - (high * quotient_high + crossed) * prime


@numba.njit(inline="always")  # type: ignore[untyped-decorator]
def _scaled(value: Any, factor: Any, prime: Any) -> Any:
    """Returns the product modulo the prime. `factor` is a pair of the factor and its Shoup quotient."""
    return _below(_below(_roughly_times(value, factor[0], factor[1], prime), prime + prime), prime)


@numba.njit(inline="always")  # type: ignore[untyped-decorator]
def _residue(value: Any, prime: Any) -> Any:
    """Returns the residue of a signed value whose magnitude is smaller than the prime."""
    return _below(np.uint64(value) + prime, prime)


@numba.njit(inline="always")  # type: ignore[untyped-decorator]
def _minus(left: Any, right: Any) -> Any:
    """Returns the difference modulo 2^128."""
    return left[0] - right[0], left[1] - right[1] - np.uint64(left[0] < right[0])


@_compiled(_array(4), numba.types.UniTuple(_array(4), AT_ONCE), _array(1), _array(4, written=True))
def accumulate(probe: Any, blocks: Any, primes: Any, out: Any) -> None:
    """Sums Karatsuba's three products modulo 2^128. With at most 128 terms, each coefficient's true sum is smaller."""
    width = np.uint64(2 * probe.shape[2])
    tile = min(_TILE_WORDS // (2 * probe.shape[2]), probe.shape[1])
    for at in range(len(probe)):
        prime = primes[at]
        for start in range(0, probe.shape[1], tile):
            for number in range(len(out)):
                ours, theirs = probe[at].ravel(), blocks[number][at].ravel()
                for slot in range(np.uint64(start), np.uint64(min(start + tile, probe.shape[1]))):
                    first = last = both = (_ZERO, _ZERO)
                    for word in range(slot * width, slot * width + width, _ONE + _ONE):
                        a, b, c, d = ours[word], ours[word + _ONE], theirs[word], theirs[word + _ONE]
                        first = _multiply_add(a, c, first[0], first[1])
                        last = _multiply_add(b, d, last[0], last[1])
                        both = _multiply_add(a + b, c + d, both[0], both[1])
                    middle = _minus(_minus(both, first), last)
                    out[number, 0, at, slot] = _reduce(first[0], first[1], prime)
                    out[number, 1, at, slot] = _reduce(middle[0], middle[1], prime)
                    out[number, 2, at, slot] = _reduce(last[0], last[1], prime)


@_compiled(_array(4), numba.int64, _array(4, written=True))
def interleave(ciphertexts: Any, first: Any, out: Any) -> None:
    """Writes a few ciphertexts into `out`, which is ordered by prime, slot, ciphertext and polynomial."""
    for at in range(out.shape[0]):
        for slot in range(np.uint64(out.shape[1])):
            for number in range(np.uint64(len(ciphertexts))):
                target = out[at, slot, np.uint64(first) + number]
                target[0], target[1] = ciphertexts[number, 0, at, slot], ciphertexts[number, 1, at, slot]


@_compiled(_array(1, written=True), _array(2), _WORD)
def forward(values: Any, roots: Any, prime: Any) -> None:
    """Computes the negacyclic NTT with Harvey's butterflies, which here let values grow to eight times the prime.

    The pairs of the last two levels lie too close together for vectors, so those levels are done four values at a time.
    """
    twice, fourfold, groups, gap = prime << _ONE, prime << _TWO, _ONE, np.uint64(len(values)) >> _ONE
    while gap > _TWO:
        for group in range(groups):
            root, quotient, start = roots[groups + group, 0], roots[groups + group, 1], group * (gap + gap)
            lefts, rights = values[start : start + gap], values[start + gap : start + gap + gap]
            for at in range(gap):
                left, right = _below(lefts[at], fourfold), _roughly_times(rights[at], root, quotient, prime)
                lefts[at], rights[at] = left + right, left + fourfold - right
        groups, gap = groups << _ONE, gap >> _ONE
    for group in range(groups, groups + groups):
        i, root, quotient, child = (group - groups) << _TWO, roots[group, 0], roots[group, 1], group + group
        a, b = _below(values[i], fourfold), values[i + _ONE]
        c, d = _times(values[i + _TWO], root, quotient, prime), _times(values[i + _THREE], root, quotient, prime)
        even = _times(b + d, roots[child, 0], roots[child, 1], prime)
        odd = _times(b + twice - d, roots[child + _ONE, 0], roots[child + _ONE, 1], prime)
        values[i], values[i + _ONE] = a + c + even, a + c + twice - even
        values[i + _TWO], values[i + _THREE] = a + twice - c + odd, a + fourfold - c - odd
    for at in range(len(values)):
        values[at] = _below(_below(_below(values[at], fourfold), twice), prime)


@_compiled(_array(1, written=True), _array(2), _WORD)
def inverse(values: Any, roots: Any, prime: Any) -> None:
    """Undoes `forward`, given the inverse roots. The first of those is the inverse of the length."""
    twice, fourfold, groups, gap = prime << _ONE, prime << _TWO, np.uint64(len(values)) >> _TWO, _TWO
    for group in range(groups, groups + groups):
        i, root, quotient, child = (group - groups) << _TWO, roots[group, 0], roots[group, 1], group + group
        a, b, c, d = values[i], values[i + _ONE], values[i + _TWO], values[i + _THREE]
        even = _times(a + prime - b, roots[child, 0], roots[child, 1], prime)
        odd = _times(c + prime - d, roots[child + _ONE, 0], roots[child + _ONE, 1], prime)
        values[i], values[i + _TWO] = a + b + c + d, _times(a + b + twice - c - d, root, quotient, prime)
        values[i + _ONE], values[i + _THREE] = even + odd, _times(even + twice - odd, root, quotient, prime)
    while groups > _ONE:
        groups, gap = groups >> _ONE, gap << _ONE
        for group in range(groups):
            root, quotient, start = roots[groups + group, 0], roots[groups + group, 1], group * (gap + gap)
            lefts, rights = values[start : start + gap], values[start + gap : start + gap + gap]
            for at in range(gap):
                left, right = lefts[at], rights[at]
                lefts[at] = _below(left + right, fourfold)
                rights[at] = _roughly_times(left + fourfold - right, root, quotient, prime)
    factor = roots[0, 0], roots[0, 1]
    for at in range(len(values)):
        values[at] = _scaled(values[at], factor, prime)


@_compiled(_array(1, of=numba.int64), _array(1), _WORD, _array(1, written=True))
def add_multiple(values: Any, factor: Any, prime: Any, total: Any) -> None:
    """Adds the values times the factor to `total`. The values are signed, and smaller than the prime."""
    multiplier = factor[0], factor[1]
    for at in range(len(values)):
        total[at] = _below(total[at] + _scaled(_residue(values[at], prime), multiplier, prime), prime)


@_compiled(_array(1), _array(3), numba.int64, _WORD, _array(3, written=True))
def _add_products(values: Any, pair: Any, at: Any, prime: Any, total: Any) -> None:
    for number in range(2):
        theirs, target = pair[number, at], total[number, at]
        for slot in range(len(values)):
            low, high = _multiply_add(values[slot], theirs[slot], target[slot], _ZERO)
            target[slot] = _reduce(low, high, prime)


@_compiled(_array(1, of=numba.int64), _array(3), _array(3), _array(1), _array(3, written=True))
def multiply_add(small: Any, pair: Any, roots: Any, primes: Any, total: Any) -> None:
    """Adds a polynomial with small coefficients, times each of a pair in NTT form, to the first two of `total`."""
    values = np.empty(len(small), np.uint64)
    for at in range(total.shape[1]):
        for slot in range(len(small)):
            values[slot] = _residue(small[slot], primes[at])
        forward(values, roots[at], primes[at])
        _add_products(values, pair, at, primes[at], total)


@_compiled(_array(2), _array(4), _array(3), _array(3), _array(1), _array(3, written=True))
def switch_key(polynomial: Any, key: Any, roots: Any, inverse_roots: Any, primes: Any, total: Any) -> None:
    """Adds the polynomial's residue modulo each prime, as a centred integer, times that prime's part of the key."""
    for digit in range(len(polynomial)):
        coefficients = polynomial[digit].copy()
        inverse(coefficients, inverse_roots[digit], primes[digit])
        for at in range(len(primes)):
            if at == digit:
                values = polynomial[digit].copy()
            else:
                values, half, shift = coefficients.copy(), primes[digit] >> _ONE, primes[at] - primes[digit]
                for slot in range(len(values)):
                    values[slot] += shift if values[slot] > half else _ZERO
                forward(values, roots[at], primes[at])
            _add_products(values, key[digit], at, primes[at], total)


@_compiled(
    _array(3), _array(3, written=True), _array(3), _array(3), _array(1), _WORD, _array(2), _array(3, written=True)
)
def drop_prime(
    ciphertext: Any, addend: Any, roots: Any, inverse_roots: Any, primes: Any, plain: Any, factors: Any, out: Any
) -> None:
    """Divides the sum of a ciphertext in NTT form and an addend in coefficients by the last prime, p.

    For each prime that is kept, `factors` has 1 / p. For p itself, it has −1 / p modulo `plain`.
    """
    last, size = out.shape[1], out.shape[2]
    dropped, to_quotient, half = primes[last], (factors[last, 0], factors[last, 1]), plain >> _ONE
    for number in range(len(out)):
        remainder, quotient = ciphertext[number, last].copy(), addend[number, last]
        inverse(remainder, inverse_roots[last], dropped)
        for slot in range(size):
            remainder[slot] = _below(remainder[slot] + quotient[slot], dropped)
            quotient[slot] = _below(_scaled(remainder[slot], to_quotient, plain) + half, plain)
        for at in range(last):
            prime, factor = primes[at], (factors[at, 0], factors[at, 1])
            target, added, kept = out[number, at], addend[number, at], ciphertext[number, at]
            for slot in range(size):
                difference = added[slot] + prime + prime - remainder[slot]
                target[slot] = _roughly_times(difference, factor[0], factor[1], prime) + prime + half - quotient[slot]
            forward(target, roots[at], prime)
            for slot in range(size):
                target[slot] = _below(target[slot] + _scaled(kept[slot], factor, prime), prime)
