"""The comparisons that keep an enrolment from mixing people up. Only the right to force skips them.

- Each new template must match a stored one of its subject, or an earlier one of the same enrolment.
- If it is asked for, and always for an API key, a new subject's first template must match nobody.

The server compares hashed codes itself. An encrypted template serves as the probe of a blind comparison, once the key
holder has approved it. The write then needs the key holder's decisions, whose nonces name the templates and the state
that they were compared with. Either way, each comparison is counted against the limits on guessing.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from veilmatch.server import doors, records
from veilmatch.server.galleries import EncryptedGallery, HashedGallery, Searcher, gallery_of
from veilmatch.server.records import CollectionRecord
from veilmatch.server.services.submission import Destination, Submissions
from veilmatch.server.storage.store import Store, Transaction
from veilmatch.service.authorisation import Target, check_right, rpc
from veilmatch.shared import limits
from veilmatch.shared.access import ENROLL, QUERY, Credential
from veilmatch.shared.encryption.formats import PublicKey, Row
from veilmatch.shared.errors import ON_THE_WIRE, InvalidInputError, Reason, RefusedError, UnavailableError
from veilmatch.shared.keys import DOMAIN, frame
from veilmatch.shared.protocol import verification
from veilmatch.shared.protocol.parties import Server
from veilmatch.shared.protocol.splitting import Joined
from veilmatch.shared.signing import open_signed
from veilmatch.v1 import enrollment_pb2 as pb
from veilmatch.v1.common_pb2 import PURPOSE_NEW_FACE, PURPOSE_SAME_PERSON, Claim, Decision, ErrorReason
from veilmatch.v1.query_pb2 import IdentifyRequest, Outcome

_MOST_NAMED = 5
_FORCE = "Someone with the right `manage` can force it"
_REFUSALS = {
    Reason.SAMPLES_DIFFER: "sample {} matches none of those before it, so they may be of different people, and none "
    f"was stored. Take them again, of one person. {_FORCE}",
    Reason.NOT_THE_SUBJECT: "sample {} does not match the person who is enrolled under this name, so none was stored. "
    f"Check the name, or take a better sample. {_FORCE}",
    Reason.DUPLICATE_FACE: "the sample matches someone who is enrolled under another name, so it was not stored. If "
    f"that happens to everyone, the camera's pictures are too poor. {_FORCE}, as for a twin",
}


@dataclass(frozen=True)
class _Check:
    """One comparison that an enrolment must pass. Codes are numbered as they were submitted, with any witness first."""

    claim: Claim
    code: int
    reason: Reason
    sample: int
    stored: bool = False
    """True if the code is compared with the subject's stored templates."""
    earlier: range = range(0)
    """The numbers of the enrolment's other codes that the code is compared with."""

    @property
    def refusal(self) -> str:
        return _REFUSALS[self.reason].format(self.sample)


def destination(gallery: EncryptedGallery, request: pb.EnrollRequest) -> Destination:
    count = limits.check_range(
        "the number of templates", len(request.templates), range(1, limits.TEMPLATES_PER_SUBJECT + 1)
    )
    arrangement = gallery.protection.layout.singly(count + request.HasField("witness"))
    return Destination(gallery.collection.id, request.pseudonym, arrangement, takes_sealed=True)


class Checking:
    def __init__(self, server: Server, store: Store, searcher: Searcher, submissions: Submissions) -> None:
        self._server = server
        self._store = store
        self._searcher = searcher
        self._submissions = submissions

    @rpc(ENROLL, target=lambda request: Target(request.enrolment.collection.name, [request.enrolment.pseudonym]))
    def check_enrolment(
        self, request: pb.CheckEnrolmentRequest, caller: Credential
    ) -> Iterator[pb.CheckEnrolmentResponse]:
        enrolment = request.enrolment
        self._store.end_overdue()
        with self._store.read() as transaction:
            gallery = gallery_of(transaction, CollectionRecord.load(transaction, enrolment.collection))
            if not isinstance(gallery, EncryptedGallery):
                raise InvalidInputError("hashed templates are compared when they are written")
            templates = self._submissions.peek(enrolment.receipt, caller, destination(gallery, enrolment))
            if request.search:
                found = self._search(gallery, enrolment, templates, caller)
                yield from (pb.CheckEnrolmentResponse(outcome=each) for each in found)
                return
            for check in _checks_due(transaction, gallery.collection, enrolment, caller)[request.number :][:1]:
                self._server.attempts.spend(check.claim, caller.name)
                for outcome in self._compare(gallery, check, templates, caller):
                    yield pb.CheckEnrolmentResponse(
                        outcome=outcome, reason=ErrorReason.Value(f"ERROR_REASON_{check.reason}"), refusal=check.refusal
                    )

    def require(self, gallery: HashedGallery | EncryptedGallery, request: pb.EnrollRequest, caller: Credential) -> None:
        """Raises unless the enrolment passes every check that is due, as seen in the gallery's transaction."""
        due = _checks_due(gallery.transaction, gallery.collection, request, caller)
        if isinstance(gallery, HashedGallery):
            for check in due:
                self._server.attempts.spend(check.claim, caller.name)
                self._server.failures.spend(check.claim, caller.name)
                passed = self._passes(gallery, check, request)
                self._server.failures.refund(check.claim, caller.name, count=passed)
                if not passed:
                    raise ON_THE_WIRE[check.reason][1](check.refusal, check.reason)
            return
        shown = (open_signed(each, Decision, self._server.peer_keys) for each in request.checks[: len(due)])
        accepted = [each.claim for each in shown if each and each.accepted]
        if any(check.claim not in accepted for check in due):
            raise UnavailableError(
                "the enrolment lacks a check, or someone was enrolled since it was made; check again", Reason.CONFLICT
            )

    def _passes(self, gallery: HashedGallery, check: _Check, request: pb.EnrollRequest) -> bool:
        codes = [*[request.witness] * request.HasField("witness"), *request.templates]
        if check.reason is Reason.DUPLICATE_FACE:
            threshold, scores = gallery.scores(self._searcher, codes[check.code])
            return not any([some.max() >= threshold for _, some in scores])  # noqa: C419  (No shard is left out.)
        probe, *earlier = (gallery.protection.read(codes[at]) for at in (check.code, *check.earlier))
        found = [float(gallery.collection.scheme.compare(each[None], probe[None]).max()) for each in earlier]
        if stored := check.stored and gallery.reference(request.pseudonym):
            return bool(max([*found, stored.score(probe)]) >= stored.threshold)
        return max(found) >= gallery.collection.threshold

    def _compare(
        self, gallery: EncryptedGallery, check: _Check, templates: Joined, caller: Credential
    ) -> Iterator[Outcome]:
        probe = _as_probe(gallery, templates, check.code)
        if check.reason is Reason.DUPLICATE_FACE:
            return gallery.search(self._server, self._searcher, check.claim, caller.name, probe)
        rows: dict[PublicKey, list[Row]] = defaultdict(list)
        stored = gallery.reference(check.claim.pseudonym) if check.stored else None
        for key, some in stored.rows.items() if stored else ():
            rows[key] += some
        for at in check.earlier:
            rows[newest := gallery.protection.keys[0]].append(
                (templates.ciphertexts[newest][at], np.zeros(1, np.int64))
            )
        threshold = (stored or gallery.collection).threshold  # Adding a sample is no easier than passing with it.
        reference = verification.EncryptedReference(gallery.protection, threshold, rows)
        scores = reference.scores(self._server, probe)
        return verification.answer(self._server, check.claim, caller.name, probe, reference.threshold, scores)

    def _search(
        self, gallery: EncryptedGallery, enrolment: pb.EnrollRequest, templates: Joined, caller: Credential
    ) -> Iterator[Outcome]:
        check_right(caller, QUERY, "naming whom a sample matches")
        if gallery.collection.keyed:
            raise InvalidInputError(limits.NOT_SEARCHABLE)
        request = IdentifyRequest(collection=enrolment.collection, nonce=_nonce(enrolment), limit=_MOST_NAMED)
        verification.admit(self._server, request, caller.name)
        among = doors.enrolled_groups(gallery.transaction, gallery.collection.id, caller) if caller.groups else None
        return gallery.search(
            self._server, self._searcher, request, caller.name, _as_probe(gallery, templates, 0), among
        )


def _checks_due(
    transaction: Transaction, collection: CollectionRecord, request: pb.EnrollRequest, caller: Credential
) -> list[_Check]:
    if request.force:  # The write checks the right to force.
        return []
    people, subject = transaction.people(collection.id), transaction.find_subject(collection.id, request.pseudonym)
    first, renewal = int(request.HasField("witness")), bool(subject and request.replace and collection.keyed)
    if subject and renewal:
        records.check_key_id(request.witness, subject.key_id)

    def check(code: int, reason: Reason, stored: bool = False, earlier: range = range(0)) -> _Check:
        everyone = reason is Reason.DUPLICATE_FACE
        state = people.last_enrolment(b"" if everyone else request.pseudonym)
        claim = Claim(
            purpose=PURPOSE_NEW_FACE if everyone else PURPOSE_SAME_PERSON,
            collection=collection.name,
            pseudonym=request.pseudonym,
            nonce=_nonce(request, code, int(stored), earlier.start, earlier.stop, state),
        )
        return _Check(claim, code, reason, max(code - first, 0) + 1, stored, earlier)

    stored = bool(subject) and not renewal
    due = [check(0, Reason.NOT_THE_SUBJECT, stored=True)] if renewal else []
    for code in range(first + (not stored), first + len(request.templates)):
        due.append(check(code, Reason.NOT_THE_SUBJECT if stored else Reason.SAMPLES_DIFFER, stored, range(first, code)))
    if not subject and (request.unique or caller.api_key) and not collection.keyed:
        due.append(check(first, Reason.DUPLICATE_FACE))
    return due


def _nonce(request: pb.EnrollRequest, *about: int) -> bytes:
    return hashlib.sha256(frame(DOMAIN, "enrolment check", request.receipt.body, *about)).digest()


def _as_probe(gallery: EncryptedGallery, templates: Joined, code: int) -> Joined:
    if list(templates.ciphertexts) != gallery.protection.keys:
        raise RefusedError("a rotation has just begun or ended; ask for the key ids", Reason.KEY_MISMATCH)
    ciphertexts = {key: [some[code]] for key, some in templates.ciphertexts.items()}
    return Joined(gallery.protection.layout.singly(), ciphertexts, approved=True)
