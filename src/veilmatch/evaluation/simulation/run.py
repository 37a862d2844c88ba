"""The whole of `simulate`."""

import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from veilmatch.client.client import Client
from veilmatch.client.fitting.cohort import people_needed
from veilmatch.evaluation.bare_schemes import Unprotected
from veilmatch.evaluation.dataset import Dataset
from veilmatch.evaluation.parallel import one_thread
from veilmatch.evaluation.simulation import identification, membership, trials, verification
from veilmatch.evaluation.simulation.deployment import temporary_deployment
from veilmatch.shared import limits, schemes
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.groups.design import EXACT, capacity
from veilmatch.shared.keys import Key
from veilmatch.shared.progress import Progress, silent

DEFAULT_SCHEMES = ("he", "he-bfv", "biohash")
PARTS = ("verification", "linkability", "search", "groups")
"""Verification always runs, since the others build on it or are read beside it."""


@dataclass(frozen=True)
class Simulation:
    data: Dataset
    seed: int
    target_fmr: float
    target_fpir: float
    schemes: list[verification.SchemeRun]
    searches: list[identification.SearchRun]
    groups: list[membership.GroupRun]
    notes: list[str]


def simulate(
    data: Dataset,
    names: Sequence[str],
    fmr: float,
    seed: int,
    progress: Progress = silent,
    fpir: float = 0.01,
    parts: Sequence[str] = PARTS,
) -> Simulation:
    """Runs the simulation. The seed fixes the people, the pairs and the hashing keys. Encryption is never seeded."""
    for part in sorted(set(parts) - set(PARTS)):
        raise InvalidInputError(f"there is no part {part!r}; choose from {', '.join(PARTS)}")
    wanted = dict.fromkeys(name for name in names or DEFAULT_SCHEMES if name != Unprotected.name)
    chosen = [schemes.named(name)(data.cohort.dimension) for name in wanted]
    limits.check_rate("the target FPIR", fpir)
    fmr, notes = data.supported_fmr(fmr)
    rng, linking = np.random.default_rng([seed, 3]), "linkability" in parts
    (claimed, rows), secrets = trials.claims(data.tested, rng), [Key(rng.bytes(32)) for _ in range(2)]
    with ExitStack() as stack:
        deployments = [stack.enter_context(temporary_deployment(reveal_scores=True)) for _ in range(1 + linking)]
        clients = [stack.enter_context(each.connect(key)) for each, key in zip(deployments, secrets, strict=False)]
        stack.enter_context(one_thread())  # The services need the other cores, and idle BLAS threads spin.
        runs = [verification.run_unprotected(data, claimed, rows, fmr, linking=linking)]
        runs += [
            verification.run_scheme(each, deployments, clients, data, claimed, rows, fmr, progress) for each in chosen
        ]
        searched = chosen if "search" in parts else []
        searches = [identification.run_search(each, clients[0], data, fpir, fmr, progress) for each in searched]
        groups = _groups(clients[0], data, rng, notes, progress) if "groups" in parts else []
    if left_out := [each for each in PARTS[1:] if each not in parts]:
        notes.append(f"Left out: {', '.join(left_out)}. Choose the parts with --part.")
    return Simulation(data, seed, fmr, fpir, runs, searches, groups, notes)


def _groups(
    client: Client, data: Dataset, rng: np.random.Generator, notes: list[str], progress: Progress
) -> list[membership.GroupRun]:
    needed = people_needed(membership.FALSE_POSITIVE_RATE)
    if data.cohort_people < needed:
        notes.append(
            f"Groups were not tried: their thresholds need {needed} other people, and there are {data.cohort_people}."
        )
        return []
    collection = client.create_collection("groups", scheme="biohash", dimension=data.cohort.dimension, threshold=1)
    sizes = [size for size in membership.SIZES if 2 * size <= len(data.tested.names)]
    dimension = data.cohort.dimension
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Small groups are tried on purpose.
        return [
            membership.run_groups(collection, design, size, data, rng, progress)
            for design in membership.DESIGNS
            for size in sizes
            if design.method != EXACT or size <= capacity(dimension)
        ]
