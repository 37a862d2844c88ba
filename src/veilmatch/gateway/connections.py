"""Bounds the open connections, the time that each has for its headers, and what is read of a refused body."""

import asyncio
import math
import socket
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from veilmatch.gateway.problems import ProblemResponse
from veilmatch.gateway.turns import Pace
from veilmatch.shared.errors import Reason

MOST_CONNECTIONS = 512
HEADER_SECONDS, IDLE_SECONDS = 10, 75
_CLOSING = 32
_KEPT_OPEN_BYTES = 2**16
_DISCARDED_A_SECOND = 128 * 2**20


@dataclass
class _Connection:
    socket: socket.socket
    host: str
    deadline: float
    """When it is closed unless a request's headers have come. It is infinite while a request is being answered."""

    def end(self) -> None:
        """Shuts the socket down. The event loop then finds it closed, whether it is in TLS's handshake or in HTTP."""
        self.deadline = -math.inf
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)


class Listener(socket.socket):
    """A listening socket with a limit on its connections.

    When it is full, a newcomer takes the place of an idle connection of the address that has the most.

    Uvicorn's own limit would let idle connections shut everyone out, and it has none on the time for headers.
    """

    def __init__(self, bound: socket.socket) -> None:
        super().__init__(fileno=bound.detach())
        self.connections: dict[tuple[str, int], _Connection] = {}

    def accept(self) -> tuple[socket.socket, Any]:
        if len(self.connections) >= MOST_CONNECTIONS:
            self.sweep()
        if len(self.connections) >= MOST_CONNECTIONS + _CLOSING:
            raise BlockingIOError  # The event loop first closes those that were ended.
        accepted, address = super().accept()
        accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Otherwise a body would wait for an ACK.
        self.connections[address[:2]] = _Connection(accepted, address[0], time.monotonic() + HEADER_SECONDS)
        if len(self.connections) > MOST_CONNECTIONS:
            self._make_room()
        return accepted, address

    def sweep(self) -> None:
        now = time.monotonic()
        self.connections = {address: each for address, each in self.connections.items() if each.socket.fileno() >= 0}
        for each in self.connections.values():
            if -math.inf < each.deadline < now:
                each.end()

    def _make_room(self) -> None:
        alive = [each for each in self.connections.values() if each.deadline > -math.inf]
        if len(alive) > MOST_CONNECTIONS:
            held = Counter(each.host for each in alive)
            # They are in the order in which they were last used, and `max` takes the first of equals.
            max((each for each in alive if each.deadline < math.inf), key=lambda each: held[each.host]).end()

    def set_deadline(self, address: tuple[str, int], seconds: float) -> None:
        if (connection := self.connections.get(address)) and connection.deadline > -math.inf:
            connection.deadline = time.monotonic() + seconds
            self.connections[address] = self.connections.pop(address)


class Exchanges:
    """Tells the listener which connections are busy, and ends each request in a way that its sender can read."""

    def __init__(self, app: ASGIApp, listener: Listener) -> None:
        self._app = app
        self._listener = listener
        self._discarding = Pace()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        address, headers, answering = scope["client"], Headers(scope=scope), False
        unread = "transfer-encoding" in headers or int(headers.get("content-length", 0)) > _KEPT_OPEN_BYTES

        async def receiving() -> Message:
            nonlocal unread
            message = await receive()
            unread = unread and message.get("more_body", False)
            return message

        async def sending(message: Message) -> None:
            nonlocal answering
            answering = True
            self._listener.set_deadline(address, HEADER_SECONDS if unread else IDLE_SECONDS)
            if unread and message["type"] == "http.response.start":
                MutableHeaders(scope=message)["connection"] = "close"
            elif unread and not message.get("more_body"):
                # Closing at once would reset the connection, and most senders would never see why they were refused.
                await send({**message, "more_body": True})
                while unread:
                    self._discarding.charge(len((await receiving()).get("body", b"")) / _DISCARDED_A_SECOND)
                    await self._discarding.wait()
                message = {"type": "http.response.body"}
            await send(message)

        self._listener.set_deadline(address, math.inf)
        try:
            await self._app(scope, receiving, sending)
        except asyncio.CancelledError:  # Uvicorn cancels what is still running at the end of a shutdown.
            if not answering:
                detail = "the gateway stopped before this request ended, so it may or may not have been carried out"
                await ProblemResponse(503, Reason.UNAVAILABLE, detail, {"Retry-After": "1"})(scope, receive, send)
