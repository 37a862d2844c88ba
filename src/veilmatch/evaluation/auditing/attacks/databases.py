"""Attacks on two databases with one key each, by an adversary who knows a few people in both.

The first template of every pair is from the first database, and the second from the second.
"""

from collections.abc import Callable, Iterator

import numpy as np

from veilmatch.evaluation.auditing.attacks.choosing import Candidate, NotApplicableError, as_real, normalised
from veilmatch.evaluation.auditing.attacks.practice import Practice
from veilmatch.evaluation.auditing.templates import Templates
from veilmatch.shared.arrays import Codes, Floats, Integers

_MOST_INDICATORS = 2**16
_STANDARD_ERRORS = 2.0
"""A correlation must pass the largest that chance gives by so many standard deviations."""


def known_people(practice: Practice) -> Iterator[Candidate]:
    """Compares two databases' templates by their scores against the people who are known in both.

    A key that keeps distances also keeps how much a person resembles each of the known people.
    """
    sides = [_Anchors(practice.templates, rows) for rows in (practice.first, practice.mate)]
    # People who resemble each other would count twice, so the resemblances are decorrelated.
    variances, directions = np.linalg.eigh(sum(side.anchors @ side.anchors.T for side in sides))
    whitening = directions / np.sqrt(variances.clip(0) + 0.3 * variances.mean() + 1e-12)

    def score(templates: Templates, first: Integers, second: Integers) -> Floats:
        left, right = (normalised(side.resemblances(templates) @ whitening) for side in sides)
        return np.asarray((left[first] * right[second]).sum(axis=1), np.float64)

    yield Candidate(f"each person's scores against {len(practice.first)} people known in both databases", score)


def moved_positions(practice: Practice) -> Iterator[Candidate]:
    """Compares two databases' templates at positions that follow each other among the people known in both.

    It catches an id that is stored at another offset, for example.
    """
    sides = [_centring(practice.templates[rows[:, 0]]) for rows in (practice.first, practice.mate)]
    left, right = (
        side(practice.templates[rows[:, 0]]) for side, rows in zip(sides, (practice.first, practice.mate), strict=True)
    )
    correlations = left.conj().T @ right / len(left)
    partners = np.abs(correlations).argmax(axis=1)
    strongest = correlations[np.arange(len(partners)), partners]
    chance = (np.sqrt(2 * np.log(len(partners))) + _STANDARD_ERRORS) / np.sqrt(len(left))
    if not (kept := np.flatnonzero(np.abs(strongest) > min(chance, 0.99))).size:
        raise NotApplicableError("among the known people, no position of one database follows one of the other")

    def score(templates: Templates, first: Integers, second: Integers) -> Floats:
        expected, found = sides[0](templates)[:, kept] * strongest[kept], sides[1](templates)[:, partners[kept]]
        return np.asarray(-(np.abs(expected[first] - found[second]) ** 2).sum(axis=1), np.float64)

    yield Candidate(f"{len(kept):,} positions, each of which has a counterpart in the other database", score)


def _centring(sample: Templates) -> Callable[[Templates], Codes]:
    values = sample.phases()
    mean, spread = values.mean(axis=0), values.std(axis=0)
    return lambda templates: (templates.phases() - mean) / np.where(spread > 1e-6 * spread.max(), spread, np.inf)


class _Anchors:
    """The known people as one database holds them, each as the mean of their templates."""

    def __init__(self, templates: Templates, rows: Integers) -> None:
        features = np.array([_features(templates[own]).mean(axis=0) for own in rows])
        self._mean = features.mean(axis=0)
        self.anchors = normalised(features - self._mean)

    def resemblances(self, templates: Templates) -> Codes:
        return np.asarray((_features(templates) - self._mean) @ self.anchors.T)


def _features(templates: Templates) -> Codes:
    """Returns the templates as real features.

    Symbols count both by how near they are and by whether they are equal, since either may be meant.
    """
    features = as_real(templates.phases())
    if templates.alphabet <= 2 or templates.alphabet * templates.width > _MOST_INDICATORS:
        return features
    return np.hstack([features, 2 * templates.indicators().reshape(len(templates), -1)])
