"""The one way in for a sample, plain or sealed: the client carries it to the server, and the answer to the key holder.

A query ends in a decision, whether it is about a subject, a group or everyone. A submission ends in an approval, which
comes before any write that stores encrypted templates. Of a sealed sample, the client opens only its own share.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from veilmatch.client.collection_keys import CollectionKeys
from veilmatch.client.session import Session, nonce_or_new, retrying
from veilmatch.shared import limits, wire
from veilmatch.shared.arrays import Integers
from veilmatch.shared.encryption.formats import PublicKey
from veilmatch.shared.encryption.lanes import Arrangement
from veilmatch.shared.errors import InvalidInputError, Reason
from veilmatch.shared.protocol import approval, sealed, search, splitting, verification
from veilmatch.shared.protocol.protection import Protection
from veilmatch.shared.protocol.splitting import Shares
from veilmatch.shared.vectors import Preprocessing
from veilmatch.v1 import query_pb2 as pb
from veilmatch.v1.common_pb2 import PURPOSE_VERIFY_MEMBER, Decision, Signed
from veilmatch.v1.enrollment_pb2 import SubmitRequest
from veilmatch.v1.keyholder_pb2 import MaskedResult
from veilmatch.v1.sealed_pb2 import Disclosure, GetShareKeyRequest, Split, Terms
from veilmatch.v1.sealed_pb2_grpc import SealedServiceStub

T = TypeVar("T")


@dataclass(frozen=True)
class Sealed:
    """A sample that a device has sealed under a challenge. It can be used once, wherever a sample is asked for."""

    text: str = field(repr=False)
    """The text that the device's `seal` returned."""


@dataclass(frozen=True)
class Sealing:
    """Makes challenges and opens sealed samples, for a collection or, with a `group_key_id`, for one group."""

    keys: CollectionKeys
    preprocessing: Preprocessing
    possible: bool
    group_key_id: bytes = b""

    def __post_init__(self) -> None:
        if not self.possible:
            raise InvalidInputError(sealed.NOT_SEALABLE)

    def challenge(self, purpose: sealed.Purpose, pseudonym: bytes, nonce: bytes | None) -> dict[str, Any]:
        wanted, server = self._terms(purpose, pseudonym, nonce_or_new(nonce)), self.keys.session.server
        request = GetShareKeyRequest(collection=self.keys.reference)
        server_key = server.call(SealedServiceStub(server.channel).GetShareKey, request).key
        model = self.keys.origin.digest if self.keys.origin else b""
        made = sealed.challenge(purpose, wanted, self.keys.key, server_key, self.preprocessing, model)
        return made.model_dump(mode="json")

    def open(
        self, samples: Sequence[object], purpose: sealed.Purpose, pseudonym: bytes, nonce: bytes | None = None
    ) -> tuple[Shares, bytes]:
        """Returns the samples' shares, and the nonce that the first was sealed with."""
        limits.check_range("the number of samples", len(samples), range(1, limits.TEMPLATES_PER_SUBJECT + 1))
        texts = [each.text for each in samples if isinstance(each, Sealed)]
        if len(texts) < len(samples):
            raise InvalidInputError("one enrolment takes sealed samples or plain ones, and not both")
        wanted = self._terms(purpose, pseudonym, b"" if nonce is None else limits.check_nonce(nonce))
        width = self.preprocessing.output_dimension
        pads, theirs = zip(*(sealed.open_as_client(each, self.keys.key, wanted, width) for each in texts), strict=True)
        return Shares(np.array(pads), sealed=theirs), theirs[0].terms.nonce

    def _terms(self, purpose: sealed.Purpose, pseudonym: bytes, nonce: bytes) -> Terms:
        return Terms(
            collection_id=self.keys.reference.id,
            purpose=PURPOSE_VERIFY_MEMBER if self.group_key_id else sealed.PURPOSES[purpose],
            pseudonym=pseudonym,
            key_id=self.group_key_id,
            nonce=nonce,
        )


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
