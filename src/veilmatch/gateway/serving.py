"""Puts the gateway together."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from veilmatch.client.client import Client
from veilmatch.client.upkeep.packer import packing
from veilmatch.gateway import listening, request_warnings
from veilmatch.gateway.app import create_app
from veilmatch.gateway.routes import decision_log
from veilmatch.service import logs
from veilmatch.shared.encryption import ring  # noqa: F401  (Its loops are compiled before the first query.)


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
    with ExitStack() as stack:
        stack.enter_context(request_warnings.diverting())
        if decisions:
            stack.enter_context(logs.writing_to(decision_log, decisions))
        app = create_app(client, origins)
        url = stack.enter_context(listening.serve_app(app, listen, certificate=certificate, private_key=private_key))
        stack.enter_context(packing(client._session))
        yield url
