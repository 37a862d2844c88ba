"""KeyHolderService. It hands each request to the key holder's step in `shared.protocol`."""

from collections.abc import Iterator

from veilmatch.keyholder import history
from veilmatch.keyholder.erasures import ErasureCopy
from veilmatch.keyholder.key_store import KeyStore
from veilmatch.service.authorisation import Target, every_collection, no_collection, rpc
from veilmatch.service.database import Database
from veilmatch.service.transport import Services
from veilmatch.service.watching import Chore
from veilmatch.shared import wire
from veilmatch.shared.access import ADMINISTER, ENROLL, QUERY, RIGHTS, TO_PACK, VERIFY, Credential
from veilmatch.shared.errors import Reason, RefusedError
from veilmatch.shared.protocol import approval, decisions, erasures, repacking, rotation, search, verification
from veilmatch.shared.protocol.parties import KeyHolder
from veilmatch.v1 import keyholder_pb2 as pb
from veilmatch.v1.common_pb2 import PURPOSE_IDENTIFY, PURPOSE_NEW_FACE, PURPOSE_SAME_PERSON, Decision
from veilmatch.v1.maintenance_pb2 import RepackOrder

DESCRIPTOR = pb.DESCRIPTOR.services_by_name["KeyHolderService"]


def _its_claim(request: pb.CompareRequest | pb.ApproveRequest) -> Target:
    claim = pb.ResultHeader.FromString(request.result.header.body).claim
    return Target(claim.collection, [claim.pseudonym])


def _its_decision(request: pb.EndorseRequest) -> Target:
    claim = Decision.FromString(request.decision.body).claim
    return Target(claim.collection, [claim.pseudonym])


def _its_order(request: pb.RepackRequest) -> Target:
    return Target(RepackOrder.FromString(request.parcel.body).collection)


class KeyHolderService:
    def __init__(self, keyholder: KeyHolder, keys: KeyStore, copy: ErasureCopy, passages: history.History) -> None:
        self._keyholder = keyholder
        self._keys = keys
        self._copy = copy
        self._history = passages

    @rpc(QUERY, VERIFY, target=_its_claim, spooled=False)
    def compare(self, requests: Iterator[pb.CompareRequest], caller: Credential) -> Iterator[pb.CompareResponse]:
        return self._recorded(verification.decide(self._keyholder, requests, caller.name), caller)

    @rpc(QUERY, target=_its_claim, long=True, spooled=False)
    def rank(self, requests: Iterator[pb.CompareRequest], caller: Credential) -> Iterator[pb.CompareResponse]:
        return self._recorded(search.rank(self._keyholder, requests, caller.name), caller)

    @rpc(ENROLL, target=_its_claim, spooled=False)
    def compare_enrolment(
        self, requests: Iterator[pb.CompareRequest], caller: Credential
    ) -> Iterator[pb.CompareResponse]:
        return verification.decide(self._keyholder, requests, caller.name, (PURPOSE_SAME_PERSON, PURPOSE_NEW_FACE))

    @rpc(QUERY, VERIFY, target=_its_decision)
    def endorse(self, request: pb.EndorseRequest, caller: Credential) -> pb.EndorseResponse:
        endorsed = decisions.endorse(self._keyholder, request.decision, caller.name)
        if Decision.FromString(endorsed.body).claim.purpose == PURPOSE_IDENTIFY and QUERY not in caller.rights:
            raise RefusedError(f"credential '{caller.name}' lacks the right to {QUERY}", Reason.NOT_ALLOWED)
        self._history.record(endorsed, caller.name)
        return pb.EndorseResponse(decision=endorsed)

    @rpc(ENROLL, ADMINISTER, target=_its_claim)
    def approve(self, requests: Iterator[pb.ApproveRequest], caller: Credential) -> pb.ApproveResponse:
        return approval.approve(self._keyholder, requests, caller.name)

    @rpc(*TO_PACK, target=_its_order, long=True)
    def repack(self, requests: Iterator[pb.RepackRequest], caller: Credential) -> pb.RepackResponse:
        return repacking.repack(self._keyholder, requests, caller.name)

    @rpc(*RIGHTS, target=no_collection, audited=False)
    def get_public_key(self, request: pb.GetPublicKeyRequest, caller: Credential) -> pb.GetPublicKeyResponse:
        rotation.check_protocol(request.protocol)
        return pb.GetPublicKeyResponse(key=wire.public_key_message(self._keys.public_key(request.key_id)))

    @rpc(ADMINISTER, target=every_collection)
    def create_keys(self, request: pb.CreateKeysRequest, caller: Credential) -> pb.CreateKeysResponse:
        made = self._keys.create(rotation.generations_in_use(self._keyholder, request.keys_in_use).stop)
        signed = rotation.sign_generation(self._keyholder.signer, made.number, made.for_the_server())
        return pb.CreateKeysResponse(generation=signed)

    @rpc(ADMINISTER, target=every_collection)
    def destroy_keys(self, request: pb.DestroyKeysRequest, caller: Credential) -> pb.DestroyKeysResponse:
        oldest = rotation.generations_in_use(self._keyholder, request.keys_in_use).start
        return pb.DestroyKeysResponse(generations=self._keys.destroy_before(oldest))

    @rpc(*TO_PACK, target=no_collection, audited=False)
    def keep_erasures(self, request: pb.KeepErasuresRequest, caller: Credential) -> pb.KeepErasuresResponse:
        if request.encrypted_page:
            self._copy.keep(erasures.open_page(self._keyholder, request.encrypted_page))
        return pb.KeepErasuresResponse(last_id=self._copy.last_id())

    @rpc(ADMINISTER, target=every_collection)
    def list_erasures(self, request: pb.ListErasuresRequest, caller: Credential) -> pb.ListErasuresResponse:
        return self._copy.after(request.after)

    def _recorded(self, responses: Iterator[pb.CompareResponse], caller: Credential) -> Iterator[pb.CompareResponse]:
        for response in responses:
            if response.HasField("decision"):
                self._history.record(response.decision, caller.name)
            yield response


def assemble(keyholder: KeyHolder, keys: KeyStore, database: Database) -> tuple[Services, list[Chore]]:
    """Returns the objects that answer the key holder's calls, and the chores that they need."""
    passages = history.History(database)
    service = KeyHolderService(keyholder, keys, ErasureCopy(database), passages)
    return {DESCRIPTOR: [service], history.DESCRIPTOR: [passages]}, [passages.sweep]
