"""Surjections, which shrink an aggregate by giving several types one symbol."""

import re

import numpy as np

from veilmatch.shared.arrays import Floats, Integers
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.groups.model import Model, equivocation

NAMES = "types, majority, all-1, optimal:K or greedy:K"
_MOST_TYPES_TO_MERGE = 1_025


def cells(name: str, model: Model) -> Integers:
    """Returns the symbol that the named surjection gives each type, numbered from 0."""
    types = model.types
    if name == "types":
        return np.arange(len(types))
    if name == "majority":
        return np.unique(types.argmax(axis=1), return_inverse=True)[1]
    if name == "all-1":  # The symbol says which symbols other than 0 occur at all.
        return np.unique(types[:, 1:] > 0, axis=0, return_inverse=True)[1].ravel()
    match = re.fullmatch(r"(optimal|greedy):(\d{1,6})", name)
    if not match or int(match[2]) < 2:
        raise InvalidInputError(f"there is no surjection {name[:40]!r}; choose {NAMES}, for K symbols, at least 2")
    if int(match[2]) >= len(types):
        return np.arange(len(types))
    if len(types) > _MOST_TYPES_TO_MERGE:
        raise InvalidInputError(f"{name} merges at most {_MOST_TYPES_TO_MERGE:,} types, and there are {len(types):,}")
    if match[1] == "optimal" and model.alphabet > 2:
        raise InvalidInputError("the optimal surjection is known for bits only; use greedy:K")
    return (_optimal if match[1] == "optimal" else _greedy)(model.joint @ model.transitions, int(match[2]))


def _greedy(joint: Floats, count: int) -> Integers:
    """Keeps merging the two symbols whose merging costs verification the least (the paper's section V-C)."""
    joint, owner, alive = joint.copy(), np.arange(len(joint)), np.ones(len(joint), bool)

    def losses(row: int) -> Floats:
        lost = equivocation(joint + joint[row]) - equivocation(joint) - equivocation(joint[row])
        return np.where(alive & (np.arange(len(joint)) != row), lost, np.inf)

    loss = np.array([losses(row) for row in range(len(joint))])
    for _ in range(len(joint) - count):
        kept, merged = sorted(divmod(int(loss.argmin()), len(joint)))
        joint[kept] += joint[merged]
        owner[owner == merged], alive[merged] = kept, False
        loss[merged], loss[:, merged] = np.inf, np.inf
        loss[kept] = loss[:, kept] = losses(kept)
    return np.unique(owner, return_inverse=True)[1]


def _optimal(joint: Floats, count: int) -> Integers:
    """For a binary query the best cells are runs of types, found by dynamic programming (Kurkoski and Yagi, 2014)."""
    totals = np.vstack([np.zeros(2), np.cumsum(joint, axis=0)])
    starts, stops = np.triu_indices(len(totals), 1)
    cost = np.full((len(totals), len(totals)), np.inf)
    cost[starts, stops] = equivocation(totals[stops] - totals[starts])
    best, last_cuts = cost[0], []
    for _ in range(count - 1):
        extended = best[:, None] + cost
        best = extended.min(axis=0)
        last_cuts.append(extended.argmin(axis=0))
    found, stop = np.zeros(len(joint), np.int64), len(joint)
    for cuts in reversed(last_cuts):
        stop = int(cuts[stop])
        found[stop:] += 1
    return found
