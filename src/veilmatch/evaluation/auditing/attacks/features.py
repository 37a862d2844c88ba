"""Finds the features of a template, and the weighted sums of them, that stay when only the key changes.

A keyed offset in a subspace leaves sums of values. A keyed scale leaves sums of logarithms, a keyed rotation sums of
squares, and a keyed shuffle sums of counts. One linear search, over each kind of feature, finds all of these.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import fft, linalg

from veilmatch.evaluation.auditing.attacks.choosing import (
    Candidate,
    NotApplicableError,
    as_real,
    by_cosine,
    normalised,
    pairwise,
    standardised,
)
from veilmatch.evaluation.auditing.attacks.comparisons import Cut, cuts, sizes
from veilmatch.evaluation.auditing.attacks.practice import Practice
from veilmatch.evaluation.auditing.templates import Templates
from veilmatch.shared.arrays import Codes, Floats, Integers
from veilmatch.shared.schemes.base import REAL

View = Callable[[Templates], Codes]
_CHUNK = 256
"""Sums are sought among so many neighbouring features, which must be fewer than the keys to fit on."""
_STANDARD_ERRORS = 4.5
"""The standard errors by which a feature must agree with itself under other keys."""
_MOST_KEPT = 640
_MOST_COUNTED = 4_096
_MOST_GRAM_ROWS = 32
_MOST_SCALES = 8
_STRONGEST_KINDS = 4
_HIGHEST_CORRELATION = 0.9999


@dataclass(frozen=True, eq=False)
class _Survivors:
    words: str
    view: View
    correlations: Floats
    """How each column of `view` correlates with itself under another key."""

    @property
    def information(self) -> float:
        return _information(self.correlations)


def surviving_features(practice: Practice) -> Iterator[Candidate]:
    """Looks for features, and weighted sums of them, that agree under other keys.

    It tries values, magnitudes, squares, logarithms, signs, ranks, counts, spectra and inner products of segments. It
    catches flipped signs, scales, offsets in a subspace, rotations within segments, monotone maps, and positions that
    the key misses.
    """
    assert practice.again is not None
    assert practice.encoder
    first, again, mate = (
        practice.templates[rows[practice.fitting].ravel()] for rows in (practice.first, practice.again, practice.mate)
    )
    rounds = len(practice.first[practice.fitting])
    found = [each for kind in _kinds(first) if (each := _survivors(*kind, first, again, rounds))]
    if not found:
        raise NotApplicableError("no feature of a template stayed the same under other keys")
    found = sorted(found, key=lambda each: -each.information)[:_STRONGEST_KINDS]
    vectors = practice.encoder.vectors[practice.fitting].reshape(len(first), -1)
    for chosen in [[each] for each in found] + [found] * (len(found) > 1):
        yield from _fitted(chosen, first, (mate, again), vectors)


def _kinds(sample: Templates) -> Iterator[tuple[str, View]]:
    yield "values", lambda templates: as_real(templates.phases())
    yield "magnitudes of the spectrum", lambda templates: np.abs(fft.rfft(normalised(templates.numbers())))
    yield "totals and lengths", _totals
    for size in sizes(sample.width)[-_MOST_SCALES:]:
        yield f"sorted weights of segments of {size}", partial(_sorted_weights, cut=Cut(size))
    if sample.alphabet == 2:
        return
    yield "magnitudes", lambda templates: np.abs(templates.numbers())
    yield "values relative to their mean and spread", lambda templates: standardised(templates.numbers())
    yield "sorted values", lambda templates: np.sort(templates.numbers())
    if sample.alphabet == REAL:
        yield "signs", lambda templates: np.sign(templates.values)
        yield "ranks", lambda templates: templates.values.argsort(axis=1).argsort(axis=1)
        yield "squares", lambda templates: templates.values**2
        yield "squares relative to their sum", lambda templates: normalised(templates.values) ** 2
        yield "logarithms of magnitudes", lambda templates: np.log(np.abs(templates.values) + 1e-30)
        yield "sorted magnitudes", lambda templates: np.sort(np.abs(normalised(templates.values)))
        for cut in cuts(sample.width):
            if cut(sample.values[:1]).shape[1] <= _MOST_GRAM_ROWS:
                yield f"inner products between each {cut} and the others", partial(_gram, cut=cut)
    elif sample.alphabet <= _MOST_COUNTED:
        if sample.alphabet * sample.width <= _MOST_COUNTED:
            yield "symbols by position", lambda each: each.indicators().swapaxes(1, 2).reshape(len(each), -1)
        yield "counts of each symbol", _counts
        yield "sorted counts of symbols", lambda templates: np.sort(_counts(templates))[:, -_CHUNK:]


def _totals(templates: Templates) -> Codes:
    numbers = templates.numbers()
    return np.column_stack([templates.lengths, numbers.sum(axis=1), np.linalg.norm(numbers, axis=1)])


def _sorted_weights(templates: Templates, cut: Cut) -> Codes:
    parts = cut(templates.numbers())
    return np.sort(np.linalg.norm(parts, axis=2) if templates.alphabet == REAL else parts.sum(axis=2))


def _gram(templates: Templates, cut: Cut) -> Codes:
    parts = np.ascontiguousarray(cut(normalised(templates.values)))
    return np.asarray((parts @ parts.swapaxes(1, 2))[:, *np.triu_indices(parts.shape[1])])


def _counts(templates: Templates) -> Codes:
    cells = (np.arange(len(templates))[:, None] * templates.alphabet + templates.values)[templates.present]
    return np.bincount(cells, minlength=len(templates) * templates.alphabet).reshape(len(templates), -1)


def _survivors(words: str, view: View, first: Templates, again: Templates, rounds: int) -> _Survivors | None:
    """Finds the sums of features that keys do not change.

    Sums are fitted on two thirds of the rounds, and kept only if they also hold under the other rounds' keys.
    """
    scale = _scaling(raw := view(first))
    left, right = scale(raw), scale(view(again))
    fitted = rounds * 2 // 3 * (len(left) // rounds)
    parts: list[tuple[Integers, Codes | None]] = []
    correlations = []
    for columns in np.array_split(np.arange(left.shape[1]), -(-left.shape[1] // _CHUNK)):
        a, b = (np.ascontiguousarray(side[:, columns[0] : columns[-1] + 1]) for side in (left, right))
        basis = _canonical(a[:fitted], b[:fitted])[0]
        alone = _confirmed(a, b, rounds)
        summed = _confirmed(a[fitted:] @ basis, b[fitted:] @ basis, rounds - rounds * 2 // 3)
        if _information(summed) > 1.1 * _information(alone):
            parts.append((columns, basis[:, summed > 0]))
            correlations.append(summed[summed > 0])
        elif alone.any():
            parts.append((columns[alone > 0], None))
            correlations.append(alone[alone > 0])
    if not parts:
        return None

    def kept(templates: Templates) -> Codes:
        features = scale(view(templates))
        return np.hstack([features[:, at] if basis is None else features[:, at] @ basis for at, basis in parts])

    count = sum(map(len, correlations))
    sums = (
        f"weighted sum{'s' * (count > 1)} of the"
        if any(basis is not None for _, basis in parts)
        else f"of the {left.shape[1]:,}"
    )
    return _Survivors(f"{count:,} {sums} {words}", kept, np.concatenate(correlations))


def _scaling(sample: Codes) -> Callable[[Codes], Codes]:
    """Brings each column to a mean of 0 and a variance of 1. One that is constant but for rounding becomes 0."""
    mean, spread = sample.mean(axis=0), sample.std(axis=0)
    factor = 1 / np.where(spread > 1e-4 * np.abs(mean), spread, np.inf)
    return lambda rows: ((rows - mean) * factor).astype(np.float32)


def _confirmed(left: Codes, right: Codes, rounds: int) -> Floats:
    """Returns each column's correlation between the two sides, or 0 where chance could explain it."""
    mean = (left.mean(axis=0) + right.mean(axis=0)) / 2
    left, right = left - mean, right - mean
    products = (left * right).reshape(rounds, -1, left.shape[1]).mean(axis=1)
    variance = ((left**2).mean(axis=0) + (right**2).mean(axis=0)) / 2
    sure = (products.mean(axis=0) > _STANDARD_ERRORS * products.std(axis=0) / np.sqrt(rounds)) & (variance > 1e-6)
    return np.where(sure, products.mean(axis=0) / np.maximum(variance, 1e-6), 0)


def _canonical(left: Codes, right: Codes) -> tuple[Codes, Floats]:
    """Returns uncorrelated sums of the columns, each of variance 1, and how each correlates between the sides."""
    both = (np.asarray(each, np.float64) for each in (left + right, left - right))
    sums, differences = (each.T @ each / (4 * len(left)) for each in both)
    total = sums + differences
    ridge = (1e-10 * total.diagonal().max() + 1e-12) * np.eye(len(total))
    correlations, basis = linalg.eigh(sums - differences, total + ridge)
    return basis.astype(np.float32), correlations.clip(0, _HIGHEST_CORRELATION)


def _information(correlations: Floats) -> float:
    return float(-np.log1p(-(correlations.clip(0, 0.99) ** 2)).sum())


def _fitted(
    chosen: list[_Survivors], first: Templates, partners: tuple[Templates, ...], vectors: Floats
) -> Iterator[Candidate]:
    correlations = np.concatenate([each.correlations for each in chosen])
    strongest = np.argsort(-correlations, kind="stable")[:_MOST_KEPT]

    def everything(templates: Templates) -> Codes:
        return np.hstack([each.view(templates) for each in chosen])

    def view(templates: Templates) -> Codes:
        return everything(templates)[:, strongest]

    words, own = "; ".join(each.words for each in chosen), view(first).astype(np.float64)
    gram = own.T @ own
    decoder = linalg.solve(gram + 1e-4 * gram.diagonal().mean() * np.eye(len(gram)), own.T @ vectors, assume_a="pos")

    def reconstruct(templates: Templates) -> Floats:
        return np.asarray(view(templates) @ decoder)

    yield Candidate(words, by_cosine(lambda templates: everything(templates) * np.sqrt(correlations)), reconstruct)
    yield Candidate(words, by_cosine(reconstruct), reconstruct)
    for others in partners:
        basis, alike = _canonical(own, view(others))
        projected = partial(lambda templates, basis: view(templates) @ basis, basis=basis)
        yield Candidate(words, pairwise(projected, partial(_likelihood_ratio, correlations=alike)), reconstruct)


def _likelihood_ratio(left: Codes, right: Codes, correlations: Floats) -> Codes:
    """Returns the log-likelihood ratio, for Gaussian columns with these correlations in a mated pair and none in
    another."""
    together, apart = correlations / (1 + correlations), correlations / (1 - correlations)
    return np.asarray((left + right) ** 2 @ together - (left - right) ** 2 @ apart)
