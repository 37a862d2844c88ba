"""Which templates are compared. Subjects are dealt into batches, and pairs are taken within a batch only.

That makes every batch an independent piece of work, and keeps time and memory linear in the templates.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Literal

import numpy as np

from veilmatch.evaluation.measures.scores import Scores
from veilmatch.shared.arrays import Booleans, Codes, Integers

Situation = Literal["samples", "re-issue", "pooled"]
"""What an adversary holds of a person: two samples, one sample under two keys, or several samples twice."""
FEWEST_SUBJECTS = 8
_USUAL_TEMPLATES = 128
_FEWEST_BATCHES = 3
_MATED_A_TEMPLATE = 100
_NON_MATED_A_TEMPLATE = 10
_NON_MATED_A_RECORD = 6
_POOL_SIZES = (2, 5)


@dataclass(frozen=True, eq=False)
class Batch:
    rows: slice
    """This batch's slice of all templates. The other fields count from its start."""
    person: Integers
    first: np.typing.NDArray[np.int32]
    second: np.typing.NDArray[np.int32]
    further: Mapping[Situation, tuple[Integers, Integers]] = field(default_factory=dict)
    """The pairs of the other situations. A row has the pairs of templates whose scores are averaged into one."""

    @property
    def mated(self) -> Booleans:
        return np.asarray(self.person[self.first] == self.person[self.second])

    @property
    def first_samples(self) -> Integers:
        return np.unique(self.person, return_index=True)[1]

    @property
    def reissued(self) -> Integers:
        """Returns the rows that are protected a second time.

        Those templates are numbered on from the batch's last row.
        """
        return self.first_samples[: None if "re-issue" in self.further else 0]

    @property
    def compared(self) -> tuple[Integers, Integers]:
        """Returns the pairs of all situations, end to end."""
        first, second = zip((self.first, self.second), *self.further.values(), strict=True)
        return np.concatenate(first, axis=None), np.concatenate(second, axis=None)

    @property
    def places(self) -> dict[Situation, Integers]:
        """Returns where each situation's pairs are in `compared`, with a row for each of its scores."""
        found: dict[Situation, Integers] = {"samples": np.arange(len(self.first))[:, None]}
        for situation, (first, _) in self.further.items():
            found[situation] = sum(each.size for each in found.values()) + np.arange(first.size).reshape(first.shape)
        return found

    def people(self, situation: Situation) -> Integers:
        """Returns the two subjects of each of the situation's scores, as two rows."""
        owner = np.concatenate([self.person, self.person[self.reissued]]).astype(np.int32)
        return np.asarray(owner[np.stack(self.compared)[:, self.places[situation][:, 0]]])


def deal(person: Integers, rng: np.random.Generator, database: Integers | None = None, known: int = 0) -> list[Batch]:
    """Deals the subjects into batches.

    `person` is sorted, and numbers the subjects in a random order. With `database`, pairs go from the first of two
    databases to the second. The first `known` subjects share no batch with the others.
    """
    subjects = int(person[-1]) + 1
    count = min(max(len(person) // _USUAL_TEMPLATES, _FEWEST_BATCHES), max(subjects // FEWEST_SUBJECTS, 1))
    before = max(round(count * known / subjects), 1) if known else 0
    edges = np.concatenate([np.linspace(0, known, before + 1)[:-1], np.linspace(known, subjects, count - before + 1)])
    return between(edges.round().astype(int), person, rng, database)


def between(
    subjects: Integers, person: Integers, rng: np.random.Generator, database: Integers | None = None
) -> list[Batch]:
    """Returns a batch from each of these subjects up to the next."""
    return [_batch(slice(*edges), person, database, rng) for edges in pairwise(np.searchsorted(person, subjects))]


def _batch(rows: slice, everyone: Integers, database: Integers | None, rng: np.random.Generator) -> Batch:
    person = everyone[rows]
    if database is None:
        first, second = np.triu_indices(len(person), 1)
    else:
        first, second = np.nonzero(database[rows][:, None] < database[rows])
    same = person[first] == person[second]
    mated = rng.permutation(np.flatnonzero(same))[: _MATED_A_TEMPLATE * len(person)]
    most = max(_NON_MATED_A_TEMPLATE * len(person), 3 * len(mated) // 2)
    chosen = np.concatenate([mated, rng.permutation(np.flatnonzero(~same))[:most]])
    return Batch(rows, person, first[chosen].astype(np.int32), second[chosen].astype(np.int32))


def with_reissue(batches: Sequence[Batch]) -> list[Batch]:
    """Adds pairs of each subject's first sample and that same sample under another key."""
    found = []
    for batch in batches:
        originals = batch.first_samples[:, None]
        copies = len(batch.person) + np.arange(len(originals))[:, None]
        found.append(replace(batch, further={**batch.further, "re-issue": _record_pairs(originals, copies)}))
    return found


def with_pooling(batches: Sequence[Batch], database: Integers) -> list[Batch]:
    """Adds pairs of records that hold several templates each, if enough subjects have them in both databases.

    All records have one size. Otherwise the size, which is alike in a subject's two records, could pose as a link.
    """
    held = [
        [
            [np.flatnonzero((batch.person == subject) & (database[batch.rows] == side)) for side in (0, 1)]
            for subject in np.unique(batch.person)
        ]
        for batch in batches
    ]
    counts = np.array([min(map(len, sides)) for batch in held for sides in batch])
    size = int(np.clip(np.median(counts), *_POOL_SIZES))
    found, filled = [], 0
    for batch, subjects in zip(batches, held, strict=True):
        full = [[rows[:size] for rows in sides] for sides in subjects if min(map(len, sides)) >= size]
        records = np.array(full if len(full) > 1 else [], np.int64).reshape(-1, 2, size)
        filled += len(records)
        found.append(replace(batch, further={**batch.further, "pooled": _record_pairs(records[:, 0], records[:, 1])}))
    return found if filled >= FEWEST_SUBJECTS else list(batches)


def _record_pairs(left: Integers, right: Integers) -> tuple[Integers, Integers]:
    """Pairs each subject's record in `left` with their own in `right`, and with those of the next few subjects."""
    count, size = left.shape
    own = np.tile(np.arange(count), min(count, _NON_MATED_A_RECORD + 1))
    other = (own + np.arange(len(own)) // max(count, 1)) % max(count, 1)
    return np.repeat(left[own], size, axis=1), np.tile(right[other], size)


class Pairs:
    """The pairs of several batches, end to end, so that each adversary's scores can be sorted into the two classes."""

    def __init__(self, batches: Sequence[Batch], situation: Situation = "samples") -> None:
        self.first, self.second = np.hstack([batch.people(situation) for batch in batches])

    def by_class(self, scores: Codes) -> Scores:
        """Sorts scores into mated and non-mated. A pair whose score is NaN was not scored, and is left out."""
        scored = ~np.isnan(scores)
        return Scores.of_pairs(np.asarray(scores[scored], np.float64), self.first[scored], self.second[scored])

    def can_test(self, scores: Codes) -> bool:
        """Whether both mated and non-mated pairs were scored."""
        return len(np.unique((self.first == self.second)[~np.isnan(scores)])) == 2
