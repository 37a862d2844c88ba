"""What a group learns from other people of its population: the whitening, and how impostors score."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from veilmatch.client.fitting.calibration import (
    EXPECTED_ERRORS,
    balanced,
    extended_thresholds,
    rounded_up,
    thresholds_for,
)
from veilmatch.inputs.embeddings import Embeddings
from veilmatch.shared import limits
from veilmatch.shared.arrays import Floats, Integers
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.groups.design import THRESHOLD_SIZES
from veilmatch.shared.vectors import Preprocessing, unit

DEFAULT_RATE = 0.001
"""The share of impostors that an exact group lets in, unless another is given."""
_FEWEST_TO_EXTRAPOLATE = 70
_MOST_ROWS = 6_000
_MOST_FOR_SIZES = 1_024
_FEWEST_TO_FIT = 10
_USUAL_CORRELATION = 0.7


@dataclass(frozen=True, eq=False)
class Cohort:
    """Non-members from the members' population. Some fit the whitening, and the others stand in for impostors.

    A threshold computed from the theory, or taken from another population, lets in many times the target.
    """

    preprocessing: Preprocessing
    impostors: Floats
    """The impostors' samples, preprocessed. Everyone's first sample comes before anyone's second."""
    people: int
    correlation: float


def people_needed(false_positive_rate: float) -> int:
    return math.ceil(EXPECTED_ERRORS / false_positive_rate) + _FEWEST_TO_FIT


def fit_cohort(data: Embeddings, false_positive_rate: float | None, dimension: int | None = None) -> Cohort:
    vectors, person = _checked_samples(data, false_positive_rate)
    people, needed = int(person.max()) + 1, people_needed(false_positive_rate) if false_positive_rate else 0
    fitting = min(people // 2, people - needed + _FEWEST_TO_FIT)
    fits = np.random.default_rng(0).permutation(people)[person] < fitting
    preprocessing = Preprocessing.whitening(vectors[fits], dimension)
    impostors = preprocessing.apply(vectors[~fits])
    return Cohort(preprocessing, impostors, people - fitting, _correlation(impostors, person[~fits]))


def cohort_under(preprocessing: Preprocessing, data: Embeddings, false_positive_rate: float | None) -> Cohort:
    """Returns a cohort for a group whose whitening is fixed already, so that everyone can stand in for an impostor."""
    vectors, person = _checked_samples(data, false_positive_rate)
    return Cohort(preprocessing, preprocessing.apply(vectors), int(person.max()) + 1, _USUAL_CORRELATION)


def _checked_samples(data: Embeddings, false_positive_rate: float | None) -> tuple[Floats, Integers]:
    """Returns the cohort's samples and whose they are, and refuses a cohort that is too small for the rate.

    A rate of None stands for `default_thresholds`.
    """
    vectors, person = balanced(data, _MOST_ROWS)
    people = int(person.max()) + 1
    if false_positive_rate is None:
        if people < _FEWEST_TO_EXTRAPOLATE:
            raise InvalidInputError(
                f"{people} non-members are too few to set a threshold; give a cohort of at least "
                f"{_FEWEST_TO_EXTRAPOLATE}, or make a group of enrolled people, which needs none"
            )
    elif people < (needed := people_needed(limits.check_rate("the target false positive rate", false_positive_rate))):
        lowest = rounded_up(EXPECTED_ERRORS / max(people - _FEWEST_TO_FIT, 1))
        way_out = f", or aim for {lowest:g} or more" if lowest < 1 else ""
        raise InvalidInputError(
            f"{people} non-members are too few to set a threshold for a false positive rate of "
            f"{false_positive_rate:g}; give a cohort of at least {needed:,}{way_out}"
        )
    return vectors, person


def member_vectors(people: Iterable[Floats], preprocessing: Preprocessing) -> Floats:
    """Returns one vector for each member, which is the mean of their samples."""
    return unit(np.array([preprocessing.apply(rows).mean(axis=0) for rows in people]))


def default_thresholds(cohort: Cohort, size: int) -> Floats:
    """Returns the threshold for an exact group of each of `THRESHOLD_SIZES`.

    As in a search, each member's share of the rate is set on pairs of the cohort, which are far more than its people.
    It warns if even those cannot show it for a group of `size`.
    """
    vectors = cohort.impostors[: min(cohort.people, _MOST_FOR_SIZES)]
    cosines = (vectors @ vectors.T)[np.triu_indices(len(vectors), 1)]
    if len(cosines) * DEFAULT_RATE < EXPECTED_ERRORS * size:
        warnings.warn(
            f"the cohort is too small to show a false positive rate of {DEFAULT_RATE:g} for a group of {size}, so the "
            "threshold is extrapolated, and may let in more strangers than that or miss more members than need be",
            stacklevel=1,
        )
    return extended_thresholds(cosines, len(vectors), DEFAULT_RATE / THRESHOLD_SIZES)


def thresholds_by_size(cohort: Cohort, false_positive_rate: float) -> Floats:
    """Returns the threshold for an exact group of each of `THRESHOLD_SIZES`.

    The groups are made of half the cohort, and the other half try to get in.
    """
    vectors = cohort.impostors[: min(cohort.people, _MOST_FOR_SIZES)]
    cosines = vectors[: len(vectors) // 2] @ vectors[len(vectors) // 2 :].T
    found = []
    for size in THRESHOLD_SIZES[max(len(cosines), 2) >= THRESHOLD_SIZES]:
        best = (
            cosines[: max(len(cosines) // size, 1) * size]
            .reshape(-1, min(size, len(cosines)), cosines.shape[1])
            .max(axis=1)
        )
        found.append(float(thresholds_for(best.ravel(), false_positive_rate)))
    # Each doubling adds less than the last, so going on by the mean step errs on the strict side.
    step = max((found[-1] - found[0]) / (len(found) - 1), 0)
    return np.array([*found, *(found[-1] + step * np.arange(1, len(THRESHOLD_SIZES) - len(found) + 1))])


def _correlation(vectors: Floats, person: Integers) -> float:
    """Returns the mean cosine between two samples of one person, if the cohort has enough such pairs."""
    order = np.argsort(person, kind="stable")
    mated = np.flatnonzero(np.diff(person[order]) == 0)
    if len(mated) < _FEWEST_TO_FIT:
        return _USUAL_CORRELATION
    return float(np.clip((vectors[order[mated]] * vectors[order[mated + 1]]).sum(axis=1).mean(), 0.1, 0.99))
