"""The key holder's generations of keys: using one, making the next, and destroying the old ones."""

import threading
from pathlib import Path

from veilmatch.keyholder.folder import Generation, KeyHolderKeys
from veilmatch.shared.arrays import Integers
from veilmatch.shared.encryption.formats import PublicKey, Shape
from veilmatch.shared.encryption.opening import SecretKey
from veilmatch.shared.errors import InvalidInputError, Reason, RefusedError, ServiceError, UnavailableError


class KeyStore:
    def __init__(self, folder: Path, keys: KeyHolderKeys, passphrase: str | None) -> None:
        self._passphrase = passphrase
        self._folder = folder
        self._keys = keys
        self._lock = threading.Lock()

    def public_key(self, key_id: bytes) -> PublicKey:
        return self._pair(key_id)[0]

    def decrypt(self, key_id: bytes, coefficients: bytes, shape: Shape) -> Integers:
        return self._pair(key_id)[1].decrypt(coefficients, shape)

    def create(self, number: int) -> tuple[PublicKey, ...]:
        """Makes this generation unless it exists, and returns its public keys once it is on disk."""
        with self._lock:
            held = self._keys.generations
            if (generation := next((each for each in held if each.number == number), None)) is None:
                self._save((*held, generation := Generation.generate(number)))
        return generation.public_keys

    def destroy_before(self, number: int) -> list[int]:
        with self._lock:
            held = self._keys.generations
            self._save(tuple(each for each in held if each.number >= number))
        return [each.number for each in held if each.number < number]

    def _pair(self, key_id: bytes) -> tuple[PublicKey, SecretKey]:
        for generation in self._keys.generations:
            for public, secret in zip(generation.public_keys, generation.decryption_keys, strict=True):
                if secret.key_id == key_id:
                    return public, secret
        raise RefusedError(f"this key holder has no key with the id {key_id.hex()[:32]}", Reason.KEY_MISMATCH)

    def _save(self, generations: tuple[Generation, ...]) -> None:
        changed = self._keys.model_copy(update={"generations": generations})
        try:
            changed.replace(self._folder, self._passphrase)
        except OSError as error:
            raise UnavailableError(f"the key holder cannot write its keys: {error.strerror}") from None
        except InvalidInputError:
            raise ServiceError("the key holder's keys.json or its passphrase has changed; restart it") from None
        self._keys = changed
