"""Carrying one query through both services, whether it is about a subject, a group or everyone."""

from collections.abc import Callable, Iterator
from itertools import chain

from veilmatch.client.session import Session
from veilmatch.shared.arrays import Integers
from veilmatch.shared.protocol import search, verification
from veilmatch.shared.protocol.protection import Protection
from veilmatch.shared.protocol.splitting import Shares
from veilmatch.v1 import query_pb2 as pb
from veilmatch.v1.common_pb2 import Decision


def query(
    session: Session,
    request: verification.Query,
    protection: Protection,
    probe: Integers | Shares,
    on_revision: Callable[[int], object],
) -> Decision:
    """Runs one query through both services.

    The server decides by its own thresholds, and `on_revision` is told their revision, to keep the client's copy up to
    date.
    """
    disclosure = verification.ask(request, protection, probe, session.pads.take)
    outcomes = _outcomes(session, request, once=isinstance(probe, Shares))
    on_revision((first := next(outcomes, pb.Outcome())).revision)
    if isinstance(request, pb.IdentifyRequest):
        return search.carry(session.party, request, disclosure, chain([first], outcomes))
    return verification.carry(session.party, request, disclosure, chain([first], outcomes))


def _outcomes(session: Session, request: verification.Query, *, once: bool) -> Iterator[pb.Outcome]:
    server, calls = session.server, session.query
    if isinstance(request, pb.VerifySubjectRequest):
        yield server.call(calls.VerifySubject, request, once=once).outcome
    elif isinstance(request, pb.VerifyMemberRequest):
        yield from (each.outcome for each in server.receive(calls.VerifyMember, request, long=False, once=once))
    else:
        yield from (each.outcome for each in server.receive(calls.Identify, request, once=once))
