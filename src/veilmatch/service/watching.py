"""What a service does once a second beside its calls: it tries its database, and reports its health by that."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from grpc_health.v1 import health
from grpc_health.v1.health_pb2 import HealthCheckResponse

from veilmatch.service.database import Database
from veilmatch.shared.errors import UnavailableError, VeilmatchError

Chore = Callable[[], object]
_FROZEN_SECONDS = 7
"""The database is tried every second. If no try has begun for this long, the last one is stuck."""
_log = logging.getLogger(__name__)


class Watch:
    """A frozen database hangs whoever calls it, so the thread that reports health is not the one that tries it."""

    def __init__(self, database: Database, names: Sequence[str]) -> None:
        self.checks = health.HealthServicer()
        self._database = database
        self._names = ["", *names]
        self._answered = True
        self._asked_at = time.monotonic()

    def check_not_frozen(self) -> None:
        """Refuses calls while the database is frozen, so that they do not pile up, and clients try another replica."""
        if self._frozen():
            raise UnavailableError("the service's database does not answer")

    @contextmanager
    def running(self, quick: Sequence[Chore], with_database: Sequence[Chore], apart: Sequence[Chore]) -> Iterator[None]:
        stopping = threading.Event()
        self._try_database()
        self._report()
        for each in ([self._report, *quick], [self._try_database, *with_database], *zip(apart)):
            threading.Thread(target=_repeat, args=(each, stopping), daemon=True).start()
        try:
            yield
        finally:
            stopping.set()

    def _frozen(self) -> bool:
        return time.monotonic() - self._asked_at > _FROZEN_SECONDS

    def _try_database(self) -> None:
        self._asked_at = time.monotonic()
        try:
            self._database.ping()
            self._answered = True
        except UnavailableError:
            self._answered = False

    def _report(self) -> None:
        healthy = self._answered and not self._frozen()
        for name in self._names:
            self.checks.set(name, HealthCheckResponse.SERVING if healthy else HealthCheckResponse.NOT_SERVING)


def _repeat(chores: Sequence[Chore], stopping: threading.Event) -> None:
    while not stopping.wait(1):
        for chore in chores:
            try:
                chore()
            except VeilmatchError as error:
                _log.error("%s", error)
            except Exception:
                _log.exception("a routine check failed")
