"""One group method at one size: make the groups, then send members and impostors to them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from veilmatch.client.collection import Collection
from veilmatch.client.fitting.calibration import balanced
from veilmatch.client.group import Group
from veilmatch.evaluation.dataset import Dataset
from veilmatch.evaluation.simulation.trials import drive, verify_all
from veilmatch.inputs.embeddings import Embeddings
from veilmatch.shared.arrays import Booleans, Floats, Integers
from veilmatch.shared.groups.design import Design
from veilmatch.shared.progress import Progress

SIZES = (4, 8, 16, 32)
DESIGNS = (Design("dense", encrypted=False), Design("sparse", encrypted=False), Design("two-sided"), Design("exact"))
FALSE_POSITIVE_RATE = 0.05
_MOST_GROUPS = 10
_TIMED_CALLS = 10
_COHORT_ROWS = 3_000


@dataclass(frozen=True, eq=False)
class GroupRun:
    design: Design
    size: int
    group: Integers
    probe: Integers
    """The subject of each query."""
    member: Booleans
    scores: Floats
    accepted: Booleans
    verify_milliseconds: Floats
    blind_agrees: Sequence[bool]
    """For each encrypted query, whether its decision, which is made blind, is the one that its score gives."""


def run_groups(
    collection: Collection,
    design: Design,
    size: int,
    data: Dataset,
    rng: np.random.Generator,
    progress: Progress,
) -> GroupRun:
    """Measures one kind of group.

    Members are enrolled by their first sample and query with later ones. An impostor is any tested non-member.
    """
    people, method = data.tested, design.method
    vectors, person = balanced(data.cohort, _COHORT_ROWS)
    cohort = Embeddings(vectors, [f"cohort member {number}" for number in person])
    queries = len(people.names) // (3 if design.encrypted else 1)
    count = min(len(people.names) // size, _MOST_GROUPS)
    members = rng.permutation(len(people.names))[: size * count].reshape(count, size)

    def create(number: int) -> Group:
        return collection.create_group(
            f"{method} {size} {number}",
            Embeddings(people.vectors[people.first[members[number]]], people.names[members[number]]),
            cohort=cohort,
            method=design.method,
            encrypted=design.encrypted,
            false_positive_rate=FALSE_POSITIVE_RATE,
            force=True,
        )

    groups = drive(create, count, f"{method} groups of {size}: create", progress, timed=0).answers
    group_of = np.full(len(people.names), -1)
    group_of[members] = np.arange(len(members))[:, None]
    later = rng.permutation(people.later)
    genuine, impostors = later[group_of[people.person[later]] >= 0][:queries], later[:queries]
    elsewhere = (group_of[people.person[impostors]] + rng.integers(1, len(groups), len(impostors))) % len(groups)
    rows, claimed = np.concatenate([genuine, impostors]), np.concatenate([group_of[people.person[genuine]], elsewhere])
    verified = verify_all(
        lambda n: groups[claimed[n]].verify(people.vectors[rows[n]]),
        len(rows),
        f"{method} groups of {size}: verify",
        progress,
        _TIMED_CALLS,
    )
    thresholds = np.array([each.threshold for each in groups])[claimed]
    return GroupRun(
        design,
        size,
        claimed,
        people.person[rows],
        np.arange(len(rows)) < len(genuine),
        verified.scores,
        verified.accepted,
        verified.milliseconds,
        (verified.accepted == (verified.scores >= thresholds)).tolist() if design.encrypted else (),
    )
