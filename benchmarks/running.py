"""Running a command while watching the time and memory of all its processes."""

import contextlib
import os
import resource
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Usage:
    wall_seconds: float
    cpu_seconds: float
    peak_megabytes: float
    """The resident memory of the process and its descendants, added up."""


def veilmatch(*arguments: object, every: float = 0.02) -> Usage:
    """Runs a command, and returns what it used.

    `every` is the seconds between looks, each of which takes a little time from the command.
    """
    before, start, peak = _cpu_seconds(), time.perf_counter(), 0.0
    command = [sys.executable, "-m", "veilmatch", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, megabytes(process.pid))
            time.sleep(every)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Usage(time.perf_counter() - start, _cpu_seconds() - before, peak)


def megabytes(pid: int, field: str = "VmHWM") -> float:
    """Returns the memory of a process and its descendants.

    By default it adds up each one's own peak, so that no short peak is missed.
    """
    total = 0.0
    with contextlib.suppress(OSError):
        status = Path(f"/proc/{pid}/status").read_text().splitlines()
        total += sum(int(line.split()[1]) for line in status if line.startswith(field)) * 1024 / 1e6
    return total + sum(megabytes(child, field) for child in children(pid))


def descendants_megabytes(pid: int) -> float:
    """Returns the memory that a process's descendants hold now."""
    return sum(megabytes(child, "VmRSS") for child in children(pid))


def children(pid: int) -> list[int]:
    found: list[int] = []
    for task in Path(f"/proc/{pid}/task").glob("*"):
        with contextlib.suppress(OSError):
            found += map(int, (task / "children").read_text().split())
    return found


def pin(pid: int, cores: set[int]) -> None:
    """Pins every thread of a process and of its descendants to these cores."""
    for task in Path(f"/proc/{pid}/task").glob("*"):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(task.name), cores)
    for child in children(pid):
        pin(child, cores)


def cpu_seconds_when_idle() -> float:
    """Returns the CPU time of this process and its living descendants, once those have stopped working."""

    def ticks(pid: int) -> int:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return int(fields[11]) + int(fields[12]) + sum(map(ticks, children(pid)))

    before = -2
    while (now := ticks(os.getpid())) > before + 1:
        before = now
        time.sleep(0.1)
    return now / os.sysconf("SC_CLK_TCK")


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
