"""Encrypted arithmetic on this machine: threads run the kernel, and worker processes run SEAL's product for BFV."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from veilmatch.server.matching.workers import Workers
from veilmatch.shared.arrays import Words
from veilmatch.shared.encryption import kernel
from veilmatch.shared.encryption.formats import Product, PublicKey
from veilmatch.shared.encryption.matching import Multiplier
from veilmatch.shared.encryption.stock import Stock


class Matcher:
    at_once, in_memory = kernel.AT_ONCE, True

    def __init__(self, workers: int) -> None:
        self.workers = workers
        self._processes = Workers(workers)
        self._threads = ThreadPoolExecutor(workers)
        self._covers = Stock()

    def multiplier(self, key: PublicKey) -> Multiplier:
        return Multiplier(key, self._processes.run, self._covers.take)

    def submit(self, work: Callable[..., list[Product]], key: PublicKey, *arguments: object) -> Future[list[Product]]:
        return self._threads.submit(work, self.multiplier(key), *arguments)

    def share(self, probe: Words) -> Words:
        return probe

    place = share

    def has(self, placed: Any) -> bool:
        return True

    def kill_hung_workers(self) -> None:
        self._processes.kill_hung()

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._processes.close()
