"""Attacks on the known families of flaws in which two templates have something in common, wherever it stands."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from veilmatch.evaluation.auditing.attacks.choosing import Candidate, NotApplicableError, by_cosine, pairwise
from veilmatch.evaluation.auditing.attacks.comparisons import nearness
from veilmatch.evaluation.auditing.attacks.practice import Practice
from veilmatch.evaluation.auditing.templates import Templates, field_sizes
from veilmatch.shared.arrays import Booleans, Codes, Floats, Integers
from veilmatch.shared.schemes.base import REAL

_RUN_BITS = (16, 24, 48)
_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_STRETCHES = {"": (0, 1), " in the first half": (0, 0.5), " in the second half": (0.5, 1)}


def common_points(practice: Practice) -> Iterator[Candidate]:
    """Counts the values or points that both templates hold.

    In a fuzzy vault, the genuine points recur and the chaff does not (Scheirer and Boult, 2007).
    """
    if practice.templates.alphabet == 2:
        raise NotApplicableError("bits are not points")
    for where, stretch in _STRETCHES.items():
        yield Candidate(f"values in common{where}", partial(_shared, run=1, stride=1, start=0, stretch=stretch))
    for stride in (2, 3, 4):
        for run in range(1, stride + 1):
            for start in range(stride - run + 1):
                words = f"points in common, by {run} of their {stride} values from value {start + 1} on"
                yield Candidate(words, partial(_shared, run=run, stride=stride, start=start))


def shared_substrings(practice: Practice) -> Iterator[Candidate]:
    """Looks for runs of 16 bits or more that both templates hold, at any offset. Rare runs count for more."""
    alphabet = practice.templates.alphabet
    runs = {1, 2} if alphabet == REAL else {math.ceil(bits / math.log2(alphabet)) for bits in _RUN_BITS}
    for run in sorted(runs):
        if run <= practice.templates.width:
            words = f"a run of {run} {practice.templates.unit_name} that both templates hold, at any offset"
            yield Candidate(words, partial(_shared, run=run, stride=1, start=0))


def lengths(practice: Practice) -> Iterator[Candidate]:
    """Compares the lengths of two templates.

    Two databases may add headers of different lengths, so the usual difference of a mated pair is allowed for.
    """
    gaps = practice.templates.lengths[practice.first] - practice.templates.lengths[practice.mate]
    if not practice.templates.ragged:
        raise NotApplicableError("all templates have one length")

    def score(templates: Templates, first: Integers, second: Integers, usual: float) -> Floats:
        return np.asarray(-np.abs(templates.lengths[first] - templates.lengths[second] - usual), np.float64)

    for usual in {0.0, float(np.median(gaps))}:
        yield Candidate("the template's length", partial(score, usual=usual))


def field_lengths(practice: Practice) -> Iterator[Candidate]:
    """Compares the lengths of two records' fields. A cipher hides what a field holds, but not how long it is."""
    if not (frames := practice.framing):
        raise NotApplicableError("no framing into fields of varying length was found")
    sample = field_sizes(practice.templates, frames).values
    mean, spread = sample.mean(axis=0), np.where(np.ptp(sample, axis=0), sample.std(axis=0), np.inf)

    def view(templates: Templates) -> Codes:
        return np.asarray((field_sizes(templates, frames).values - mean) / spread)

    for score in (by_cosine(view), pairwise(view, nearness)):
        yield Candidate(f"the lengths of {frames}", score)


def incidence(items: Codes, present: Booleans) -> csr_array:
    """Returns a row for each row of `items`, and a column for each distinct item, with 1 where the row holds it."""
    distinct, columns = np.unique(items[present], return_inverse=True)
    rows = np.nonzero(present)[0]
    return csr_array((np.ones(len(rows)), (rows, columns)), shape=(len(items), max(len(distinct), 1))).sign()


def _shared(
    templates: Templates,
    first: Integers,
    second: Integers,
    *,
    run: int,
    stride: int,
    start: int,
    stretch: tuple[float, float] = (0, 1),
) -> Floats:
    """Scores the runs of values that both templates hold.

    A run that many templates hold, such as a header, counts for less.
    """
    words = templates.values.view(np.uint64) if templates.alphabet == REAL else templates.values.astype(np.uint64)
    places = np.arange(start, templates.width - run + 1, stride)
    hashes = np.zeros((len(templates), len(places)), np.uint64)
    for step in range(run):
        hashes = (hashes ^ hashes >> np.uint64(29)) * _ODD_MULTIPLIER + words[:, places + step] + np.uint64(1)
    low, high = (share * templates.lengths[:, None] for share in stretch)
    held = incidence(hashes, (places >= low) & (places + run <= high))
    rarity = np.log(len(templates) / np.maximum(held.sum(axis=0), 1))
    weighted = held.multiply(rarity).tocsr()
    sizes = np.sqrt(np.maximum(weighted.sum(axis=1), 1e-9))
    return np.asarray((weighted @ held.T).toarray()[first, second] / (sizes[first] * sizes[second]))
