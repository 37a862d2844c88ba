"""Which templates are compared. Subjects are dealt into blocks, and pairs are taken within a block only.

That makes every block an independent piece of work, and keeps time and memory linear in the templates.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from veilmatch.inputs.scores import Scores
from veilmatch.shared.arrays import Booleans, Floats, Integers

_FEWEST_SUBJECTS = 8
_USUAL_TEMPLATES = 128
_FEWEST_BLOCKS = 3
_MATED_A_TEMPLATE = 100
_NON_MATED_A_TEMPLATE = 10


@dataclass(frozen=True, eq=False)
class Block:
    rows: slice
    """Of all templates. The other fields count from its start."""
    person: Integers
    first: np.typing.NDArray[np.int32]
    second: np.typing.NDArray[np.int32]

    @property
    def mated(self) -> Booleans:
        return np.asarray(self.person[self.first] == self.person[self.second])


def deal(person: Integers, rng: np.random.Generator, database: Integers | None = None) -> list[Block]:
    """`person` is sorted, and numbers the subjects in a random order. With `database`, pairs cross between two."""
    subjects = int(person[-1]) + 1
    count = min(max(len(person) // _USUAL_TEMPLATES, _FEWEST_BLOCKS), max(subjects // _FEWEST_SUBJECTS, 1))
    return between(np.linspace(0, subjects, count + 1).round().astype(int), person, rng, database)


def between(
    subjects: Integers, person: Integers, rng: np.random.Generator, database: Integers | None = None
) -> list[Block]:
    """A block from each of these subjects up to the next."""
    return [_block(slice(*edges), person, database, rng) for edges in pairwise(np.searchsorted(person, subjects))]


def _block(rows: slice, everyone: Integers, database: Integers | None, rng: np.random.Generator) -> Block:
    person = everyone[rows]
    first, second = np.triu_indices(len(person), 1)
    wanted = np.ones(len(first), bool) if database is None else database[rows][first] != database[rows][second]
    same = person[first] == person[second]
    mated = rng.permutation(np.flatnonzero(wanted & same))[: _MATED_A_TEMPLATE * len(person)]
    most = max(_NON_MATED_A_TEMPLATE * len(person), 3 * len(mated) // 2)
    chosen = np.concatenate([mated, rng.permutation(np.flatnonzero(wanted & ~same))[:most]])
    return Block(rows, person, first[chosen].astype(np.int32), second[chosen].astype(np.int32))


class Pairs:
    """The pairs of several blocks, end to end, so that each adversary's scores can be sorted into the two classes."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self.first = np.concatenate([block.person[block.first].astype(np.int32) for block in blocks])
        self.second = np.concatenate([block.person[block.second].astype(np.int32) for block in blocks])

    def by_class(self, scores: Floats) -> Scores:
        """Scores for fewer pairs than there are belong to the last ones."""
        first, second = self.first[-len(scores) :], self.second[-len(scores) :]
        return Scores.of_pairs(np.asarray(scores, np.float64), first, second)
