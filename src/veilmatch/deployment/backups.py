"""Backing up a running service, and restoring one. A backup is a SQLite file, whichever database it came from."""

import shutil
import tempfile
from collections.abc import Collection
from contextlib import closing
from pathlib import Path

import sqlalchemy as sa

from veilmatch.keyholder.tables import KEYHOLDER
from veilmatch.server.folder import ServerKeys, ServerSettings
from veilmatch.server.storage.store import Transaction
from veilmatch.server.storage.tables import SERVER
from veilmatch.service.database import Schema
from veilmatch.shared.errors import InvalidInputError, ServiceError
from veilmatch.shared.folders import role_of
from veilmatch.shared.keys import Key

_BYTES_AT_ONCE = 2**24


def back_up(folder: Path, file: Path) -> None:
    """Copies one snapshot of the database. `file` appears only when it is whole."""
    if file.exists():
        raise InvalidInputError(f"{file} exists, and a backup is never overwritten; choose another name")
    if not file.parent.is_dir():
        raise InvalidInputError(f"there is no folder {file.parent}")
    schema, url = _database_of(folder)
    with (
        closing(schema.open(schema.file(folder), url)) as live,
        tempfile.TemporaryDirectory(dir=file.parent) as scratch,
    ):
        staged = Path(scratch, file.name)
        with closing(schema.create(staged)) as backup, backup.write() as target, live.read() as source:
            _copy(source, target, _tables(target))
        staged.rename(file)


def restore(folder: Path, file: Path, passphrase: str | None) -> None:
    """Restores in one transaction. A database that has credentials keeps them, so that no revoked one comes back."""
    schema, url = _database_of(folder)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        staged = Path(shutil.copyfile(file, Path(scratch, file.name)))  # Opening one of an older format changes it.
        try:
            backup = schema.open(staged)
        except InvalidInputError as error:
            raise InvalidInputError(str(error).replace(str(staged), str(file)).partition("; restore")[0]) from None
        with closing(backup), backup.read() as source:
            _check_whole(source, file)
            if schema is SERVER:
                _check_own(Transaction(source, Key(ServerKeys.load(folder, passphrase).sealing_key)), file)
            with closing(schema.open_or_create(schema.file(folder), url)) as live, live.write() as target:
                has_credentials = target.exec_driver_sql("SELECT 1 FROM credentials").first()
                tables = [each for each in _tables(source) if each.name != "credentials" or not has_credentials]
                for table in reversed(tables):
                    target.execute(table.delete())
                _copy(source, target, tables)


def _database_of(folder: Path) -> tuple[Schema, str]:
    role = role_of(folder)
    if role == "client":
        raise InvalidInputError("a client's folder has no database; back it up by copying it")
    return (SERVER, ServerSettings.load(folder).database) if role == "server" else (KEYHOLDER, "")


def _tables(backup: sa.Connection) -> list[sa.Table]:
    """Returns the tables in an order in which each comes after those that it refers to."""
    metadata = sa.MetaData()
    metadata.reflect(backup)
    return [table for table in metadata.sorted_tables if not table.name.endswith("_format")]


def _copy(source: sa.Connection, target: sa.Connection, tables: Collection[sa.Table]) -> None:
    for table in tables:
        rows, size = [], 0
        for row in source.execute(table.select().execution_options(yield_per=64)).mappings():
            rows.append(dict(row))
            size += sum(len(value) if isinstance(value, bytes) else 100 for value in row.values())
            if size > _BYTES_AT_ONCE:
                target.execute(table.insert(), rows)
                rows, size = [], 0
        if rows:
            target.execute(table.insert(), rows)


def _check_whole(backup: sa.Connection, file: Path) -> None:
    try:
        whole = backup.exec_driver_sql("PRAGMA quick_check(1)").scalar() == "ok"
    except sa.exc.DatabaseError:
        whole = False
    if not whole:
        raise InvalidInputError(f"{file} is damaged; nothing was changed")


def _check_own(backup: Transaction, file: Path) -> None:
    try:
        backup.keyring.check_seals()
    except ServiceError:
        raise InvalidInputError(f"{file} is the backup of another deployment; nothing was changed") from None
