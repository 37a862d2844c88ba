"""KeyHolderService. It hands each request to the key holder's step in `shared.protocol`."""

from collections.abc import Iterator

from veilmatch.keyholder.key_store import KeyStore
from veilmatch.service.authorisation import Target, every_collection, no_collection, rpc
from veilmatch.shared import wire
from veilmatch.shared.access import ADMINISTER, ENROLL, QUERY, RIGHTS, VERIFY, Credential
from veilmatch.shared.protocol import blind, inspection, repacking, rotation, sealed, search, verification
from veilmatch.shared.protocol.parties import KeyHolder
from veilmatch.v1 import keyholder_pb2 as pb
from veilmatch.v1.maintenance_pb2 import RepackOrder

DESCRIPTOR = pb.DESCRIPTOR.services_by_name["KeyHolderService"]


def _its_claim(
    request: pb.DecideRequest | pb.CompareRequest | pb.RankRequest | pb.InspectRequest | pb.ApproveRequest,
) -> Target:
    claim = pb.ResultHeader.FromString(request.result.header.body).claim
    return Target(claim.collection, [claim.pseudonym])


def _its_ticket(request: pb.ConcludeRequest) -> Target:
    claim = pb.Ticket.FromString(request.ticket.body).claim
    return Target(claim.collection, [claim.pseudonym])


class KeyHolderService:
    def __init__(self, keyholder: KeyHolder, keys: KeyStore) -> None:
        self._keyholder = keyholder
        self._keys = keys

    @rpc(QUERY, VERIFY, target=_its_claim)
    def compare(self, request: pb.CompareRequest, caller: Credential) -> pb.CompareResponse:
        return blind.compare(self._keyholder, request, caller.name)

    @rpc(QUERY, VERIFY, target=_its_ticket, audited=False)
    def conclude(self, request: pb.ConcludeRequest, caller: Credential) -> pb.ConcludeResponse:
        return blind.conclude(self._keyholder, request, caller.name)

    @rpc(ADMINISTER, target=_its_claim, audited=False)
    def inspect(self, request: pb.InspectRequest, caller: Credential) -> pb.InspectResponse:
        return inspection.inspect(self._keyholder, request, caller.name)

    @rpc(ENROLL, target=_its_claim)
    def approve(self, request: pb.ApproveRequest, caller: Credential) -> pb.ApproveResponse:
        return sealed.approve(self._keyholder, request, caller.name)

    @rpc(*RIGHTS, target=no_collection, audited=False)
    def get_settings(self, request: pb.GetSettingsRequest, caller: Credential) -> pb.GetSettingsResponse:
        return pb.GetSettingsResponse(reveal_scores=self._keyholder.reveal_scores)

    @rpc(QUERY, VERIFY, target=_its_claim)
    def decide(self, request: pb.DecideRequest, caller: Credential) -> pb.DecideResponse:
        return verification.decide(self._keyholder, request, caller.name)

    @rpc(QUERY, target=_its_claim)
    def rank(self, requests: Iterator[pb.RankRequest], caller: Credential) -> pb.RankResponse:
        return search.rank(self._keyholder, requests, caller.name)

    @rpc(ENROLL, ADMINISTER, target=lambda request: Target(RepackOrder.FromString(request.parcel.body).collection))
    def repack(self, requests: Iterator[pb.RepackRequest], caller: Credential) -> Iterator[pb.RepackResponse]:
        return repacking.repack(self._keyholder, requests, caller.name)

    @rpc(*RIGHTS, target=no_collection, audited=False)
    def get_public_key(self, request: pb.GetPublicKeyRequest, caller: Credential) -> pb.GetPublicKeyResponse:
        return pb.GetPublicKeyResponse(key=wire.public_key_message(self._keys.public_key(request.key_id)))

    @rpc(ADMINISTER, target=every_collection)
    def create_keys(self, request: pb.CreateKeysRequest, caller: Credential) -> pb.CreateKeysResponse:
        number = rotation.generations_in_use(self._keyholder, request.keys_in_use).stop
        signed = rotation.sign_generation(self._keyholder, number, self._keys.create(number))
        return pb.CreateKeysResponse(generation=signed)

    @rpc(ADMINISTER, target=every_collection)
    def destroy_keys(self, request: pb.DestroyKeysRequest, caller: Credential) -> pb.DestroyKeysResponse:
        oldest = rotation.generations_in_use(self._keyholder, request.keys_in_use).start
        return pb.DestroyKeysResponse(generations=self._keys.destroy_before(oldest))
