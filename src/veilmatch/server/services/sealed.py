"""SealedService. It finds the collection, and hands the request to the server's steps in `shared.protocol.sealed`."""

from veilmatch.server import records
from veilmatch.server.records import CollectionRecord
from veilmatch.server.services.enrollment import EnrollmentService
from veilmatch.server.storage.store import Store
from veilmatch.service.authorisation import its_collection, its_pseudonym, rpc
from veilmatch.shared.access import ENROLL, QUERY, VERIFY, Credential
from veilmatch.shared.protocol.sealed import Recipient
from veilmatch.v1 import sealed_pb2 as pb

DESCRIPTOR = pb.DESCRIPTOR.services_by_name["SealedService"]


class SealedService:
    def __init__(self, recipient: Recipient, store: Store) -> None:
        self._recipient = recipient
        self._store = store

    @rpc(VERIFY, QUERY, ENROLL, target=its_collection, audited=False)
    def get_share_key(self, request: pb.GetShareKeyRequest, caller: Credential) -> pb.GetShareKeyResponse:
        return pb.GetShareKeyResponse(key=self._recipient.share_key())

    @rpc(ENROLL, target=its_pseudonym)
    def begin_enroll(self, request: pb.BeginEnrollRequest, caller: Credential) -> pb.BeginEnrollResponse:
        records.check_pseudonym(request.pseudonym)
        with self._store.read() as transaction:
            collection = CollectionRecord.load(transaction, request.collection)
        return self._recipient.begin_enroll(request, collection.protection, caller.name)

    @rpc(ENROLL, target=its_pseudonym)
    def finish_enroll(self, request: pb.FinishEnrollRequest, caller: Credential) -> pb.FinishEnrollResponse:
        stored = EnrollmentService(self._store).enroll(self._recipient.finish_enroll(request, caller.name), caller)
        return pb.FinishEnrollResponse(template_count=stored.template_count)
