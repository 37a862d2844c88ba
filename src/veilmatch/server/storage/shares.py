"""The shares of sealed samples that have been spent, which hold across restarts and replicas.

A lost database takes that list with it. So the key that opens shares depends on a salt, which a restore draws anew.
"""

import os
import time

import sqlalchemy as sa

from veilmatch.server.storage.tables import share_salt, spent_shares
from veilmatch.service.database import Database
from veilmatch.shared import limits
from veilmatch.shared.keys import Key

_CLOCK_STEP_SECONDS = 24 * 3600
"""Shares are remembered this long past their expiry, so that setting the clock back revives none."""
_SPEND = sa.text("INSERT INTO spent_shares (digest, expires_at) VALUES (:digest, :expires_at) ON CONFLICT DO NOTHING")
_FORGET = spent_shares.delete().where(spent_shares.c.expires_at < sa.bindparam("before"))
_SALT = sa.select(share_salt.c.salt)


def spend_share(database: Database, digest: bytes, expires_at: int) -> bool:
    """Returns False if the share was spent before."""
    with database.write() as connection:
        connection.execute(_FORGET, {"before": int(time.time()) - _CLOCK_STEP_SECONDS})
        return bool(connection.execute(_SPEND, {"digest": digest, "expires_at": expires_at}).rowcount)


def share_secret(database: Database, sealing_key: Key) -> Key:
    """The salt is read each time, since a database can be restored under a running server."""
    return sealing_key.derive("share salt", database.lookup(_SALT)[0].salt)


def void_shares(connection: sa.Connection) -> None:
    """No share that has been sealed so far will open."""
    connection.execute(share_salt.update().values(salt=os.urandom(limits.ID_BYTES)))
