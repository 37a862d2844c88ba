"""What the key holder must remember across restarts: the results it has opened, and who sent forged probes."""

import time

import sqlalchemy as sa

from veilmatch.server.storage.tables import credentials, forgeries, opened_results
from veilmatch.service.database import Database
from veilmatch.shared.errors import InvalidInputError, Reason, RefusedError

_CLOCK_STEP_SECONDS = 24 * 3600
"""Results are remembered this long past their expiry, so that setting the clock back revives none."""
_OPEN = sa.text("INSERT INTO opened_results (result_id, expires_at) VALUES (:id, :expires_at) ON CONFLICT DO NOTHING")
_FORGET = opened_results.delete().where(opened_results.c.expires_at < sa.bindparam("before"))
_FORGERIES = sa.select(sa.func.count()).select_from(forgeries).where(forgeries.c.credential == sa.bindparam("name"))


class Ledger:
    def __init__(self, database: Database, forged_probe_limit: int) -> None:
        self._database = database
        self._limit = forged_probe_limit
        self._suspects: set[str] = set()

    def spend(self, result_id: bytes, expires_at: int, credential: str) -> None:
        """Record on disk that this result is being opened, or refuse to open it."""
        with self._database.write() as connection:
            self._check_not_suspended(connection, credential)
            if not connection.execute(_OPEN, {"id": result_id, "expires_at": expires_at}).rowcount:
                raise RefusedError("the result is replayed: it was opened before; query again", Reason.RESULT_REPLAYED)
            connection.execute(_FORGET, {"before": int(time.time()) - _CLOCK_STEP_SECONDS})

    def check_not_suspended(self, credential: str) -> None:
        """Again, after `spend`. Only a forgery that this process has seen can have changed the answer."""
        if credential in self._suspects:
            with self._database.read() as connection:
                self._check_not_suspended(connection, credential)

    def record_forgery(self, result_id: bytes, credential: str) -> None:
        self._suspects.add(credential)
        with self._database.write() as connection:
            connection.execute(forgeries.insert().values(result_id=result_id, credential=credential))

    def reinstate(self, credential: str) -> int:
        """Forget a credential's forged probes. Returns how many there were."""
        with self._database.write() as connection:
            known = list(connection.execute(sa.select(credentials.c.name).order_by(credentials.c.name)).scalars())
            if credential not in known:
                raise InvalidInputError(f"there is no credential {credential!r}; choose from {', '.join(known[:20])}")
            return connection.execute(forgeries.delete().where(forgeries.c.credential == credential)).rowcount

    def _check_not_suspended(self, connection: sa.Connection, credential: str) -> None:
        if connection.execute(_FORGERIES, {"name": credential}).scalar_one() >= self._limit:
            raise RefusedError(
                f"credential '{credential}' is suspended for sending forged probes; the key holder's "
                "operator can lift that with `veilmatch access reinstate`",
                Reason.SUSPENDED,
            )
