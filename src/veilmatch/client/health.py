"""Finds what would make a query fail now: a service that is down, frozen or cannot write, or a clock that is off."""

import copy
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

from veilmatch.client.connection import Connection
from veilmatch.client.session import Session
from veilmatch.shared.errors import Reason, UnavailableError, VeilmatchError
from veilmatch.shared.protocol.results import RESULT_SECONDS
from veilmatch.v1.readiness_pb2 import GetReadinessRequest
from veilmatch.v1.readiness_pb2_grpc import ReadinessServiceStub

Part = Literal["server", "key holder", "gateway"]
Cause = Literal["NO_ANSWER", "REFUSED", "CANNOT_WRITE", "CLOCK", "KEYS", "MODEL"]
_ANSWER_SECONDS = 4
_CLOCK_SECONDS = RESULT_SECONDS - 10
"""A result expires after a minute by the key holder's clock, and some of that minute is needed to carry it there."""


@dataclass(frozen=True)
class Fault:
    part: Part
    cause: Cause
    detail: str
    """What is wrong, in words. It names no address, path or collection, so anyone may be shown it."""
    error: VeilmatchError | None = None
    """The error behind the fault, which is for the operator alone."""


def faults(session: Session) -> list[Fault]:
    """Returns none if a query would be answered. The caller's own machine is called the gateway."""
    hurried = copy.copy(session)
    hurried.server, hurried.keyholder = (each.within(_ANSWER_SECONDS) for each in (session.server, session.keyholder))
    parts: tuple[Part, ...] = ("server", "key holder")
    with ThreadPoolExecutor(len(parts)) as threads:
        answers = dict(zip(parts, threads.map(_ask, parts, (hurried.server, hurried.keyholder)), strict=True))
    offsets = {part: answer for part, answer in answers.items() if not isinstance(answer, Fault)}
    found = [each for each in answers.values() if isinstance(each, Fault)] + _clock_faults(offsets | {"gateway": 0.0})
    return found or _key_faults(hurried)


def _ask(part: Part, connection: Connection) -> Fault | float:
    """Returns the seconds by which the service's clock is ahead of this one, unless no replica is well."""
    for _ in range(connection.replicas):
        start = time.time()
        try:
            answer = connection.call(
                ReadinessServiceStub(connection.channel).GetReadiness, GetReadinessRequest(), once=True
            )
        except UnavailableError as error:
            return Fault(part, "NO_ANSWER", f"the {part} or its database is down, frozen or overloaded", error)
        except VeilmatchError as error:
            refused = error.reason in (Reason.GATEWAY_REFUSED, Reason.UNAUTHENTICATED)
            why = "refuses this credential" if refused else "failed, or has another certificate or release"
            return Fault(part, "REFUSED" if refused else "NO_ANSWER", f"the {part} {why}", error)
        if answer.can_write:
            return answer.clock - (start + time.time()) / 2
        connection.change_replica()
    return Fault(part, "CANNOT_WRITE", f"the {part} cannot write: its disk is full, or its database is read-only")


def _clock_faults(offsets: dict[Part, float]) -> list[Fault]:
    """Returns a fault if two clocks are too far apart.

    It blames the one of them that is farther from the third clock.
    """
    pairs = [pair for pair in combinations(offsets, 2) if abs(offsets[pair[0]] - offsets[pair[1]]) > _CLOCK_SECONDS]
    if not pairs:
        return []
    widest = max(pairs, key=lambda pair: abs(offsets[pair[0]] - offsets[pair[1]]))
    other, part = sorted(widest, key=lambda each: sum(abs(offsets[each] - rest) for rest in offsets.values()))
    ahead = offsets[part] - offsets[other]
    how = f"{abs(ahead):,.0f} seconds {'ahead of' if ahead > 0 else 'behind'}"
    return [Fault(part, "CLOCK", f"the {part}'s clock is {how} the {other}'s; set the clocks by NTP")]


def _key_faults(session: Session) -> list[Fault]:
    try:
        session.ping()
    except UnavailableError as error:
        return [Fault("server", "NO_ANSWER", "a service stopped answering during the check", error)]
    except VeilmatchError as error:
        return [Fault("key holder", "KEYS", "the services' keys do not fit each other or this profile", error)]
    return []
