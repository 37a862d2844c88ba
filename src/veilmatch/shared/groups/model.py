"""The paper's model: n independent symbols, their type (the count of each symbol), and a noisy query of one of them."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
import scipy

from veilmatch.shared import limits
from veilmatch.shared.arrays import Floats, Integers
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.groups.channels import Channel

_MOST_COUNTS = 5_000_000


@dataclass(frozen=True)
class Model:
    size: int
    channel: Channel
    alphabet: int = 2

    def __post_init__(self) -> None:
        limits.check_range("the number of members", self.size, range(1, 1_000_000 + 1))
        others = limits.check_range("the alphabet", self.alphabet, range(2, 256 + 1)) - 1
        if not 0 < self.channel.p * others < 1:
            raise InvalidInputError(f"p must be above 0 and below {1 / others:.4g}, not {self.channel.p}")
        if not (0 <= self.channel.eta0 * others <= 1 and 0 <= self.channel.eta1 <= 1):
            raise InvalidInputError(f"eta0 must be from 0 to {1 / others:.4g}, and eta1 from 0 to 1")
        if math.comb(self.size + others, others) * self.alphabet > _MOST_COUNTS:
            raise InvalidInputError(
                f"{self.size:,} symbols of {self.alphabet} kinds have too many types to list; take fewer"
            )

    @cached_property
    def types(self) -> Integers:
        """Every type, as one row of counts. For bits, row t is the type with t ones."""
        slots = self.size + self.alphabet - 1
        bars = np.array(list(combinations(range(slots), self.alphabet - 1)))
        return np.asarray(np.diff(bars, prepend=-1, append=slots)[:, ::-1] - 1)

    @cached_property
    def joint(self) -> Floats:
        """P(type, one member's symbol). No type is given exactly zero, so that it can be conditioned on."""
        prior = np.array([1 - self.channel.p * (self.alphabet - 1), *[self.channel.p] * (self.alphabet - 1)])
        log_chance = scipy.special.gammaln(self.size + 1) + (
            scipy.special.xlogy(self.types, prior) - scipy.special.gammaln(self.types + 1)
        ).sum(axis=1)
        chance = np.exp(np.maximum(log_chance, -600))
        return np.asarray((chance / chance.sum())[:, None] * self.types / self.size)

    @cached_property
    def transitions(self) -> Floats:
        """P(query's symbol | member's symbol)."""
        matrix = np.eye(self.alphabet) * (1 - self.channel.eta1)
        matrix[1:, 0], matrix[0] = self.channel.eta1, self.channel.eta0
        matrix[0, 0] = 1 - self.channel.eta0 * (self.alphabet - 1)
        return matrix

    def merged(self, cells: Integers) -> Floats:
        """P(the aggregate's symbol, one member's symbol), where `cells` gives each type's symbol."""
        return np.column_stack([np.bincount(cells, column) for column in self.joint.T])


def equivocation(joint: Floats) -> Floats:
    """Returns each row's share of H(column | row), in nats."""
    total = joint.sum(axis=-1)
    return np.asarray(scipy.special.xlogy(total, total) - scipy.special.xlogy(joint, joint).sum(axis=-1))
