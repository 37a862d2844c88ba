"""Opening a database, bringing its format up to date, and transactions that are durable when they end."""

import logging
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from veilmatch.service import engines
from veilmatch.shared.errors import InvalidInputError, UnavailableError
from veilmatch.shared.folders import write_new

ALLOWANCES = "allowances"
"""Kept apart from a role's own database, so that queries, which write to it, never wait for that one's writers."""
_MIGRATIONS = Path(__file__).with_name("migrations")
_VERSIONS = {
    "server": _MIGRATIONS.parents[1] / "server/storage/migrations",
    "keyholder": _MIGRATIONS.parents[1] / "keyholder/migrations",
    ALLOWANCES: _MIGRATIONS / ALLOWANCES,
}
_log = logging.getLogger(__name__)


class Database:
    """Of a `role`: 'server', 'keyholder' or `ALLOWANCES`. Its format version is its Alembic revision.

    With `new` it must not exist yet, and without it must, unless `new` is None.
    """

    def __init__(self, backend: engines.Backend, role: str, *, new: bool | None = False) -> None:
        self._backend = backend
        # SQLite makes a waiting writer sleep and poll. Within one process they can queue instead.
        self._writing = threading.Lock()
        try:
            with self._transaction(backend.begin_write) as connection:
                _migrate(connection, backend.name, role, new)
        except sa.exc.DatabaseError as error:
            kind = InvalidInputError if backend.is_sqlite else UnavailableError
            raise kind(f"cannot open {backend.name}: {_cause(error)}") from None

    @classmethod
    def of(cls, folder: Path, role: str, url: str = "", *, new: bool | None = False) -> Self:
        """At `url`, or else `ROLE.db` in the folder."""
        return (
            cls(engines.postgres(url, role), role, new=new)
            if url
            else cls.in_file(folder / f"{role}.db", role, new=new)
        )

    @classmethod
    def in_file(cls, path: Path, role: str, *, new: bool | None = False) -> Self:
        if new is not False:
            with suppress(*() if new else (FileExistsError,)):
                write_new(path, b"")
        elif not path.is_file():
            raise InvalidInputError(f"there is no {path}; use `veilmatch restore`, or `veilmatch init` in a new folder")
        return cls(engines.sqlite(path, durable=role != ALLOWANCES), role, new=new)

    def close(self) -> None:
        self._backend.engine.dispose()

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """One consistent snapshot."""
        with _outages(), self._transaction(self._backend.begin_read) as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """Writers take turns from the start, so what one has read still holds when it commits."""
        if not self._writing.acquire(timeout=engines.WAIT_SECONDS):
            raise UnavailableError("the service's database is busy with other writes; try again")
        try:
            with _outages(), self._transaction(self._backend.begin_write) as connection:
                yield connection
        finally:
            self._writing.release()

    def ping(self) -> None:
        with self.read() as connection:
            connection.execute(sa.select(1))

    def scrub(self) -> None:
        """Rebuild SQLite's file and empty its log. `secure_delete` alone misses copies left when a page was split."""
        if self._backend.is_sqlite:
            with _outages(), self._backend.engine.connect() as connection:
                connection.exec_driver_sql("VACUUM")
                if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                    raise UnavailableError("a long read keeps the database's log in use; try again when it has ended")

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[sa.Connection]:
        with self._backend.engine.begin() as connection:
            connection.exec_driver_sql(begin)
            yield connection


@contextmanager
def _outages() -> Iterator[None]:
    try:
        yield
    except (sa.exc.OperationalError, sa.exc.InterfaceError) as error:
        _log.error("the database failed: %s", _cause(error))
        # PostgreSQL's own words name its host and user, which are the operator's business.
        cause = error.orig if isinstance(error.orig, sqlite3.Error) else "its log says why"
        raise UnavailableError(f"the service's database is down or its disk is full: {cause}") from None
    except sa.exc.TimeoutError:
        raise UnavailableError("the service has no connection to its database to spare; try again") from None


def _cause(error: sa.exc.DBAPIError) -> str:
    return str(error.orig).partition("\n")[0]


def _migrate(connection: sa.Connection, name: str, role: str, new: bool | None) -> None:
    options = {"version_table": f"{role}_format"}
    config = Config(attributes={"connection": connection, **options})
    config.set_main_option("path_separator", "newline")
    config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    config.set_main_option("version_locations", str(_VERSIONS[role]).replace("%", "%%"))
    found = MigrationContext.configure(connection, opts=options).get_current_revision()
    if found and new:
        raise InvalidInputError(f"{name} holds a deployment already; for a replica, copy that one's server folder")
    if found is None and (new is False or (role != ALLOWANCES and sa.inspect(connection).has_table("credentials"))):
        raise InvalidInputError(f"{name} is empty, or is not a veilmatch {role}'s; restore it from a backup")
    if found not in {None, *(script.revision for script in ScriptDirectory.from_config(config).walk_revisions())}:
        raise InvalidInputError(f"{name} has the format '{found}', which this veilmatch does not know; upgrade it")
    command.upgrade(config, "head")
