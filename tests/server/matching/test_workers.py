import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from tests.deployments import until
from tests.shared.encryption.test_encryption import extremes, keys
from veilmatch import UnavailableError
from veilmatch.server.matching import workers
from veilmatch.server.matching.matcher import Matcher
from veilmatch.shared.encryption.encrypting import encrypt
from veilmatch.shared.encryption.formats import Suite
from veilmatch.shared.encryption.lanes import Layout


def test_a_hung_worker_is_killed_and_replaced(monkeypatch, rng):
    key, layout = keys(Suite.BGV)[0], Layout(16, signs=False)
    query = key, layout, encrypt(key, layout.spread(extremes(16, rng)[3])), []
    with closing(Matcher(1, 0)) as matcher, ThreadPoolExecutor(1) as thread:
        expected = len(matcher.match(*query))
        os.kill(matcher._pool.workers[0]._process.pid, signal.SIGSTOP)
        stuck = thread.submit(matcher.match, *query)
        monkeypatch.setattr(workers, "_HUNG_SECONDS", 0.2)
        assert until(lambda: matcher.kill_hung_workers() or stuck.done())
        assert isinstance(stuck.exception(), UnavailableError)
        assert len(matcher.match(*query)) == expected
