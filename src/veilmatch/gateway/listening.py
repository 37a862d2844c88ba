"""Serves a web application over TLS, or over plain HTTP on loopback, and drains it at the end."""

import ipaddress
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import uvicorn
from starlette.types import ASGIApp
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

from veilmatch.gateway.connections import IDLE_SECONDS, Exchanges, Listener
from veilmatch.service import tls
from veilmatch.service.settings import ServiceSettings
from veilmatch.shared.errors import InvalidInputError, ServiceError

_DRAIN_SECONDS = 10


class _Tls(ServiceSettings):
    """The gateway has no folder, but its certificate gets the checks that a service's does."""

    role = "gateway"


class _Server(uvicorn.Server):
    listener: Listener

    async def on_tick(self, counter: int) -> bool:
        self.listener.sweep()
        return await super().on_tick(counter)


@contextmanager
def serve_app(
    app: ASGIApp, listen: str, *, certificate: Path | None = None, private_key: Path | None = None
) -> Iterator[str]:
    """Yields the URL, with the port that was bound. On leaving, it lets running requests finish."""
    host, port = host_and_port(listen, "--listen")
    if certificate and private_key:
        tls.Identity.load(Path(), _Tls(listen=listen, certificate=str(certificate), private_key=str(private_key)), None)
    elif certificate or private_key:
        raise InvalidInputError("TLS needs both --certificate and --private-key")
    with _bind(host, port, secure=bool(certificate)) as listener:
        behind_a_proxy = ProxyHeadersMiddleware(cast(Any, app), ["127.0.0.1", "::1"])
        config = uvicorn.Config(
            Exchanges(cast(ASGIApp, behind_a_proxy), listener),
            ssl_certfile=certificate,
            ssl_keyfile=private_key,
            loop="asyncio",  # Another loop would not call the listener's own `accept`.
            proxy_headers=False,
            log_config=None,
            access_log=False,
            server_header=False,
            lifespan="off",
            ws="none",
            timeout_keep_alive=IDLE_SECONDS,
            timeout_graceful_shutdown=_DRAIN_SECONDS,
        )
        try:
            config.load()
        except ssl.SSLError as error:
            raise InvalidInputError(f"cannot serve TLS with {certificate}: {error.reason}") from None
        server = _Server(config)
        server.listener = listener
        thread = threading.Thread(target=server.run, args=([listener],))
        url = f"{'https' if config.is_ssl else 'http'}://{host}:{listener.getsockname()[1]}"
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()


def host_and_port(address: str, option: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 2**16):
        raise InvalidInputError(f"write {option} as HOST:PORT, such as 127.0.0.1:7463, and not as {address!r}")
    return host, int(port)


def _bind(host: str, port: int, *, secure: bool) -> Listener:
    listen = f"{host}:{port}"
    try:
        family, *_, address = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
    except (ValueError, OSError) as error:
        raise InvalidInputError(f"cannot listen on {listen}: {error}") from None
    if not secure and not ipaddress.ip_address(address[0]).is_loopback:
        raise InvalidInputError(
            f"plain HTTP is served on loopback only, since keys and samples would cross the network in the clear; "
            f"to listen on {listen}, give --certificate and --private-key for TLS"
        )
    try:
        return Listener(socket.create_server(address, family=family))
    except OSError:
        raise ServiceError(
            f"cannot listen on {listen}: the port is in use, or the address is not this machine's"
        ) from None
