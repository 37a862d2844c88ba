"""What the key holder must remember across restarts: the results it has opened, and who sent forged probes."""

import logging
import time

import sqlalchemy as sa

from veilmatch.keyholder.tables import forgeries, opened_results
from veilmatch.service.database import Database
from veilmatch.service.tables import credentials
from veilmatch.shared.errors import InvalidInputError

_CLOCK_STEP_SECONDS = 24 * 3600
"""Results are remembered this long past their expiry, so that setting the clock back revives none."""
_OPEN = sa.text("INSERT INTO opened_results (result_id, expires_at) VALUES (:id, :expires_at) ON CONFLICT DO NOTHING")
_FORGET = opened_results.delete().where(opened_results.c.expires_at < sa.bindparam("before"))
_STRIKES = sa.select(sa.func.count()).select_from(forgeries).where(forgeries.c.credential == sa.bindparam("name"))
_log = logging.getLogger(__name__)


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

    def strikes(self, credential: str) -> int:
        return int(self._database.lookup(_STRIKES, name=credential)[0][0])

    def add_strike(self, result_id: bytes, credential: str, limit: int) -> bool:
        with self._database.write() as connection:
            if connection.execute(_STRIKES, {"name": credential}).scalar_one() >= limit:
                return False
            connection.execute(forgeries.insert().values(result_id=result_id, credential=credential))
        _log.warning("credential '%s' sent a forged probe", credential)
        return True

    def reinstate(self, credential: str) -> int:
        """Forgets a credential's forged probes, and returns how many there were."""
        with self._database.write() as connection:
            known = list(connection.execute(sa.select(credentials.c.name).order_by(credentials.c.name)).scalars())
            if credential not in known:
                raise InvalidInputError(f"there is no credential {credential!r}; choose from {', '.join(known[:20])}")
            return connection.execute(forgeries.delete().where(forgeries.c.credential == credential)).rowcount
