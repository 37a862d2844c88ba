"""The key holder's generations of keys: finding one, making the next, and destroying the old ones."""

import threading
from pathlib import Path

from veilmatch.keyholder.folder import Generation, KeyHolderKeys
from veilmatch.shared import wire
from veilmatch.shared.access import Credential
from veilmatch.shared.encryption.formats import PublicKey
from veilmatch.shared.encryption.opening import SecretKey
from veilmatch.shared.errors import InvalidInputError, Reason, RefusedError, ServiceError, UnavailableError
from veilmatch.shared.signing import Signer, open_signed
from veilmatch.v1 import common_pb2, maintenance_pb2
from veilmatch.v1 import keyholder_pb2 as pb


class Vault:
    """A new key is on disk before anyone learns of it. Only the server's word can have one destroyed."""

    def __init__(self, folder: Path, keys: KeyHolderKeys, passphrase: str | None) -> None:
        self._passphrase = passphrase
        self._folder = folder
        self._keys = keys
        self._lock = threading.Lock()

    def pair(self, key_id: bytes) -> tuple[PublicKey, SecretKey]:
        for generation in self._keys.generations:
            for public, secret in zip(generation.public_keys, generation.decryption_keys, strict=True):
                if secret.key_id == key_id:
                    return public, secret
        raise RefusedError(f"this key holder has no key with the id {key_id.hex()[:32]}", Reason.KEY_MISMATCH)

    def get_public_key(self, request: pb.GetPublicKeyRequest, caller: Credential) -> pb.GetPublicKeyResponse:
        return pb.GetPublicKeyResponse(key=wire.public_key_message(self.pair(request.key_id)[0]))

    def create_keys(self, request: pb.CreateKeysRequest, caller: Credential) -> pb.CreateKeysResponse:
        with self._lock:
            number, held = max(self._in_use(request.keys_in_use)) + 1, self._keys.generations
            if (generation := next((each for each in held if each.number == number), None)) is None:
                generation = Generation.generate(number)
                self._save((*held, generation))
        message = maintenance_pb2.Generation(number=number, keys=map(wire.public_key_message, generation.public_keys))
        return pb.CreateKeysResponse(generation=Signer(self._keys.signing_key).sign(message))

    def destroy_keys(self, request: pb.DestroyKeysRequest, caller: Credential) -> pb.DestroyKeysResponse:
        with self._lock:
            oldest, held = min(self._in_use(request.keys_in_use)), self._keys.generations
            self._save(tuple(each for each in held if each.number >= oldest))
        return pb.DestroyKeysResponse(generations=[each.number for each in held if each.number < oldest])

    def _in_use(self, signed: common_pb2.Signed) -> list[int]:
        """The server's generations, which must all be held here."""
        in_use = open_signed(signed, maintenance_pb2.KeysInUse, [self._keys.server_public_key])
        if in_use is None:
            raise RefusedError("the list of keys was not signed by this deployment's server", Reason.RESULT_INVALID)
        for key in in_use.keys:
            self.pair(key.key_id)
        return [key.generation for key in in_use.keys]

    def _save(self, generations: tuple[Generation, ...]) -> None:
        changed = self._keys.model_copy(update={"generations": generations})
        try:
            changed.replace(self._folder, self._passphrase)
        except OSError as error:
            raise UnavailableError(f"the key holder cannot write its keys: {error.strerror}") from None
        except InvalidInputError:
            raise ServiceError("the key holder's keys.json or its passphrase has changed; restart it") from None
        self._keys = changed
