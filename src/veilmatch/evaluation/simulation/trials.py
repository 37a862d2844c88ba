"""Who is compared with whom, and running many calls at once."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from typing import Generic, TypeVar

import numpy as np

from veilmatch.client.client import Client
from veilmatch.client.decisions import Decision
from veilmatch.evaluation.dataset import People
from veilmatch.inputs.scores import Scores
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
    """Who is claimed, and the probe's row. Each later sample claims its own subject, and one other at random."""
    own = people.person[people.later]
    others = (own + rng.integers(1, len(people.names), len(own))) % len(people.names)
    return np.concatenate([own, others]), np.tile(people.later, 2)


@dataclass(frozen=True)
class Driven(Generic[T]):
    answers: list[T]
    milliseconds: Floats
    """Of the first calls, which were made one at a time, so that none waited for another."""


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
    """The scores and decisions of many queries, some of which were then asked again and timed."""

    scores: Floats
    accepted: Booleans
    milliseconds: Floats
    blind_agrees: Booleans
    """For each query that was asked again as a blind one, whether it got the same decision."""


def verify_all(
    client: Client,
    ask: Callable[[int], Decision],
    thresholds: Floats,
    description: str,
    progress: Progress,
    timed: int = _TIMED_CALLS,
) -> Verified:
    """The deployment reveals scores. Those nearest to their threshold are asked again as a real one is: blind."""
    first = drive(ask, len(thresholds), description, progress, timed=0).answers
    scores, accepted = np.array([each.score for each in first]), np.array([each.accepted for each in first])
    margins = np.abs(scores - thresholds)
    sides = [np.flatnonzero(accepted == side) for side in (True, False)]
    nearest = np.concatenate([side[np.argsort(margins[side])[: timed // 2]] for side in sides])
    client._session.blind = True
    try:
        again = drive(lambda n: ask(nearest[n]), len(nearest), f"{description}, timed", progress, timed)
    finally:
        client._session.blind = False
    agrees = [
        each.accepted == accepted[n] for n, each in zip(nearest, again.answers, strict=True) if each.score is None
    ]
    return Verified(scores, accepted, again.milliseconds, np.array(agrees, bool))
