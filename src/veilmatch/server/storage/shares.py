"""The shares of sealed samples that have been spent, which hold across restarts and replicas."""

import time

import sqlalchemy as sa

from veilmatch.server.storage.tables import spent_shares
from veilmatch.service.database import Database

_CLOCK_STEP_SECONDS = 24 * 3600
"""Shares are remembered this long past their expiry, so that setting the clock back revives none."""
_SPEND = sa.text("INSERT INTO spent_shares (digest, expires_at) VALUES (:digest, :expires_at) ON CONFLICT DO NOTHING")
_FORGET = spent_shares.delete().where(spent_shares.c.expires_at < sa.bindparam("before"))


def spend_share(database: Database, digest: bytes, expires_at: int) -> bool:
    """Returns False if the share was spent before."""
    with database.write() as connection:
        connection.execute(_FORGET, {"before": int(time.time()) - _CLOCK_STEP_SECONDS})
        return bool(connection.execute(_SPEND, {"digest": digest, "expires_at": expires_at}).rowcount)
