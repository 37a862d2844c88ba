"""A worker process that keeps what it has loaded, and prepares masks while it has nothing to do.

SEAL never releases the GIL, so threads would use one core.
"""

import logging
import multiprocessing
import signal
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any, Concatenate, ParamSpec, TypeVar

from veilmatch.server.matching.arithmetic import Arithmetic
from veilmatch.shared.errors import UnavailableError

P = ParamSpec("P")
R = TypeVar("R")
_PAUSE_SECONDS = 0.05
"""A worker waits this long before it makes masks, so that the other parties have the cores to finish a query."""
_HUNG_SECONDS = 15
"""The longest task takes well under a second, and a worker starts in a few."""
_log = logging.getLogger(__name__)
_DIED = "a worker process died during the comparison; try again"


class Worker:
    """Does its work in the order given. It ends with its parent, however that ends."""

    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs,), daemon=True)
        self._process.start()
        theirs.close()
        self._courier = ThreadPoolExecutor(1)
        self._waiting: set[Future[Any]] = set()
        self._busy_since: float | None = None
        self.dead = False

    @property
    def backlog(self) -> int:
        return len(self._waiting)

    def submit(self, work: Callable[Concatenate[Arithmetic, P], R], *args: P.args, **kwargs: P.kwargs) -> Future[R]:
        try:
            future: Future[R] = self._courier.submit(self._call, (work, args, kwargs))
        except RuntimeError:  # It was closed, because another worker died.
            raise UnavailableError(_DIED) from None
        self._waiting.add(future)
        future.add_done_callback(self._waiting.discard)
        return future

    def kill_if_hung(self) -> None:
        """Its tasks then fail, as they do when it dies, and clients try again."""
        if (since := self._busy_since) and time.monotonic() - since > _HUNG_SECONDS:
            _log.error("a worker has not answered for %d seconds; killing it", _HUNG_SECONDS)
            self._process.kill()

    def close(self) -> None:
        self._process.kill()
        self._courier.shutdown()
        self._process.join()
        self._pipe.close()

    def _call(self, task: object) -> Any:
        self._busy_since = time.monotonic()
        try:
            self._pipe.send(task)
            answer, failure = self._pipe.recv()
        except (EOFError, OSError):
            self.dead = True
            raise UnavailableError(_DIED) from None
        finally:
            self._busy_since = None
        if failure:
            raise failure
        return answer


def _serve(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    arithmetic = Arithmetic()
    outcome: tuple[object, Exception | None]
    try:
        while True:
            pipe.poll(_PAUSE_SECONDS)
            while not pipe.poll() and arithmetic.prepare_one():
                pass
            work, args, kwargs = pipe.recv()
            try:
                outcome = work(arithmetic, *args, **kwargs), None
            except Exception as failure:
                outcome = None, failure
            pipe.send(outcome)
    except (EOFError, OSError):
        return
