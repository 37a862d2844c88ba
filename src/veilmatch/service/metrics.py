"""Serving Prometheus metrics on a port of their own."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import prometheus_client

from veilmatch.shared.errors import ServiceError


@cache
def certificate_expiry() -> prometheus_client.Gauge:
    """Returns the gauge, which is made on first use. Without TLS it must be absent, since 0 would read as expired."""
    return prometheus_client.Gauge("veilmatch_certificate_expiry_seconds", "When it expires, in Unix time.")


@contextmanager
def serving(address: str) -> Iterator[None]:
    """Serves the metrics at HOST:PORT, or nowhere if `address` is empty."""
    if not address:
        yield
        return
    host, _, port = address.rpartition(":")
    try:
        server, _ = prometheus_client.start_http_server(int(port), host.strip("[]"))
    except OSError as error:
        raise ServiceError(f"cannot serve metrics on {address}: {error.strerror}") from None
    with server:
        try:
            yield
        finally:
            server.shutdown()
