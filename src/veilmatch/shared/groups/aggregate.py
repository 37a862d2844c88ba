"""A group's representation, as the server holds and scores it."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from veilmatch.shared import limits, packing
from veilmatch.shared.arrays import Floats, Integers
from veilmatch.shared.errors import InvalidInputError
from veilmatch.v1 import enrollment_pb2

_LARGEST_RATIO = 1e6


def log_likelihoods(ratios: Floats, symbols: Integers, probes: Integers) -> Floats:
    """Returns a score for each group's row of symbols and each probe's row of bits."""
    if_zero, if_one = ratios.T
    return np.asarray((if_one - if_zero)[symbols] @ probes.T + if_zero[symbols].sum(axis=1, keepdims=True))


@dataclass(frozen=True, eq=False)
class Aggregate:
    """An aggregate has one symbol a position, and for each symbol the log-likelihood ratios of a probe's 0 and 1."""

    symbols: Integers = field(repr=False)
    log_likelihood_ratios: Floats = field(repr=False)

    def score(self, probes: Integers) -> Floats:
        """Returns, for each row of bits, the evidence in nats that it comes from a member."""
        return np.asarray(log_likelihoods(self.log_likelihood_ratios, self.symbols[None], probes)[0])

    def to_wire(self) -> enrollment_pb2.Aggregate:
        return enrollment_pb2.Aggregate(
            symbols=packing.pack(self.symbols, len(self.log_likelihood_ratios)),
            log_likelihood_ratios=self.log_likelihood_ratios.ravel(),
        )

    @classmethod
    def from_wire(cls, message: enrollment_pb2.Aggregate, length: int) -> Self:
        alphabet, odd = divmod(len(message.log_likelihood_ratios), 2)
        limits.check_range("the aggregate's alphabet", alphabet, range(2, limits.GROUP_SIZES[-1] + 2))
        ratios = np.array(message.log_likelihood_ratios)
        if odd or not (np.abs(ratios) < _LARGEST_RATIO).all():
            raise InvalidInputError("an aggregate needs two finite log-likelihood ratios for each symbol")
        return cls(packing.unpack(message.symbols, alphabet, length), ratios.reshape(alphabet, 2))
