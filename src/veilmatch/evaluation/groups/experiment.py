"""The paper's experiment: random groups, members who come back with another sample, and impostors never enrolled.

It computes in the clear, with the methods and the thresholds that the SDK uses, and with one key for all the
groups of a run.
"""

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np

from veilmatch.client.fitting.calibration import thresholds_for
from veilmatch.client.fitting.cohort import Cohort, fit_cohort
from veilmatch.evaluation.dataset import Dataset
from veilmatch.evaluation.groups.baselines import BASELINES, Baseline
from veilmatch.evaluation.measures.rates import Rate
from veilmatch.evaluation.parallel import in_order
from veilmatch.inputs.embeddings import select
from veilmatch.shared.arrays import Booleans, Codes, Floats, Integers
from veilmatch.shared.encryption.lanes import SCALE
from veilmatch.shared.groups.design import Design
from veilmatch.shared.groups.methods import ClearAggregate, Method, method_for
from veilmatch.shared.keys import Key
from veilmatch.shared.progress import Progress

Contender = Design | str
"""A served kind of group, or a baseline's name."""
_MOST_IMPOSTORS = 1_000
_TRIES_AN_IMPOSTOR = 4
_GROUPS_AT_ONCE = 128


@dataclass(frozen=True, eq=False)
class Participants:
    """One run's people, preprocessed. Members are in a random order, so neighbours make a random group."""

    cohort: Cohort
    subjects: Integers
    enrolled: Floats
    returning: Floats
    strangers: Integers
    impostors: Floats

    @property
    def correlation(self) -> float:
        return float(np.einsum("ij,ij->i", self.enrolled, self.returning).mean())

    @property
    def signal_to_noise(self) -> float:
        """Returns c² / v₀ of section V-D: the squared mean cosine of mated pairs over the variance of the others."""
        return self.correlation**2 / float((self.enrolled[:1_000] @ self.impostors.T).var())


def draw_participants(data: Dataset, rate: float, dimension: int | None, rng: np.random.Generator) -> Participants:
    """Draws one run's people. A quarter of the other people are the impostors, and the rest are the cohort."""
    person = np.unique(data.cohort.subjects, return_inverse=True)[1]
    strangers = rng.permutation(data.cohort_people)[: min(max(data.cohort_people // 4, 1), _MOST_IMPOSTORS)]
    cohort = fit_cohort(select(data.cohort, ~np.isin(person, strangers)), rate, dimension)
    shuffled = rng.permutation(len(person))
    impostors = data.cohort.vectors[shuffled[np.unique(person[shuffled], return_index=True)[1]][strangers]]
    people = data.tested
    subjects = rng.permutation(len(people.names))
    counts = np.bincount(people.person)[subjects]
    one = rng.integers(counts)
    another = (one + rng.integers(1, counts)) % counts
    enrolled, returning = (
        cohort.preprocessing.apply(people.vectors[people.first[subjects] + at]) for at in (one, another)
    )
    return Participants(cohort, subjects, enrolled, returning, strangers, cohort.preprocessing.apply(impostors))


@dataclass(frozen=True, eq=False)
class Margins:
    """Each query's score less its group's threshold, in standard deviations of that group's impostors."""

    members: Floats
    impostors: Floats
    stored_bits: int


def try_groups(
    method: Method, participants: Participants, sizes: Sequence[int], rate: float, rng: np.random.Generator
) -> list[Margins]:
    found: list[Margins] = []
    probes: list[Codes] = []
    for size in sizes:
        groups = len(participants.enrolled) // size
        stored = method.represent(participants.enrolled[: groups * size].reshape(groups, size, -1))
        if not probes or isinstance(method, Baseline):
            probes = [
                method.probes(each).astype(np.float64)
                for each in (participants.cohort.impostors, participants.returning, participants.impostors)
            ]
        claimed = rng.integers(groups, size=(len(participants.impostors), _TRIES_AN_IMPOSTOR))
        members, impostors = np.empty(groups * size), np.empty(claimed.shape)
        for start in range(0, groups, _GROUPS_AT_ONCE):
            some = stored[start : start + _GROUPS_AT_ONCE]
            cohort = method.scores(some, size, probes[0])
            threshold = thresholds_for(cohort, rate)[:, None]
            spread = np.maximum(cohort.std(axis=1, keepdims=True), 1e-9)
            rows, own = slice(start * size, (start + len(some)) * size), np.arange(len(some) * size)
            members[rows] = ((method.scores(some, size, probes[1][rows]) - threshold) / spread)[own // size, own]
            who, attempt = np.nonzero((claimed >= start) & (claimed < start + len(some)))
            margins = (method.scores(some, size, probes[2]) - threshold) / spread
            impostors[who, attempt] = margins[claimed[who, attempt] - start, who]
        found.append(Margins(members, impostors.ravel(), _stored_bits(method, stored[0], size)))
    return found


def _stored_bits(method: Method, representation: Codes, size: int) -> int:
    """Returns the bits of a group's representation when it is packed, before any encryption."""
    if isinstance(method, ClearAggregate):
        alphabet = len(method.pooling(size).chance_of_one)
    else:
        alphabet = 3 if isinstance(method, Baseline) else 2 * SCALE + 1
    return representation.size * math.ceil(math.log2(alphabet))


@dataclass(frozen=True, eq=False)
class _Run:
    participants: Participants
    contender: Contender
    sizes: Sequence[int]
    rate: float
    seed: int


def _run(task: _Run) -> list[Margins]:
    rng, dimension = np.random.default_rng(task.seed), task.participants.enrolled.shape[1]
    key = Key(rng.bytes(32))
    method: Method = (
        BASELINES[task.contender](dimension, key)
        if isinstance(task.contender, str)
        else method_for(task.contender, dimension, task.participants.cohort.correlation, key)
    )
    return try_groups(method, task.participants, task.sizes, task.rate, rng)


@dataclass(frozen=True, eq=False)
class Result:
    contender: Contender
    size: int
    stored_bits: int
    subjects: Integers
    """The subject of each query: first the members', then the impostors'."""
    member: Booleans
    margins: Floats

    def misses(self, shift: float = 0) -> Rate:
        return Rate.of(self.margins[self.member] < shift, self.subjects[self.member, None])

    def intrusions(self) -> Rate:
        return Rate.of(self.margins[~self.member] >= 0, self.subjects[~self.member, None])

    def misses_at(self, rate: float) -> Rate:
        """Returns the misses once every threshold is moved together until exactly this rate of impostors passes, as the
        paper does."""
        return self.misses(float(thresholds_for(self.margins[~self.member], rate)))


def run_experiment(
    pool: Executor,
    draws: Sequence[Participants],
    contenders: Sequence[Contender],
    sizes: Sequence[int],
    rate: float,
    seed: int,
    progress: Progress,
) -> list[Result]:
    seeds = np.random.default_rng([seed, 7]).integers(2**63, size=len(draws)).tolist()
    tasks = [
        _Run(participants, each, sizes, rate, at)
        for each in contenders
        for participants, at in zip(draws, seeds, strict=True)
    ]
    done = iter(list(progress(in_order(pool, _run, tasks), "Trying groups", len(tasks))))
    results = []
    for contender in contenders:
        for size, runs in zip(sizes, zip(*(next(done) for _ in draws), strict=True), strict=True):
            members = np.concatenate(
                [participants.subjects[: len(run.members)] for participants, run in zip(draws, runs, strict=True)]
            )
            strangers = np.concatenate(
                [np.repeat(participants.strangers, _TRIES_AN_IMPOSTOR) for participants in draws]
            )
            margins = np.concatenate([*(run.members for run in runs), *(run.impostors for run in runs)])
            member = np.arange(len(margins)) < len(members)
            results.append(
                Result(contender, size, runs[0].stored_bits, np.concatenate([members, strangers]), member, margins)
            )
    return results
