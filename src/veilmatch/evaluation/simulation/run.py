"""The whole of `simulate`."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from veilmatch.client.fitting.cohort import people_needed
from veilmatch.evaluation.bare_schemes import Unprotected
from veilmatch.evaluation.dataset import Dataset
from veilmatch.evaluation.parallel import one_thread
from veilmatch.evaluation.simulation import identification, membership, trials, verification
from veilmatch.evaluation.simulation.deployment import Deployment, throwaway_deployment
from veilmatch.shared import limits, schemes
from veilmatch.shared.groups.design import EXACT, capacity
from veilmatch.shared.keys import Key
from veilmatch.shared.progress import Progress, silent

DEFAULT_SCHEMES = ("he", "he-bfv", "biohash")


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
    data: Dataset, names: Sequence[str], fmr: float, seed: int, progress: Progress = silent, fpir: float = 0.01
) -> Simulation:
    """The seed fixes the people, the pairs and the hashing keys. Encryption is never seeded."""
    wanted = dict.fromkeys(name for name in names or DEFAULT_SCHEMES if name != Unprotected.name)
    chosen = [schemes.named(name)(data.cohort.dimension) for name in wanted]
    limits.check_rate("the target FPIR", fpir)
    fmr, notes = data.supported_fmr(fmr)
    rng = np.random.default_rng([seed, 3])
    claimed, rows = trials.claims(data.tested, rng)
    with (
        throwaway_deployment(Key(rng.bytes(32))) as here,
        throwaway_deployment(Key(rng.bytes(32))) as there,
        one_thread(),  # The services need the other cores, and idle BLAS threads spin.
    ):
        runs = [verification.run_unprotected(data, claimed, rows, fmr)]
        runs += [
            verification.run_scheme(scheme, (here, there), data, claimed, rows, fmr, progress) for scheme in chosen
        ]
        searches = [identification.run_search(scheme, here, data, fpir, fmr, progress) for scheme in chosen]
        groups = _groups(here, data, rng, notes, progress)
    return Simulation(data, seed, fmr, fpir, runs, searches, groups, notes)


def _groups(
    deployment: Deployment, data: Dataset, rng: np.random.Generator, notes: list[str], progress: Progress
) -> list[membership.GroupRun]:
    needed = people_needed(membership.FALSE_POSITIVE_RATE)
    if data.cohort_people < needed:
        notes.append(
            f"Groups were not tried: their thresholds need {needed} other people, and there are {data.cohort_people}."
        )
        return []
    collection = deployment.client.create_collection(
        "groups", scheme="biohash", dimension=data.cohort.dimension, threshold=1
    )
    sizes = [size for size in membership.SIZES if 2 * size <= len(data.tested.names)]
    dimension = data.cohort.dimension
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Small groups are tried on purpose.
        return [
            membership.run_groups(collection, design, size, data, rng, progress)
            for design in membership.DESIGNS
            for size in sizes
            if design.method != EXACT or size <= capacity(dimension)
        ]
