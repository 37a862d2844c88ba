"""The secret that opens the server's shares of sealed samples.

A lost database takes the list of spent shares with it. So the secret depends on a salt, which a restore draws anew.
"""

import os

import sqlalchemy as sa

from veilmatch.server.storage.tables import share_salt
from veilmatch.service.database import Database
from veilmatch.shared import limits
from veilmatch.shared.keys import Key

_SALT = sa.select(share_salt.c.salt)


def share_secret(database: Database, storage_key: Key) -> Key:
    """Returns the secret. The salt is read each time, since a database can be restored under a running server."""
    return storage_key.derive("share salt", database.lookup(_SALT)[0].salt)


def void_shares(connection: sa.Connection) -> None:
    """Draws a new salt, so that no share that has been sealed so far will open."""
    connection.execute(share_salt.update().values(salt=os.urandom(limits.ID_BYTES)))
