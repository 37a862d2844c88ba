"""Finds where keys move a template's values, and tries those moves on a pair.

Over a few dozen vectors, the values at one position are a signature that can be found again under another key.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from veilmatch.evaluation.auditing.attacks import comparisons
from veilmatch.evaluation.auditing.attacks.choosing import (
    Candidate,
    NotApplicableError,
    as_real,
    normalised,
    pairwise,
)
from veilmatch.evaluation.auditing.attacks.practice import Practice
from veilmatch.evaluation.auditing.templates import Templates
from veilmatch.shared.arrays import Codes, Floats, Integers
from veilmatch.shared.schemes.base import REAL

View = Callable[[Templates], Codes]
_MOST_MOVED_VALUES = 2**22
"""The number of moves that are tried on a template, times its length or 512, whichever is more."""
_MOST_PRODUCTS = 2**23
"""Multiplications for one pair, where both templates have to be moved."""
_MOST_SEGMENTS = 256
_MOST_SETS = 64


def key_moves(practice: Practice) -> Iterator[Candidate]:
    """Finds where each key puts each value.

    It tries all those moves, or pairs the segments that move whole. It catches shifts, reversals, interleavings,
    shuffled segments, and plaintext at a keyed offset.
    """
    assert practice.encoder
    views: dict[str, View] = {"the values": Templates.phases}
    if practice.templates.alphabet == REAL:
        views |= {"the magnitudes": lambda each: np.abs(each.values), "the signs": lambda each: np.sign(each.values)}
    for what, view in views.items():
        moves = _moves([view(practice.templates[rows]) for rows in practice.encoder.many_vectors])
        if (moves != moves[0]).any():
            mean = view(practice.templates[practice.first[:, 0]]).mean()
            centred = partial(lambda each, view, mean: normalised(view(each) - mean), view=view, mean=mean)
            yield from _candidates(moves, practice.templates.width, centred, what)
            return
    raise NotApplicableError("no key was seen to move a value to another position")


def _moves(by_key: list[Codes]) -> Integers:
    """Returns an array of keys × values: where each key puts those of the first key's values that all keys keep."""
    places: list[dict[bytes, list[int]]] = []
    for templates in by_key:
        places.append({})
        for position, signature in enumerate(templates.T + 0):  # Adding 0 makes one signature of −0.0 and 0.0.
            places[-1].setdefault(signature.tobytes(), []).append(position)
    kept = [each for each, at in places[0].items() if all(len(found.get(each, ())) == len(at) for found in places)]
    return np.array([[position for each in kept for position in found[each]] for found in places], np.int64)


def _candidates(moves: Integers, width: int, view: View, what: str) -> Iterator[Candidate]:
    distinct = _with_gaps_filled(np.unique(moves, axis=0))
    if len(distinct) < len(moves) or not np.ptp(distinct - distinct[0], axis=1).any():
        words = f"{what} at {moves.shape[1]:,} positions, which the keys place in {len(distinct):,} ways"
        yield Candidate(words, partial(_best_placements, view=view, moves=distinct))
    if moves.shape[1] < width and not (np.sort(moves) == np.sort(moves[0])).all():
        return
    # What follows is for keys that permute a fixed set of positions.
    permutations = np.tile(np.arange(width), (len(moves), 1))
    permutations[:, moves[0]] = moves
    edges = (np.tile(moves[0], len(moves)), moves.ravel())
    orbit = connected_components(coo_array((np.ones(moves.size), edges), shape=(width, width)), directed=False)[1]
    orbits = [np.flatnonzero(orbit == each) for each in np.unique(orbit[moves[0]])]
    for parts in [[np.sort(moves[0])], *[orbits] * (len(orbits) > 1)]:
        where = f" within each of {len(parts):,} sets of positions" * (len(parts) > 1)
        most, groups = _MOST_MOVED_VALUES // max(width, 512), []
        for part in parts[:_MOST_SETS]:
            if (group := _group(np.searchsorted(part, permutations[:, part]), most)) is None:
                break
            groups.append(group)
        if len(groups) == len(parts):
            words = f"{what}, which the keys only rearrange in {max(map(len, groups)):,} ways{where}"
            yield Candidate(words, partial(_best_moves, view=view, parts=parts, groups=groups))
        in_order = partial(lambda each, parts: np.hstack([np.sort(view(each)[:, at]) for at in parts]), parts=parts)
        yield Candidate(f"{what} once sorted{where}", pairwise(in_order, comparisons.nearness))
    segment = np.unique(moves - moves[0], axis=1, return_inverse=True)[1].ravel()
    counts = np.bincount(segment)
    if counts.max() > 1 and (full := np.flatnonzero(counts == counts.max())).size <= _MOST_SEGMENTS:
        segments = np.array([moves[0, segment == each] for each in full])
        yield Candidate(
            f"{what} in {len(segments):,} segments of {segments.shape[1]:,}, which the keys move whole",
            pairwise(lambda each: view(each)[:, segments], partial(comparisons.best_pairing, any_sign=False)),
        )


def _with_gaps_filled(moves: Integers) -> Integers:
    """If the keys only choose an offset, adds the offsets in between that no key happened to choose."""
    offsets = moves - moves[0]
    if np.ptp(offsets, axis=1).any():
        return moves
    return np.asarray(moves[0] + np.arange(0, offsets.max() + 1, np.gcd.reduce(offsets[:, 0]))[:, None])


def _group(permutations: Integers, most: int) -> Integers | None:
    """Returns all that these permutations make when composed, or None if that is more than `most`."""
    members = [np.arange(permutations.shape[1])]
    known, generators = {members[0].tobytes()}, []
    for permutation in permutations:
        if permutation.tobytes() not in known:
            generators.append(permutation)
            for member in members:  # The list grows as it is read.
                for made in (member[generator] for generator in generators):
                    if made.tobytes() not in known:
                        known.add(made.tobytes())
                        members.append(made)
                if len(members) > most:
                    return None
    return np.array(members)


def _best_moves(
    templates: Templates, first: Integers, second: Integers, view: View, parts: list[Integers], groups: list[Integers]
) -> Floats:
    """Returns the sum over the sets of positions, each at its best rearrangement."""
    seen, scores = view(templates), np.zeros(len(first))
    for part, group in zip(parts, groups, strict=True):
        values = seen[:, part]
        for row in np.unique(first):
            pairs = first == row
            scores[pairs] += (as_real(values[row][group]) @ as_real(values[second[pairs]]).T).max(axis=0)
    return scores


def _best_placements(templates: Templates, first: Integers, second: Integers, view: View, moves: Integers) -> Floats:
    """Scores pairs at their best offsets.

    If there are many offsets, one template takes only some. A window that is a little off still mostly overlaps.
    """
    values, scores = view(templates), np.empty(len(first))
    some = moves[:: len(moves) * moves.size // _MOST_PRODUCTS + 1]
    for row in np.unique(first):
        placed = normalised(as_real(values[row][moves]))
        for pair in np.flatnonzero(first == row):
            scores[pair] = (normalised(as_real(values[second[pair]][some])) @ placed.T).max()
    return scores
