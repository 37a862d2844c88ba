"""Listening over TLS, with health checks and reflection, and draining at the end."""

import logging
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2

from veilmatch.service import credentials, logs, tls
from veilmatch.service.admission import Admission
from veilmatch.service.authorisation import no_collection, rpc
from veilmatch.service.database import Database
from veilmatch.service.dispatch import Handler
from veilmatch.service.settings import ServiceSettings
from veilmatch.shared import limits
from veilmatch.shared.access import RIGHTS, Credential
from veilmatch.shared.errors import ServiceError, UnavailableError

Services = Mapping[ServiceDescriptor, Sequence[object]]
"""Each gRPC service, with the objects that answer its calls."""
_SPARE_THREADS = 8
"""These threads only refuse calls and answer health checks, so one of them is always about to be free."""
_OPTIONS = [
    ("grpc.so_reuseport", 0),  # Otherwise a second server shares a busy port in silence.
    ("grpc.max_receive_message_length", limits.MESSAGE_BYTES),
]
_log = logging.getLogger(__name__)


@contextmanager
def listening(
    folder: Path,
    settings: ServiceSettings,
    passphrase: str | None,
    database: Database,
    services: Services,
    access: credentials.Credentials,
) -> Iterator[str]:
    """Serve until the block ends, then let running calls finish. Yields the address, with the port really bound."""
    identity = tls.load_identity(
        folder / settings.private_key, folder / settings.certificate, settings.role, passphrase
    )
    admission = Admission(settings.max_calls, settings.max_streams)
    services = {**services, credentials.DESCRIPTOR: [access]}
    names = [descriptor.full_name for descriptor in services]
    if settings.reflection:
        services[reflection_pb2.DESCRIPTOR.services_by_name["ServerReflection"]] = [_Reflection(names)]
    with (
        logs.recording(folder / settings.audit_log, settings.metrics),
        ThreadPoolExecutor(settings.max_calls + settings.max_streams + _SPARE_THREADS) as threads,
    ):
        server, checks, stopping = grpc.server(threads, options=_OPTIONS), health.HealthServicer(), threading.Event()
        health_pb2_grpc.add_HealthServicer_to_server(checks, server)
        for descriptor, parts in services.items():
            handlers = {each.name: Handler(each, parts, access, admission).for_grpc() for each in descriptor.methods}
            server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(descriptor.full_name, handlers)])
        try:
            port = server.add_secure_port(settings.listen, grpc.ssl_server_credentials([identity]))
        except RuntimeError:
            raise ServiceError(
                f"cannot listen on {settings.listen}: the port is in use, or the address is not this machine's"
            ) from None
        threading.Thread(target=_watch, args=(database, checks, ["", *names], admission, stopping), daemon=True).start()
        server.start()
        try:
            yield f"{settings.listen.rpartition(':')[0]}:{port}"
        finally:
            _log.info("draining")
            stopping.set()
            checks.enter_graceful_shutdown()
            server.stop(settings.drain_seconds).wait()


def _watch(
    database: Database, checks: health.HealthServicer, names: list[str], admission: Admission, stopping: threading.Event
) -> None:
    """A service is healthy while its database answers."""
    while not stopping.is_set():
        admission.cancel_overdue()
        status = health_pb2.HealthCheckResponse.SERVING
        try:
            database.ping()
        except UnavailableError:
            status = health_pb2.HealthCheckResponse.NOT_SERVING
        for name in names:
            checks.set(name, status)
        stopping.wait(1)


class _Reflection:
    """gRPC's own reflection service, behind the same checks as any other service."""

    def __init__(self, names: Sequence[str]) -> None:
        self._servicer = reflection.ReflectionServicer([*names, health.SERVICE_NAME])

    @rpc(*RIGHTS, target=no_collection, audited=False)
    def server_reflection_info(
        self, requests: Iterator[reflection_pb2.ServerReflectionRequest], caller: Credential
    ) -> Iterator[reflection_pb2.ServerReflectionResponse]:
        yield from self._servicer.ServerReflectionInfo(requests, None)
