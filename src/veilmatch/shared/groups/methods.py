"""What each kind of group stores and sends, and the score that follows. All of it works on many groups at once."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from veilmatch.shared.arrays import Codes, Floats, Integers
from veilmatch.shared.encryption.lanes import SCALE
from veilmatch.shared.groups import surjections
from veilmatch.shared.groups.aggregate import log_likelihoods
from veilmatch.shared.groups.channels import CUTS, Channel
from veilmatch.shared.groups.design import EXACT, Design
from veilmatch.shared.groups.model import Model
from veilmatch.shared.keys import Key
from veilmatch.shared.projection import Projection
from veilmatch.shared.schemes.base import inner_products
from veilmatch.shared.schemes.quantised import quantise
from veilmatch.shared.vectors import unit


class Method(ABC):
    @abstractmethod
    def probes(self, vectors: Floats) -> Codes:
        """Returns the code that a client sends for each unit vector."""

    @abstractmethod
    def represent(self, members: Floats) -> Codes:
        """Returns what is stored of each group. `members` has the shape groups × members × values."""

    @abstractmethod
    def scores(self, representations: Codes, size: int, probes: Codes) -> Floats:
        """Returns a score for each group (rows) and probe (columns)."""


class Exact(Method):
    """Every member's template is kept, and the score is the best cosine."""

    def probes(self, vectors: Floats) -> Integers:
        return quantise(vectors)

    def represent(self, members: Floats) -> Integers:
        return quantise(members.reshape(-1, members.shape[2])).reshape(members.shape)

    def scores(self, representations: Codes, size: int, probes: Codes) -> Floats:
        products = inner_products(representations.reshape(-1, probes.shape[1]), probes)
        return np.asarray(products.reshape(-1, size, len(probes)).max(axis=1) / SCALE**2)


@dataclass(frozen=True, eq=False)
class Pooling:
    """A pooling maps each count of ones to an aggregate's symbol, and says what that symbol tells about a member."""

    cells: Integers
    chance_of_one: Floats
    """For each symbol, the chance that a given member's bit is 1."""
    log_likelihood_ratios: Floats
    """For each symbol, how much likelier a member is than a stranger to send a 0, and to send a 1."""


@lru_cache(maxsize=64)
def _pooling(size: int, channel: Channel, surjection: str) -> Pooling:
    model = Model(size, channel)
    cells = surjections.cells(surjection, model)
    joint = model.merged(cells)
    given = joint / joint.sum(axis=1, keepdims=True)
    return Pooling(cells, given[:, 1], np.log(given @ model.transitions / (joint.sum(axis=0) @ model.transitions)))


class ClearAggregate(Method):
    """The paper's protocol: the server holds symbols, sees a probe's bits, and adds up log-likelihood ratios."""

    def __init__(self, design: Design, dimension: int, correlation: float, key: Key) -> None:
        self.cut = CUTS[design.method]
        self.correlation = correlation
        self.projection = Projection(key.draws(), dimension, design.code_length(dimension))
        self._surjection = design.surjection

    def project(self, vectors: Floats) -> Floats:
        """Returns the projections, scaled so that each coordinate is about standard normal."""
        return self.projection.apply(vectors * math.sqrt(vectors.shape[1]))

    def pooling(self, size: int) -> Pooling:
        return _pooling(size, self.cut.channel(self.correlation), self._surjection)

    def symbols(self, members: Floats) -> Integers:
        groups, size, dimension = members.shape
        bits = self.cut.bits(self.project(members.reshape(-1, dimension)))
        return np.asarray(self.pooling(size).cells[bits.reshape(groups, size, -1).sum(axis=1)])

    def probes(self, vectors: Floats) -> Integers:
        return self.cut.bits(self.project(vectors))

    def represent(self, members: Floats) -> Integers:
        return self.symbols(members)

    def scores(self, representations: Codes, size: int, probes: Codes) -> Floats:
        return log_likelihoods(self.pooling(size).log_likelihood_ratios, representations, probes)


class EncryptedAggregate(ClearAggregate):
    """The symbols become centred weights, and a probe is soft: how likely each enrolled bit is, less the prior.

    A soft probe gives the embedding away, so it only ever travels encrypted.
    """

    def probes(self, vectors: Floats) -> Integers:
        chances = self.cut.chances(self.project(vectors), self.correlation)
        return quantise(unit(chances - self.cut.channel(self.correlation).p))

    def represent(self, members: Floats) -> Integers:
        weights = self.pooling(members.shape[1]).chance_of_one[self.symbols(members)]
        return quantise(unit(np.round(weights - weights.mean(axis=1, keepdims=True), 12)))

    def scores(self, representations: Codes, size: int, probes: Codes) -> Floats:
        return inner_products(representations, probes) / SCALE**2


def method_for(design: Design, dimension: int, correlation: float, key: Key) -> Method:
    if design.method == EXACT:
        return Exact()
    return (EncryptedAggregate if design.encrypted else ClearAggregate)(design, dimension, correlation, key)


def gives_members_away(design: Design, size: int, dimension: int) -> bool:
    """Returns True if an insider with the aggregate and its key could rebuild members well enough to pass as them."""
    longest = longest_hiding_code(design, size, dimension)
    return design.method != EXACT and (size <= 2 or design.code_length(dimension) > longest)


def longest_hiding_code(design: Design, size: int, dimension: int) -> int:
    """Returns the length of the longest code that still hides the members.

    They come out whole at 8nd symbols for a dense code, and at 4nd for the others, and begin to show at half of that.
    """
    return (4 if design.method == "dense" else 2) * size * dimension - 1
