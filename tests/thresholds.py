"""A default deployment reveals no score. Tests pin one down by the decisions on both sides of it."""

from contextlib import contextmanager

import numpy as np

from veilmatch import Collection
from veilmatch.client.fitting.cohort import member_vectors

MARGIN = 1e-9
"""This is far below the step between two scores, and far above the rounding of an interpolated threshold."""


@contextmanager
def threshold_of(target, threshold):
    """Gives a collection or a group another threshold for the length of the block."""

    def update(value):
        target.update(threshold=value, **{"force": True} if isinstance(target, Collection) else {})

    before = target.threshold
    update(threshold)
    try:
        yield
    finally:
        update(before)


def search_threshold_of(collection, threshold):
    """As `threshold_of`, for a search. Its threshold's distance from 1 is in proportion to that of verification."""
    present = collection.search_threshold(sum(collection.subjects().values()))
    return threshold_of(collection, 1 - (1 - threshold) * (1 - collection.threshold) / (1 - present))


def decisions_around(score, target, query, setting=threshold_of):
    """Calls `query` with the threshold just below `score` and just above. Only that score gives [True, False]."""
    decisions = []
    for threshold in (score - MARGIN, score + MARGIN):
        with setting(target, threshold):
            decisions.append(bool(query()))
    return decisions


def subject_score(collection, subject, enrolled, probe):
    """Computes in the clear the score of `probe` against a subject who was enrolled with these samples."""
    protector, pseudonym = collection._protector, bytes.fromhex(collection.pseudonym(subject))
    codes = protector.codes(np.vstack([enrolled, probe]), pseudonym, collection._key_id(pseudonym))
    return float(protector.scheme.compare(codes[:-1], codes[-1:]).max())


def group_score(group, members, probe):
    """As `subject_score`, for a group that was made from one sample of each member, with the default surjection."""
    method, preprocessing = group._state.method, group._state.preprocessing
    representation = method.represent(member_vectors(members[:, None], preprocessing)[None])
    return method.scores(representation, len(members), method.probes(preprocessing.apply(probe[None]))).item()
