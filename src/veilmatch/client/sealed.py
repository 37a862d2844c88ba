"""Sealed samples in the SDK: it hands out challenges, and carries what comes back to the services."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from veilmatch.client.collection_keys import CollectionKeys
from veilmatch.client.decisions import Decision, Identification, decision_of, identification_of
from veilmatch.client.session import nonce_or_new
from veilmatch.inputs.extractors.base import Origin
from veilmatch.shared import limits
from veilmatch.shared.arrays import Integers
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.protocol import sealed, search, verification
from veilmatch.shared.protocol.protection import Protection
from veilmatch.shared.vectors import Preprocessing
from veilmatch.v1 import common_pb2, keyholder_pb2, query_pb2
from veilmatch.v1 import sealed_pb2 as pb
from veilmatch.v1.sealed_pb2_grpc import SealedServiceStub


@dataclass(frozen=True)
class Sealed:
    """A sample that a device has sealed under a challenge. It can be used once, wherever a sample is asked for."""

    text: str = field(repr=False)


@dataclass(frozen=True)
class Sealing:
    """For a collection's subjects or, with a `group_key_id`, for one exact group."""

    keys: CollectionKeys
    preprocessing: Preprocessing
    protection: Callable[[], Protection]
    origin: Origin | None
    possible: bool
    group_key_id: bytes = b""
    noting: Callable[[query_pb2.Outcome], query_pb2.Outcome] = lambda outcome: outcome
    """It sees each of the server's answers, from which a collection learns that its thresholds have changed."""

    def __post_init__(self) -> None:
        if not self.possible:
            raise InvalidInputError(sealed.NOT_SEALABLE)

    def challenge(self, purpose: sealed.Purpose, pseudonym: bytes, nonce: bytes | None) -> dict[str, Any]:
        wanted = self._terms(sealed.PURPOSES[purpose], pseudonym, nonce_or_new(nonce))
        request = pb.GetShareKeyRequest(collection=self.keys.reference)
        server_key = self.keys.session.server.call(self._stub().GetShareKey, request).key
        model = self.origin.digest if self.origin else b""
        made = sealed.challenge(purpose, wanted, self.keys.key, server_key, self.preprocessing, model)
        return made.model_dump(mode="json")

    def enroll(self, pseudonym: bytes, samples: Sequence[object], replace: bool) -> int:
        session, where = self.keys.session, self.keys.reference
        limits.check_range("the number of samples", len(samples), range(1, limits.TEMPLATES_PER_SUBJECT + 1))
        opened = [self._open(each, common_pb2.PURPOSE_ENROLL, pseudonym, None) for each in samples]

        def begin() -> pb.BeginEnrollResponse:
            request = pb.BeginEnrollRequest(collection=where, pseudonym=pseudonym, replace=replace)
            for pad, share in opened:
                request.templates.add(pad=self.protection().write(pad).ciphertext, share=share)
            return session.server.call(self._stub().BeginEnroll, request, once=True)

        begun = session.with_current_keys(begin)
        checks = keyholder_pb2.ApproveRequest(result=begun.result)
        receipt = session.keyholder.call(session.opening.Approve, checks, once=True).receipt
        finish = pb.FinishEnrollRequest(collection=where, pseudonym=pseudonym, pending=begun.pending, receipt=receipt)
        return session.server.call(self._stub().FinishEnroll, finish).template_count

    def verify(self, pseudonym: bytes, sample: Sealed, nonce: bytes | None) -> Decision:
        session, protection = self.keys.session, self.protection()
        request: verification.Request
        method: Any
        if self.group_key_id:
            request, method = query_pb2.VerifyMemberRequest(), session.query.VerifyMember
            pad, share = self._open(sample, common_pb2.PURPOSE_VERIFY_MEMBER, pseudonym, nonce)
        else:
            request, method = query_pb2.VerifySubjectRequest(), session.query.VerifySubject
            pad, share = self._open(sample, common_pb2.PURPOSE_VERIFY_SUBJECT, pseudonym, nonce)
        request.collection.CopyFrom(self.keys.reference)
        request.share.CopyFrom(share)
        request.pseudonym, request.nonce = pseudonym, share.terms.nonce
        verification.ask(session.party, request, protection, pad, self.group_key_id)
        outcome = self.noting(session.server.call(method, request, once=True).outcome)
        return decision_of(*verification.conclude(session.party, request, protection, outcome))

    def identify(self, sample: Sealed, limit: int, nonce: bytes | None) -> Identification:
        session, protection = self.keys.session, self.protection()
        pad, share = self._open(sample, common_pb2.PURPOSE_IDENTIFY, b"", nonce)
        request = search.ask(protection, pad, self.keys.reference, share.terms.nonce, limit)
        request.share.CopyFrom(share)
        outcomes = (self.noting(each.outcome) for each in session.server.receive(session.query.Identify, request))
        decision, signed = search.conclude(session.party, request, protection, outcomes)
        return identification_of(decision, signed, partial(self.keys.pseudonyms.reveal, "subject"))

    def _open(
        self, sample: object, purpose: common_pb2.Purpose.ValueType, pseudonym: bytes, nonce: bytes | None
    ) -> tuple[Integers, pb.Share]:
        if not isinstance(sample, Sealed):
            raise InvalidInputError("one enrolment takes sealed samples or plain ones, and not both")
        wanted = self._terms(purpose, pseudonym, b"" if nonce is None else limits.check_nonce(nonce))
        return sealed.open_as_client(sample.text, self.keys.key, wanted, self.preprocessing.output_dimension)

    def _terms(self, purpose: common_pb2.Purpose.ValueType, pseudonym: bytes, nonce: bytes) -> pb.Terms:
        where, key_id = self.keys.reference.id, self.group_key_id
        return pb.Terms(collection_id=where, purpose=purpose, pseudonym=pseudonym, key_id=key_id, nonce=nonce)

    def _stub(self) -> SealedServiceStub:
        return SealedServiceStub(self.keys.session.server.channel)
