"""EnrollmentService: collections and subjects. Its calls for groups are in `groups`, and others in `submission`."""

import time
from collections.abc import Iterator, Sequence
from itertools import chain, islice

from veilmatch.server import doors, records
from veilmatch.server.galleries import EncryptedGallery, gallery_of
from veilmatch.server.records import CollectionRecord
from veilmatch.server.services.checking import Checking, destination
from veilmatch.server.services.submission import Destination, Submissions
from veilmatch.server.storage.erasures import named
from veilmatch.server.storage.store import Store, Transaction
from veilmatch.service.authorisation import Target, check_right, its_collection, its_pseudonym, no_collection, rpc
from veilmatch.shared import limits
from veilmatch.shared.access import ADMINISTER, ENROLL, GATEWAY, MANAGE, TO_MANAGE, TO_READ, Credential
from veilmatch.shared.errors import AlreadyExistsError, InvalidInputError, Reason, SimilarNameError
from veilmatch.shared.protocol.protection import Hashed
from veilmatch.v1 import enrollment_pb2 as pb
from veilmatch.v1.people_pb2 import Enrolment, Leaver

DESCRIPTOR = pb.DESCRIPTOR.services_by_name["EnrollmentService"]
_USUAL_HASHED_BATCH = 512


def _its_batch(request: pb.EnrollManyRequest) -> Target:
    subjects = request.batch.subjects[: limits.BATCH]
    return Target(request.batch.collection.name, [each.pseudonym for each in subjects])


class EnrollmentService:
    def __init__(self, store: Store, submissions: Submissions, checks: Checking) -> None:
        self._store = store
        self._submissions = submissions
        self._checks = checks

    @rpc(ADMINISTER, target=lambda request: Target(request.collection.name))
    def create_collection(self, request: pb.CreateCollectionRequest, caller: Credential) -> pb.CreateCollectionResponse:
        def change(transaction: Transaction) -> None:
            _check_settings(transaction, request.collection)
            transaction.add_collection(request.collection)
            transaction.erasures.record(named(request.collection.name))

        return self._store.write_once(caller, request, pb.CreateCollectionResponse, change)

    @rpc(*TO_READ, GATEWAY, target=lambda request: Target(request.name), audited=False)
    def get_collection(self, request: pb.GetCollectionRequest, caller: Credential) -> pb.GetCollectionResponse:
        with self._store.read() as transaction:
            return pb.GetCollectionResponse(collection=transaction.collection(request.name))

    @rpc(*TO_READ, GATEWAY, target=no_collection, audited=False)
    def list_collections(self, request: pb.ListCollectionsRequest, caller: Credential) -> pb.ListCollectionsResponse:
        size = records.check_page_size(request.page_size)
        after = limits.check_collection_name(request.page_token.decode("latin-1")) if request.page_token else ""
        with self._store.read() as transaction:
            names = transaction.collection_names(after, size, caller.collections)
        token = names[-1].encode() if len(names) == size else b""
        return pb.ListCollectionsResponse(names=names, next_page_token=token)

    @rpc(ADMINISTER, target=its_collection)
    def update_collection(self, request: pb.UpdateCollectionRequest, caller: Credential) -> pb.UpdateCollectionResponse:
        def change(transaction: Transaction) -> None:
            collection = transaction.collection(CollectionRecord.load(transaction, request.collection).name)
            collection.threshold, collection.search_thresholds[:] = request.threshold, request.search_thresholds
            collection.size_at_fmr = request.size_at_fmr or collection.size_at_fmr
            collection.revision = (collection.revision + 1) % 2**32
            _check_settings(transaction, collection)
            transaction.update_collection(collection)
            transaction.erasures.append(transaction.erasures.thresholds_of_collection(collection))

        return self._store.write_once(caller, request, pb.UpdateCollectionResponse, change)

    @rpc(ADMINISTER, target=lambda request: Target(request.name))
    def delete_collection(self, request: pb.DeleteCollectionRequest, caller: Credential) -> pb.DeleteCollectionResponse:
        return self._store.write_once(
            caller,
            request,
            pb.DeleteCollectionResponse,
            lambda transaction: transaction.delete_collection(request.name),
        )

    @rpc(ENROLL, target=its_pseudonym)
    def enroll(self, request: pb.EnrollRequest, caller: Credential) -> pb.EnrollResponse:
        pseudonym = records.check_pseudonym(request.pseudonym)
        if not request.templates:
            raise InvalidInputError("an enrolment needs at least one template")

        def change(transaction: Transaction) -> pb.EnrollResponse:
            collection = CollectionRecord.load(transaction, request.collection)
            earlier = transaction.find_subject(collection.id, pseudonym)
            kept = earlier.template_count if earlier and not request.replace else 0
            if (count := kept + len(request.templates)) > limits.TEMPLATES_PER_SUBJECT:
                raise InvalidInputError(
                    f"a subject can have {limits.TEMPLATES_PER_SUBJECT} templates; this one has {kept}, and "
                    f"{len(request.templates)} more came. Send fewer, or replace them",
                    Reason.TOO_MANY_TEMPLATES,
                )
            key_id = earlier.key_id if earlier and kept else collection.check_key_id(request.templates[0].key_id)
            for template in request.templates:
                records.check_key_id(template, key_id)
                if isinstance(collection.protection, Hashed):
                    collection.protection.read(template)
            self._checks.require(gallery := gallery_of(transaction, collection), request, caller)
            subject = pb.Subject(pseudonym=pseudonym, key_id=key_id, template_count=count, record=request.record)
            _write_subjects(transaction, collection, caller, [subject], request, kept)
            owners = [(pseudonym, position) for position in range(kept, count)]
            if isinstance(gallery, EncryptedGallery):
                wanted, key = destination(gallery, request), gallery.protection.keys[0]
                approved = self._submissions.approved(transaction, request.receipt, caller, wanted, key)
                gallery.add(owners, gallery.protection.layout.singly(len(owners)), approved[-len(owners) :])
            else:
                gallery.add(owners, request.templates)
            return pb.EnrollResponse(template_count=count)

        self._store.end_overdue()
        return self._store.write_once(caller, request, pb.EnrollResponse, change)

    @rpc(ENROLL, target=its_collection, audited=False)
    def plan_batches(self, request: pb.PlanBatchesRequest, caller: Credential) -> pb.PlanBatchesResponse:
        with self._store.read() as transaction:
            gallery = gallery_of(transaction, CollectionRecord.load(transaction, request.collection))
            size = (
                gallery.block_size(request.templates) if isinstance(gallery, EncryptedGallery) else _USUAL_HASHED_BATCH
            )
        return pb.PlanBatchesResponse(batch_size=size)

    @rpc(ENROLL, target=_its_batch, long=True)
    def enroll_many(self, requests: Iterator[pb.EnrollManyRequest], caller: Credential) -> pb.EnrollManyResponse:
        first = next(requests, pb.EnrollManyRequest())
        batch, sent = first.batch, (code for request in chain([first], requests) for code in request.codes)
        with self._store.read() as transaction:
            collection = CollectionRecord.load(transaction, batch.collection)
        expected, codes = _check_batch(batch.subjects, collection), []
        if isinstance(collection.protection, Hashed):
            for code in islice(sent, expected + 1):
                collection.protection.read(code)  # Each is checked as it comes, so that nothing oversized piles up.
                codes.append(code)
            if len(codes) != expected:
                raise InvalidInputError(f"these subjects need exactly {expected:,} codes")
        owners = [(each.pseudonym, position) for each in batch.subjects for position in range(each.template_count)]

        def change(transaction: Transaction) -> None:
            now = CollectionRecord.load(transaction, batch.collection)
            if not (batch.replace and batch.force) and transaction.enrolled(
                now.id, [each.pseudonym for each in batch.subjects]
            ):
                raise AlreadyExistsError(
                    "one of the subjects is enrolled already; leave them out, or replace them by force"
                )
            if expected > len(batch.subjects) or caller.api_key:
                check_right(caller, MANAGE, "a batch that the server cannot check")
            _write_subjects(transaction, now, caller, batch.subjects, batch)
            if isinstance(gallery := gallery_of(transaction, now), EncryptedGallery):
                wanted, key = Destination(now.id, b"", gallery.packed(len(owners))), gallery.protection.keys[0]
                approved = self._submissions.approved(transaction, batch.receipt, caller, wanted, key)
                gallery.add(owners, wanted.arrangement, approved)
            else:
                gallery.add(owners, codes)

        return self._store.write_once(caller, batch, pb.EnrollManyResponse, change, rest=codes)

    @rpc(*TO_READ, target=its_pseudonym, audited=False)
    def get_subject(self, request: pb.GetSubjectRequest, caller: Credential) -> pb.GetSubjectResponse:
        with self._store.read() as transaction:
            collection = CollectionRecord.load(transaction, request.collection)
            return pb.GetSubjectResponse(subject=transaction.subject(collection.id, request.pseudonym))

    @rpc(ENROLL, *TO_MANAGE, target=its_collection)
    def find_subjects(self, request: pb.FindSubjectsRequest, caller: Credential) -> pb.FindSubjectsResponse:
        records.check_page_size(len(request.pseudonyms))
        if request.revoked_earlier:
            check_right(caller, ADMINISTER, "asking whom an earlier release revoked")
        with self._store.read() as transaction:
            collection = CollectionRecord.load(transaction, request.collection)
            find = transaction.erasures.revoked_earlier if request.revoked_earlier else transaction.enrolled
            return pb.FindSubjectsResponse(pseudonyms=find(collection.id, list(request.pseudonyms)))

    @rpc(ADMINISTER, target=its_collection)
    def list_subjects(self, request: pb.ListSubjectsRequest, caller: Credential) -> pb.ListSubjectsResponse:
        size = records.check_page_size(request.page_size)
        with self._store.read() as transaction:
            collection = CollectionRecord.load(transaction, request.collection)
            subjects = transaction.subjects(collection.id, request.page_token, size)
        token = subjects[-1].pseudonym if len(subjects) == size else b""
        return pb.ListSubjectsResponse(subjects=subjects, next_page_token=token)

    @rpc(ENROLL, *TO_MANAGE, target=its_pseudonym)
    def revoke_subject(self, request: pb.RevokeSubjectRequest, caller: Credential) -> pb.RevokeSubjectResponse:
        if request.forget or request.undo:
            check_right(caller, MANAGE, "forgetting someone, or undoing an enrolment,")

        def change(transaction: Transaction) -> pb.RevokeSubjectResponse:
            collection, tags = CollectionRecord.load(transaction, request.collection), request.member_tags
            doors.check_subject(transaction, collection.id, caller, records.check_pseudonym(request.pseudonym))
            leaver = Leaver(at=int(time.time()), credential=caller.name, forgotten=request.forget)
            stopped = transaction.leave(
                collection.id, request.pseudonym, records.check_member_tags(tags), None if request.undo else leaver
            )
            return pb.RevokeSubjectResponse(stopped=stopped)

        return self._store.write_once(caller, request, pb.RevokeSubjectResponse, change)


def _check_settings(transaction: Transaction, message: pb.Collection) -> None:
    collection = CollectionRecord.parse(message, transaction.keyring)
    records.check_new_thresholds(collection.protection, [collection.threshold, *collection.search_thresholds])


def _check_batch(subjects: Sequence[pb.Subject], collection: CollectionRecord) -> int:
    """Checks a batch's subjects, and returns the number of their templates."""
    count = sum(subject.template_count for subject in subjects)
    limits.check_range("the number of templates in a batch", count, range(1, limits.BATCH + 1))
    for subject in subjects:
        limits.check_range("a subject's templates", subject.template_count, range(1, limits.TEMPLATES_PER_SUBJECT + 1))
        collection.check_key_id(subject.key_id)
    if len({records.check_pseudonym(subject.pseudonym) for subject in subjects}) < len(subjects):
        raise InvalidInputError("a subject comes twice in the batch")
    return count


def _write_subjects(
    transaction: Transaction,
    collection: CollectionRecord,
    caller: Credential,
    subjects: Sequence[pb.Subject],
    request: pb.EnrollRequest | pb.Batch,
    kept: int = 0,
) -> None:
    """Writes the subjects, but not their new templates.

    One who is enrolled keeps their record, and `kept` templates.
    """
    people, pseudonyms = transaction.people(collection.id), [each.pseudonym for each in subjects]
    if request.force:
        check_right(caller, MANAGE, "forcing an enrolment")
    # No honest client makes a group under a subject's pseudonym, so replacing the subject may delete one.
    for pseudonym in transaction.groups_among(collection.id, pseudonyms):
        if not request.replace:
            raise InvalidInputError(f"{records.SHARED_PSEUDONYM}; enrol with `replace` to delete that group")
        doors.check_may_change(caller, stored := transaction.group(collection.id, pseudonym))
        transaction.erase_group(stored)
    known = set(transaction.enrolled(collection.id, pseudonyms))
    for each in subjects:
        record = records.check_record(each.record)
        if each.pseudonym in known:
            if record.HasField("until") or record.HasField("encrypted_details"):
                check_right(caller, MANAGE, "changing the record of someone who is enrolled")
            if request.replace:
                transaction.delete_templates(collection.id, each.pseudonym)
            transaction.update_subject(collection.id, each)
    if request.replace:
        transaction.erasures.record(*(("subject", collection.id, each, b"") for each in known))
    new = [each for each in subjects if each.pseudonym not in known]
    if not request.force and people.alike([each.record.likeness for each in new]):
        raise SimilarNameError("a new name looks like that of someone who is enrolled; use theirs, or force it")
    transaction.add_subjects(collection.id, new)
    made = [
        Enrolment(
            pseudonym=each.pseudonym,
            credential=caller.name,
            templates=each.template_count - kept,
            kind="new" if each.pseudonym not in known else "replaced" if request.replace else "added",
            forced=request.force,
        )
        for each in subjects
    ]
    people.note_enrolments(made)
