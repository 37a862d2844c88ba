"""Who is signed in. A cookie holds only a random id, and all that it stands for stays in this process's memory."""

import asyncio
import secrets
import threading
import time
from dataclasses import dataclass, field
from datetime import tzinfo

from cachetools import LRUCache
from starlette.responses import Response

from veilmatch.client.client import Client
from veilmatch.shared.access import Credential

IDLE_SECONDS, LONGEST_SECONDS = 30 * 60, 12 * 3600
_SESSIONS, _REMEMBERED = 1_000, 200


@dataclass(frozen=True)
class Notice:
    """A message that is shown once, on the next page."""

    text: str
    tone: str = "good"
    api_key: str = field(default="", repr=False)


@dataclass(eq=False)
class Operator:
    client: Client
    """Whatever is done with it, the services see this operator's credential."""
    credential: Credential
    zone: tzinfo
    collection: str | None
    """The collection that was last looked at."""
    collections: list[str]
    signed_in_at: float = field(default_factory=time.monotonic)
    active_at: float = field(default_factory=time.monotonic)
    notices: list[Notice] = field(default_factory=list)
    submissions: LRUCache[bytes, asyncio.Task[Response]] = field(default_factory=lambda: LRUCache(_REMEMBERED))
    """The answers to recent forms, for a form that arrives twice."""
    _searches: LRUCache[str, str] = field(default_factory=lambda: LRUCache(_REMEMBERED))
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def keep_search(self, text: str) -> str:
        """Returns an id for an address to carry, since a name there would stay in the browser's history."""
        with self._lock:
            self._searches[number := secrets.token_urlsafe(6)] = text
        return number

    def search(self, number: str) -> str:
        with self._lock:
            return self._searches.get(number, "")

    def forget_searches(self) -> None:
        with self._lock:
            self._searches.clear()


class Operators:
    def __init__(self) -> None:
        self._signed_in: LRUCache[str, Operator] = LRUCache(_SESSIONS)
        self._lock = threading.Lock()

    def add(self, operator: Operator) -> str:
        with self._lock:
            self._signed_in[session := secrets.token_urlsafe()] = operator
        return session

    def find(self, session: str, *, active: bool) -> Operator | None:
        """Returns a session's operator, or None if it has ended.

        If the operator is `active`, their time without activity starts again.
        """
        with self._lock:
            operator, now = self._signed_in.get(session), time.monotonic()
        if not operator or now - operator.active_at > IDLE_SECONDS or now - operator.signed_in_at > LONGEST_SECONDS:
            self.remove(session)
            return None
        if active:
            operator.active_at = now
        return operator

    def forget_searches(self) -> None:
        """Drops every operator's searches, since one may be for someone who has just been erased."""
        with self._lock:
            for operator in self._signed_in.values():
                operator.forget_searches()

    def remove(self, session: str) -> None:
        with self._lock:
            self._signed_in.pop(session, None)
