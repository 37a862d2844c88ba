"""Multiplies a search's probe with every block of a collection, on this machine or on a cluster."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from veilmatch.server.matching.memory import Memory
from veilmatch.server.storage.blocks import Blocks, Summary
from veilmatch.shared.arrays import Integers, Words
from veilmatch.shared.encryption.formats import Ciphertext, Product, PublicKey
from veilmatch.shared.encryption.lanes import Layout
from veilmatch.shared.encryption.matching import Multiplier, arrange
from veilmatch.shared.protocol import results
from veilmatch.shared.protocol.search import Part

_AHEAD_FOR_EACH_WORKER = 2


class Task(Protocol):
    def done(self) -> bool: ...

    def result(self) -> list[Product]: ...


class Scanner(Protocol):
    """This machine's threads, or a cluster. What `share` and `place` return can be an argument of `submit`."""

    at_once: int
    """The blocks that one task takes."""
    in_memory: bool
    """Whether a block that was placed takes this process's memory."""

    @property
    def workers(self) -> int: ...

    def share(self, probe: Words) -> Any: ...

    def place(self, block: Words) -> Any: ...

    def has(self, placed: Any) -> bool: ...

    def submit(self, work: Callable[..., list[Product]], key: PublicKey, *arguments: object) -> Task:
        """Calls `work` with the key's `Multiplier` and the arguments."""


@dataclass(frozen=True, eq=False)
class _Ready:
    """A block as a search needs it. `lanes` is None for a single template, which fills all lanes."""

    code: Any
    lanes: Integers | None
    roster: bytes


@dataclass(frozen=True)
class Scan:
    """One snapshot of a collection's blocks. Packed ones stay loaded if there is room."""

    scanner: Scanner
    memory: Memory
    blocks: Blocks
    layout: Layout

    def summaries(self) -> list[Summary]:
        """Also unloads what is gone. A roster only ever shrinks, so the number on it says which version it is."""
        found = self.blocks.summaries()
        self.memory.keep_only(self.blocks.collection_id, {name for each in found for name in (each.id, each)})
        return found

    def parts(
        self, summaries: Sequence[Summary], probes: Mapping[tuple[PublicKey, bool], Sequence[Ciphertext]]
    ) -> Iterator[Part]:
        """For each form of the probe that some block needs, yields its checks, and then its product with each block.

        A few tasks run ahead, which keeps the workers busy while earlier results are sent, and memory bounded.
        """
        pending: deque[tuple[Task, list[bytes]]] = deque()
        ahead = _AHEAD_FOR_EACH_WORKER * self.scanner.workers
        for (key, packed), probe in probes.items():
            chosen = [each for each in summaries if (each.encryption_key_id, each.packed) == (key.key_id, packed)]
            for started in self._start(key, probe, chosen) if chosen else ():
                pending.append(started)
                while len(pending) > ahead or (pending and pending[0][0].done()):
                    task, rosters = pending.popleft()
                    yield task.result(), rosters
        yield from ((task.result(), rosters) for task, rosters in pending)

    def ready(self, block: Summary, key: PublicKey) -> _Ready:
        if not block.packed:
            return _Ready(self._code(block, key)[0], None, self._roster(block)[0][1])
        get = partial(self.memory.get, self.blocks.collection_id)
        listed: tuple[Integers, bytes] = get(block, partial(self._roster, block))
        return _Ready(get(block.id, partial(self._code, block, key), self.scanner.has), *listed)

    def _start(
        self, key: PublicKey, probe: Sequence[Ciphertext], chosen: Sequence[Summary]
    ) -> Iterator[tuple[Task, list[bytes]]]:
        scanner = self.scanner
        yield scanner.submit(Multiplier.checks, key, self.layout, probe), []
        shared = scanner.share(arrange(key, probe))
        for start in range(0, len(chosen), scanner.at_once):
            some = [self.ready(each, key) for each in chosen[start : start + scanner.at_once]]
            task = scanner.submit(Multiplier.scores, key, self.layout, shared, [(one.code, one.lanes) for one in some])
            yield task, [each.roster for each in some]

    def _roster(self, block: Summary) -> tuple[tuple[Integers, bytes], int]:
        pseudonyms = list(self.blocks.roster(block.id).pseudonyms)
        lanes, roster = np.flatnonzero(list(map(len, pseudonyms))), results.roster(filter(None, pseudonyms))
        return (lanes, roster), lanes.nbytes + len(roster)

    def _code(self, block: Summary, key: PublicKey) -> tuple[Any, int]:
        positions = self.layout.piece_positions(block.filled) if block.packed else range(1)
        code = arrange(key, [self.blocks.part(block.id, key, position) for position in positions])
        return self.scanner.place(code), code.nbytes * self.scanner.in_memory
