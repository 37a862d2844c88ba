"""Who is compared with whom, and running many calls at once."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from typing import Generic, TypeVar

import numpy as np

from veilmatch.client.decisions import Decision
from veilmatch.evaluation.dataset import People
from veilmatch.evaluation.measures.scores import Scores
from veilmatch.shared.arrays import Booleans, Floats, Integers
from veilmatch.shared.progress import Progress

T = TypeVar("T")
_TIMED_CALLS = 40
_THREADS = 6


@dataclass(frozen=True, eq=False)
class Comparisons:
    """Scores with the numbers of the two subjects of each."""

    reference: Integers
    probe: Integers
    scores: Floats

    def by_class(self) -> Scores:
        return Scores.of_pairs(self.scores, self.reference, self.probe)


def claims(people: People, rng: np.random.Generator) -> tuple[Integers, Integers]:
    """Returns who is claimed, and the probe's row.

    Each later sample claims its own subject, and one other at random.
    """
    own = people.person[people.later]
    others = (own + rng.integers(1, len(people.names), len(own))) % len(people.names)
    return np.concatenate([own, others]), np.tile(people.later, 2)


@dataclass(frozen=True)
class Driven(Generic[T]):
    answers: list[T]
    milliseconds: Floats
    """The times of the first calls, which were made one at a time, so that none waited for another."""


def drive(
    call: Callable[[int], T], count: int, description: str, progress: Progress, timed: int = _TIMED_CALLS
) -> Driven[T]:
    milliseconds = []

    def alone(index: int) -> T:
        start = time.perf_counter()
        answer = call(index)
        milliseconds.append(1000 * (time.perf_counter() - start))
        return answer

    threads = ThreadPoolExecutor(_THREADS)
    first, rest = range(min(count, timed)), range(timed, count)
    batches: Sequence[range] = [rest[start : start + 1024] for start in range(0, len(rest), 1024)]
    try:
        calls = chain(map(alone, first), chain.from_iterable(threads.map(call, batch) for batch in batches))
        return Driven(list(progress(calls, description, count)), np.array(milliseconds))
    finally:
        threads.shutdown(cancel_futures=True)


@dataclass(frozen=True, eq=False)
class Verified:
    """The scores and decisions of many queries, and the times of the first."""

    scores: Floats
    accepted: Booleans
    milliseconds: Floats


def verify_all(
    ask: Callable[[int], Decision], count: int, description: str, progress: Progress, timed: int = _TIMED_CALLS
) -> Verified:
    driven = drive(ask, count, description, progress, timed)
    scores, accepted = zip(*((each.score, each.accepted) for each in driven.answers), strict=True)
    return Verified(np.array(scores), np.array(accepted), driven.milliseconds)
