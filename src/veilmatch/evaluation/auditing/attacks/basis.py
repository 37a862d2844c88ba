"""Finds the axes along which keys act on real numbers, where a public mixing hides them.

If every key only flips, scales or rotates within some fixed axes, the map from one key's templates to another's
keeps those axes apart. They are then the eigenvectors of a random sum of such maps.
"""

from collections.abc import Iterator

import numpy as np

from veilmatch.evaluation.auditing.attacks.choosing import Candidate, NotApplicableError
from veilmatch.evaluation.auditing.attacks.features import surviving_features
from veilmatch.evaluation.auditing.attacks.practice import Practice
from veilmatch.evaluation.auditing.templates import Templates
from veilmatch.shared.schemes.base import REAL

_KEYS = 24
_LARGEST_DIMENSION = 1_024


def key_axes(practice: Practice) -> Iterator[Candidate]:
    """Looks for axes that all keys keep apart, and then for features along them.

    It catches flips or scales behind a public mixing.
    """
    encoder, width = practice.encoder, practice.templates.width
    assert encoder
    dimension = encoder.fixed.shape[1]
    if practice.templates.alphabet != REAL or max(width, dimension) > _LARGEST_DIMENSION:
        raise NotApplicableError(f"it is for up to {_LARGEST_DIMENSION:,} real numbers")
    made = encoder.encode(range(_KEYS), np.vstack([np.eye(dimension), -np.eye(dimension)])).resized(width)
    maps = np.subtract(*made.values.reshape(_KEYS, 2, dimension, width).swapaxes(0, 1))  # Any offset cancels.
    _, spreads, directions = np.linalg.svd(maps.reshape(-1, width), full_matrices=False)
    if not (used := spreads > 1e-6 * spreads[0]).any():
        raise NotApplicableError("the scheme does not tell a vector from its opposite")
    whitening = directions[used].T / spreads[used]
    mixed = (maps[0] @ whitening).T @ np.tensordot(np.random.default_rng(0).normal(size=_KEYS), maps, 1) @ whitening
    axes = whitening @ np.linalg.eigh(mixed + mixed.T)[1]

    def along_axes(templates: Templates) -> Templates:
        return Templates.of(templates.values @ axes, REAL)

    for candidate in surviving_features(practice.read(along_axes)):
        yield candidate.on(along_axes, "along axes that all keys keep apart")
