"""Sends people to real doors, and watches what that costs each process."""

import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass

import numpy as np
import psutil

from veilmatch.evaluation.simulation.queueing import Machine, arrivals
from veilmatch.shared.arrays import Floats, Integers
from veilmatch.shared.errors import ServiceError
from veilmatch.shared.progress import Progress

Ask = Callable[[int], bool]
"""Presents someone at the door with this number, and returns whether a decision came."""
_AT_ONCE = (1, 2, 4, 8)
_RESTED_QUERIES, _BUSY_QUERIES, _BUSY_SECONDS = 20, 3, 3.0


@dataclass(frozen=True, eq=False)
class Rush:
    arrived: Floats
    doors: Integers
    waits: Floats
    """The seconds from each arrival to its decision. They are infinite where none came."""
    seconds: float


def drive(ask: Ask, rate: float, seconds: float, doors: int, rng: np.random.Generator, progress: Progress) -> Rush:
    """Runs a rush hour.

    People come on time however long the queues are. Whoever still queues after twice the time gets no decision.
    """
    times, chosen = arrivals(max(round(rate * seconds), 1), seconds, doors, rng)
    start = time.perf_counter()

    def visit(person: int) -> float:
        answered = time.perf_counter() < start + 2 * seconds and ask(int(chosen[person]))
        return float(time.perf_counter() - start - times[person]) if answered else np.inf

    with ExitStack() as stack:
        queues, visits = [ThreadPoolExecutor(1) for _ in range(doors)], []
        for each in queues:
            stack.callback(each.shutdown, cancel_futures=True)
        for person in progress(range(len(times)), "The rush hour", len(times)):
            time.sleep(max(start + times[person] - time.perf_counter(), 0))
            visits.append(queues[chosen[person]].submit(visit, person))
        waits = np.array([each.result() for each in visits])
    time.sleep(max(start + seconds - time.perf_counter(), 0))
    return Rush(times, chosen, waits, time.perf_counter() - start)


def time_machine(ask: Ask, rush: Rush, doors: int, progress: Progress) -> Machine:
    """Times queries side by side. Those after a pause are taken from the rush, as far as it had them."""

    def timed(door: int) -> float:
        start = time.perf_counter()
        if not ask(door):
            raise ServiceError("the gateway refused a query while few doors asked; this machine may be overloaded")
        return time.perf_counter() - start

    def keep_asking(door: int) -> list[float]:
        taken = [timed(door) for _ in range(_BUSY_QUERIES)]
        while sum(taken) < min(_BUSY_SECONDS, rush.seconds / 10):
            taken.append(timed(door))
        return taken

    counts, busy = sorted({min(each, doors) for each in _AT_ONCE}), {}
    for count in progress(counts, "Queries side by side", len(counts)):
        with ThreadPoolExecutor(count) as threads:
            busy[count] = np.concatenate(list(threads.map(keep_asking, range(count))))
    pause, ended = float(busy[1].mean()), rush.arrived + rush.waits
    before = np.append(-np.inf, np.maximum.accumulate(ended)[:-1])
    rested = rush.waits[(rush.arrived > before + pause) & (ended < np.append(rush.arrived[1:], np.inf))].tolist()
    while len(rested) < _RESTED_QUERIES:
        time.sleep(2 * pause)
        rested.append(timed(0))
    return Machine(np.array(rested), busy)


def cpu_seconds(pids: Mapping[str, int]) -> dict[str, float]:
    """Returns what each process has used so far, with its workers."""
    return {name: _total(pid, lambda each: sum(each.cpu_times()[:2])) for name, pid in pids.items()}


def memory_bytes(pids: Mapping[str, int]) -> dict[str, float]:
    return {name: _total(pid, lambda each: each.memory_info().rss) for name, pid in pids.items()}


def others_cpu_seconds(pids: Iterable[int]) -> float:
    """Returns what all programs on this machine have used so far, except this one and these processes."""
    machine, own = psutil.cpu_times(), sum(cpu_seconds({str(each): each for each in pids}).values())
    return machine.user + machine.system - own - time.process_time()


def _total(pid: int, measure: Callable[[psutil.Process], float]) -> float:
    total, process = 0.0, psutil.Process(pid)
    for each in (process, *process.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += measure(each)
    return total
