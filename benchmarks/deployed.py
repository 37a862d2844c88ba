"""A deployment whose services can be restarted, and what a piece of work costs all of its processes."""

import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import running

from veilmatch.evaluation.simulation.deployment import ROLES, Deployment


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    """The CPU seconds of the client, the server, its workers and the key holder."""


def cost(work: Callable[[], object], times: int = 1) -> Cost:
    """Does the work so many times, and returns its median cost."""
    walls, cpus = [], []
    for _ in range(times):
        before, start = running.cpu_seconds_when_idle(), time.perf_counter()
        work()
        walls.append(time.perf_counter() - start)
        cpus.append(running.cpu_seconds_when_idle() - before)
    return Cost(statistics.median(walls), statistics.median(cpus))


@contextmanager
def new_deployment() -> Iterator[Path]:
    """Yields its folder. Its limits on attempts are lifted."""
    with tempfile.TemporaryDirectory() as name:
        yield Deployment(Path(name)).set_up(unlimited=True).folder


@contextmanager
def services(folder: Path, **variables: str) -> Iterator[float]:
    """Runs both, with no score revealed. Yields the seconds that they took to start."""
    start, blind = time.perf_counter(), {f"VEILMATCH_{role.upper()}_REVEAL_SCORES": "0" for role in ROLES}
    with Deployment(folder, **blind, **variables):
        yield time.perf_counter() - start
