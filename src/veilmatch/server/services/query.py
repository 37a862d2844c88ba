"""QueryService. It finds what is stored, and hands that and the request to the server's steps in `shared.protocol`."""

from collections.abc import Iterator

from veilmatch.server import doors, records
from veilmatch.server.galleries import EncryptedGallery, Searcher, gallery_of
from veilmatch.server.records import CollectionRecord, GroupRecord
from veilmatch.server.storage.store import Store
from veilmatch.service.authorisation import its_collection, its_pseudonym, rpc
from veilmatch.shared import limits
from veilmatch.shared.access import QUERY, VERIFY, Credential
from veilmatch.shared.errors import InvalidInputError, Reason, RefusedError
from veilmatch.shared.groups.design import ENROLLED
from veilmatch.shared.protocol import verification
from veilmatch.shared.protocol.parties import Server
from veilmatch.shared.protocol.protection import Encrypted
from veilmatch.v1 import query_pb2 as pb

DESCRIPTOR = pb.DESCRIPTOR.services_by_name["QueryService"]


class QueryService:
    def __init__(self, server: Server, store: Store, searcher: Searcher) -> None:
        self._server = server
        self._store = store
        self._searcher = searcher

    @rpc(QUERY, VERIFY, target=its_pseudonym)
    def verify_subject(self, request: pb.VerifySubjectRequest, caller: Credential) -> pb.VerifySubjectResponse:
        self._admit(request, caller)
        with self._store.read() as transaction:
            collection = CollectionRecord.load(transaction, request.collection)
            records.check_key_id(request.probe, transaction.subject(collection.id, request.pseudonym).key_id)
            doors.check_subject(transaction, collection.id, caller, request.pseudonym)
            reference = gallery_of(transaction, collection).reference(request.pseudonym)
        (outcome,) = reference.answer(self._server, request, caller.name)
        outcome.revision = collection.revision
        return pb.VerifySubjectResponse(outcome=outcome)

    @rpc(QUERY, VERIFY, target=its_pseudonym)
    def verify_member(self, request: pb.VerifyMemberRequest, caller: Credential) -> Iterator[pb.VerifyMemberResponse]:
        doors.check_group(caller, request.pseudonym)
        self._admit(request, caller)
        with self._store.read() as transaction:
            collection = CollectionRecord.load(transaction, request.collection)
            group = (stored := transaction.group(collection.id, request.pseudonym)).read()
            records.check_key_id(request.probe, group.key_id)
            if transaction.find_subject(collection.id, request.pseudonym):  # An earlier release allowed it.
                raise InvalidInputError(records.SHARED_PSEUDONYM)
            own = None if group.method == ENROLLED else GroupRecord.parse(group, transaction.keyring).reference(stored)
        outcomes = own.answer(self._server, request, caller.name) if own else self._scan(collection, request, caller)
        for outcome in outcomes:
            outcome.revision = group.revision if own else collection.revision
            yield pb.VerifyMemberResponse(outcome=outcome)

    @rpc(QUERY, target=its_collection, long=True)
    def identify(self, request: pb.IdentifyRequest, caller: Credential) -> Iterator[pb.IdentifyResponse]:
        limits.check_range("the number of candidates", request.limit, limits.CANDIDATES)
        self._admit(request, caller)
        with self._store.read() as transaction:
            collection = CollectionRecord.load(transaction, request.collection)
            if caller.groups and not doors.enrolled_groups(transaction, collection.id, caller):
                raise RefusedError(
                    f"credential '{caller.name}' is limited to groups, and none of them is one of enrolled people, so "
                    "it has nobody to search among",
                    Reason.NOT_ALLOWED,
                )
        if collection.keyed:
            raise InvalidInputError(limits.NOT_SEARCHABLE)
        for outcome in self._scan(collection, request, caller):
            outcome.revision = collection.revision
            yield pb.IdentifyResponse(outcome=outcome)

    def _admit(self, request: verification.Query, caller: Credential) -> None:
        verification.admit(self._server, request, caller.name)
        self._store.end_overdue()

    def _scan(
        self, seen: CollectionRecord, request: pb.IdentifyRequest | pb.VerifyMemberRequest, caller: Credential
    ) -> Iterator[pb.Outcome]:
        """Compares the probe with many templates, from one snapshot.

        The probe is read first, because spending a sealed share is a write, which must not wait while the snapshot is
        held.
        """
        server, protection = self._server, seen.protection
        probe = verification.read_probe(server, request, protection) if isinstance(protection, Encrypted) else None
        with self._store.read() as transaction:
            gallery = gallery_of(transaction, CollectionRecord.load(transaction, request.collection))
            if isinstance(gallery, EncryptedGallery):
                assert probe
                among = doors.enrolled_groups(transaction, seen.id, caller) if caller.groups else None
                yield from gallery.search(server, self._searcher, request, caller.name, probe, among)
            else:
                assert isinstance(request, pb.IdentifyRequest)
                yield from gallery.search(server, self._searcher, request, caller.name)
