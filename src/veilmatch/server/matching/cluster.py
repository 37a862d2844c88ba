"""Searching on a Dask cluster. Its workers are sent public keys and ciphertexts, and never a pseudonym.

Each block is scattered once. Dask chooses where it lies, and runs its products there.
"""

import copy
import logging
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from veilmatch.server.matching import dask_client
from veilmatch.shared.arrays import Integers
from veilmatch.shared.encryption.formats import Ciphertext, Product, PublicKey
from veilmatch.shared.encryption.lanes import Layout
from veilmatch.shared.encryption.matching import Loaded, Multiplier
from veilmatch.shared.errors import UnavailableError

_TASK_SECONDS = 60
_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class _Parts:
    ciphertexts: Sequence[Ciphertext]

    def __sizeof__(self) -> int:
        """Dask goes by this when it balances memory and chooses what to move."""
        return sum(len(each.coefficients) for each in self.ciphertexts)


@dataclass(frozen=True, eq=False)
class _Probe(_Parts):
    key: PublicKey
    layout: Layout


@lru_cache(maxsize=4)
def _loaded(probe: _Probe) -> Loaded:
    return Multiplier(probe.key).load(probe.ciphertexts)


def _checks(probe: _Probe) -> list[Product]:
    return Multiplier(probe.key).checks(probe.layout, _loaded(probe))


def _scores(probe: _Probe, block: _Parts, lanes: Integers | None) -> list[Product]:
    multiplier = Multiplier(probe.key)
    return [multiplier.scores(probe.layout, _loaded(probe), multiplier.load(block.ciphertexts), lanes)]


@contextmanager
def _losses() -> Iterator[None]:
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
        with _losses():
            return list(self.future.result(_TASK_SECONDS))


class _Scan:
    def __init__(self, client: Any, blocks: dict[bytes, Any], probe: _Probe) -> None:
        self._client = client
        self._blocks = blocks
        with _losses():
            self._probe = client.submit(copy.copy, probe, pure=False)  # As a task, it outlives the worker that has it.

    def checks(self) -> _Task:
        return self._submit(_checks)

    def scores(self, block_id: bytes, lanes: Integers | None, fetch: Callable[[], Sequence[Ciphertext]]) -> _Task:
        block = self._blocks.get(block_id)
        if block is None or block.status != "finished":
            block = self._blocks[block_id] = self._scatter(_Parts(fetch()))
        return self._submit(_scores, block, lanes)

    def _scatter(self, parts: _Parts) -> Any:
        scatter = partial(self._client.scatter, parts, hash=False, asynchronous=True)
        with _losses():
            return self._client.sync(scatter, callback_timeout=dask_client.WAIT_SECONDS)

    def _submit(self, work: Callable[..., list[Product]], *arguments: object) -> _Task:
        with _losses():
            return _Task(self._client.submit(work, self._probe, *arguments, pure=False))


class ClusterScanner:
    def __init__(self, scheduler: str) -> None:
        self._scheduler = scheduler
        self._client = dask_client.connect(scheduler)
        self._blocks: dict[bytes, dict[bytes, Any]] = {}
        self._lock = threading.Lock()

    @property
    def workers(self) -> int:
        with _losses():
            return max(sum(self._connected().nthreads().values()), 1)

    @contextmanager
    def scan(
        self, collection_id: bytes, key: PublicKey, layout: Layout, probe: Sequence[Ciphertext]
    ) -> Iterator[_Scan]:
        yield _Scan(self._connected(), self._blocks.setdefault(collection_id, {}), _Probe(probe, key, layout))

    def keep_only(self, collection_id: bytes, block_ids: Collection[bytes]) -> None:
        """Dask frees a block when its future is dropped."""
        blocks = self._blocks.get(collection_id, {})
        for gone in set(blocks) - set(block_ids):
            blocks.pop(gone, None)

    def close(self) -> None:
        self._client.close()

    def _connected(self) -> Any:
        with self._lock:
            if self._client.status != "running":
                self._client.close()
                self._client, self._blocks = dask_client.connect(self._scheduler), {}
            return self._client
