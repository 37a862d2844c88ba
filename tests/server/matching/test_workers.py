import multiprocessing
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.deployments import until
from veilmatch import UnavailableError
from veilmatch.server.matching import workers


def test_a_hung_worker_is_killed_and_replaced(monkeypatch):
    with closing(workers.Workers(1)) as pool, ThreadPoolExecutor(1) as thread:
        os.kill(first := pool.run(os.getpid), signal.SIGSTOP)
        stuck = thread.submit(pool.run, os.getpid)
        monkeypatch.setattr(workers, "_HUNG_SECONDS", 0.2)
        assert until(lambda: pool.kill_hung() or stuck.done())
        assert isinstance(stuck.exception(), UnavailableError)
        assert (second := pool.run(os.getpid)) != first
        with pytest.raises(ValueError, match="invalid literal"):
            pool.run(int, "a failure is the caller's")
        assert pool.run(os.getpid) == second


def test_a_worker_starts_only_when_all_others_are_busy():
    before = set(multiprocessing.active_children())
    with closing(workers.Workers(4)) as pool:
        assert set(multiprocessing.active_children()) <= before
        assert len({pool.run(os.getpid) for _ in range(5)}) == 1
