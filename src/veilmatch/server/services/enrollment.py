"""EnrollmentService: collections and subjects. Its calls for groups are in `groups`, and others in `submission`."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

from veilmatch.server import records
from veilmatch.server.galleries import EncryptedGallery, gallery_of
from veilmatch.server.records import CollectionRecord
from veilmatch.server.services.submission import Destination, Submissions
from veilmatch.server.storage.erasures import named
from veilmatch.server.storage.store import Store, Transaction
from veilmatch.service.authorisation import Target, its_collection, its_pseudonym, no_collection, rpc
from veilmatch.shared import limits
from veilmatch.shared.access import ADMINISTER, ENROLL, GATEWAY, TO_READ, Credential
from veilmatch.shared.errors import AlreadyExistsError, InvalidInputError
from veilmatch.shared.protocol.protection import Hashed
from veilmatch.v1 import enrollment_pb2 as pb

DESCRIPTOR = pb.DESCRIPTOR.services_by_name["EnrollmentService"]
_USUAL_HASHED_BATCH = 512


def _its_batch(request: pb.EnrollManyRequest) -> Target:
    subjects = request.batch.subjects[: limits.BATCH]
    return Target(request.batch.collection.name, [each.pseudonym for each in subjects])


class EnrollmentService:
    def __init__(self, store: Store, submissions: Submissions) -> None:
        self._store = store
        self._submissions = submissions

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
            _clear_of_groups(transaction, collection, [pseudonym], request.replace)
            subject = transaction.find_subject(collection.id, pseudonym)
            if subject and request.replace:
                transaction.delete_subject(collection.id, pseudonym)
                transaction.erasures.record(("subject", collection.id, pseudonym, b""))
            if subject is None or request.replace:
                subject = pb.Subject(pseudonym=pseudonym, key_id=collection.check_key_id(request.templates[0].key_id))
                transaction.add_subjects(collection.id, [subject])
            count = subject.template_count + len(request.templates)
            if count > limits.TEMPLATES_PER_SUBJECT:
                raise InvalidInputError(
                    f"a subject can have {limits.TEMPLATES_PER_SUBJECT} templates; this one has "
                    f"{subject.template_count}, and {len(request.templates)} more came. Send fewer, or replace them"
                )
            transaction.set_template_count(collection.id, pseudonym, count)
            for template in request.templates:
                records.check_key_id(template, subject.key_id)
                if isinstance(collection.protection, Hashed):
                    collection.protection.read(template)
            owners = [(pseudonym, position) for position in range(subject.template_count, count)]
            if isinstance(gallery := gallery_of(transaction, collection), EncryptedGallery):
                arrangement, key = gallery.protection.layout.singly(len(owners)), gallery.protection.keys[0]
                wanted = Destination(collection.id, pseudonym, arrangement, takes_sealed=True)
                approved = self._submissions.approved(transaction, request.receipt, caller, wanted, key)
                gallery.add(owners, arrangement, approved)
            else:
                gallery.add(owners, request.templates)
            return pb.EnrollResponse(template_count=count)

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
            pseudonyms = [each.pseudonym for each in batch.subjects]
            _clear_of_groups(transaction, now, pseudonyms, batch.replace)
            for pseudonym in (replaced := transaction.enrolled(now.id, pseudonyms)):
                if not batch.replace:
                    raise AlreadyExistsError("one of the subjects is enrolled already; leave them out, or replace them")
                transaction.delete_subject(now.id, pseudonym)
            transaction.erasures.record(*(("subject", now.id, each, b"") for each in replaced))
            transaction.add_subjects(now.id, batch.subjects)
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

    @rpc(ENROLL, ADMINISTER, target=its_collection)
    def find_subjects(self, request: pb.FindSubjectsRequest, caller: Credential) -> pb.FindSubjectsResponse:
        records.check_page_size(len(request.pseudonyms))
        with self._store.read() as transaction:
            collection = CollectionRecord.load(transaction, request.collection)
            return pb.FindSubjectsResponse(pseudonyms=transaction.enrolled(collection.id, list(request.pseudonyms)))

    @rpc(ADMINISTER, target=its_collection)
    def list_subjects(self, request: pb.ListSubjectsRequest, caller: Credential) -> pb.ListSubjectsResponse:
        size = records.check_page_size(request.page_size)
        with self._store.read() as transaction:
            collection = CollectionRecord.load(transaction, request.collection)
            subjects = transaction.subjects(collection.id, request.page_token, size)
        token = subjects[-1].pseudonym if len(subjects) == size else b""
        return pb.ListSubjectsResponse(subjects=subjects, next_page_token=token)

    @rpc(ENROLL, target=its_pseudonym)
    def revoke_subject(self, request: pb.RevokeSubjectRequest, caller: Credential) -> pb.RevokeSubjectResponse:
        def change(transaction: Transaction) -> None:
            transaction.revoke_subject(CollectionRecord.load(transaction, request.collection).id, request.pseudonym)
            transaction.erasures.record(("subject", request.collection.id, request.pseudonym, b""))

        return self._store.write_once(caller, request, pb.RevokeSubjectResponse, change)


def _check_settings(transaction: Transaction, message: pb.Collection) -> None:
    collection = CollectionRecord.parse(message, transaction.keyring)
    records.check_new_thresholds(collection.protection, [collection.threshold, *collection.search_thresholds])


def _check_batch(subjects: Sequence[pb.Subject], collection: CollectionRecord) -> int:
    """Returns the number of their templates."""
    count = sum(subject.template_count for subject in subjects)
    limits.check_range("the number of templates in a batch", count, range(1, limits.BATCH + 1))
    for subject in subjects:
        limits.check_range("a subject's templates", subject.template_count, range(1, limits.TEMPLATES_PER_SUBJECT + 1))
        collection.check_key_id(subject.key_id)
    if len({records.check_pseudonym(subject.pseudonym) for subject in subjects}) < len(subjects):
        raise InvalidInputError("a subject comes twice in the batch")
    return count


def _clear_of_groups(
    transaction: Transaction, collection: CollectionRecord, subjects: list[bytes], replace: bool
) -> None:
    """No honest client makes a group under a subject's pseudonym, so replacing the subject may delete one."""
    for pseudonym in transaction.groups_among(collection.id, subjects):
        if not replace:
            raise InvalidInputError(f"{records.SHARED_PSEUDONYM}; enrol with `replace` to delete that group")
        transaction.erase_group(transaction.group(collection.id, pseudonym))
