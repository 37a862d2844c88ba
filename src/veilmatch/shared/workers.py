"""Worker processes that leave Ctrl-C to their parent, and end with it however it ends."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor


def default_workers() -> int:
    """Returns the number of cores that this process may use, up to 8. A container's CPU quota counts as fewer cores."""
    # Most commands never need it, and it is slow to import.
    import joblib  # type: ignore[import-untyped]

    return min(int(joblib.cpu_count()), 8)


def _nothing() -> None:
    pass


def start_workers(count: int, prepare: Callable[[], object] = _nothing) -> ProcessPoolExecutor:
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), initializer=_begin, initargs=(prepare,))
    for _ in range(count):  # A pool starts a worker only when there is work for it.
        pool.submit(_nothing)
    return pool


def _begin(prepare: Callable[[], object]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    prepare()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
