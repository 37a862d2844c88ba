"""MaintenanceService's calls that change the encryption keys. Moving what is stored is in `repacking`."""

from veilmatch.server.storage.store import Store
from veilmatch.shared import wire
from veilmatch.shared.access import Credential
from veilmatch.shared.errors import Reason, RefusedError, UnavailableError
from veilmatch.shared.signing import Signer, open_signed
from veilmatch.v1 import maintenance_pb2 as pb

DESCRIPTOR = pb.DESCRIPTOR.services_by_name["MaintenanceService"]


class Rotation:
    def __init__(self, store: Store, signer: Signer, keyholder_key: bytes) -> None:
        self._store = store
        self._signer = signer
        self._keyholder_key = keyholder_key

    def get_keys(self, request: pb.GetKeysRequest, caller: Credential) -> pb.GetKeysResponse:
        keys = pb.KeysInUse()
        with self._store.read() as transaction:
            for generation, key in transaction.keyring.in_use:
                keys.keys.add(generation=generation, suite=wire.SUITE_NUMBERS[key.suite], key_id=key.key_id)
        return pb.GetKeysResponse(keys=self._signer.sign(keys))

    def install_keys(self, request: pb.InstallKeysRequest, caller: Credential) -> pb.InstallKeysResponse:
        new = open_signed(request.generation, pb.Generation, [self._keyholder_key])
        if new is None:
            raise RefusedError("these keys were not signed by this deployment's key holder", Reason.RESULT_INVALID)
        with self._store.write() as transaction:
            in_use = transaction.keyring.generations
            if in_use == [new.number - 1]:
                transaction.keyring.add(new.number, map(wire.parse_public_key, new.keys))
            elif in_use[0] != new.number:
                raise UnavailableError(
                    f"generation {new.number} of the keys cannot follow {' and '.join(map(str, in_use))}; rotate again",
                    Reason.CONFLICT,
                )
        return pb.InstallKeysResponse()

    def retire_keys(self, request: pb.RetireKeysRequest, caller: Credential) -> pb.RetireKeysResponse:
        with self._store.write() as transaction:
            keyring = transaction.keyring
            newest = keyring.generations[0]
            for key in (key for generation, key in keyring.in_use if generation < newest):
                groups = transaction.groups_under(key.key_id)
                if transaction.has_blocks_under(key.key_id) or any(group.read().size for group in groups):
                    raise UnavailableError("something is still stored under the earlier key", Reason.CONFLICT)
                for group in groups:
                    group.repacked(keyring.of(key.suite)[0].key_id, [])
            keyring.delete_before(newest)
        return pb.RetireKeysResponse()
