"""Searching on a Dask cluster. Its workers are sent public keys and ciphertexts, and never a pseudonym.

Each block is scattered once. Dask chooses where it lies, and runs its products there.
"""

import copy
import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from veilmatch.server.matching import dask_client
from veilmatch.shared.arrays import Words
from veilmatch.shared.encryption.formats import Product, PublicKey
from veilmatch.shared.encryption.matching import Multiplier
from veilmatch.shared.errors import UnavailableError

_TASK_SECONDS = 60
_log = logging.getLogger(__name__)


def _multiply(work: Callable[..., list[Product]], key: PublicKey, *arguments: object) -> list[Product]:
    return work(Multiplier(key), *arguments)


def _compile() -> None:
    """A worker has to import this module to call it, and that compiles the loops before the first search."""


@contextmanager
def _reporting_losses() -> Iterator[None]:
    """Dask reports a lost worker or scheduler in many ways. Whichever it is, the whole search fails."""
    try:
        yield
    except (Exception, CancelledError) as error:
        _log.error("the cluster failed: %s: %s", type(error).__name__, str(error)[:200])
        raise UnavailableError("the search cluster lost a worker, or has none; try again") from None


@dataclass(frozen=True)
class _Task:
    future: Any

    def done(self) -> bool:
        return bool(self.future.done())

    def result(self) -> list[Product]:
        with _reporting_losses():
            return list(self.future.result(_TASK_SECONDS))


class ClusterScanner:
    """Runs a search's products on a Dask cluster, which frees a block when its future is dropped."""

    at_once, in_memory = 1, False

    def __init__(self, scheduler: str) -> None:
        self._scheduler = scheduler
        self._client = self._connect()
        self._lock = threading.Lock()

    @property
    def workers(self) -> int:
        with _reporting_losses():
            return max(sum(self._connected().nthreads().values()), 1)

    def share(self, probe: Words) -> Any:
        """Sends the probe to the cluster as a task, so that it outlives the worker that has it."""
        with _reporting_losses():
            return self._connected().submit(copy.copy, probe, pure=False)

    def place(self, block: Words) -> Any:
        with _reporting_losses():
            client = self._connected()
            scatter = partial(client.scatter, block, hash=False, asynchronous=True)
            return client.sync(scatter, callback_timeout=dask_client.WAIT_SECONDS)

    def has(self, placed: Any) -> bool:
        return placed.client is self._client and bool(placed.status == "finished")

    def submit(self, work: Callable[..., list[Product]], key: PublicKey, *arguments: object) -> _Task:
        with _reporting_losses():
            return _Task(self._connected().submit(_multiply, work, key, *arguments, pure=False))

    def close(self) -> None:
        self._client.close()

    def _connect(self) -> Any:
        client = dask_client.connect(self._scheduler)
        with _reporting_losses():
            client.register_worker_callbacks(_compile)
        return client

    def _connected(self) -> Any:
        with self._lock:
            if self._client.status != "running":
                self._client.close()
                self._client = self._connect()
            return self._client
