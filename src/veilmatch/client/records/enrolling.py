"""Enrolling one person: the checks of their name, and carrying the comparisons that the server asks for."""

import threading
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, count

import numpy as np

from veilmatch.client import access, carrying, people
from veilmatch.client.collection_keys import CollectionKeys, Protector
from veilmatch.client.records import directory
from veilmatch.client.records.details import Changes
from veilmatch.client.session import new_id, retrying
from veilmatch.client.upkeep import erasures
from veilmatch.inputs.cautions import matching_samples
from veilmatch.shared.access import MANAGE, QUERY
from veilmatch.shared.arrays import Floats
from veilmatch.shared.errors import (
    ON_THE_WIRE,
    DuplicateError,
    NotFoundError,
    Reason,
    RefusedError,
    SimilarNameError,
    VeilmatchError,
)
from veilmatch.shared.protocol import decisions, search, verification
from veilmatch.shared.protocol.protection import Encrypted
from veilmatch.shared.protocol.splitting import Shares
from veilmatch.shared.pseudonyms import check_visible, clean_name
from veilmatch.v1 import enrollment_pb2 as pb
from veilmatch.v1.common_pb2 import Claim, Decision, ErrorReason, ProtectedCode
from veilmatch.v1.keyholder_pb2 import ResultHeader
from veilmatch.v1.query_pb2 import IdentifyRequest, Outcome
from veilmatch.v1.sealed_pb2 import Disclosure

_NAMED = 5


@dataclass(frozen=True)
class Enroller:
    keys: CollectionKeys
    protector: Protector
    threshold: float
    replace: bool
    force: bool
    unique: bool = False

    def enroll(self, subject: str, samples: Floats | Shares, changes: Changes) -> int:
        """Enrols one subject.

        A sealed sample can be submitted only once, so whatever can be refused without it is refused first.
        """
        session = self.keys.session
        if self.force and not (own := access.own(session)).may(MANAGE):
            raise RefusedError(
                f"credential '{own.name}' lacks the right `{MANAGE}`, which forcing an enrolment needs",
                Reason.NOT_ALLOWED,
            )
        if isinstance(samples, Shares):
            return session.with_current_keys(partial(self._attempt, subject, samples, changes))
        return carrying.storing(session, partial(self._attempt, subject, samples, changes))

    def _attempt(self, subject: str, samples: Floats | Shares, changes: Changes) -> int:
        keys, session = self.keys, self.keys.session
        pseudonym, earlier = keys.pseudonyms.hide("subject", subject), None
        with suppress(NotFoundError):
            asked = pb.GetSubjectRequest(collection=keys.reference, pseudonym=pseudonym)
            earlier = session.server.call(session.enrollment.GetSubject, asked).subject
        if earlier is None:
            self._check_name(clean_name(subject))
        request = pb.EnrollRequest(
            collection=keys.reference,
            pseudonym=pseudonym,
            replace=self.replace,
            force=self.force,
            unique=self.unique,
            record=directory.record_of(keys, subject, changes, enrolled=earlier is not None),
        )
        self._add_templates(request, samples, earlier)
        alone = earlier is None and (self.unique or session.carried) and not self.force
        try:
            with session.new_faces.setdefault(keys.name, threading.Lock()) if alone else nullcontext():
                templates = retrying(partial(self._write, request), Reason.CONFLICT, tries=3)
        except DuplicateError as error:
            raise self._with_names(error, request) from None
        if self.replace:
            erasures.after_a_change(session)
        return templates

    def _check_name(self, name: str) -> None:
        check_visible(name)
        for other in () if self.force else directory.look_alikes(self.keys, [name]).get(name, ()):
            if other != name:
                raise SimilarNameError(
                    f"{name!r} differs from {other!r}, who is enrolled, only in case, spaces or letters that look "
                    "alike. Use that name for the same person. For another, choose a name that tells them apart, or "
                    "force it",
                    subject=other,
                )

    def _add_templates(self, request: pb.EnrollRequest, samples: Floats | Shares, earlier: pb.Subject | None) -> None:
        protector, protection, pseudonym = self.protector, self.protector.protection(), request.pseudonym
        key_id = earlier.key_id if earlier and not self.replace else protector.new_key_id(pseudonym)
        if isinstance(samples, Shares):
            shares = samples
            request.templates.extend([ProtectedCode()] * len(shares.pads))
        else:
            order = [] if self.force else matching_samples(protector.scores(samples), self.threshold)
            codes = protector.codes(
                samples := samples[order] if len(order) == len(samples) else samples, pseudonym, key_id
            )
            witness = codes[:0]
            if earlier and earlier.key_id != key_id and not self.force:
                witness, request.witness.key_id = (
                    protector.codes(samples[:1], pseudonym, earlier.key_id),
                    earlier.key_id,
                )
            if not isinstance(protection, Encrypted):
                request.templates.extend(protection.write(code, key_id) for code in codes)
                for code in witness:
                    request.witness.symbols = protection.write(code).symbols
                return
            shares = Shares.of(protection.layout.values(np.vstack([witness, codes])))
            request.templates.extend([ProtectedCode(key_id=key_id)] * len(codes))
        assert isinstance(protection, Encrypted)
        arrangement = protection.layout.singly(len(shares.pads))
        request.receipt.CopyFrom(carrying.submit(self.keys, pseudonym, protection.keys, arrangement, shares))

    def _write(self, request: pb.EnrollRequest) -> int:
        session, passed = self.keys.session, []
        call = partial(session.keyholder.exchange, session.opening.CompareEnrolment, long=False, once=True)
        request.ClearField("checks")
        for number in count() if request.HasField("receipt") and not self.force else ():
            if not (result := self._result(pb.CheckEnrolmentRequest(enrolment=request, number=number))):
                break
            first, claim, outcomes = result
            passed.append(verification.carry_blind(session.party, call, claim, Disclosure(), outcomes))
            if not Decision.FromString(passed[-1].body).accepted:
                reason = Reason(ErrorReason.Name(first.reason).removeprefix("ERROR_REASON_"))
                raise ON_THE_WIRE[reason][1](first.refusal, reason)
        request.request_id = new_id()
        request.checks.extend(passed)
        return session.server.call(session.enrollment.Enroll, request).template_count

    def _result(
        self, request: pb.CheckEnrolmentRequest
    ) -> tuple[pb.CheckEnrolmentResponse, Claim, Iterator[Outcome]] | None:
        responses = self.keys.session.server.receive(self.keys.session.enrollment.CheckEnrolment, request, long=False)
        if (first := next(responses, None)) is None:
            return None
        claim = ResultHeader.FromString(first.outcome.result.header.body).claim
        return first, claim, (each.outcome for each in chain([first], responses))

    def _with_names(self, error: DuplicateError, request: pb.EnrollRequest) -> DuplicateError:
        """Adds to the error whom the face matches, if the caller may search.

        That takes a search like any other, but it gives no token, and is in no history.
        """
        session, found = self.keys.session, Decision()
        with suppress(VeilmatchError):
            if not access.own(session).may(QUERY):
                return error
            if not request.HasField("receipt"):
                asked = IdentifyRequest(
                    collection=request.collection, probe=request.templates[0], nonce=new_id(), limit=_NAMED
                )
                (answer,) = session.server.receive(session.query.Identify, asked)
                found = decisions.read_as_client(
                    answer.outcome.decision, session.party.server_keys, verification.claim_of(asked)
                )
            elif result := self._result(pb.CheckEnrolmentRequest(enrolment=request, search=True)):
                found = search.carry_blind(session.party, result[1], Disclosure(), result[2])
        names = [self.keys.pseudonyms.reveal("subject", each.pseudonym) for each in found.candidates]
        return DuplicateError(f"{error}. It matches {people.listed(names)}", subjects=names) if names else error
