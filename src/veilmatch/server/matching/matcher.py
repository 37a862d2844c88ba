"""Shares encrypted arithmetic among the workers, and remembers which of them has which block loaded."""

import logging
import os
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass

from veilmatch.server.matching.arithmetic import Arithmetic
from veilmatch.server.matching.workers import Worker
from veilmatch.shared import limits
from veilmatch.shared.arrays import Integers
from veilmatch.shared.encryption.formats import Ciphertext, Product, PublicKey, Suite
from veilmatch.shared.encryption.lanes import Layout
from veilmatch.shared.encryption.matching import Row

_MOST_KEYS = 2 * len(Suite) + 1
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Held:
    worker: Worker
    collection_id: bytes
    size: int


class _Pool:
    """A worker does its work in order, so whatever is decided and submitted under the lock holds when it runs."""

    def __init__(self, workers: int, budget: int) -> None:
        self.lock = threading.Lock()
        self.workers = [Worker() for _ in range(workers)]
        self.held: dict[bytes, _Held] = {}
        """Which worker keeps each block, starting with the least recently used."""
        self._free = budget
        self._blocks_of: Counter[Worker] = Counter()
        self._keys: list[bytes] = []

    def learn(self, key: PublicKey) -> None:
        """Keys that a rotation has replaced are forgotten, with their masks, as new ones come."""
        if key.key_id not in self._keys:
            for worker in self.workers:
                worker.submit(Arithmetic.learn, key)
                for stale in self._keys[_MOST_KEYS - 1 :]:
                    worker.submit(Arithmetic.forget, stale)
        self._keys = [key.key_id, *(each for each in self._keys if each != key.key_id)][:_MOST_KEYS]

    def least_busy(self) -> Worker:
        """Of workers that are equally busy, returns the one that has had longest to prepare masks."""
        worker = min(self.workers, key=lambda each: each.backlog)
        self.workers = [*(each for each in self.workers if each is not worker), worker]
        return worker

    def admit(self, block_id: bytes, collection_id: bytes, size: int) -> Worker | None:
        """Returns the worker that is to keep a block, if any. Only other collections' blocks are evicted for it,
        since evicting one of the same scan would drop the very block that the next scan needs first."""
        while self._free < size:
            other = next((name for name, held in self.held.items() if held.collection_id != collection_id), None)
            if other is None:
                return None
            self.evict(other)
        worker = min(self.workers, key=self._blocks_of.__getitem__)
        self.held[block_id] = _Held(worker, collection_id, size)
        self._free -= size
        self._blocks_of[worker] += 1
        return worker

    def evict(self, block_id: bytes) -> None:
        held = self.held.pop(block_id)
        held.worker.submit(Arithmetic.forget, block_id)
        self._free += held.size
        self._blocks_of[held.worker] -= 1

    def close(self) -> None:
        for worker in self.workers:
            worker.close()


class _Scan:
    def __init__(self, pool: _Pool, collection_id: bytes, layout: Layout, probe: Sequence[Ciphertext]) -> None:
        self._pool = pool
        self._collection_id = collection_id
        self._probe = probe
        self._name = os.urandom(limits.ID_BYTES)
        self._what = (probe[0].key_id, layout, self._name)
        self._joined: set[Worker] = set()

    def checks(self) -> Future[list[Product]]:
        with self._pool.lock:
            return self._join(self._pool.least_busy()).submit(Arithmetic.checks, *self._what)

    def scores(
        self, block_id: bytes, lanes: Integers | None, fetch: Callable[[], Sequence[Ciphertext]]
    ) -> Future[list[Product]]:
        """A packed block, which is one with `lanes`, stays loaded if there is room."""
        pool = self._pool
        with pool.lock:
            if held := pool.held.pop(block_id, None):
                pool.held[block_id] = held
                return self._join(held.worker).submit(Arithmetic.scores, *self._what, block_id, lanes)
        parts = fetch()
        with pool.lock:
            keeper = None
            if lanes is not None and block_id not in pool.held:
                keeper = pool.admit(block_id, self._collection_id, (len(parts) + 2) * len(parts[0].coefficients))
            worker, name = self._join(keeper or pool.least_busy()), block_id if keeper else self._name + block_id
            worker.submit(Arithmetic.keep, name, parts, often=keeper is not None)
            future = worker.submit(Arithmetic.scores, *self._what, name, lanes)
            if not keeper:
                worker.submit(Arithmetic.forget, name)
            return future

    def close(self) -> None:
        for worker in self._joined:
            worker.submit(Arithmetic.forget, self._name)

    def _join(self, worker: Worker) -> Worker:
        if worker not in self._joined:
            self._joined.add(worker)
            worker.submit(Arithmetic.keep, self._name, self._probe)
        return worker


class Matcher:
    """Holds public keys only. `budget` is the bytes of blocks that the workers may keep between them."""

    def __init__(self, workers: int, budget: int) -> None:
        self.workers = workers
        self._budget = budget
        self._lock = threading.Lock()
        self._pool = _Pool(workers, budget)

    def match(self, key: PublicKey, layout: Layout, probe: Ciphertext, rows: Sequence[Row]) -> list[Product]:
        pool = self._working()
        with pool.lock:
            pool.learn(key)
            checks = pool.least_busy().submit(Arithmetic.check, layout, [probe])
            scores = pool.least_busy().submit(Arithmetic.row_scores, layout, probe, rows)
        return [*checks.result(), *scores.result()]

    def check(
        self, key: PublicKey, layout: Layout, code: Sequence[Ciphertext], lanes: Integers | None
    ) -> list[Product]:
        pool = self._working()
        with pool.lock:
            pool.learn(key)
            checks = pool.least_busy().submit(Arithmetic.check, layout, code, lanes)
        return checks.result()

    @contextmanager
    def scan(
        self, collection_id: bytes, key: PublicKey, layout: Layout, probe: Sequence[Ciphertext]
    ) -> Iterator[_Scan]:
        pool = self._working()
        with pool.lock:
            pool.learn(key)
        scan = _Scan(pool, collection_id, layout, probe)
        try:
            yield scan
        finally:
            scan.close()

    def keep_only(self, collection_id: bytes, block_ids: Collection[bytes]) -> None:
        """Unload the collection's other blocks, which are gone from the database."""
        pool = self._working()
        with pool.lock:
            for name in [name for name, held in pool.held.items() if held.collection_id == collection_id]:
                if name not in block_ids:
                    pool.evict(name)

    def kill_hung_workers(self) -> None:
        for worker in self._pool.workers:
            worker.kill_if_hung()

    def close(self) -> None:
        self._pool.close()

    def _working(self) -> _Pool:
        with self._lock:
            if any(worker.dead for worker in self._pool.workers):
                _log.error("a worker died; starting new ones")
                self._pool.close()
                self._pool = _Pool(self.workers, self._budget)
            return self._pool
