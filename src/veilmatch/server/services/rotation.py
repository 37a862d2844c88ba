"""MaintenanceService's calls that change the encryption keys. Moving what is stored is in `repacking`."""

from veilmatch.server.storage.store import Store
from veilmatch.service.authorisation import every_collection, no_collection, rpc
from veilmatch.shared.access import ADMINISTER, RIGHTS, Credential
from veilmatch.shared.encryption.formats import Suite
from veilmatch.shared.errors import Reason, UnavailableError
from veilmatch.shared.protocol import rotation
from veilmatch.shared.protocol.parties import Server
from veilmatch.shared.protocol.protection import upgrade_needed
from veilmatch.v1 import maintenance_pb2 as pb

DESCRIPTOR = pb.DESCRIPTOR.services_by_name["MaintenanceService"]


class Rotation:
    def __init__(self, server: Server, store: Store) -> None:
        self._server = server
        self._store = store

    @rpc(*RIGHTS, target=no_collection, audited=False)
    def get_keys(self, request: pb.GetKeysRequest, caller: Credential) -> pb.GetKeysResponse:
        rotation.check_protocol(request.protocol)
        with self._store.read() as transaction:
            return pb.GetKeysResponse(keys=rotation.sign_keys(self._server, transaction.keyring.in_use))

    @rpc(ADMINISTER, target=every_collection)
    def install_keys(self, request: pb.InstallKeysRequest, caller: Credential) -> pb.InstallKeysResponse:
        with self._store.write() as transaction:
            keyring = transaction.keyring
            keyring.add(*rotation.read_generation(self._server, request.generation, keyring.in_use))
        return pb.InstallKeysResponse()

    @rpc(ADMINISTER, target=every_collection)
    def retire_keys(self, request: pb.RetireKeysRequest, caller: Credential) -> pb.RetireKeysResponse:
        with self._store.write() as transaction:
            keyring = transaction.keyring
            if not keyring.of(Suite.BGV):
                raise upgrade_needed()
            newest = keyring.generations[0]
            for key in (key for generation, key in keyring.in_use if generation < newest):
                groups = transaction.groups_under(key.key_id)
                if transaction.has_blocks_under(key.key_id) or any(group.read().size for group in groups):
                    raise UnavailableError("something is still stored under the earlier key", Reason.CONFLICT)
                for stored in groups:
                    (empty := stored.read()).encryption_key_id = keyring.of(Suite.BGV)[0].key_id
                    empty.ClearField("set_aside")
                    stored.repacked(empty, [], [])
            keyring.delete_before(newest)
        return pb.RetireKeysResponse()
