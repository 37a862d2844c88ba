"""Carrying the server's record of erasures to the key holder, and fetching it from there for a restore."""

import warnings

from veilmatch.client.session import Session
from veilmatch.shared.errors import InvalidInputError, ServiceError
from veilmatch.v1.keyholder_pb2 import KeepErasuresRequest, ListErasuresRequest
from veilmatch.v1.maintenance_pb2 import ExportErasuresRequest, ExportErasuresResponse


def hand_over(session: Session) -> None:
    """Brings the key holder all that it lacks, whichever client made it."""
    page = ExportErasuresResponse()
    while True:
        kept = session.keyholder.call(
            session.opening.KeepErasures, KeepErasuresRequest(encrypted_page=page.encrypted_page)
        )
        if page.last:
            return
        page = session.server.call(session.maintenance.ExportErasures, ExportErasuresRequest(after=kept.last_id))


def after_a_change(session: Session) -> None:
    """Hands the records of a change to the key holder, and only warns if that fails.

    The change is in force, so a key holder that is down must not make it look as if it had failed.
    """
    try:
        hand_over(session)
    except ServiceError as error:
        warnings.warn(
            "the change is in force, but the key holder has no record of it yet, so a restore after losing the "
            f"server's database would undo it. A packer, or `collection compact`, will hand it over. Cause: {error}",
            stacklevel=3,
        )


def fetch(session: Session) -> dict[bytes, bytes]:
    """Returns the key holder's copy, and raises if it may lack something."""
    found: dict[bytes, bytes] = {}
    request = ListErasuresRequest()
    while (page := session.keyholder.call(session.opening.ListErasures, request)).whole:
        if not page.entries:
            return found
        found |= {each.id: each.encrypted for each in page.entries}
        request.after = page.entries[-1].id
    raise InvalidInputError("its copy may have gaps, as it does when its own database was just restored or upgraded")
