"""Finds the linear code that a key adds, as in a fuzzy commitment or under a linear keystream.

The differences between one vector's templates under many keys span that code. The difference of two mated templates
is then a codeword plus a little noise, which shows in the code's short checks, or once it is decoded.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components

from veilmatch.evaluation.auditing.attacks.choosing import Candidate, NotApplicableError, as_real, by_cosine
from veilmatch.evaluation.auditing.attacks.practice import Practice
from veilmatch.evaluation.auditing.templates import Templates
from veilmatch.shared.arrays import Codes, Floats, Integers
from veilmatch.shared.schemes.base import REAL

_SPARE_KEYS = 64
"""With so many more keys than dimensions, a check that holds for all of them is no accident."""
_LARGEST_MODULUS = 2**21
_MOST_DECODED_DIMENSIONS = 32
_MOST_DECODED, _MOST_PIVOTS = 2**18, 2**13
"""Limits on the tries of the decoder: times the code's length, and times its dimension."""
_MOST_CHECKS = 2**15
_LONGEST_FOR_COLLISIONS = 2_048


@dataclass(frozen=True, eq=False)
class _Code:
    """A code on some positions. Column `pivots[i]` of `generator` is the i-th unit vector."""

    positions: Integers
    generator: Integers
    pivots: Integers


def key_span(practice: Practice) -> Iterator[Candidate]:
    """Finds the linear code that the keys' changes span, modulo the alphabet.

    It scores pairs by that code's short checks, or by decoding. It catches fuzzy commitments, shift registers and
    polynomial offsets.
    """
    assert practice.encoder
    modulus, rng = practice.templates.alphabet, np.random.default_rng(0)
    if modulus == REAL or modulus > _LARGEST_MODULUS:
        raise NotApplicableError(f"it is for bits, and for symbols of up to {_LARGEST_MODULUS:,} kinds")
    rows = practice.encoder.few_vectors
    # Each key takes its turn with one of the vectors, so that no check can rest on one vector's accident.
    turns = np.arange(1, len(rows)) % rows.shape[1]
    values = practice.templates.values
    changes = (values[rows[np.arange(1, len(rows)), turns]].astype(np.int64) - values[rows[0, turns]]) % modulus
    codes = [part for code in _spans(changes, np.arange(values.shape[1]), modulus) for part in _direct_parts(code)]
    if not codes:
        raise NotApplicableError("the keys' changes to a template satisfy no linear check")
    dimension, length = (sum(code.generator.shape[axis] for code in codes) for axis in (0, 1))
    words = f"{length - dimension:,} linear checks: on {length:,} positions the key only adds a word of a code"
    words += f" of dimension {dimension:,}" + f", in {len(codes):,} separate parts" * (len(codes) > 1)
    if not dimension:
        words = f"{length:,} positions that no key changes"
    checks = _short_checks(codes, values.shape[1], modulus, rng)
    sample = practice.templates[practice.first[:, 0]]
    mean, weights = _syndromes(checks, sample).mean(axis=0), np.diff(checks.indptr)
    for noise in (0.5, 1):  # The longer a check, the likelier it is that noise has upset it.
        scale = np.asarray(noise ** ((weights - weights.min()) / 2), np.float32)
        view = partial(lambda templates, scale: (_syndromes(checks, templates) - mean) * scale, scale=scale)
        yield Candidate(words, by_cosine(view))
    small = [code for code in codes if len(code.pivots) <= _MOST_DECODED_DIMENSIONS]
    if any(len(code.pivots) for code in small):
        pivots, positions = np.sum([code.generator.shape for code in small], axis=0).tolist()
        most = min(_MOST_DECODED // positions, _MOST_PIVOTS // pivots)
        tries = [list(_information_sets(code, modulus, most, rng)) for code in small]
        yield Candidate(words, partial(_decoded, tries=tries))


def _product(left: Integers, right: Integers, modulus: int) -> Integers:
    """Multiplies two matrices modulo `modulus`.

    It uses floats, which are exact at these sizes and many times as fast.
    """
    real, whole = (np.float32, np.int32) if len(right) * modulus**2 < 2**24 else (np.float64, np.int64)
    product = (left.astype(real) @ right.astype(real)).astype(whole)
    return np.asarray(product - product // modulus * modulus)  # NumPy divides much faster than it takes remainders.


def _reduced(matrix: Integers, modulus: int) -> tuple[Integers, Integers]:
    """Reduces a matrix by Gauss-Jordan elimination. Returns the rows that have a pivot, and the pivots' columns."""
    rows = matrix.astype(np.uint8 if modulus == 2 else np.int32 if modulus < 2**15 else np.int64)
    pivots: list[int] = []
    for column in range(rows.shape[1]):
        if (done := len(pivots)) == len(rows):
            break
        if not (units := np.flatnonzero(np.gcd(rows[done:, column], modulus) == 1)).size:
            continue
        rows[[done, done + units[0]]] = rows[[done + units[0], done]]
        pivot = rows[done] * pow(int(rows[done, column]), -1, modulus) % modulus
        hit = np.flatnonzero(rows[:, column])
        rows[hit] = rows[hit] ^ pivot if modulus == 2 else (rows[hit] - rows[hit, column, None] * pivot) % modulus
        rows[done] = pivot
        pivots.append(column)
    return rows[: len(pivots)].astype(np.int64), np.array(pivots, np.int64)


def _spans(changes: Integers, positions: Integers, modulus: int) -> Iterator[_Code]:
    """Yields the span of the keys' changes on these positions.

    If the keys are too few for that, it yields the span on each half of the positions.
    """
    generator, pivots = _reduced(changes[: len(positions) + _SPARE_KEYS, positions], modulus)
    if len(pivots) > len(changes) - _SPARE_KEYS:
        for half in np.array_split(positions, 2):
            yield from _spans(changes, half, modulus)
    elif len(pivots) < len(positions):
        explained = _product(changes[:, positions[pivots]], generator, modulus) == changes[:, positions]
        kept = np.flatnonzero(explained.all(axis=0))
        yield _Code(positions[kept], generator[:, kept], np.searchsorted(kept, pivots))


def _direct_parts(code: _Code) -> Iterator[_Code]:
    """Yields the code on each set of positions whose words are chosen independently.

    Those that are under no check are left out.
    """
    if (untouched := ~code.generator.any(axis=0)).any():
        yield _Code(code.positions[untouched], code.generator[:0, untouched], code.pivots[:0])
    rows, columns = np.nonzero(code.generator)
    graph = coo_array((np.ones(len(rows)), (code.pivots[rows], columns)), shape=(len(code.positions),) * 2)
    part = connected_components(graph, directed=False)[1]
    for number in np.flatnonzero(np.bincount(part) > 1):
        inside, own = np.flatnonzero(part == number), part[code.pivots] == number
        yield _Code(code.positions[inside], code.generator[own][:, inside], np.searchsorted(inside, code.pivots[own]))


def _parity_checks(code: _Code, modulus: int) -> Integers:
    """Returns a check for each position that is not a pivot. Its product with every codeword is 0."""
    checks = np.eye(len(code.positions), dtype=np.int64)
    checks[:, code.pivots] -= code.generator.T
    return np.asarray(np.delete(checks, code.pivots, axis=0) % modulus)


def _short_checks(codes: list[_Code], width: int, modulus: int, rng: np.random.Generator) -> csr_array:
    """Returns the checks with the fewest terms that could be found, one a row."""
    found: set[tuple[tuple[int, int], ...]] = set()
    for code in codes:
        for check in _narrowed(_parity_checks(code, modulus), modulus):
            at = np.flatnonzero(check)
            found.add(tuple(zip(code.positions[at].tolist(), check[at].tolist(), strict=True)))
        if modulus == 2 and len(code.pivots) and len(code.positions) <= _LONGEST_FOR_COLLISIONS:
            for terms in _collisions(code, _MOST_CHECKS * len(code.positions) // width, rng):
                found.add(tuple((position, 1) for position in sorted(code.positions[terms].tolist())))
    kept = sorted(sorted(found), key=len)[:_MOST_CHECKS]
    columns, factors = np.array([term for check in kept for term in check]).T
    return csr_array((factors, columns, np.cumsum([0, *map(len, kept)])), shape=(len(kept), width))


def _narrowed(checks: Integers, modulus: int) -> Iterator[Integers]:
    """Yields combinations of the checks that each start at another position, and so cover the shortest stretches.

    For the keystream of a shift register, these are its taps at every offset.
    """
    starting: dict[int, Integers] = {}
    for check in checks:
        while (start := int(np.flatnonzero(check)[0])) in starting:
            check = (check - check[start] * starting[start]) % modulus
        if math.gcd(int(check[start]), modulus) == 1:
            starting[start] = check * pow(int(check[start]), -1, modulus) % modulus
        yield check


def _collisions(code: _Code, most: int, rng: np.random.Generator) -> Iterator[Integers]:
    """Yields binary checks of up to four terms: two pairs of the generator's columns that have the same sum."""
    tags = rng.integers(2**62, size=(len(code.pivots), 1))
    columns = np.append(np.bitwise_xor.reduce(code.generator * tags, axis=0), 0)  # The 0 stands for no column.
    pairs = rng.permutation(np.column_stack(np.triu_indices(len(columns), 1)))
    sums = columns[pairs[:, 0]] ^ columns[pairs[:, 1]]
    order = np.argsort(sums, kind="stable")
    equal = rng.permutation(np.flatnonzero(np.diff(sums[order]) == 0))[:most]
    for left, right in zip(pairs[order[equal]].tolist(), pairs[order[equal + 1]].tolist(), strict=True):
        yield np.array(list((set(left) ^ set(right)) - {len(columns) - 1}))


def _syndromes(checks: csr_array, templates: Templates) -> Codes:
    values = (checks @ templates.values.T.astype(np.int64)).T % templates.alphabet
    return Templates(values, np.full(len(values), values.shape[1]), templates.alphabet).phases()


def _information_sets(code: _Code, modulus: int, most: int, rng: np.random.Generator) -> Iterator[_Code]:
    """Yields the same code with other pivots, often enough that some set of them is likely to be free of noise."""
    dimension = len(code.pivots)
    for _ in range(min(4 * round(1.6**dimension), most) if dimension else 1):
        order = rng.permutation(len(code.positions))
        generator, pivots = _reduced(code.generator[:, order], modulus)
        yield _Code(code.positions[order], generator.astype(np.int32), pivots)


def _decoded(templates: Templates, first: Integers, second: Integers, tries: list[list[_Code]]) -> Floats:
    """Scores pairs by Prange's decoding: it takes away the codeword that agrees on the pivots, and compares the
    remainders."""
    total, modulus = np.zeros(len(first)), templates.alphabet
    every_symbol = Templates(np.arange(modulus)[None], np.array([modulus]), modulus)
    phases = every_symbol.phases()[0]
    for codes in tries:
        most = np.full(len(first), -np.inf)
        for code in codes:
            values = templates.values[:, code.positions]
            rest = values - _product(values[:, code.pivots], code.generator, modulus)
            seen = as_real(phases.take(rest))  # A negative remainder counts from the end, which is the same symbol.
            most = np.maximum(most, (seen @ seen.T)[first, second])
        total += most
    return total
