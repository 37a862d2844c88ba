"""How many calls are served at once, and for how long."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import grpc

from veilmatch.service import logs
from veilmatch.shared import limits
from veilmatch.shared.errors import Reason, UnavailableError


class Admission:
    """A call past the limits is refused before its request is read, so it takes no memory and no time."""

    def __init__(self, calls: int, streams: int) -> None:
        self._most = {False: calls, True: streams}
        self._deadlines: dict[bool, dict[grpc.ServicerContext, float]] = {False: {}, True: {}}
        self._lock = threading.Lock()

    @contextmanager
    def admitted(self, context: grpc.ServicerContext, *, stream: bool) -> Iterator[None]:
        running = self._deadlines[stream]
        with self._lock:
            if len(running) >= self._most[stream]:
                raise UnavailableError("the service is at its limit of calls; try again shortly", Reason.OVERLOADED)
            running[context] = time.monotonic() + (limits.STREAM_SECONDS if stream else limits.CALL_SECONDS)
        try:
            with logs.RUNNING.track_inprogress():
                yield
        finally:
            with self._lock:
                del running[context]

    def cancel_overdue(self) -> None:
        """A client that neither reads nor writes must not hold a place, or a snapshot of the database, for ever."""
        with self._lock:
            running = self._deadlines[False] | self._deadlines[True]
        for context, deadline in running.items():
            if deadline < time.monotonic():
                context.cancel()
