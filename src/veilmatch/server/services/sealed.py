"""SealedService. A sealed sample itself comes in as any other encrypted one does."""

from veilmatch.service.authorisation import its_collection, rpc
from veilmatch.shared.access import ENROLL, QUERY, VERIFY, Credential
from veilmatch.shared.protocol import sealed
from veilmatch.shared.protocol.parties import Server
from veilmatch.v1 import sealed_pb2 as pb

DESCRIPTOR = pb.DESCRIPTOR.services_by_name["SealedService"]


class SealedService:
    def __init__(self, server: Server) -> None:
        self._server = server

    @rpc(VERIFY, QUERY, ENROLL, target=its_collection, audited=False)
    def get_share_key(self, request: pb.GetShareKeyRequest, caller: Credential) -> pb.GetShareKeyResponse:
        return pb.GetShareKeyResponse(key=sealed.share_key(self._server))
