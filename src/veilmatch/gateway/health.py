"""Says whether a device would get an answer, and if not, why."""

import logging
import math
import time
from collections.abc import Callable, Sequence

import anyio
from fastapi import Response

from veilmatch.client.health import Fault
from veilmatch.gateway import bodies
from veilmatch.gateway.problems import OWN_WORDS, ProblemResponse
from veilmatch.shared.errors import Reason

Check = Callable[[], list[Fault]]
_KEPT_SECONDS = 0.5
_log = logging.getLogger(__name__)


class Health:
    """The gateway's health check. Anyone may ask, so those who ask together share one check."""

    def __init__(self, checks: Sequence[Check]) -> None:
        self._checks = checks
        self._lock = anyio.Lock()
        self._faults: list[Fault] = []
        self._checked_at = -math.inf

    async def answer(self) -> bodies.Health | Response:
        async with self._lock:
            if time.monotonic() - self._checked_at > _KEPT_SECONDS:
                await anyio.to_thread.run_sync(self._check)
        if not self._faults:
            return bodies.Health(ready=True)
        shown = [bodies.Fault(part=each.part, cause=each.cause, detail=each.detail) for each in self._faults]
        if any(each.cause == "REFUSED" for each in shown):
            return ProblemResponse(503, Reason.GATEWAY_REFUSED, OWN_WORDS[Reason.GATEWAY_REFUSED], None, shown)
        detail = ". Also, ".join(each.detail for each in shown)
        return ProblemResponse(503, Reason.UNAVAILABLE, detail, {"Retry-After": "1"}, shown)

    def _check(self) -> None:
        """Runs the checks. The log gets each fault once, with the error behind it, which the answer leaves out."""
        known = {(each.part, each.cause) for each in self._faults}
        found = [fault for check in self._checks for fault in check()]
        for each in found:
            if (each.part, each.cause) not in known:
                _log.error("not ready: %s%s", each.detail, f" ({each.error})" if each.error else "")
        if known and not found:
            _log.info("ready again")
        self._faults, self._checked_at = found, time.monotonic()
