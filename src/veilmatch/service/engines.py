"""All that differs between SQLite and PostgreSQL."""

import os
import tempfile
import time
import weakref
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from sqlite3 import Connection as SqliteConnection

import filelock
import sqlalchemy as sa

from veilmatch.shared.errors import InvalidInputError

WAIT_SECONDS = 20
# Parameters are hidden so that no template or pseudonym reaches a log through an exception.
_POOL = {"hide_parameters": True, "pool_size": 16, "pool_timeout": WAIT_SECONDS}


@dataclass(frozen=True)
class Backend:
    engine: sa.Engine
    name: str
    """The database's name in messages. It holds no password."""
    begin_read: str
    """The statement that makes the transaction one consistent snapshot."""
    begin_write: str
    """The statement that waits until no other writer runs, on any replica."""
    try_disk: Callable[[], None]
    """Writes something that is not kept, and raises if the database's disk has no room for it."""
    lock: Callable[[], AbstractContextManager[object]] = nullcontext
    """Keeps other processes from writing. Up to SQLite 3.51.2, a checkpoint beside a write can corrupt the file."""

    @property
    def is_sqlite(self) -> bool:
        return self.engine.name == "sqlite"


def sqlite(path: Path, *, durable: bool) -> Backend:
    """Returns a SQLite backend.

    Unless it is `durable`, the last writes outlive the process but perhaps not a power cut.
    """

    def configure(connection: SqliteConnection, _record: object) -> None:
        connection.isolation_level = None
        for pragma in (
            f"busy_timeout = {1_000 * WAIT_SECONDS}",
            "journal_mode = WAL",
            f"synchronous = {'FULL' if durable else 'NORMAL'}",
            "foreign_keys = ON",
            "secure_delete = ON",
        ):
            connection.execute(f"PRAGMA {pragma}")

    engine = sa.create_engine(sa.URL.create("sqlite", database=str(path)), max_overflow=-1, **_POOL)
    sa.event.listen(engine, "connect", configure)
    weakref.finalize(engine, os.close, lock := os.open(f"{path}.lock", os.O_RDWR | os.O_CREAT, 0o600))
    return Backend(
        engine, str(path), "BEGIN", "BEGIN IMMEDIATE", partial(_try_folder, path.parent), partial(_locked, lock)
    )


def _try_folder(folder: Path) -> None:
    with tempfile.TemporaryFile(dir=folder) as file:
        file.write(os.urandom(2**18))  # Zeros would take no room on a disk that compresses.


@contextmanager
def _locked(descriptor: int) -> Iterator[None]:
    """Holds the lock on a file that stays open. Opening and closing a `FileLock` takes longer than a small write."""
    deadline = time.monotonic() + WAIT_SECONDS
    while not filelock.lock_descriptor(descriptor, blocking=False):
        if time.monotonic() > deadline:
            raise filelock.Timeout("the database's lock")
        time.sleep(0.01)
    try:
        yield
    finally:
        filelock.unlock_descriptor(descriptor)


def postgres(address: str, role: str) -> Backend:
    try:
        url = sa.make_url(address)
        if url.get_backend_name() not in ("postgresql", "postgres"):
            raise ValueError
        engine = sa.create_engine(
            url.set(drivername="postgresql+psycopg"),
            max_overflow=0,
            pool_pre_ping=True,
            isolation_level="READ COMMITTED",
            # No statement is prepared, since a pooler may give each transaction another connection.
            connect_args={"connect_timeout": 5, "tcp_user_timeout": 1_000 * WAIT_SECONDS, "prepare_threshold": None},
            **_POOL,
        )
    except (sa.exc.ArgumentError, ValueError):
        raise InvalidInputError("write the database's address as postgresql://USER:PASSWORD@HOST/NAME") from None
    except ImportError:
        raise InvalidInputError("PostgreSQL needs an extra: pip install 'veilmatch[postgres]'") from None
    return Backend(
        engine,
        f"the database {url.set(query={}).render_as_string(hide_password=True)}",
        "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY",
        f"SET LOCAL lock_timeout = '{WAIT_SECONDS}s'; SET LOCAL idle_in_transaction_session_timeout = '60s'; "
        f"SELECT pg_advisory_xact_lock({zlib.crc32(f'veilmatch {role}'.encode())})",
        partial(_try_temporary_file, engine),
    )


def _try_temporary_file(engine: sa.Engine) -> None:
    """Tests the disk with a query that has so little memory that its rows go to a temporary file.

    Unlike a write to a table, that leaves nothing to vacuum or to replicate.
    """
    with engine.begin() as connection:
        connection.exec_driver_sql("SET LOCAL work_mem = '64kB'; SELECT count(*) FROM generate_series(1, 10000)")


def without_password(address: str) -> str:
    url = sa.make_url(address).difference_update_query(["password"])
    return url._replace(password=None).render_as_string()
