"""A deployment whose services can be restarted, and what a piece of work costs all of its processes."""

import socket
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import running

from veilmatch.client.profile import create_profile
from veilmatch.deployment.provisioning import provision
from veilmatch.evaluation.simulation.deployment import ServiceProcess


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    """Of client, server, workers and key holder."""


def cost(work: Callable[[], object], times: int = 1) -> Cost:
    """The median of so many times."""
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
        with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
            addresses = one.getsockname(), other.getsockname()
        create_profile(Path(name, "client"), provision(Path(name), *addresses, evaluation=True))
        yield Path(name)


@contextmanager
def services(folder: Path, **variables: str) -> Iterator[float]:
    """Runs both, with no score revealed. Yields the seconds that they took to start."""
    start, blind = time.perf_counter(), {f"VEILMATCH_{role}_REVEAL_SCORES": "0" for role in ("SERVER", "KEYHOLDER")}
    with ExitStack() as stack:
        started = [
            stack.enter_context(ServiceProcess(command, folder / role, **blind, **variables))
            for command, role in (("serve", "server"), ("keyholder", "keyholder"))
        ]
        for each in started:
            each.wait_for_address()
        yield time.perf_counter() - start
