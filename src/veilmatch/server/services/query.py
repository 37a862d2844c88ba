"""QueryService. It finds what is stored, and hands that and the request to the server's steps in `shared.protocol`."""

from collections.abc import Iterator

from veilmatch.server import records
from veilmatch.server.galleries import Searcher, gallery_of
from veilmatch.server.records import CollectionRecord, GroupRecord
from veilmatch.server.storage.store import Store
from veilmatch.service.authorisation import its_collection, its_pseudonym, rpc
from veilmatch.shared import limits
from veilmatch.shared.access import QUERY, VERIFY, Credential
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.protocol import search, verification
from veilmatch.shared.protocol.parties import Server
from veilmatch.shared.protocol.sealed import Recipient
from veilmatch.v1 import query_pb2 as pb

DESCRIPTOR = pb.DESCRIPTOR.services_by_name["QueryService"]


class QueryService:
    def __init__(self, server: Server, store: Store, searcher: Searcher, recipient: Recipient) -> None:
        self._server = server
        self._store = store
        self._searcher = searcher
        self._recipient = recipient

    @rpc(QUERY, VERIFY, target=its_pseudonym)
    def verify_subject(self, request: pb.VerifySubjectRequest, caller: Credential) -> pb.VerifySubjectResponse:
        verification.admit(self._server, request, caller.name)
        with self._store.read() as transaction:
            collection = CollectionRecord.load(transaction, request.collection)
            records.check_key_id(request.probe, transaction.subject(collection.id, request.pseudonym).key_id)
            reference = gallery_of(transaction, collection).reference(request.pseudonym)
        if request.HasField("share"):
            self._recipient.complete(request, reference.protection)
        outcome = reference.answer(self._server, request, caller.name)
        outcome.revision = collection.revision
        return pb.VerifySubjectResponse(outcome=outcome)

    @rpc(QUERY, VERIFY, target=its_pseudonym)
    def verify_member(self, request: pb.VerifyMemberRequest, caller: Credential) -> pb.VerifyMemberResponse:
        verification.admit(self._server, request, caller.name)
        with self._store.read() as transaction:
            stored = transaction.group(CollectionRecord.load(transaction, request.collection).id, request.pseudonym)
            group = GroupRecord.parse(stored.read(), transaction.keyring)
            records.check_key_id(request.probe, group.key_id)
            if transaction.find_subject(request.collection.id, request.pseudonym):  # An earlier release allowed it.
                raise InvalidInputError(records.SHARED_PSEUDONYM)
            reference = group.reference(stored)
        if request.HasField("share"):
            self._recipient.complete(request, reference.protection)
        outcome = reference.answer(self._server, request, caller.name)
        outcome.revision = group.revision
        return pb.VerifyMemberResponse(outcome=outcome)

    @rpc(QUERY, target=its_collection)
    def identify(self, request: pb.IdentifyRequest, caller: Credential) -> Iterator[pb.IdentifyResponse]:
        """The whole search reads one snapshot of the collection."""
        search.admit(self._server, request, caller.name)
        if request.HasField("share"):  # Spending it is a write, which must not wait while the snapshot is held.
            with self._store.read() as transaction:
                protection = CollectionRecord.load(transaction, request.collection).protection
            self._recipient.complete(request, protection)
        with self._store.read() as transaction:
            collection = CollectionRecord.load(transaction, request.collection)
            if collection.keyed:
                raise InvalidInputError(limits.NOT_SEARCHABLE)
            for outcome in gallery_of(transaction, collection).search(
                self._server, self._searcher, request, caller.name
            ):
                outcome.revision = collection.revision
                yield pb.IdentifyResponse(outcome=outcome)
