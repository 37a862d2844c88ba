"""Checks of what is about to be enrolled against itself: each subject is one person, and different subjects are not."""

import warnings
from collections.abc import Callable

import numpy as np

from veilmatch.inputs.embeddings import Embeddings, rows_by_subject, select
from veilmatch.shared.arrays import Floats, Integers
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.limits import TEMPLATES_PER_SUBJECT as _STORED

_Compare = Callable[[Floats], Floats]
_STRANGERS_COMPARED, _FEWEST_STRANGERS = 1_000, 10
_MOST_MATCHING, _MOST_MIXED = 0.03, 0.02
"""The shares of pairs of strangers that may match, and of subjects that may be held back, in data that are taken."""
_FORCE = "--force (`force=True`) takes them as they are"


def far_below(threshold: float) -> float:
    """Returns the score under which a pair is plainly no match. Several in 100 pairs of strangers reach it.

    A power suits both a model whose strangers score about 0 and one such as dlib, whose strangers score 0.83.
    """
    return float(max(threshold, 0) ** 1.35)


def matching_samples(scores: Floats, threshold: float) -> list[int]:
    """Returns the most samples that hang together, in an order in which each matches an earlier one."""
    matches, best = scores >= threshold, [0]
    for start in np.argsort(-matches.sum(axis=1), kind="stable").tolist():
        order = [start]
        for each in order:
            order += [other for other in np.flatnonzero(matches[each]).tolist() if other not in order]
        if len(best := max(best, order, key=len)) == len(scores):
            break
    return best


def checked(data: Embeddings, compare: _Compare, threshold: float) -> Embeddings:
    """Returns the samples that may be stored, and warns of the rest. `compare` scores as the collection does."""
    everyone, kept, mixed, poor = rows_by_subject(data), {}, {}, {}
    bar, too_alike = _strangers(data, np.array([rows[0] for rows in everyone.values()]), compare, threshold)
    for name, rows in everyone.items():
        # Samples that will not be stored can still show that a subject is several people.
        compared = np.concatenate([rows[:_STORED], rows[_STORED :: 1 + len(rows) // _STORED]])
        own = _own(compare(data.vectors[compared]), threshold, bar) if len(rows) > 1 else [0]
        kept[name] = rows[sorted(each for each in own if each < _STORED)]
        if not len(kept[name]):
            mixed[name] = rows
        elif len(kept[name]) < len(rows[:_STORED]):
            poor[name] = np.setdiff1d(rows[:_STORED], kept[name])
    several = [len(kept[name]) for name, rows in everyone.items() if len(rows) > 1]
    if len(mixed) > _MOST_MIXED * len(everyone):
        raise InvalidInputError(
            f"the samples of {_named(data, mixed)} look like several people, who would pass as each other. Look for "
            f"two people of one name, a stand-in for a missing name, or the wrong column or folder; {_FORCE}"
        )
    if too_alike:
        raise InvalidInputError(
            f"at the threshold of {threshold:g}, {too_alike}. Look for samples' ids taken for subjects, a threshold "
            f"that is a distance or another model's, or a camera in which everyone looks alike; {_FORCE}"
        )
    if len(several) > 2 and np.median(several) <= 1:
        raise InvalidInputError(
            f"at the threshold of {threshold:g}, most subjects have no two samples that match, such as "
            f"{_named(data, poor)}. Look for a threshold that is too high, or another model's; {_FORCE}"
        )
    for found, text in (
        (mixed, "held back {}, whose samples look like several people"),
        (poor, "left out samples that do not match their subject's others, and are poor or another person's: {}"),
    ):
        if found:
            warnings.warn(f"{text.format(_named(data, found))}; {_FORCE}", stacklevel=3)
    return data if len(rows := np.concatenate(list(kept.values()))) == len(data) else select(data, rows)


def _own(scores: Floats, threshold: float, bar: float) -> list[int]:
    """Returns the samples to keep, or none if they are of several people. A score under `bar` is a stranger's."""
    if (scores >= threshold).all():
        return list(range(len(scores)))
    own = matching_samples(scores, threshold)
    foreign = np.median(scores[own], axis=0) < bar
    # Poor samples are unlike the others too, but they are few, and seldom match each other.
    another = len(matching_samples(scores[foreign][:, foreign], threshold)) > 1
    return [] if another or 2 * foreign.sum() >= len(scores) else [each for each in own if not foreign[each]]


def _strangers(data: Embeddings, rows: Integers, compare: _Compare, least: float) -> tuple[float, str]:
    """Returns the score under which a pair is plainly of two people, and the evidence if too many reach `least`."""
    # Neighbours are sampled together, since rows of one person under several names usually are neighbours.
    if len(rows := rows[np.arange(len(rows)) // 50 % -(-len(rows) // _STRANGERS_COMPARED) == 0]) < 2:
        return far_below(least), ""
    pairs = np.array(np.triu_indices(len(rows), 1))
    scores = compare(data.vectors[rows])[pairs[0], pairs[1]]
    matching, (low, centre) = rows[pairs[:, scores >= least]], np.quantile(scores, [0.16, 0.5])
    bar = min(far_below(least), centre + 2.5 * (centre - low) if len(rows) >= _FEWEST_STRANGERS else 1)
    # Strangers who match by chance are outnumbered by those who nearly do. Rows of one person are not.
    count, near = matching.shape[1], ((least - (centre - low) / 2 <= scores) & (scores < least)).sum()
    twins = count > max(near, 2) and 2 * len(np.unique(matching)) > len(rows)
    if not twins and count < min(_MOST_MATCHING * len(scores) + 2, len(scores)):
        return bar, ""
    example = " and ".join(_named(data, {str(data.subjects[row]): np.array([row])}) for row in matching[:, 0])
    return bar, f"{count:,} of {len(scores):,} pairs of different subjects match, such as {example}"


def _named(data: Embeddings, found: dict[str, Integers]) -> str:
    places = {name: [*data.places[rows[:4]].astype(str), *["..."] * (len(rows) > 4)] for name, rows in found.items()}
    names = [f"{name!r} ({'row ' * each[0].isdigit()}{', '.join(each)})" for name, each in places.items()]
    return ", ".join(names[:10]) + f" and {len(names) - 10:,} more" * (len(names) > 10)
