"""The learned adversary: a classifier on position-wise agreement, fitted on other subjects.

It needs no hint of where a scheme is flawed. One position in a thousand that ignores the key is lost in a Hamming
distance, but here it gets nearly all the weight.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from veilmatch.evaluation.auditing.batches import Batch
from veilmatch.shared.arrays import Booleans, Codes, Floats, Integers
from veilmatch.shared.schemes.base import REAL

_MOST_COMPARED = 2 * 10**8
"""Symbols compared in fitting, which bounds its time however long the templates are."""
_EM_ROUNDS = 50


@dataclass(frozen=True, eq=False)
class Symbols:
    """A batch's templates, kept small. Real numbers count by their sign."""

    packed: Codes
    length: int
    binary: bool

    @classmethod
    def of(cls, templates: Codes, alphabet: int) -> "Symbols":
        if alphabet in (2, REAL):
            return cls(np.packbits(templates > 0, axis=1), templates.shape[1], True)
        return cls(templates.astype(np.min_scalar_type(alphabet - 1)), templates.shape[1], False)

    def rows(self, length: int) -> Codes:
        return np.unpackbits(self.packed, axis=1, count=length) if self.binary else self.packed[:, :length]

    def agreeing(self, first: Integers, second: Integers, length: int) -> Iterator[Booleans]:
        """Returns where the first `length` positions of each pair agree, a few pairs at a time."""
        rows, step = self.rows(length), 2**22 // length + 1
        return (rows[first[at : at + step]] == rows[second[at : at + step]] for at in range(0, len(first), step))


def fit(batches: Sequence[Batch], symbols: Sequence[Symbols], length: int) -> Floats:
    """Returns a weight for each position, by naive Bayes.

    Each is shrunk by how likely it is that the position tells anything at all.
    """
    agreeing, pairs = np.zeros((2, length)), np.zeros((2, 1))
    for batch, each in zip(batches, symbols, strict=True):
        for side, chosen in enumerate((batch.mated, ~batch.mated)):
            if pairs[side] * length < _MOST_COMPARED:
                agreeing[side] += sum(
                    part.sum(axis=0) for part in each.agreeing(batch.first[chosen], batch.second[chosen], length)
                )
                pairs[side] += chosen.sum()
    pooled = (agreeing.sum(axis=0) + 1) / (pairs.sum() + 2)
    spread = np.sqrt(pooled * (1 - pooled))
    rates = agreeing / np.maximum(pairs, 1)
    evidence = (rates[0] - rates[1]) / spread / np.sqrt((1 / np.maximum(pairs, 1)).sum())
    return np.asarray(evidence / spread * _chance_of_signal(evidence))


def score(weights: Floats, batch: Batch, symbols: Symbols) -> Floats:
    if symbols.binary:
        signs = 2 * symbols.rows(len(weights)).astype(np.float32) - 1
        return np.asarray(((signs * weights.astype(np.float32)) @ signs.T)[batch.compared], np.float64)
    return np.concatenate([part @ weights for part in symbols.agreeing(*batch.compared, len(weights))])


def _chance_of_signal(evidence: Floats) -> Floats:
    """Returns the chance that each position tells anything.

    It is empirical Bayes, with the positions as a mixture of standard normal noise and a wider normal.
    """
    squares = evidence**2
    share, variance, chance = 0.01, max(float(squares.max()), 4.0), np.ones_like(squares)
    for _ in range(_EM_ROUNDS):
        odds_against = (1 - share) / share * np.sqrt(variance) * np.exp(-squares * (1 - 1 / variance) / 2)
        chance = 1 / (1 + odds_against)
        share = float(np.clip(chance.mean(), 0.5 / len(squares), 0.99))
        variance = max(float(chance @ squares / chance.sum()), 2.0)
    return chance
