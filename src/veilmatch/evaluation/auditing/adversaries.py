"""Adversaries that look at two templates, and perhaps at their keys, and say how alike they are."""

from abc import ABC, abstractmethod
from typing import ClassVar, Literal

import numpy as np

from veilmatch.evaluation.auditing import calls
from veilmatch.shared.arrays import Codes, Floats
from veilmatch.shared.keys import Key
from veilmatch.shared.schemes.base import Scheme, cosines, inner_products
from veilmatch.shared.schemes.bloom import FILTER, Bloom
from veilmatch.shared.vectors import unit

Knows = Literal["templates", "keys"]


class Adversary(ABC):
    """One way to link the templates of `scheme`. The audit fits the test, so the score's direction is free."""

    name: ClassVar[str]
    knows: ClassVar[Knows] = "templates"

    def __init__(self, scheme: Scheme) -> None:
        self.scheme = scheme

    def applies(self) -> bool:
        return True

    def view(self, templates: Codes, key: Key | None) -> Codes:
        """What to keep of templates that share a key, one row each. `key` is None unless `knows` is "keys"."""
        return templates

    @abstractmethod
    def score(self, left: Codes, right: Codes) -> Floats:
        """A score for each row of `left` with each row of `right`."""


class Inversion(Adversary):
    """An attack that reconstructs embeddings. It is measured for irreversibility, and also links by its results."""

    @abstractmethod
    def invert(self, templates: Codes, key: Key | None) -> Floats:
        """An embedding for each of templates that share a key. `key` is None unless `knows` is "keys"."""

    def view(self, templates: Codes, key: Key | None) -> Codes:
        guesses, shape = self.invert(templates, key), (len(templates), self.scheme.dimension)
        return unit(calls.checked(guesses, shape, f"{self.name}.invert", "an embedding for each template"))

    def score(self, left: Codes, right: Codes) -> Floats:
        return cosines(left, right)


class BlockWeights(Adversary):
    """XOR moves a filter's bits about, but leaves their number (Hermans, Mennink and Peeters, 2014)."""

    name = "block-weights"

    def applies(self) -> bool:
        return isinstance(self.scheme, Bloom)

    def view(self, templates: Codes, key: Key | None) -> Codes:
        return np.asarray(templates.reshape(len(templates), -1, FILTER).sum(axis=2))

    def score(self, left: Codes, right: Codes) -> Floats:
        return np.asarray(2 * inner_products(left, right) - (left**2).sum(axis=1)[:, None] - (right**2).sum(axis=1))


class XorOffsets(Adversary):
    """The scheme's own score, at the best of all XOR keys."""

    name = "xor-offsets"

    def applies(self) -> bool:
        return isinstance(self.scheme, Bloom)

    def score(self, left: Codes, right: Codes) -> Floats:
        best = np.zeros((len(left), len(right)))
        for offset in range(FILTER):
            best = np.maximum(best, self.scheme.compare(left, right[:, np.arange(right.shape[1]) ^ offset]))
        return best


BUILT_IN: tuple[type[Adversary], ...] = (BlockWeights, XorOffsets)
