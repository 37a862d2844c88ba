"""How a service shares itself among credentials, so that none can block or slow down the others by much.

- A credential gets another place only while it has fewer than are still free, so one alone takes at most half.
  The same number of its calls can queue for a place.
- Some further places are kept for an administrator of all collections, so that they can always revoke the culprit.
- While several credentials are at work, each one's calls take turns on its share of the cores. One that floods
  rests after each call for as long as that took, since its calls also load the workers and the database.
- A call is cancelled when it has waited too long for its client, or has run too long. So is one whose credential, or
  whose gateway's, is revoked or expires.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import grpc

from veilmatch.service import logs
from veilmatch.shared import limits
from veilmatch.shared.errors import Reason, UnavailableError
from veilmatch.shared.workers import default_workers

_ADMINISTRATION_PLACES = 4
_AUTHENTICATION_PLACES = 16
"""This many more calls are let in, since a call must be authenticated before it can be given a place."""
_AT_WORK_SECONDS = 2
_FLOOD_CALLS, _LONGEST_REST_SECONDS = 8, 0.2
_LONGEST_TURN_SECONDS = 5
"""A call that has waited this long for its turn goes ahead, so that one slow call cannot stall its credential."""


@dataclass(eq=False)
class Call:
    context: grpc.ServicerContext
    stream: bool
    deadline: float
    token_digest: bytes = b""
    """The digest that identifies the credential. It is empty until the call has a place, or waits for one."""
    gateway_digest: bytes = b""
    """The digest that identifies the gateway that carries the call, if one does."""
    placed: bool = False
    waiting_since: dict[int, float] = field(default_factory=dict)
    """The time at which each thread began to wait. A two-way stream reads in one thread and sends in another."""

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Marks the time in which the call waits for its client to send or to read."""
        thread = threading.get_ident()
        self.waiting_since[thread] = time.monotonic()
        try:
            yield
        finally:
            del self.waiting_since[thread]


class Admission:
    """A call past the limits is refused before its request is read, so it takes little memory and little time."""

    def __init__(self, calls: int, streams: int, idle_seconds: float) -> None:
        self.most_inside = 2 * (calls + streams) + 2 * _ADMINISTRATION_PLACES + _AUTHENTICATION_PLACES
        self._places = {False: calls, True: streams}
        self._idle_seconds = idle_seconds
        self._cores = default_workers()
        self._inside: set[Call] = set()
        self._working: Counter[tuple[bytes, bool]] = Counter()
        self._last_turn: dict[bytes, float] = {}
        self._changed = threading.Condition()

    @contextmanager
    def entering(self, context: grpc.ServicerContext, *, stream: bool) -> Iterator[Call]:
        call = Call(context, stream, time.monotonic() + (limits.STREAM_SECONDS if stream else limits.CALL_SECONDS))
        with self._changed:
            if len(self._inside) >= self.most_inside:
                raise _overloaded("the service")
            self._inside.add(call)
        try:
            yield call
        finally:
            with self._changed:
                self._inside.remove(call)
                self._changed.notify_all()
            logs.RUNNING.dec(call.placed)

    def admit(self, call: Call, token_digest: bytes, *, administration: bool) -> None:
        places = self._places[call.stream]

        def holders(*, placed: bool) -> list[bytes]:
            alike = (each for each in self._inside if (each.stream, each.placed) == (call.stream, placed))
            return [each.token_digest for each in alike if each.token_digest]

        def has_room() -> bool:
            free = places - len(taken := holders(placed=True))
            return (
                free > -_ADMINISTRATION_PLACES
                if administration
                else free > 0 and taken.count(token_digest) < max(free, 2)
            )

        with self._changed:
            if not has_room():
                waiting = holders(placed=False)
                if len(holders(placed=True)) >= places or len(waiting) >= places:
                    raise _overloaded("the service")
                if waiting.count(token_digest) >= places // 2:
                    raise _overloaded("this credential")
            call.token_digest = token_digest
            with call.waiting():
                while not self._changed.wait_for(has_room, 0.2):
                    if not call.context.is_active():
                        raise _overloaded("this credential")
            call.placed = True
        logs.RUNNING.inc()

    @contextmanager
    def turn(self, call: Call) -> Iterator[None]:
        whose = call.token_digest, call.stream
        with self._changed:
            self._last_turn[call.token_digest] = time.monotonic()
            self._changed.wait_for(lambda: self._may_work(whose), _LONGEST_TURN_SECONDS)
            self._working[whose] += 1
        try:
            start = time.monotonic()
            yield
            if not call.stream and self._floods(call.token_digest):
                time.sleep(min(time.monotonic() - start, _LONGEST_REST_SECONDS))
        finally:
            with self._changed:
                self._working -= Counter([whose])
                self._changed.notify_all()

    def cancel_overdue(self) -> None:
        now = time.monotonic()
        with self._changed:
            inside = list(self._inside)
            self._last_turn = {whose: at for whose, at in self._last_turn.items() if now - at < _AT_WORK_SECONDS}
        for call in inside:
            if call.deadline < now or now - min(call.waiting_since.copy().values(), default=now) > self._idle_seconds:
                call.context.cancel()

    def cancel_revoked(self, still_valid: Callable[[Collection[bytes]], Collection[bytes]]) -> None:
        """Cancels the calls of credentials that have ended.

        Those calls get half a second more, so that a credential can finish revoking itself.
        """
        with self._changed:
            running = {
                call: {call.token_digest, call.gateway_digest} - {b""} for call in self._inside if call.token_digest
            }
        valid = still_valid(set().union(*running.values())) if running else ()
        for call, digests in running.items():
            if not digests.issubset(valid):
                call.deadline = min(call.deadline, time.monotonic() + 0.5)

    def _floods(self, token_digest: bytes) -> bool:
        """Returns True if the credential has many calls under way, while another is at work with few."""
        with self._changed:
            placed = Counter(each.token_digest for each in self._inside if each.placed)
            return placed[token_digest] >= _FLOOD_CALLS and any(placed[each] < _FLOOD_CALLS for each in self._last_turn)

    def _may_work(self, whose: tuple[bytes, bool]) -> bool:
        at_work = len(self._last_turn)
        return at_work <= 1 or self._working[whose] < max(self._cores // at_work, 1)


def _overloaded(who: str) -> UnavailableError:
    return UnavailableError(f"{who} is at its limit of calls; try again shortly", Reason.OVERLOADED)
