"""The keys that the server's database holds.

They are the public encryption keys in use, of one generation or of two during a rotation, and the salt of the secret
that opens the server's shares of sealed samples.
"""

import os
from collections.abc import Iterable
from functools import cached_property

import sqlalchemy as sa

from veilmatch.server.storage.rows import Rows
from veilmatch.server.storage.tables import encryption_keys, share_salt
from veilmatch.service.database import Database
from veilmatch.shared import limits, wire
from veilmatch.shared.encryption.formats import PublicKey, Suite
from veilmatch.shared.errors import Reason, RefusedError
from veilmatch.shared.keys import Key
from veilmatch.v1 import common_pb2

_IN_USE = sa.select(encryption_keys.c.generation, encryption_keys.c.key_id).order_by(
    encryption_keys.c.generation.desc(), encryption_keys.c.key_id
)
_SALT = sa.select(share_salt.c.salt)
_parsed: dict[bytes, PublicKey] = {}
"""A cache of the keys that have been read. An id is a hash of its key, so no entry can be stale."""
_rotation_keys: dict[bytes, bytes] = {}


class Keyring(Rows):
    @cached_property
    def in_use(self) -> list[tuple[int, PublicKey]]:
        """Each key with the number of its generation, newest first."""
        return [(generation, self._public_key(key_id)) for generation, key_id in self._execute(_IN_USE).all()]

    @property
    def generations(self) -> list[int]:
        return list(dict.fromkeys(generation for generation, _ in self.in_use))

    def of(self, suite: Suite) -> list[PublicKey]:
        """Returns the keys of a suite, newest first."""
        return [key for _, key in self.in_use if key.suite == suite]

    def find(self, key_id: bytes) -> PublicKey:
        for _, key in self.in_use:
            if key.key_id == key_id:
                return key
        raise RefusedError("this server has no encryption key with that key id", Reason.KEY_MISMATCH)

    def rotation_keys(self, key: PublicKey) -> bytes:
        """Returns a key's rotation keys.

        They are large, so they are loaded on first use and dropped after a rotation.
        """
        if (found := _rotation_keys.get(key.key_id)) is None:
            found = self._stored(key.key_id).rotation_keys
            for stale in _rotation_keys.keys() - {each.key_id for _, each in self.in_use}:
                _rotation_keys.pop(stale, None)
            _rotation_keys[key.key_id] = found
        return found

    def add(self, generation: int, keys: Iterable[tuple[PublicKey, bytes]]) -> None:
        """Stores a generation's public keys, each of which comes with its rotation keys."""
        for key, rotation_keys in keys:
            encrypted = self._encrypt(wire.public_key_message(key, rotation_keys), key.key_id)
            self._execute(encryption_keys.insert().values(key_id=key.key_id, generation=generation, sealed=encrypted))

    def delete_before(self, generation: int) -> None:
        self._execute(encryption_keys.delete().where(encryption_keys.c.generation < generation))

    def _public_key(self, key_id: bytes) -> PublicKey:
        if key_id not in _parsed:
            _parsed[key_id] = wire.parse_public_key(self._stored(key_id))
        return _parsed[key_id]

    def _stored(self, key_id: bytes) -> common_pb2.PublicKey:
        encrypted = self._execute(sa.select(encryption_keys.c.sealed).where(encryption_keys.c.key_id == key_id))
        return self._decrypt(common_pb2.PublicKey, encrypted.scalar_one(), key_id)


def share_secret(database: Database, storage_key: Key) -> Key:
    """Returns the secret that opens the server's shares.

    A lost database takes the list of spent shares with it. So the secret depends on a salt, which a restore draws anew.
    The salt is read each time, since a database can be restored under a running server.
    """
    return storage_key.derive("share salt", database.lookup(_SALT)[0].salt)


def void_shares(connection: sa.Connection) -> None:
    """Draws a new salt, so that no share that has been sealed so far will open."""
    connection.execute(share_salt.update().values(salt=os.urandom(limits.ID_BYTES)))
