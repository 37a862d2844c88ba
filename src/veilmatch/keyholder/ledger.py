"""What the key holder must remember across restarts: the results that it has opened."""

import time

import sqlalchemy as sa

from veilmatch.keyholder.tables import opened_results
from veilmatch.service.database import Database

_CLOCK_STEP_SECONDS = 24 * 3600
"""Results are remembered this long past their expiry, so that setting the clock back revives none."""
_OPEN = sa.text("INSERT INTO opened_results (result_id, expires_at) VALUES (:id, :expires_at) ON CONFLICT DO NOTHING")
_FORGET = opened_results.delete().where(opened_results.c.expires_at < sa.bindparam("before"))


class Ledger:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._swept_at = 0

    def spend(self, result_id: bytes, expires_at: int) -> bool:
        with self._database.write() as connection:
            if abs((now := int(time.time())) - self._swept_at) > 60:
                connection.execute(_FORGET, {"before": now - _CLOCK_STEP_SECONDS})
                self._swept_at = now
            return bool(connection.execute(_OPEN, {"id": result_id, "expires_at": expires_at}).rowcount)
