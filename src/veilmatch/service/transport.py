"""Listening over TLS, with health checks and reflection, and draining at the end."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from grpc_health.v1 import health, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2

from veilmatch.service import credentials, logs, metrics, readiness, tls
from veilmatch.service.admission import Admission
from veilmatch.service.authorisation import no_collection, rpc
from veilmatch.service.database import Database
from veilmatch.service.dispatch import Handler
from veilmatch.service.settings import ServiceSettings
from veilmatch.service.watching import Chore, Watch
from veilmatch.shared import limits
from veilmatch.shared.access import RIGHTS, Credential
from veilmatch.shared.errors import ServiceError

Services = Mapping[ServiceDescriptor, Sequence[object]]
"""Each gRPC service, with the objects that answer its calls."""
_SPARE_THREADS = 8
"""These threads only refuse calls and answer health checks, so one of them is always about to be free."""
_OPTIONS = [
    ("grpc.so_reuseport", 0),  # Otherwise a second server shares a busy port in silence.
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
    *limits.CHANNEL_OPTIONS,
]
_log = logging.getLogger(__name__)


@contextmanager
def listening(
    folder: Path,
    settings: ServiceSettings,
    passphrase: str | None,
    database: Database,
    allowances: Database,
    services: Services,
    access: credentials.Credentials,
    *,
    chores: Sequence[Chore] = (),
    database_chores: Sequence[Chore] = (),
) -> Iterator[str]:
    """Yields the address, with the port that was bound. On leaving, it lets running calls finish.

    Each chore is done once a second, on a thread of its own. `database_chores` are short, and share the thread whose
    delay shows a frozen database.
    """
    identity = tls.Identity.load(folder, settings, passphrase)
    admission = Admission(settings.max_calls, settings.max_streams, settings.idle_seconds)
    services = {
        **services,
        credentials.DESCRIPTOR: [access],
        readiness.DESCRIPTOR: [readiness.Readiness([database, allowances])],
    }
    names = [descriptor.full_name for descriptor in services]
    if settings.reflection:
        services[reflection_pb2.DESCRIPTOR.services_by_name["ServerReflection"]] = [_Reflection(names)]
    watch, cancel_revoked = Watch(database, names), partial(admission.cancel_revoked, access.still_valid)
    with (
        metrics.serving(settings.metrics),
        logs.recording(folder / settings.audit_log),
        ThreadPoolExecutor(admission.most_inside + _SPARE_THREADS) as threads,
        watch.running([admission.cancel_overdue, identity.warn_of_expiry], [cancel_revoked, *database_chores], chores),
    ):
        server = grpc.server(threads, options=_OPTIONS)
        health_pb2_grpc.add_HealthServicer_to_server(watch.checks, server)
        for descriptor, parts in services.items():
            handlers = {
                each.name: Handler(each, parts, access, admission, watch).for_grpc() for each in descriptor.methods
            }
            server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(descriptor.full_name, handlers)])
        try:
            port = server.add_secure_port(
                settings.listen, grpc.ssl_server_credentials([(identity.key, identity.chain)])
            )
        except RuntimeError:
            raise ServiceError(
                f"cannot listen on {settings.listen}: the port is in use, or the address is not this machine's"
            ) from None
        server.start()
        try:
            yield f"{settings.listen.rpartition(':')[0]}:{port}"
        finally:
            _log.info("draining")
            watch.checks.enter_graceful_shutdown()
            server.stop(settings.drain_seconds).wait()


class _Reflection:
    """gRPC's own reflection service, behind the same checks as any other service."""

    def __init__(self, names: Sequence[str]) -> None:
        self._servicer = reflection.ReflectionServicer([*names, health.SERVICE_NAME])

    @rpc(*RIGHTS, target=no_collection, audited=False)
    def server_reflection_info(
        self, requests: Iterator[reflection_pb2.ServerReflectionRequest], caller: Credential
    ) -> Iterator[reflection_pb2.ServerReflectionResponse]:
        yield from self._servicer.ServerReflectionInfo(requests, None)
