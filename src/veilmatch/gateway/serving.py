"""Listening over TLS, or over plain HTTP on loopback, and draining at the end."""

import ipaddress
import socket
import ssl
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import uvicorn

from veilmatch.client.client import Client
from veilmatch.client.upkeep.packer import packing
from veilmatch.gateway.app import create_app
from veilmatch.gateway.routes import decision_log
from veilmatch.service import logs, tls
from veilmatch.service.settings import ServiceSettings
from veilmatch.shared.encryption import ring  # noqa: F401  (Its loops are compiled before the first query.)
from veilmatch.shared.errors import InvalidInputError, ServiceError

_IDLE_SECONDS, _DRAIN_SECONDS = 75, 10


class _Tls(ServiceSettings):
    """The gateway has no folder, but its certificate gets the checks that a service's does."""

    role = "gateway"


@contextmanager
def run_gateway(
    client: Client,
    listen: str,
    *,
    certificate: Path | None = None,
    private_key: Path | None = None,
    origins: Sequence[str] = (),
    decisions: Path | None = None,
) -> Iterator[str]:
    """Serves until the block ends, then lets running requests finish. Yields the URL, with the port really bound.

    Meanwhile it packs newcomers and erases leavers, with the client's own credential.
    """
    host, _, port = listen.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 2**16):
        raise InvalidInputError(f"write --listen as HOST:PORT, such as 127.0.0.1:7463, and not as {listen!r}")
    if certificate and private_key:
        tls.Identity.load(Path(), _Tls(listen=listen, certificate=str(certificate), private_key=str(private_key)), None)
    elif certificate or private_key:
        raise InvalidInputError("TLS needs both --certificate and --private-key")
    config = uvicorn.Config(
        create_app(client, origins),
        ssl_certfile=certificate,
        ssl_keyfile=private_key,
        log_config=None,
        access_log=False,
        server_header=False,
        lifespan="off",
        ws="none",
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=_DRAIN_SECONDS,
    )
    try:
        config.load()
    except ssl.SSLError as error:
        raise InvalidInputError(f"cannot serve TLS with {certificate}: {error.reason}") from None
    with ExitStack() as stack:
        listener = stack.enter_context(_bind(host, port, secure=config.is_ssl))
        if decisions:
            stack.enter_context(logs.writing_to(decision_log, decisions))
        stack.enter_context(packing(client._session))
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],))
        url = f"{'https' if config.is_ssl else 'http'}://{host}:{listener.getsockname()[1]}"
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()


def _bind(host: str, port: str, *, secure: bool) -> socket.socket:
    listen = f"{host}:{port}"
    try:
        family, *_, address = socket.getaddrinfo(host.strip("[]"), int(port), type=socket.SOCK_STREAM)[0]
    except (ValueError, OSError) as error:
        raise InvalidInputError(f"cannot listen on {listen}: {error}") from None
    if not secure and not ipaddress.ip_address(address[0]).is_loopback:
        raise InvalidInputError(
            f"plain HTTP is served on loopback only, since API keys and samples would cross the network in the clear; "
            f"to listen on {listen}, give --certificate and --private-key for TLS"
        )
    try:
        listener = socket.create_server(address, family=family)
    except OSError:
        raise ServiceError(
            f"cannot listen on {listen}: the port is in use, or the address is not this machine's"
        ) from None
    listener.setsockopt(
        socket.IPPROTO_TCP, socket.TCP_NODELAY, 1
    )  # Or each answer's body waits for an acknowledgement.
    return listener
