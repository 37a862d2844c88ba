"""Opening a database, bringing its format up to date, and transactions that are durable when they end."""

import logging
import math
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import filelock
import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from veilmatch.service import engines
from veilmatch.shared.errors import InvalidInputError, UnavailableError
from veilmatch.shared.folders import write_new

_ENVIRONMENT = Path(__file__).with_name("migrations")
_BUSY = "the service's database is busy with other writes; try again"
_CHECKPOINT_TRIES = 120
_FAILED_WRITE_SECONDS = 5
_NO_ROOM = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY", "53100")
_log = logging.getLogger(__name__)


def table(name: str, columns: str) -> sa.TableClause:
    return sa.table(name, *map(sa.column, columns.split()))


class Database:
    def __init__(self, backend: engines.Backend) -> None:
        self._backend = backend
        # SQLite makes a waiting writer sleep and poll. Within one process they can queue instead.
        self._writing = threading.Lock()
        self._write_failed_at = -math.inf

    def close(self) -> None:
        self._backend.engine.dispose()

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """Everything that is read inside comes from one consistent snapshot."""
        with _reporting_outages(), _transaction(self._backend, self._backend.begin_read) as connection:
            yield connection

    def lookup(self, query: sa.Executable, **parameters: object) -> Sequence[sa.Row[Any]]:
        """Runs one query. That is a snapshot by itself, which saves the statement that begins one."""
        with _reporting_outages(), self._backend.engine.connect() as connection:
            return connection.execute(query, parameters).all()

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """Writers take turns from the start, so what one has read still holds when it commits."""
        with self._write_lock():
            try:
                with _transaction(self._backend, self._backend.begin_write) as connection:
                    yield connection
            except sa.exc.OperationalError as error:
                code = getattr(error.orig, "sqlite_errorname", None) or getattr(error.orig, "sqlstate", None) or ""
                if code.startswith(_NO_ROOM):
                    self._write_failed_at = time.monotonic()
                raise

    def ping(self) -> None:
        """Raises unless the database answers and, if it is PostgreSQL, would take a write."""
        with _reporting_outages(), self._backend.engine.begin() as connection:
            asked = "SELECT 'off'" if self._backend.is_sqlite else "SHOW transaction_read_only"
            if connection.exec_driver_sql(asked).scalar() != "off":
                _log.error("the database is read-only")
                raise UnavailableError("the service's database is read-only")

    def check_writable(self) -> None:
        """Raises if the database is read-only, if its disk is full, or if a write has just failed for such a cause."""
        self.ping()
        try:
            with _reporting_outages():
                self._backend.try_disk()
        except OSError as error:
            _log.error("the database's disk takes no writes: %s", error.strerror)
            raise UnavailableError("the service's disk is full or read-only") from None
        if time.monotonic() - self._write_failed_at < _FAILED_WRITE_SECONDS:
            raise UnavailableError("a write to the service's database has just failed")

    def file_bytes(self) -> int:
        """Returns the size of the file that `scrub` would rewrite, which is 0 on PostgreSQL."""
        return Path(self._backend.name).stat().st_size if self._backend.is_sqlite else 0

    def scrub(self) -> None:
        """Rebuilds SQLite's file and empties its log. `secure_delete` alone misses copies left by a split page."""
        if not self._backend.is_sqlite:
            return
        with self._backend.engine.connect() as connection:
            connection.detach()  # Its timeout is changed, so it must not go back into the pool.
            with self._write_lock():
                connection.exec_driver_sql("VACUUM")
            # The log can be emptied only when older reads have ended. Writes go on between the tries.
            connection.exec_driver_sql("PRAGMA busy_timeout = 100")
            for _ in range(_CHECKPOINT_TRIES):
                with self._write_lock():
                    if not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                        return
                time.sleep(0.4)
        raise UnavailableError("a long read keeps the database's log in use; try again when it has ended")

    @contextmanager
    def _write_lock(self) -> Iterator[None]:
        if not self._writing.acquire(timeout=engines.WAIT_SECONDS):
            raise UnavailableError(_BUSY)
        try:
            with _reporting_outages(), self._backend.lock():
                yield
        finally:
            self._writing.release()


@dataclass(frozen=True)
class Schema:
    """One set of tables, whose format version is its Alembic revision.

    The tables are in PostgreSQL if a `url` is given, and otherwise in the SQLite file at `path`. An upgrade cannot be
    undone and shuts out the earlier release, so only a service that is starting upgrades a live database.
    """

    name: str
    migrations: Path
    durable: bool = True

    def file(self, folder: Path) -> Path:
        return folder / f"{self.name}.db"

    @cached_property
    def formats(self) -> list[str]:
        """The revisions that this release knows, oldest first."""
        return [script.revision for script in ScriptDirectory.from_config(self._config()).walk_revisions()][::-1]

    def check_unused(self, url: str) -> None:
        """Raises what `create` would raise for this address, and leaves the database as it was."""
        if url:
            self._connect(Path(), url, "head", may_exist=False, rehearsal=True).close()

    def create(self, path: Path, url: str = "", *, revision: str = "head") -> Database:
        if not url:
            write_new(path, b"")
        return self._connect(path, url, revision, may_exist=False)

    def open(self, path: Path, url: str = "", *, may_be_empty: bool = False) -> Database:
        """Opens the database and leaves its format as it is, so the tables may be those of an earlier release."""
        return self._connect(path, url, None, may_be_empty=may_be_empty)

    def open_and_upgrade(self, path: Path, url: str = "") -> Database:
        return self._connect(path, url, "head", may_be_empty=False)

    def open_or_create(self, path: Path, url: str = "") -> Database:
        """Creates the database or, if it exists, upgrades it as `open_and_upgrade` does."""
        return self._connect(path, url, "head")

    def format_of(self, connection: sa.Connection) -> str:
        """Returns the database's revision, or an empty string if it has none. One that is not known is refused."""
        return self._known_format(connection, f"the {self.name}'s database")

    def upgrade(self, connection: sa.Connection, revision: str = "head") -> None:
        """Changes the format as part of the connection's transaction."""
        command.upgrade(self._config(connection), revision)

    def tables(self, revision: str) -> list[sa.Table]:
        """Returns the tables of a format, in an order in which each comes after those that it refers to."""
        metadata = sa.MetaData()
        with sa.create_engine("sqlite://", poolclass=sa.NullPool).begin() as connection:
            self.upgrade(connection, revision)
            metadata.reflect(connection)
        return [each for each in metadata.sorted_tables if each.name != self._version_table]

    def recreate(self, connection: sa.Connection, revision: str) -> None:
        """Drops any tables that the database has of this schema, with their rows, and makes those of `revision`."""
        if found := self.format_of(connection):
            for each in (*reversed(self.tables(found)), sa.Table(self._version_table, sa.MetaData())):
                each.drop(connection)
        self.upgrade(connection, revision)

    def _connect(
        self,
        path: Path,
        url: str,
        upgrade_to: str | None,
        *,
        may_exist: bool = True,
        may_be_empty: bool = True,
        rehearsal: bool = False,
    ) -> Database:
        if not url and not path.is_file():
            if not may_be_empty:
                raise InvalidInputError(
                    f"there is no {path}; use `veilmatch restore`, or `veilmatch init` in a new folder"
                )
            with suppress(FileExistsError):
                write_new(path, b"")
        backend = engines.postgres(url, self.name) if url else engines.sqlite(path, durable=self.durable)
        try:
            with backend.lock(), _transaction(backend, backend.begin_write) as connection:
                self._check(connection, backend.name, may_exist, may_be_empty)
                if upgrade_to:
                    self.upgrade(connection, upgrade_to)
                if rehearsal:
                    connection.rollback()
        except filelock.Timeout:
            raise UnavailableError(_BUSY) from None
        except sa.exc.DatabaseError as error:
            kind = UnavailableError if url else InvalidInputError
            raise kind(f"cannot open {backend.name}: {_cause(error)}") from None
        return Database(backend)

    def _check(self, connection: sa.Connection, name: str, may_exist: bool, may_be_empty: bool) -> None:
        found = self._known_format(connection, name)
        if found and not may_exist:
            raise InvalidInputError(f"{name} holds a deployment already; for a replica, copy that one's folder")
        if not found and (not may_be_empty or (self.durable and sa.inspect(connection).has_table("credentials"))):
            raise InvalidInputError(f"{name} is empty, or is not a veilmatch {self.name}'s; restore it from a backup")

    def _known_format(self, connection: sa.Connection, name: str) -> str:
        context = MigrationContext.configure(connection, opts={"version_table": self._version_table})
        if (found := context.get_current_revision()) and found not in self.formats:
            raise InvalidInputError(f"{name} has the format '{found}', which this veilmatch does not know; upgrade it")
        return found or ""

    @property
    def _version_table(self) -> str:
        return f"{self.name}_format"

    def _config(self, connection: sa.Connection | None = None) -> Config:
        config = Config(attributes={"connection": connection, "version_table": self._version_table})
        config.set_main_option("path_separator", "newline")
        config.set_main_option("script_location", str(_ENVIRONMENT).replace("%", "%%"))
        config.set_main_option("version_locations", str(self.migrations).replace("%", "%%"))
        return config


@contextmanager
def _transaction(backend: engines.Backend, begin: str) -> Iterator[sa.Connection]:
    with backend.engine.begin() as connection:
        connection.exec_driver_sql(begin)
        yield connection


@contextmanager
def _reporting_outages() -> Iterator[None]:
    try:
        yield
    except (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.InternalError) as error:
        _log.error("the database failed: %s", _cause(error))
        # PostgreSQL's own words name its host and user, which are the operator's business.
        cause = error.orig if isinstance(error.orig, sqlite3.Error) else "its log says why"
        if getattr(error.orig, "sqlstate", None) == "25006":
            raise UnavailableError("the service's database is read-only") from None
        raise UnavailableError(f"the service's database is down or its disk is full: {cause}") from None
    except filelock.Timeout:
        raise UnavailableError(_BUSY) from None
    except sa.exc.TimeoutError:
        raise UnavailableError("the service has no connection to its database to spare; try again") from None


def _cause(error: sa.exc.DBAPIError) -> str:
    return str(error.orig).partition("\n")[0]
