"""The limits on connections, and the end of a request that outlasts a shutdown."""

import http.client
import json
import socket
import threading
from contextlib import ExitStack

import anyio
import pytest
from fastapi import FastAPI

from veilmatch.gateway import connections, listening


@pytest.fixture
def stack():
    with ExitStack() as opened:
        yield opened


def serve(stack):
    """Returns a function that connects, and an event that is set once a request for /slow is being answered."""
    app, begun = FastAPI(), threading.Event()

    @app.get("/slow")
    async def slow():
        begun.set()
        await anyio.sleep(60)

    port = int(stack.enter_context(listening.serve_app(app, "127.0.0.1:0")).rpartition(":")[2])
    return lambda source="127.0.0.1": socket.create_connection(("127.0.0.1", port), 20, (source, 0)), begun


def ask(connection, path):
    connection.sendall(f"GET {path} HTTP/1.1\r\nHost: x\r\n\r\n".encode())


def answer(connection):
    (response := http.client.HTTPResponse(connection)).begin()
    return response.status, json.load(response)


def test_idle_connections_make_way_and_those_of_other_addresses_stay(stack, monkeypatch):
    monkeypatch.setattr(connections, "MOST_CONNECTIONS", 8)
    connect, _ = serve(stack)
    door = stack.enter_context(connect("127.0.0.2"))
    idle = [stack.enter_context(connect()) for _ in range(100)]
    for each in (stack.enter_context(connect()), door):
        ask(each, "/")
        assert answer(each)[0] == 404
    assert [each.recv(1) for each in idle[:90]] == [b""] * 90


def test_headers_that_never_end_lose_their_connection_and_a_long_request_gets_503_at_a_shutdown(stack, monkeypatch):
    monkeypatch.setattr(connections, "HEADER_SECONDS", 1)
    monkeypatch.setattr(listening, "_DRAIN_SECONDS", 0.1)
    with ExitStack() as serving:
        connect, begun = serve(serving)
        ask(busy := stack.enter_context(connect()), "/slow")
        assert begun.wait(20)
        (dribbling := stack.enter_context(connect())).sendall(b"GET / HTTP/1.1\r\nHo")
        assert dribbling.recv(1) == b""
    status, body = answer(busy)
    assert (status, body["reason"]) == (503, "UNAVAILABLE")
