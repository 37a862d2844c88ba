"""The key holder's generations of keys: using one, making the next, and destroying the old ones.

The keys live in `keys.json`, of which each replica has its own. So that all replicas get a new generation, it is also
put into their database, encrypted under the generation before it together with the signing key. So a key that has been
destroyed everywhere cannot be recovered from the database, as it could if a lasting key alone had encrypted it.
Nor does a decryption key that has leaked open the next one, once the signing key is replaced. An empty entry says that
a generation was destroyed.
"""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path

import sqlalchemy as sa
from cryptography.exceptions import InvalidTag

from veilmatch.keyholder.folder import Generation, KeyHolderKeys
from veilmatch.keyholder.tables import generations
from veilmatch.service.database import Database
from veilmatch.shared.arrays import Integers
from veilmatch.shared.encryption.formats import PublicKey, Shape
from veilmatch.shared.encryption.opening import SecretKey
from veilmatch.shared.errors import InvalidInputError, Reason, RefusedError, ServiceError, UnavailableError
from veilmatch.shared.keys import Key, frame

_STATES = sa.select(generations.c.number, sa.func.length(generations.c.sealed))


class KeyStore:
    def __init__(
        self, folder: Path, keys: KeyHolderKeys, passphrase: str | None, database: Database, *, replicated: bool
    ) -> None:
        self._folder = folder
        self._passphrase = passphrase
        self._database = database
        self._replicated = replicated
        self._signing_keys = keys.own_keys
        self._held = {each.number: each for each in keys.generations}

    def public_key(self, key_id: bytes) -> PublicKey:
        return self._pair(key_id)[0]

    def decrypt(self, key_id: bytes, coefficients: bytes, shape: Shape) -> Integers:
        return self._pair(key_id)[1].decrypt(coefficients, shape)

    def create(self, at_least: int) -> Generation:
        """Returns the first generation of today's suites from this number on.

        If there is none, it makes and saves one.
        """
        with self._changing() as (connection, held):
            usable = [number for number, each in held.items() if number >= at_least and not each.old]
            if (number := min(usable, default=max(held) + 1)) not in held:
                held[number] = Generation.generate(number)
            if self._replicated and number not in {known for known, _ in connection.execute(_STATES)}:
                key = self._wrapping_key(held[number - 1], self._signing_keys[0])
                encrypted = key.encrypt(held[number].model_dump_json().encode(), frame(number))
                connection.execute(generations.insert().values(number=number, sealed=encrypted))
        return held[number]

    def destroy_before(self, number: int) -> list[int]:
        with self._changing() as (connection, held):
            for each in (destroyed := [each for each in held if each < number]):
                del held[each]
                connection.execute(generations.delete().where(generations.c.number == each))
                if self._replicated:
                    connection.execute(generations.insert().values(number=each, sealed=b""))
        return destroyed

    def follow(self) -> None:
        """Takes up the generations that another replica has made, and drops those that it has destroyed."""
        with self._database.read() as connection:
            behind = any((number in self._held) != bool(size) for number, size in connection.execute(_STATES))
        if behind:
            with self._changing():
                pass

    @contextmanager
    def _changing(self) -> Iterator[tuple[sa.Connection, dict[int, Generation]]]:
        """Yields the generations for a change.

        The file is written after the database, so a replica that is killed in between finds the change when it starts.
        """
        with self._database.write() as connection:
            held = self._up_to_date(connection)
            yield connection, held
            if not self._replicated:
                self._save(held)
        with self._database.write() as connection:
            self._save(self._up_to_date(connection))

    def _up_to_date(self, connection: sa.Connection) -> dict[int, Generation]:
        held = dict(self._held)
        entries = connection.execute(sa.select(generations).order_by(generations.c.number)).all()
        for number, encrypted in entries:
            if encrypted and number not in held:
                held[number] = self._decrypted(held.get(number - 1), number, encrypted)
        return {number: each for number, each in held.items() if (number, b"") not in entries}

    def _decrypted(self, previous: Generation | None, number: int, encrypted: bytes) -> Generation:
        """Decrypts a generation. Earlier releases encrypted those of the old suites without the signing key."""
        if previous:
            for signing_key in (*self._signing_keys, b""):
                with suppress(InvalidTag):
                    key = self._wrapping_key(previous, signing_key)
                    made = Generation.model_validate_json(key.decrypt(encrypted, frame(number)))
                    if signing_key or made.old:
                        return made
        raise ServiceError("this replica has missed a key; copy keys.json from another replica")

    def _wrapping_key(self, previous: Generation, signing_key: bytes) -> Key:
        secrets = previous.decryption_keys[0].coefficients + signing_key
        return Key(hashlib.sha256(secrets).digest()).derive("next generation")

    def _pair(self, key_id: bytes) -> tuple[PublicKey, SecretKey]:
        if key_id not in (pairs := self._pairs()):
            self.follow()
            pairs = self._pairs()
        if key_id not in pairs:
            raise RefusedError(f"this key holder has no key with the id {key_id.hex()[:32]}", Reason.KEY_MISMATCH)
        return pairs[key_id]

    def _pairs(self) -> dict[bytes, tuple[PublicKey, SecretKey]]:
        pairs = (zip(each.public_keys, each.decryption_keys, strict=True) for each in self._held.values())
        return {secret.key_id: (public, secret) for public, secret in chain(*pairs)}

    def _save(self, held: dict[int, Generation]) -> None:
        if held.keys() == self._held.keys():
            return
        try:
            # The file is read again, since an operator may have changed its other keys while the service ran.
            keys = KeyHolderKeys.load(self._folder, self._passphrase)
            keys.changed(generations=tuple(held.values())).replace(self._folder, self._passphrase)
        except OSError as error:
            raise UnavailableError(f"the key holder cannot write its keys: {error.strerror}") from None
        except InvalidInputError:
            raise ServiceError("the key holder's keys.json or its passphrase has changed; restart it") from None
        self._held = held
