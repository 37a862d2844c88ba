"""Finds the pairs of positions whose relation no key changes, as when both are masked by the same key material."""

from collections.abc import Callable, Iterator

import numpy as np

from veilmatch.evaluation.auditing.attacks.choosing import Candidate, NotApplicableError, by_cosine
from veilmatch.evaluation.auditing.attacks.overlaps import incidence
from veilmatch.evaluation.auditing.attacks.practice import Practice
from veilmatch.evaluation.auditing.templates import Templates
from veilmatch.shared.arrays import Codes, Integers
from veilmatch.shared.schemes.base import REAL

_LONGEST = 4_096
_MOST_PAIRS = 2**15
_MOST_EQUALITIES = 2**17
_STANDARD_ERRORS = 5.5
_STANDARD_ERRORS_OF_EQUALITY = 3.0
_COMPARED_SYMBOLS = 2**27
"""About how many equalities are counted, which bounds the time for long templates of few symbols."""


def surviving_pairs(practice: Practice) -> Iterator[Candidate]:
    """Looks for two positions whose XOR, difference, product or equality no key changes.

    It catches a keystream that repeats, and a substitution of symbols.
    """
    templates = practice.templates.resized(min(practice.templates.width, _LONGEST))
    first, again = practice.first[practice.fitting], practice.closest[practice.fitting]
    # The third set has the keys of the second, but other people: what agrees there too says nothing of the person.
    sides = [templates[rows.ravel()] for rows in (first, again, np.roll(again, 1, axis=1))]
    found = [*_products(sides, len(first)), *(_equalities(sides) if templates.alphabet > 2 else ())]
    if not found:
        raise NotApplicableError("no relation between two positions stayed the same under other keys")
    yield from found


def _products(sides: list[Templates], rounds: int) -> Iterator[Candidate]:
    def directions(templates: Templates) -> Codes:
        return np.sign(templates.values).astype(np.float32) if templates.alphabet == REAL else templates.phases()

    left, *rights = map(directions, sides)
    same, other = ((change.conj().T @ change).real / len(left) for change in (left * each.conj() for each in rights))
    evidence = same - other
    noise = min(1.5 * float(np.median(np.abs(evidence[::7]))), rounds**-0.5)
    at, to = _strongest(evidence, _STANDARD_ERRORS * max(noise, len(left) ** -0.5), _MOST_PAIRS)
    if not len(at):
        return
    relation = {REAL: "product", 2: "XOR"}.get(sides[0].alphabet, "difference")

    def candidate(view: Callable[[Templates], Codes]) -> Candidate:
        def products(templates: Templates) -> Codes:
            values = view(templates)
            return np.asarray(values[:, at] * values[:, to].conj())

        return _candidate(f"the {relation} of two values", at, to, products, sides[0])

    yield candidate(directions)
    if sides[0].alphabet == REAL:
        yield candidate(Templates.numbers)


def _equalities(sides: list[Templates]) -> Iterator[Candidate]:
    """Whatever symbols a key puts for others, two positions that use the same table are still equal or not."""
    left, *rights = sides
    count = min(len(left), _COMPARED_SYMBOLS * min(left.alphabet, left.width) // left.width**2 + 1)

    def equal_in_both(right: Templates) -> Codes:
        numbers = np.unique(np.stack([left.values[:count], right.values[:count]]), return_inverse=True)[1]
        kinds = int(numbers.max()) + 1
        items = (np.arange(count)[:, None] * kinds + numbers[0]) * kinds + numbers[1]
        held = incidence(items.T, (left.present & right.present)[:count].T)
        return np.asarray((held @ held.T).toarray())

    same, other = map(equal_in_both, rights)
    evidence = (same - other) / np.sqrt(same + other + 1)
    at, to = _strongest(evidence, _STANDARD_ERRORS_OF_EQUALITY, _MOST_EQUALITIES)
    if len(at) > np.count_nonzero(evidence < -_STANDARD_ERRORS_OF_EQUALITY):  # That is twice what chance gives.

        def equal(templates: Templates) -> Codes:
            return np.asarray(templates.values[:, at] == templates.values[:, to], np.float32)

        yield _candidate("whether two symbols are equal", at, to, equal, left)


def _strongest(evidence: Codes, least: float, most: int) -> tuple[Integers, Integers]:
    at, to = np.nonzero(np.triu(evidence > least, 1))
    shuffled = np.random.default_rng(0).permutation(len(at))  # Ties must not all fall to the first positions.
    kept = np.sort(shuffled[np.argsort(-evidence[at, to][shuffled].round(1), kind="stable")[:most]])
    return at[kept], to[kept]


def _candidate(
    what: str, at: Integers, to: Integers, relations: Callable[[Templates], Codes], sample: Templates
) -> Candidate:
    mean = relations(sample[:256]).mean(axis=0)
    gap = np.bincount(to - at).argmax()
    words = f"{what}, for {len(at):,} pairs of positions, most often {gap:,} apart"
    return Candidate(words, by_cosine(lambda templates: relations(templates) - mean))
