"""Encrypted arithmetic on this machine: threads multiply, and worker processes make the masks' encryptions of zero."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from veilmatch.server.matching.workers import Workers
from veilmatch.shared.arrays import Integers, Words
from veilmatch.shared.encryption import fused
from veilmatch.shared.encryption.formats import Ciphertext, Product, PublicKey, Row, Suite
from veilmatch.shared.encryption.lanes import Layout
from veilmatch.shared.encryption.matching import Multiplier
from veilmatch.shared.errors import UnavailableError

_MOST_KEYS = 2 * len(Suite) + 1
_PAUSE_SECONDS = 0.05
"""Masks are made ahead only after this pause, so that the other parties have the cores to finish a query."""


class Matcher:
    """Holds public keys only."""

    at_once, in_memory = fused.AT_ONCE, True

    def __init__(self, workers: int) -> None:
        self.workers = workers
        self._processes = Workers(workers)
        self._threads = ThreadPoolExecutor(workers)
        self._multipliers: dict[PublicKey, Multiplier] = {}
        self._lock, self._used, self._closed = threading.Lock(), threading.Event(), threading.Event()
        threading.Thread(target=self._prepare_masks, daemon=True).start()

    def match(self, key: PublicKey, layout: Layout, probe: Ciphertext, rows: Sequence[Row]) -> list[Product]:
        """A free thread makes the scores beside the checks. With none free, this one does: it queues behind nothing."""
        scores = self.submit(*(work := (Multiplier.row_scores, key, layout, probe, rows)))
        checks = self.check(key, layout, [probe], None)
        return [*checks, *(self._run(*work) if scores.cancel() else scores.result())]

    def check(
        self, key: PublicKey, layout: Layout, code: Sequence[Ciphertext], lanes: Integers | None
    ) -> list[Product]:
        return self._run(Multiplier.checks, key, layout, code, lanes)

    def submit(self, work: Callable[..., list[Product]], key: PublicKey, *arguments: object) -> Future[list[Product]]:
        return self._threads.submit(self._run, work, key, *arguments)

    def share(self, probe: Words) -> Words:
        return probe

    place = share

    def has(self, placed: Any) -> bool:
        return True

    def kill_hung_workers(self) -> None:
        self._processes.kill_hung()

    def close(self) -> None:
        self._closed.set()
        self._used.set()
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._processes.close()

    def _run(self, work: Callable[..., list[Product]], key: PublicKey, *arguments: object) -> list[Product]:
        """Keys that a rotation has replaced are forgotten, with their masks, as new ones come."""
        with self._lock:
            multiplier = self._multipliers.pop(key, None) or Multiplier(key, self._processes.run)
            self._multipliers = dict([(key, multiplier), *self._multipliers.items()][:_MOST_KEYS])
        try:
            return work(multiplier, *arguments)
        finally:
            self._used.set()

    def _prepare_masks(self) -> None:
        while self._used.wait():
            self._used.clear()
            if self._closed.wait(_PAUSE_SECONDS):
                return
            with suppress(UnavailableError):
                while not self._used.is_set() and any(each.prepare_one() for each in list(self._multipliers.values())):
                    pass
