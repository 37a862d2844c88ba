"""The list of things that may be used only once: results at the key holder, and sealed samples at the server."""

import time

import sqlalchemy as sa

from veilmatch.service.database import Database

_CLOCK_STEP_SECONDS = 24 * 3600
"""An entry is kept this long past its expiry, so that setting the clock back revives nothing."""
_SWEEP_SECONDS = 60


class UsedOnce:
    """Records used ids in a `table` of an id and an `expires_at`, so that they hold across restarts and replicas."""

    def __init__(self, database: Database, table: sa.TableClause) -> None:
        self._database, self._swept_at = database, 0
        columns = ", ".join(table.c.keys())
        self._insert = sa.text(f"INSERT INTO {table.name} ({columns}) VALUES (:id, :expires_at) ON CONFLICT DO NOTHING")
        self._sweep = table.delete().where(table.c.expires_at < sa.bindparam("before"))

    def spend(self, id_: bytes, expires_at: int) -> bool:
        """Records that this id is used. Returns False if it was used before."""
        with self._database.write() as connection:
            if abs((now := int(time.time())) - self._swept_at) > _SWEEP_SECONDS:
                connection.execute(self._sweep, {"before": now - _CLOCK_STEP_SECONDS})
                self._swept_at = now
            return bool(connection.execute(self._insert, {"id": id_, "expires_at": expires_at}).rowcount)
