"""Puts the gateway together."""

import copy
import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from veilmatch.client.client import Client
from veilmatch.client.health import faults
from veilmatch.client.upkeep.packer import packing
from veilmatch.gateway import listening, request_warnings
from veilmatch.gateway.admission import Admission
from veilmatch.gateway.app import create_app
from veilmatch.gateway.decision_log import DecisionLog
from veilmatch.gateway.health import Check, Health
from veilmatch.gateway.models import Models
from veilmatch.inputs.extractors.base import Effort
from veilmatch.service import metrics
from veilmatch.shared.encryption import ring  # noqa: F401  (Its loops are compiled before the first query.)

_EFFORT = Effort(decoded_pixels=13_000_000, searched_side=960)
"""It takes a phone's 12 megapixels in any format, and looks at a 1080p frame at half its size."""


@contextmanager
def run_gateway(
    client: Client,
    listen: str,
    *,
    certificate: Path | None = None,
    private_key: Path | None = None,
    origins: Sequence[str] = (),
    decisions: Path | None = None,
    metrics_at: str = "",
    photos: bool = True,
) -> Iterator[str]:
    """Serves until the block ends, then lets running requests finish. Yields the URL, with the port really bound.

    Meanwhile it packs newcomers and erases leavers, with the client's own credential.
    """
    client = copy.copy(client)
    client._photos = dataclasses.replace(client._photos, effort=_EFFORT)
    session, log = client._session, DecisionLog(decisions) if decisions else None
    # It carries its own calls as it would a key's, so that the services say whether they take it for a gateway.
    checks: list[Check] = [partial(faults, session.with_tokens(session.profile.services))]
    if log:
        checks.append(log.faults)
    app = create_app(Admission(client, log, photos=photos), Health(checks), origins)
    with ExitStack() as stack:
        stack.enter_context(request_warnings.diverting())
        if metrics_at:
            listening.host_and_port(metrics_at, "--metrics")
            stack.enter_context(metrics.serving(metrics_at))
        if photos:
            stack.enter_context((models := Models(client)).following())
            checks.append(lambda: models.faults)
        url = stack.enter_context(listening.serve_app(app, listen, certificate=certificate, private_key=private_key))
        stack.enter_context(packing(session))
        yield url
