"""Getting encrypted templates approved, which comes before any write that stores them."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import TypeVar

from veilmatch.client.collection_keys import CollectionKeys
from veilmatch.client.session import Session, retrying
from veilmatch.shared import wire
from veilmatch.shared.encryption.formats import PublicKey
from veilmatch.shared.encryption.lanes import Arrangement
from veilmatch.shared.errors import Reason
from veilmatch.shared.protocol import approval, splitting
from veilmatch.v1.common_pb2 import Signed
from veilmatch.v1.enrollment_pb2 import SubmitRequest
from veilmatch.v1.keyholder_pb2 import MaskedResult
from veilmatch.v1.sealed_pb2 import Disclosure, Split

T = TypeVar("T")


def submit(
    keys: CollectionKeys,
    pseudonym: bytes,
    under: Sequence[PublicKey],
    arrangement: Arrangement,
    shares: splitting.Shares,
) -> Signed:
    """Returns the key holder's receipt. `pseudonym` is the subject or the group, and is empty for a batch."""
    session, (split, disclosure) = keys.session, shares.encrypt(under, arrangement)
    head = SubmitRequest(
        collection=keys.reference,
        pseudonym=pseudonym,
        arrangement=wire.arrangement_message(arrangement),
        templates=Split(key_ids=split.key_ids, rest=split.rest, sealed=split.sealed),
    )
    requests = [
        head,
        *(SubmitRequest(templates=Split(ciphertexts=some)) for some in splitting.in_messages(split.ciphertexts)),
    ]
    del split
    call = session.enrollment.SubmitMany if arrangement.rotations else session.enrollment.Submit
    responses = session.server.exchange(call, requests, once=bool(shares.sealed))
    return approve(session, (each.result for each in responses), disclosure) or Signed()


def approve(session: Session, parts: Iterator[MaskedResult], disclosure: Disclosure | None = None) -> Signed | None:
    """Carries the server's checks to the key holder, and returns its approval.

    The key holder is called only once the server has answered, and not at all if that sends no checks.
    """
    first = next(parts, None)
    return None if first is None else approval.carry(session.party, chain([first], parts), disclosure)


def storing(session: Session, attempt: Callable[[], T]) -> T:
    """Begins again if a rotation comes between the submission and the write, or if the server has lost it."""
    return session.with_current_keys(lambda: retrying(attempt, Reason.CONFLICT))
