"""Processes that run SEAL's slow calls, since SEAL never releases the GIL. Each starts when it is first needed."""

import logging
import multiprocessing
import signal
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from queue import LifoQueue
from typing import TypeVar, cast

from veilmatch.shared.errors import UnavailableError

R = TypeVar("R")
_HUNG_SECONDS = 30
"""The longest call takes about five seconds, and a worker starts in a few."""
_log = logging.getLogger(__name__)


class _Worker:
    """A worker is one process, which ends with its parent, however that ends."""

    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs,), daemon=True)
        self.process.start()
        theirs.close()

    def call(self, work: Callable[..., object], arguments: tuple[object, ...]) -> tuple[object, Exception | None]:
        self._pipe.send((work, arguments))
        return cast(tuple[object, Exception | None], self._pipe.recv())

    def close(self) -> None:
        self.process.kill()
        self.process.join()
        self._pipe.close()


class Workers:
    def __init__(self, count: int) -> None:
        self._idle: LifoQueue[_Worker | None] = LifoQueue()
        self._busy_since: dict[_Worker, float] = {}
        for _ in range(count):
            self._idle.put(None)

    def run(self, work: Callable[..., R], *arguments: object) -> R:
        """Waits for a worker, and for its answer. One that dies is replaced, and only this call fails."""
        worker = self._idle.get() or _Worker()
        self._busy_since[worker] = time.monotonic()
        try:
            answer, failure = worker.call(work, arguments)
        except (EOFError, OSError):
            _log.error("a worker died, and will be replaced")
            worker.close()
            self._idle.put(None)
            raise UnavailableError("a worker process died during the comparison; try again") from None
        finally:
            del self._busy_since[worker]
        self._idle.put(worker)
        if failure:
            raise failure
        return cast(R, answer)

    def kill_hung(self) -> None:
        for worker, since in self._busy_since.copy().items():
            if time.monotonic() - since > _HUNG_SECONDS:
                _log.error("a worker has not answered for %d seconds; killing it", _HUNG_SECONDS)
                worker.process.kill()

    def close(self) -> None:
        for worker in self._busy_since.copy():
            worker.process.kill()
        while not self._idle.empty():
            if idle := self._idle.get():
                idle.close()


def _serve(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    outcome: tuple[object, Exception | None]
    try:
        while True:
            work, arguments = pipe.recv()
            try:
                outcome = work(*arguments), None
            except Exception as failure:
                outcome = None, failure
            pipe.send(outcome)
    except (EOFError, OSError):
        return
