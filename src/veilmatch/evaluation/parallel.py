"""Running an evaluation's independent pieces on all cores, or on a Dask cluster."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager
from typing import TypeVar, cast

from threadpoolctl import threadpool_limits

from veilmatch.server.matching import dask_client
from veilmatch.shared.errors import ServiceError
from veilmatch.shared.workers import default_workers, start_workers

T = TypeVar("T")
R = TypeVar("R")
_AHEAD = 16


@contextmanager
def all_cores(scheduler: str | None = None) -> Iterator[Executor]:
    if scheduler:
        with _on_cluster(scheduler) as executor, one_thread():
            yield executor
        return
    pool = start_workers(default_workers(), _one_thread)
    try:
        with one_thread():
            yield pool
    except BrokenExecutor:
        raise ServiceError("a worker process died, perhaps for lack of memory; try fewer subjects") from None
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def this_process() -> Iterator[Executor]:
    """Yields an executor that runs one task at a time, in this process.

    Users' code may keep its state in globals, as NumPy does its seed.
    """
    pool = ThreadPoolExecutor(1)
    try:
        with one_thread():
            yield pool
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def _on_cluster(scheduler: str) -> Iterator[Executor]:
    with closing(dask_client.connect(scheduler)) as client:
        from distributed import KilledWorker

        try:
            client.wait_for_workers(1, dask_client.WAIT_SECONDS)
            client.run(_one_thread)  # The last digits of a sum depend on how many threads share it.
        except (TimeoutError, ImportError):
            raise ServiceError(f"the scheduler at {scheduler} has no workers with veilmatch installed") from None
        try:
            yield client.get_executor(pure=False)
        except (KilledWorker, CancelledError):
            raise ServiceError("the cluster lost its scheduler or its workers, perhaps for lack of memory") from None


def in_order(pool: Executor, work: Callable[[T], R], tasks: Iterable[T]) -> Iterator[R]:
    """Yields the results in order as `pool.map` does, but with only a few tasks and results in memory at a time."""
    pending: deque[Future[R]] = deque()
    for task in tasks:
        pending.append(pool.submit(work, task))
        if len(pending) > _AHEAD:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def _one_thread() -> None:
    one_thread()


def one_thread() -> AbstractContextManager[object]:
    """Limits the threads of BLAS, from now until the end of a `with` block, if there is one."""
    import scipy.linalg  # noqa: F401  (A library has to be loaded before its threads can be limited.)

    return cast(AbstractContextManager[object], threadpool_limits(1))
