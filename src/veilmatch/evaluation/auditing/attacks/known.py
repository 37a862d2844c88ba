"""Attacks on the known families of flaws that keep a template's values, but move them or change their signs."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy import fft

from veilmatch.evaluation.auditing.attacks import comparisons
from veilmatch.evaluation.auditing.attacks.choosing import (
    Candidate,
    NotApplicableError,
    by_cosine,
    normalised,
    pairwise,
    standardised,
)
from veilmatch.evaluation.auditing.attacks.comparisons import Cut, cuts, sizes
from veilmatch.evaluation.auditing.attacks.practice import Practice
from veilmatch.evaluation.auditing.templates import Templates
from veilmatch.shared.arrays import Codes
from veilmatch.shared.schemes.base import REAL

View = Callable[[Templates], Codes]
_MOST_SEGMENTS = 128
_SHORT_REACH = 4
_MOST_CORRELATIONS = 2**15
_LIKELIEST_PERIODS = 3
_REED_MULLER_SIZES = (8, 16, 32, 64, 128, 256, 512, 1_024)
_OR_SIGN = {False: "", True: ", up to a sign or offset"}


def magnitudes(practice: Practice) -> Iterator[Candidate]:
    """Correlates the absolute values of two templates."""
    if practice.templates.alphabet == 2:
        raise NotApplicableError("bits have no magnitudes")
    yield Candidate("the magnitude of each value", by_cosine(_magnitudes))


def sorted_values(practice: Practice) -> Iterator[Candidate]:
    """Measures the distance of two templates once each template, or each segment, is sorted."""
    yield from _sortings(practice, Templates.numbers, "the values")


def shifts(practice: Practice) -> Iterator[Candidate]:
    """Takes the best correlation over shifts and reversal: of the whole template, of each segment, or as an image."""
    yield from _rotations(practice, _values, "the values")
    for cut in cuts(practice.templates.width):
        parts = _cut(_values, cut)
        yield Candidate(f"the values of each {cut}, rotated", pairwise(parts, comparisons.best_shift_of_each))
        if not cut.interleaved:
            words = f"the values, rotated as an image with rows of {cut.size}"
            yield Candidate(words, pairwise(parts, comparisons.best_shift_of_grid))


def block_pairings(practice: Practice) -> Iterator[Candidate]:
    """Compares each segment with the nearest segment of the other template."""
    yield from _pairings(practice, lambda templates: normalised(templates.phases()), "the values")


def repeated_key(practice: Practice) -> Iterator[Candidate]:
    """Measures agreement up to one sign or offset for each segment, or for each place in a period."""
    width = practice.templates.width
    for cut in dict.fromkeys([Cut(width), *cuts(width), *(Cut(period, True) for period in _periods(practice))]):
        yield Candidate(
            f"the values within each {cut}, relative to each other, since they share key material",
            pairwise(_cut(lambda templates: normalised(templates.phases()), cut), comparisons.best_sign_of_each),
        )


def substitution(practice: Practice) -> Iterator[Candidate]:
    """Checks whether the same positions are equal in both templates: as a whole, by segments, or after a shift."""
    alphabet, width = practice.templates.alphabet, practice.templates.width
    if not 2 < alphabet < 2**31:
        raise NotApplicableError("it is for symbols")
    for cut in [Cut(width), *cuts(width)]:
        where = f" within each {cut}" * (cut.size < width)
        symbols = _cut(lambda templates: templates.values, cut)
        yield Candidate(f"which symbols are equal{where}", pairwise(symbols, comparisons.same_equalities))
    if alphabet**2 * width <= _MOST_CORRELATIONS:
        score = pairwise(
            lambda templates: standardised(templates.indicators()), comparisons.best_shift_and_substitution
        )
        yield Candidate("which symbols are equal, shifted", score)


def decodability(practice: Practice) -> Iterator[Candidate]:
    """Measures how near the XOR of two templates is to words of a first-order Reed-Muller code."""
    if practice.templates.alphabet != 2:
        raise NotApplicableError("it knows only binary codes")
    width = practice.templates.width
    for size in (size for size in _REED_MULLER_SIZES if size <= width):
        for cut in [Cut(size), *[Cut(width // size, True)] * (not width % size)]:
            yield Candidate(
                f"the XOR of two templates is near a Reed-Muller word in each {cut}",
                pairwise(_cut(Templates.phases, cut), comparisons.nearest_reed_muller_word),
            )


def combinations(practice: Practice) -> Iterator[Candidate]:
    """Sorts, shifts and pairs magnitudes, signs, spectra and relations between values.

    It catches two flaws at once: what a keyed sign or a repeating key leaves, after it has also been moved.
    """
    if practice.templates.alphabet != 2:
        yield from _sortings(practice, lambda templates: np.abs(templates.numbers()), "the magnitudes")
        yield from _rotations(practice, _magnitudes, "the magnitudes")
        yield from _pairings(practice, _magnitudes, "the magnitudes")
    if practice.templates.alphabet == REAL:
        yield from _rotations(practice, _signs, "the signs")
        yield from _pairings(practice, _signs, "the signs")
    yield from _pairings(practice, partial(_relations, lag=1), "the relations of neighbours")
    for size in [1, *sizes(practice.templates.width)]:
        yield from _rotations(practice, partial(_relations, lag=size), f"the relations of values {size} apart")
        if 8 <= size >= practice.templates.width / _MOST_SEGMENTS:
            yield Candidate(
                f"the spectrum of each segment of {size}, in another order",
                pairwise(partial(_spectra, cut=Cut(size)), partial(comparisons.best_pairing, any_sign=False)),
            )


def _sortings(practice: Practice, view: View, what: str) -> Iterator[Candidate]:
    def parts_sorted(templates: Templates, cut: Cut) -> Codes:
        return np.sort(cut(view(templates)))

    for cut in [Cut(practice.templates.width), *cuts(practice.templates.width)]:
        where = "" if cut.size == practice.templates.width else f" of each {cut}"
        yield Candidate(f"{what}{where}, once sorted", pairwise(partial(parts_sorted, cut=cut), comparisons.nearness))


def _rotations(practice: Practice, view: View, what: str) -> Iterator[Candidate]:
    for any_sign, or_sign in _OR_SIGN.items():
        shift = partial(comparisons.best_shift, any_sign=any_sign)
        yield Candidate(f"{what}, shifted{or_sign}", pairwise(view, shift))
        yield Candidate(f"{what}, shifted or reversed{or_sign}", pairwise(view, partial(shift, mirrored=True)))
        if practice.templates.width > 2 * _SHORT_REACH:
            words = f"{what}, shifted by up to {_SHORT_REACH} places{or_sign}"
            yield Candidate(words, pairwise(view, partial(shift, reach=_SHORT_REACH)))


def _pairings(practice: Practice, view: View, what: str) -> Iterator[Candidate]:
    width = practice.templates.width
    for cut in cuts(width):
        if (cut.size if cut.interleaved else width // cut.size) <= _MOST_SEGMENTS:
            for any_sign, or_sign in _OR_SIGN.items():
                pairing = partial(comparisons.best_pairing, any_sign=any_sign)
                yield Candidate(f"{what} of each {cut}, in another order{or_sign}", pairwise(_cut(view, cut), pairing))


def _periods(practice: Practice) -> list[int]:
    """Returns the lags at which the difference of two mated templates most resembles itself, over all multiples."""
    left, right = (practice.templates[rows[:, 0]].phases() for rows in (practice.first, practice.closest))
    width = left.shape[1]
    likeness = fft.ifft((np.abs(fft.fft(normalised(left * right.conj()), 2 * width)) ** 2).sum(axis=0)).real[:width]
    overlap = width - np.arange(width)
    periods = sorted(range(1, width), key=lambda lag: -likeness[lag::lag].sum() / np.sqrt(overlap[lag::lag].sum()))
    return periods[:_LIKELIEST_PERIODS]


def _cut(view: View, cut: Cut) -> View:
    return lambda templates: cut(view(templates))


def _values(templates: Templates) -> Codes:
    return standardised(templates.phases())


def _magnitudes(templates: Templates) -> Codes:
    return standardised(np.abs(templates.numbers()))


def _signs(templates: Templates) -> Codes:
    return standardised(np.sign(templates.numbers()))


def _relations(templates: Templates, lag: int) -> Codes:
    """Returns the XOR of bits, the difference of symbols or the product of numbers, which cancels a key that both
    share."""
    values = templates.phases()
    return standardised(values * np.roll(values, lag, axis=1).conj())


def _spectra(templates: Templates, cut: Cut) -> Codes:
    return standardised(np.abs(fft.fft(cut(templates.phases()))))
