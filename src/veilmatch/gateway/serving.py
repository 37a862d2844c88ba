"""Puts the gateway together."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from veilmatch.client.client import Client
from veilmatch.gateway import listening, request_warnings
from veilmatch.gateway.admission import Admission
from veilmatch.gateway.app import create_app
from veilmatch.gateway.decision_log import DecisionLog
from veilmatch.gateway.health import Check, Health
from veilmatch.gateway.models import Models
from veilmatch.service import metrics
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
    metrics_at: str = "",
    photos: bool = True,
) -> Iterator[str]:
    """Yields the URL, with the port that was bound. On leaving, it lets running requests finish.

    Meanwhile it packs newcomers and erases leavers, with the client's own credential.
    """
    client = client.with_photo_limits(decoded_pixels=13_000_000, searched_side=960)
    log = DecisionLog(decisions) if decisions else None
    checks: list[Check] = [partial(client.faults, as_gateway=True)]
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
        stack.enter_context(client.packing())
        yield url
