"""Predicts waiting times at any rate of arrivals, from how long queries took alone and side by side.

People choose a door at random, and queue there. The queries of all doors share the machine, and each slows down by as
much as was measured for that many at once. A query that comes just after another is slower than one after a pause,
since the parties are still making the pads and masks that they keep in stock.
"""

import heapq
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from veilmatch.shared.arrays import Floats, Integers

SATURATED = 0.8
"""Above this share of capacity, a small error in the capacity makes a large one in the waits."""
_ARRIVALS = 20_000


def arrivals(count: int, seconds: float, doors: int, rng: np.random.Generator) -> tuple[Floats, Integers]:
    """Returns the times, in order, and the doors of people who come independently of each other."""
    return np.sort(rng.uniform(0, seconds, count)), rng.integers(doors, size=count)


@dataclass(frozen=True, eq=False)
class Machine:
    rested: Floats
    """The seconds of queries that ran alone, after a pause."""
    busy: Mapping[int, Floats]
    """The seconds of queries without pauses, for each number of doors that asked at once. One of those is 1."""

    @property
    def capacity(self) -> float:
        """Returns the queries a second that are answered when the most doors ask at once."""
        return max(self.busy) / float(self.busy[max(self.busy)].mean())

    def waits(self, rate: float, doors: int, door_seconds: float, rng: np.random.Generator) -> Floats | None:
        """Returns the seconds from each arrival to its decision, or None if the machine or the doors are saturated.

        `rate` is in arrivals a second. A door stays taken for `door_seconds` after each decision.
        """
        pause, counts = float(self.busy[1].mean()), sorted(self.busy)
        speeds = np.interp(np.arange(doors + 1), counts, [each * pause / self.busy[each].mean() for each in counts])
        speeds = speeds.tolist()
        if rate > SATURATED * self.capacity:
            return None
        times, chosen = arrivals(_ARRIVALS, _ARRIVALS / rate, doors, rng)
        work = [rng.choice(each, _ARRIVALS).tolist() for each in (self.rested, self.busy[1])]
        queues, waits = [deque[int]() for _ in range(doors)], np.empty(_ARRIVALS)
        events = [(time, True, person) for person, time in enumerate(times.tolist())]
        running: list[tuple[float, int]] = []
        now, progress, idle_since, taken = 0.0, 0.0, -np.inf, door_seconds * _ARRIVALS
        while events or running:
            speed = speeds[len(running)] / len(running) if running else 0
            ends = now + (running[0][0] - progress) / speed if running else np.inf
            then = min(ends, events[0][0] if events else np.inf)
            progress, taken, now = progress + (then - now) * speed, taken + (then - now) * len(running), then
            if now == ends:
                _, person = heapq.heappop(running)
                waits[person], idle_since = now - times[person], now
                heapq.heappush(events, (now + door_seconds, False, person))
                continue
            _, comes, person = heapq.heappop(events)
            queue = queues[chosen[person]]
            if comes:
                queue.append(person)
            else:
                queue.popleft()
            if queue and (len(queue) == 1 or not comes):
                hurried = bool(running or now - idle_since < pause)
                heapq.heappush(running, (progress + work[hurried][queue[0]], queue[0]))
        return None if taken > SATURATED * doors * times[-1] else waits
