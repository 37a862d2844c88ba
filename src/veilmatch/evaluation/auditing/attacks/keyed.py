"""Adversaries that have the keys: the clients' and, for an encrypted scheme, the key holder's."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from veilmatch.evaluation.auditing import calls, inversion
from veilmatch.evaluation.auditing.adversaries import Adversary, Inversion
from veilmatch.evaluation.auditing.attacks.choosing import as_real
from veilmatch.evaluation.auditing.templates import Templates
from veilmatch.shared.arrays import Codes, Floats
from veilmatch.shared.keys import Key
from veilmatch.shared.schemes.base import Scheme, agreements, cosines, inner_products
from veilmatch.shared.schemes.index_of_max import RandomPermutations
from veilmatch.shared.vectors import unit

_Likeness = Callable[[Scheme, Codes, Floats, Key], Floats]
_TRIAL_VECTORS = 16
_MOST_DIRECTIONS = 1_024
_STANDARD_ERRORS = 4
"""The standard errors by which reconstructions must beat a guess, for an attack to count as working."""


class Reconstruction(Inversion):
    """The inversion that is known for a shipped scheme, whose name it takes."""

    knows = "keys"

    def __init__(self, scheme: Scheme) -> None:
        super().__init__(scheme)
        self.name = inversion.attack_name(scheme) or ""  # type: ignore[misc]

    def applies(self) -> bool:
        return bool(self.name)

    def invert(self, templates: Codes, key: Key | None) -> Floats:
        assert key is not None
        return inversion.reconstruct(self.scheme, templates, key)

    def score(self, left: Codes, right: Codes) -> Floats:
        found = cosines(left, right)
        return np.abs(found) if isinstance(self.scheme, RandomPermutations) else found


class Probing(Inversion):
    """Reconstructs an embedding from a scheme that has no inversion of its own here, on about 700 templates.

    It protects a basis with the key, and weights each direction by its likeness to the template. The likeness is the
    scheme's own score or a plain comparison of the templates, whichever works better on vectors of the auditor's. If
    neither works, as against a cipher with a fresh nonce, the attack does not apply.
    """

    name = "probing"
    knows = "keys"

    def applies(self) -> bool:
        return not inversion.attack_name(self.scheme) and self._likeness is not None

    def invert(self, templates: Codes, key: Key | None) -> Floats:
        assert key is not None
        assert self._likeness
        return self._weighted(self._likeness, calls.as_array(templates), key)

    def _weighted(self, likeness: _Likeness, templates: Codes, key: Key) -> Floats:
        scores = likeness(self.scheme, templates, np.vstack([self._basis, -self._basis]), key)
        return np.asarray(np.subtract(*np.hsplit(scores, 2)) @ self._basis)

    @cached_property
    def _basis(self) -> Floats:
        dimension = self.scheme.dimension
        return np.linalg.qr(np.random.default_rng(0).normal(size=(dimension, min(dimension, _MOST_DIRECTIONS))))[0].T

    @cached_property
    def _likeness(self) -> _Likeness | None:
        vectors = unit(np.random.default_rng(1).normal(size=(_TRIAL_VECTORS, self.scheme.dimension)))
        key = Key(bytes(32)).derive("probing")
        templates = calls.encode(self.scheme, vectors, key)
        ways: list[_Likeness] = [_by_nearness, *[_by_agreement] * (self.scheme.alphabet > 2), calls.match]
        reached = [(unit(self._weighted(way, templates, key)) * vectors).sum(axis=1).mean() for way in ways]
        return ways[int(np.argmax(reached))] if max(reached) > _STANDARD_ERRORS / np.sqrt(vectors.size) else None


def _by_nearness(scheme: Scheme, templates: Codes, vectors: Floats, key: Key) -> Floats:
    values = as_real(_side_by_side(scheme, templates, vectors, key).phases())
    return inner_products(values[: len(templates)], values[len(templates) :])


def _by_agreement(scheme: Scheme, templates: Codes, vectors: Floats, key: Key) -> Floats:
    values = _side_by_side(scheme, templates, vectors, key).values
    return agreements(values[: len(templates)], values[len(templates) :])


def _side_by_side(scheme: Scheme, templates: Codes, vectors: Floats, key: Key) -> Templates:
    parts = (templates, calls.encode(scheme, vectors, key))
    return Templates.joined([Templates.of(each, scheme.alphabet) for each in parts])


class WinningCounts(Adversary):
    """Correlates how often each coordinate is in a winning product of `iom-urp`."""

    name = "winning-counts"
    knows = "keys"

    def applies(self) -> bool:
        return isinstance(self.scheme, RandomPermutations)

    def view(self, templates: Codes, key: Key | None) -> Codes:
        assert key is not None
        assert isinstance(self.scheme, RandomPermutations)
        return inversion.winning_counts(self.scheme, templates, key)

    def score(self, left: Codes, right: Codes) -> Floats:
        return cosines(left, right)
