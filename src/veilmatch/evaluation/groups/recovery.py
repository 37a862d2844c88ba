"""An insider with an aggregate, decrypted if need be, and its projection tries to rebuild the members."""

import numpy as np

from veilmatch.shared.arrays import Floats, Integers
from veilmatch.shared.groups.methods import ClearAggregate
from veilmatch.shared.vectors import unit

_STEPS, _STEPS_NEAR_THE_EDGE = 400, 3_000
"""At 3 to 8 symbols for each unknown, members can come out whole, but only slowly. Elsewhere few steps do."""


def nearest_guesses(method: ClearAggregate, members: Floats, rng: np.random.Generator) -> Floats:
    """Returns, for each member, the cosine of the insider's nearest guess.

    The sign is free where the code cannot see it.
    """
    size, dimension = members.shape
    symbols = method.symbols(members[None])[0]
    directions = method.project(np.eye(dimension))
    guesses = _descend(method, directions.astype(np.float32), symbols, size, rng)
    counts = method.pooling(size).chance_of_one[symbols]
    cosines = members @ np.vstack([guesses, unit(directions @ (counts - counts.mean()))]).T
    return np.asarray((np.abs(cosines) if method.cut.two_sided else cosines).max(axis=1))


def _descend(
    method: ClearAggregate,
    directions: np.typing.NDArray[np.float32],
    symbols: Integers,
    size: int,
    rng: np.random.Generator,
) -> Floats:
    """Fits as many unit vectors as there are members to the counts, with the step function sharpened as they near."""
    counts = (size * method.pooling(size).chance_of_one[symbols]).astype(np.float32)
    guesses = unit(rng.normal(size=(size, len(directions)))).astype(np.float32)
    velocity, level = np.zeros_like(guesses), np.float32(method.cut.level)
    steps = _STEPS_NEAR_THE_EDGE if 3 <= len(symbols) / guesses.size <= 8 else _STEPS
    for step in range(steps):
        progress = step / steps
        projections = guesses @ directions
        signs = np.sign(projections) if method.cut.two_sided else np.float32(1)
        soft = np.tanh((signs * projections - level) * (1 + 3 * progress))
        residual = counts - (size + soft.sum(axis=0)) / 2
        gradient = ((residual - residual.mean()) * (1 - soft**2) * signs) @ directions.T
        velocity = 0.8 * velocity + unit(gradient - guesses * (guesses * gradient).sum(axis=1, keepdims=True))
        guesses = unit(guesses + (0.25 * (1 - progress) + 0.005) * velocity).astype(np.float32)
    return np.asarray(guesses, np.float64)
