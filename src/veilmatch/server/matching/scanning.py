"""Multiplies a search's probe with every block of a collection, on local workers or on a cluster."""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import Protocol

import numpy as np

from veilmatch.server.storage.blocks import Blocks, Summary
from veilmatch.shared.arrays import Integers
from veilmatch.shared.encryption.formats import Ciphertext, Product, PublicKey
from veilmatch.shared.encryption.lanes import Layout
from veilmatch.shared.protocol.search import Part

_AHEAD_FOR_EACH_WORKER = 4


class Task(Protocol):
    def done(self) -> bool: ...

    def result(self) -> list[Product]: ...


class Scan(Protocol):
    """One probe, whole or in pieces, against many blocks."""

    def checks(self) -> Task: ...

    def scores(self, block_id: bytes, lanes: Integers | None, fetch: Callable[[], Sequence[Ciphertext]]) -> Task: ...


class Scanner(Protocol):
    """Local workers, or a cluster."""

    @property
    def workers(self) -> int: ...

    def scan(
        self, collection_id: bytes, key: PublicKey, layout: Layout, probe: Sequence[Ciphertext]
    ) -> AbstractContextManager[Scan]: ...

    def keep_only(self, collection_id: bytes, block_ids: Collection[bytes]) -> None: ...


_Pending = tuple[Task, Sequence[bytes]]


def scan_blocks(
    scanner: Scanner,
    blocks: Blocks,
    summaries: Sequence[Summary],
    layout: Layout,
    probes: Mapping[tuple[PublicKey, bool], Sequence[Ciphertext]],
) -> Iterator[Part]:
    """For each form of the probe that some block needs, yields its checks, and then its product with each block."""
    scanner.keep_only(blocks.collection_id, {each.id for each in summaries})

    def start_all(scans: ExitStack) -> Iterator[_Pending]:
        for (key, packed), probe in probes.items():
            if chosen := [each for each in summaries if (each.encryption_key_id, each.packed) == (key.key_id, packed)]:
                scan = scans.enter_context(scanner.scan(blocks.collection_id, key, layout, probe))
                yield scan.checks(), ()
                yield from (_start(scan, blocks, block, key, layout) for block in chosen)

    with ExitStack() as scans:
        for task, pseudonyms in _ahead(start_all(scans), _AHEAD_FOR_EACH_WORKER * scanner.workers):
            yield task.result(), pseudonyms


def _start(scan: Scan, blocks: Blocks, block: Summary, key: PublicKey, layout: Layout) -> _Pending:
    roster = list(blocks.roster(block.id).pseudonyms)
    lanes, positions = None, range(1)
    if block.packed:
        lanes, positions = np.flatnonzero(list(map(len, roster))), layout.piece_positions(len(roster))
    fetch = partial(blocks.part, block.id, key)
    return scan.scores(block.id, lanes, lambda: list(map(fetch, positions))), list(filter(None, roster))


def _ahead(started: Iterator[_Pending], count: int) -> Iterator[_Pending]:
    """Keeps the workers busy while earlier results are sent, and memory bounded if the client is slow."""
    pending: deque[_Pending] = deque()
    for each in started:
        pending.append(each)
        while len(pending) > count or (pending and pending[0][0].done()):
            yield pending.popleft()
    yield from pending
