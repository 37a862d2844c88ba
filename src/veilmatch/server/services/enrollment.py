"""EnrollmentService: collections and subjects. Its calls for groups are in `group_enrollment`."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

from veilmatch.server import records
from veilmatch.server.records import CollectionRecord
from veilmatch.server.storage.store import Store, Transaction
from veilmatch.shared import limits
from veilmatch.shared.access import Credential
from veilmatch.shared.encryption import matching
from veilmatch.shared.errors import AlreadyExistsError, InvalidInputError
from veilmatch.shared.schemes.base import Scheme
from veilmatch.v1 import common_pb2
from veilmatch.v1 import enrollment_pb2 as pb

DESCRIPTOR = pb.DESCRIPTOR.services_by_name["EnrollmentService"]


class EnrollmentService:
    def __init__(self, store: Store) -> None:
        self._store = store

    def create_collection(self, request: pb.CreateCollectionRequest, caller: Credential) -> pb.CreateCollectionResponse:
        def change(transaction: Transaction) -> None:
            CollectionRecord.parse(request.collection, transaction.keyring)
            transaction.add_collection(request.collection)

        return self._store.write_once(caller.name, request.request_id, request, pb.CreateCollectionResponse, change)

    def get_collection(self, request: pb.GetCollectionRequest, caller: Credential) -> pb.GetCollectionResponse:
        with self._store.read() as transaction:
            return pb.GetCollectionResponse(collection=transaction.collection(request.name))

    def list_collections(self, request: pb.ListCollectionsRequest, caller: Credential) -> pb.ListCollectionsResponse:
        size = records.check_page_size(request.page_size)
        after = limits.check_collection_name(request.page_token.decode("latin-1")) if request.page_token else ""
        with self._store.read() as transaction:
            names = transaction.collection_names(after, size, caller.collections)
        token = names[-1].encode() if len(names) == size else b""
        return pb.ListCollectionsResponse(names=names, next_page_token=token)

    def delete_collection(self, request: pb.DeleteCollectionRequest, caller: Credential) -> pb.DeleteCollectionResponse:
        return self._store.write_once(
            caller.name,
            request.request_id,
            request,
            pb.DeleteCollectionResponse,
            lambda transaction: transaction.delete_collection(request.name),
        )

    def enroll(self, request: pb.EnrollRequest, caller: Credential) -> pb.EnrollResponse:
        pseudonym = records.check_pseudonym(request.pseudonym)
        if not request.templates:
            raise InvalidInputError("an enrolment needs at least one template")

        def change(transaction: Transaction) -> pb.EnrollResponse:
            collection = CollectionRecord.load(transaction, request.collection)
            subject = transaction.find_subject(collection.id, pseudonym)
            if subject and request.replace:
                transaction.delete_subject(collection.id, pseudonym)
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
            for position, template in enumerate(request.templates, subject.template_count):
                records.check_key_id(template, subject.key_id)
                if collection.encryption_keys:
                    ciphertext = records.parse_encrypted(template, collection.encryption_keys[0])
                    transaction.blocks(collection.id).add([pseudonym], [ciphertext], packed=False)
                else:
                    code = _checked_hashed(template, collection.scheme)
                    transaction.add_templates(collection.id, [(pseudonym, position, code)])
            return pb.EnrollResponse(template_count=count)

        return self._store.write_once(caller.name, request.request_id, request, pb.EnrollResponse, change)

    def enroll_many(self, requests: Iterator[pb.EnrollManyRequest], caller: Credential) -> pb.EnrollManyResponse:
        first = next(requests, pb.EnrollManyRequest())
        batch, sent = first.batch, (code for request in chain([first], requests) for code in request.codes)
        with self._store.read() as transaction:
            collection = CollectionRecord.load(transaction, batch.collection)
        scheme, keys, expected = collection.scheme, collection.encryption_keys, _check_batch(batch.subjects, collection)
        owners = [(each.pseudonym, position) for each in batch.subjects for position in range(each.template_count)]
        if keys:
            parts = [records.parse_encrypted(code, keys[0]) for code in islice(sent, expected + 1)]
        else:
            hashed = [_checked_hashed(code, scheme) for code in islice(sent, expected + 1)]
        if len(parts if keys else hashed) != expected:
            raise InvalidInputError(f"these subjects need exactly {expected:,} codes")

        def change(transaction: Transaction) -> None:
            now = CollectionRecord.load(transaction, batch.collection)
            for pseudonym in transaction.enrolled(now.id, [each.pseudonym for each in batch.subjects]):
                if not batch.replace:
                    raise AlreadyExistsError("one of the subjects is enrolled already; leave them out, or replace them")
                transaction.delete_subject(now.id, pseudonym)
            transaction.add_subjects(now.id, batch.subjects)
            if keys:
                matching.check_key(parts[0], now.encryption_keys[0])
                transaction.blocks(now.id).add([pseudonym for pseudonym, _ in owners], parts, packed=True)
            else:
                transaction.add_templates(now.id, [(*owner, code) for owner, code in zip(owners, hashed, strict=True)])

        return self._store.write_once(caller.name, batch.request_id, batch, pb.EnrollManyResponse, change)

    def get_subject(self, request: pb.GetSubjectRequest, caller: Credential) -> pb.GetSubjectResponse:
        with self._store.read() as transaction:
            collection = CollectionRecord.load(transaction, request.collection)
            return pb.GetSubjectResponse(subject=transaction.subject(collection.id, request.pseudonym))

    def find_subjects(self, request: pb.FindSubjectsRequest, caller: Credential) -> pb.FindSubjectsResponse:
        records.check_page_size(len(request.pseudonyms))
        with self._store.read() as transaction:
            collection = CollectionRecord.load(transaction, request.collection)
            return pb.FindSubjectsResponse(pseudonyms=transaction.enrolled(collection.id, list(request.pseudonyms)))

    def list_subjects(self, request: pb.ListSubjectsRequest, caller: Credential) -> pb.ListSubjectsResponse:
        size = records.check_page_size(request.page_size)
        with self._store.read() as transaction:
            collection = CollectionRecord.load(transaction, request.collection)
            subjects = transaction.subjects(collection.id, request.page_token, size)
        token = subjects[-1].pseudonym if len(subjects) == size else b""
        return pb.ListSubjectsResponse(subjects=subjects, next_page_token=token)

    def revoke_subject(self, request: pb.RevokeSubjectRequest, caller: Credential) -> pb.RevokeSubjectResponse:
        def change(transaction: Transaction) -> None:
            transaction.delete_subject(CollectionRecord.load(transaction, request.collection).id, request.pseudonym)

        return self._store.write_once(caller.name, request.request_id, request, pb.RevokeSubjectResponse, change)


def _check_batch(subjects: Sequence[pb.Subject], collection: CollectionRecord) -> int:
    """Returns the number of codes that must follow."""
    layout, count = collection.scheme.layout, sum(subject.template_count for subject in subjects)
    most = layout.block_size if collection.encryption_keys else limits.HASHED_BATCH
    limits.check_range("the number of templates in a batch", count, range(1, most + 1))
    for subject in subjects:
        limits.check_range("a subject's templates", subject.template_count, range(1, limits.TEMPLATES_PER_SUBJECT + 1))
        collection.check_key_id(subject.key_id)
    if len({records.check_pseudonym(subject.pseudonym) for subject in subjects}) < len(subjects):
        raise InvalidInputError("a subject comes twice in the batch")
    if not collection.encryption_keys:
        return count
    return layout.row_count(count) + (0 if collection.keyed else layout.piece_count)


def _checked_hashed(code: common_pb2.ProtectedCode, scheme: Scheme) -> common_pb2.ProtectedCode:
    records.parse_hashed(code, scheme.alphabet, scheme.length)
    return common_pb2.ProtectedCode(symbols=code.symbols)
