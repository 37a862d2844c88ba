"""Keeps every message that a gateway in this process exchanges with a service on behalf of a device."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import Message

from veilmatch.client.connection import Connection


@dataclass(frozen=True)
class Passed:
    """One message on a link."""

    message: Message
    to_service: bool
    time: float

    @property
    def name(self) -> str:
        return self.message.DESCRIPTOR.name


class Tap:
    """Stands in for a gateway's connection, and keeps its messages.

    The gateway's own calls, such as its packing, are not kept.
    """

    def __init__(self, connection: Connection, passed: list[Passed] | None = None) -> None:
        self._connection, self._for_a_device = connection, passed is not None
        self._passed = [] if passed is None else passed

    def take(self) -> list[Passed]:
        """Returns the messages since this was last called."""
        taken = self._passed.copy()
        self._passed.clear()
        return taken

    def with_token(self, token: str) -> "Tap":
        return Tap(self._connection.with_token(token), self._passed)

    def __getattr__(self, name: str) -> Any:
        original = getattr(self._connection, name)
        if not (self._for_a_device and name in ("call", "send", "receive", "exchange")):
            return original
        return lambda method, sent, **options: self._keep(original(method, self._keep(sent, True), **options), False)

    def _keep(self, content: Message | Iterable[Message], to_service: bool) -> Message | Iterator[Any]:
        if not isinstance(content, Message):
            return (self._keep(each, to_service) for each in content)
        copy = type(content).FromString(content.SerializeToString())
        self._passed.append(Passed(copy, to_service, time.perf_counter()))
        return content
