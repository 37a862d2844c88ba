"""`simulate` for one site: its people enrolled in real services, and its rush hour through a real gateway."""

import math
import os
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from typing import Literal

import numpy as np

from veilmatch.client.client import Client
from veilmatch.client.collection import Collection
from veilmatch.client.fitting.calibration import DEFAULT_FMR, DEFAULT_FPIR
from veilmatch.evaluation.dataset import Dataset
from veilmatch.evaluation.measures.rates import Rate
from veilmatch.evaluation.parallel import one_thread
from veilmatch.evaluation.simulation import traffic
from veilmatch.evaluation.simulation.deployment import ROLES, Deployment, temporary_deployment
from veilmatch.evaluation.simulation.devices import Device, check_gateway_is_installed
from veilmatch.evaluation.simulation.queueing import Machine
from veilmatch.inputs.embeddings import Embeddings
from veilmatch.shared import limits, schemes
from veilmatch.shared.arrays import Floats
from veilmatch.shared.errors import InvalidInputError, ServiceError, UnavailableError
from veilmatch.shared.keys import Key
from veilmatch.shared.progress import Progress, silent
from veilmatch.shared.schemes.quantised import Quantised

Query = Literal["verify", "search", "group"]
USUAL_SUBJECTS = (3_000, 3_000)
_NAME = "site"
_MOST_PROBES, _PROBES_AT_ONCE, _CLAIMS_A_PROBE = 10_000, 500, 100


@dataclass(frozen=True)
class Site:
    headcount: int
    doors: int
    arrivals: int
    """The people who come in the rush hour, at all doors together."""
    query: Query = "verify"
    scheme: str = "he"
    sealed: bool = False
    passages: float = 4
    """How often a day each person is checked."""
    strangers: float = 10
    """How many tries a day are made by people who should not get in."""
    door_seconds: float = 3
    seconds: float = 60
    """How much of the rush hour is really run."""
    fmr: float | None = None
    fpir: float | None = None

    def __post_init__(self) -> None:
        limits.check_range("the headcount", self.headcount, range(2, 200_000 + 1))
        limits.check_range("the number of doors", self.doors, range(1, 500 + 1))
        limits.check_range("the number of arrivals in the rush hour", self.arrivals, range(1, 1_000_000 + 1))
        bounds = {"passages": (0, 1_000), "strangers": (0, 10**6), "door_seconds": (0, 600), "seconds": (1, 3_600)}
        for name, (low, high) in bounds.items():
            if not low <= (given := getattr(self, name)) <= high:
                raise InvalidInputError(f"--{name.replace('_', '-')} takes from {low} to {high:,}, not {given:g}")
        if (self.sealed or self.query == "group") and not issubclass(schemes.named(self.scheme), Quantised):
            raise InvalidInputError("sealed samples and groups are planned under the schemes he and he-bfv")

    @property
    def rate(self) -> float:
        return self.arrivals / 3_600


@dataclass(frozen=True)
class Errors:
    """The rates of the data's own people at the site's threshold, computed in the clear from the collection's codes."""

    threshold: float
    target: float
    missed: Rate
    missed_twice: Rate | None
    """How often someone is missed twice in a row. Measuring that needs people with three samples."""
    let_in: Rate
    scale: float
    """A stranger at the site meets so many times as many templates as a stranger in `let_in` did."""

    def at_the_site(self, rate: float) -> float:
        return float(1 - (1 - rate) ** self.scale)


@dataclass(frozen=True)
class Costs:
    """What a site uses. Each dictionary has an entry for each process."""

    cpu_seconds_a_query: dict[str, float]
    memory_bytes: dict[str, float]
    disk_bytes: dict[str, float]
    log_bytes_a_query: dict[str, float]
    device_bytes_a_query: float
    services_bytes_a_query: float
    cores: int
    cores_of_other_programs: float


@dataclass(frozen=True, eq=False)
class SiteRun:
    site: Site
    data: Dataset
    seed: int
    arrived: Floats
    waits: Floats
    """The seconds from each arrival to its decision. They are infinite where none came."""
    machine: Machine
    costs: Costs
    errors: Errors
    notes: list[str]


@dataclass(eq=False)
class Doors:
    """A device at each door, with an API key of its own. The data's people come to them in turn."""

    site: Site
    devices: list[Device]
    visitors: Iterator[tuple[dict[str, str], Floats]]
    """Each visitor's claimed name, and their sample."""
    sizes: list[int] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)

    def ask(self, door: int) -> bool:
        (whom, face), call = next(self.visitors), "identify" if self.site.query == "search" else "verify"
        try:
            made = self.devices[door].present(_NAME, call, whom, face, seal=self.site.sealed)
        except UnavailableError:
            self.refusals.append("UNAVAILABLE")
            return False
        self.sizes.append(sum(sum(each.sizes) for each in made))
        self.refusals += [made[-1].answer["reason"]] if made[-1].status != 200 else []
        return made[-1].status == 200


def simulate_site(site: Site, data: Dataset, seed: int, progress: Progress = silent) -> SiteRun:
    check_gateway_is_installed()
    from veilmatch.evaluation.simulation import rush

    rng, notes = np.random.default_rng([seed, 12]), list[str]()
    with running_site(site, data, rng, notes, progress) as (deployment, client, doors):
        pids = {name: each.process.pid for name, each in deployment.services.items()}
        errors = _errors(site, client.collection(_NAME), data, rng)
        asked, logs = len(doors.sizes), _disk(deployment, "*.log")
        cpu, others = rush.cpu_seconds(pids), rush.others_cpu_seconds(pids.values())
        driven = rush.drive(doors.ask, site.rate, site.seconds, site.doors, rng, progress)
        others = (rush.others_cpu_seconds(pids.values()) - others) / driven.seconds
        machine = rush.time_machine(doors.ask, driven, site.doors, progress)
        asked, (whom, face) = len(doors.sizes) - asked, next(doors.visitors)
        costs = Costs(
            {role: (used - cpu[role]) / asked for role, used in rush.cpu_seconds(pids).items()},
            rush.memory_bytes(pids),
            _disk(deployment, "*"),
            {role: (size - logs[role]) / asked for role, size in _disk(deployment, "*.log").items()},
            float(np.median(doors.sizes)),
            traffic.measure(client, _NAME, face, **whom).client,
            os.cpu_count() or 1,
            max(others, 0),
        )
    notes += [f"{count:,} queries ended with {reason}." for reason, count in Counter(doors.refusals).items()]
    return SiteRun(site, data, seed, driven.arrived, driven.waits, machine, costs, errors, notes)


@contextmanager
def running_site(
    site: Site, data: Dataset, rng: np.random.Generator, notes: list[str], progress: Progress = silent
) -> Iterator[tuple[Deployment, Client, Doors]]:
    """Enrols everyone, and opens the doors. The services have their default settings, but limit no attempts."""
    people, names = data.tested, [f"n{rng.bytes(8).hex()}" for _ in range(site.headcount)]
    with ExitStack() as stack:
        deployment = stack.enter_context(temporary_deployment())
        client = stack.enter_context(deployment.connect(Key(rng.bytes(32))))
        stack.enter_context(one_thread())
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
            shared = site.query == "search"
            collection = client.create_collection(
                _NAME, scheme=site.scheme, calibrate=data.cohort, fmr=site.fmr, fpir=site.fpir, shared_key=shared
            )
            for _ in progress([0], f"Enrolling {site.headcount:,} people", 1):
                collection.enroll_many(Embeddings(_templates(data, site.headcount, rng), names), workers=2, force=True)
        notes += dict.fromkeys(f"Setting up gave a warning: {each.message}." for each in caught or ())
        if site.query == "group":
            collection.create_group(_NAME, subjects=names)
        collection.compact()
        address = deployment.start_gateway(client)
        keys = [client.issue_api_key(f"door-{number}", rights=["query"]) for number in range(site.doors)]
        rows = rng.permutation(people.later[people.person[people.later] < site.headcount])
        doors = Doors(
            site,
            [stack.enter_context(closing(Device(address, each, client))) for each in keys],
            cycle([(_claim(site.query, names[people.person[row]]), people.vectors[row]) for row in rows]),
        )
        # A key's first query also fetches the collection, which a door in use has long done.
        if not all(map(doors.ask, progress(range(site.doors), "Opening the doors", site.doors))):
            raise ServiceError(f"the gateway answered a door's first query with {doors.refusals[0]}")
        yield deployment, client, doors


def _claim(query: Query, name: str) -> dict[str, str]:
    return {"verify": {"subject": name}, "search": {}, "group": {"group": _NAME}}[query]


def _templates(data: Dataset, count: int, rng: np.random.Generator) -> Floats:
    """Returns those of the data's people, and then made-up ones that vary as the cohort's do, to fill the gallery."""
    real, cohort = data.tested.vectors[data.tested.first[:count]], data.cohort.vectors
    return np.vstack([real, rng.normal(cohort.mean(axis=0), cohort.std(axis=0), (count - len(real), real.shape[1]))])


def _errors(site: Site, collection: Collection, data: Dataset, rng: np.random.Generator) -> Errors:
    """Measures the site's error rates.

    Each probe is tried as its own person's, and as a stranger's against the data's other people.
    """
    people, protector, claiming = data.tested, collection._protector, site.query == "verify"
    threshold = collection.threshold if claiming else collection.search_threshold(site.headcount)
    rows = np.sort(rng.permutation(people.later)[:_MOST_PROBES])
    count, whose, templates = len(people.names), people.person[rows], protector.codes(people.vectors[people.first])
    met = min(_CLAIMS_A_PROBE if claiming else site.headcount, count - 1)
    own, passed, pairs = [], [], []
    for part in np.array_split(rows, math.ceil(len(rows) / _PROBES_AT_ONCE)):
        matches = threshold <= protector.scheme.compare(templates, protector.codes(people.vectors[part])).T
        person = people.person[part, None]
        others = (person + 1 + np.arange(met)) % count
        let_in = np.take_along_axis(matches, others, axis=1)
        own.append(np.take_along_axis(matches, person, axis=1).ravel())
        passed.append(let_in.ravel() if claiming else let_in.max(axis=1))
        pairs.append(np.column_stack([person.repeat(met), others.ravel()]) if claiming else person)
    missed, again = ~np.concatenate(own), np.flatnonzero(np.diff(whose) == 0)
    return Errors(
        threshold,
        (site.fmr or DEFAULT_FMR) if claiming else (site.fpir or DEFAULT_FPIR),
        Rate.of(missed, whose[:, None]),
        Rate.of(missed[again] & missed[again + 1], whose[again, None]) if len(again) else None,
        Rate.of(np.concatenate(passed), np.concatenate(pairs)),
        1 if claiming else site.headcount / met,
    )


def _disk(deployment: Deployment, pattern: str) -> dict[str, float]:
    def size(folder: Path) -> float:
        return sum(each.stat().st_size for each in folder.glob(pattern) if each.is_file())

    return {role: size(deployment.folder / role) for role in (*ROLES, "gateway")}
