"""Backing up a role, and restoring it. A backup is one SQLite file, whichever database it came from.

Beside the database's tables it has one of the folder's files. Its keys are as they were there, locked or not.
"""

import shutil
import tempfile
import warnings
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import sqlalchemy as sa

from veilmatch.deployment import saved_files
from veilmatch.keyholder.folder import KeyHolderKeys, KeyHolderSettings
from veilmatch.keyholder.tables import KEYHOLDER
from veilmatch.server import restoring
from veilmatch.server.folder import ServerKeys, ServerSettings
from veilmatch.server.storage.store import Transaction
from veilmatch.server.storage.tables import SERVER
from veilmatch.service.database import Database, Schema
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.folders import KEYS, role_of, write_new
from veilmatch.shared.keys import Key

_BYTES_AT_ONCE = 2**24
_SCHEMAS = {"server": SERVER, "keyholder": KEYHOLDER}
HasKey = Callable[[bytes], bool | None]
"""Says whether the key holder still has the key of an id, or None if it cannot be asked."""


@dataclass(frozen=True)
class Restored:
    role: str
    files: list[str]
    """Those that the folder lacked."""
    copy: Path | None = None
    """A backup of the database that was replaced."""
    kept_out: int | None = None
    """How many subjects, members and groups were erased again. None if there was no database to say who."""


def back_up(folder: Path, file: Path, *, with_files: bool = True) -> None:
    """Copies one snapshot of the database, and the folder's files. `file` appears only when it is whole."""
    if file.exists():
        raise InvalidInputError(f"{file} exists, and a backup is never overwritten; choose another name")
    if not file.parent.is_dir():
        raise InvalidInputError(f"there is no folder {file.parent}")
    if (role := role_of(folder)) == "client" and not with_files:
        raise InvalidInputError("a client's folder has no database, so its backup must have the keys")
    with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
        staged = Path(scratch, file.name)
        if schema := _SCHEMAS.get(role):
            with closing(schema.open(schema.file(folder), _url(folder, role))) as live, live.read() as source:
                _snapshot(schema, source, staged)
        if with_files:
            saved_files.save(folder, role, staged)
        staged.rename(file)


def restore(
    folder: Path, file: Path, passphrase: str | None, has_key: HasKey = lambda _: None, *, bring_back: bool = False
) -> Restored:
    """Adds the files that the folder lacks, and replaces a server's database in one transaction.

    Keys that are in the folder stay, since they can be newer than the backup's. So do credentials, and all that a key
    holder remembers, if its database still exists. Nothing is written until every check has passed.
    """
    files = saved_files.load(file)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder if folder.is_dir() else folder.parent) as name, ExitStack() as stack:
        scratch = Path(name)
        role, missing = saved_files.complete(folder, files, scratch, file)
        if (schema := _SCHEMAS.get(role)) is None:
            return Restored(role, _write(folder, missing))
        _check_own(role, scratch, files, passphrase, file)
        staged = Path(shutil.copyfile(file, scratch / "backup"))  # Opening a backup of an older format changes it.
        recorded = saved_files.has_table(staged, "erasures")
        source = stack.enter_context(stack.enter_context(closing(_open_backup(schema, staged, file))).read())
        if schema is SERVER:
            sealing_key = Key(ServerKeys.load(scratch, passphrase).sealing_key)
            key_is_held = restoring.check_keys(Transaction(source, sealing_key), has_key, file)
        folder.mkdir(mode=0o700, exist_ok=True)
        target = stack.enter_context(
            stack.enter_context(closing(_open_live(schema, folder, _url(scratch, role)))).write()
        )
        if not target.exec_driver_sql("SELECT 1 FROM credentials").first():
            if schema is SERVER and not key_is_held:
                warnings.warn("the key holder was not asked whether it still has this backup's key", stacklevel=2)
            _copy(source, target, _tables(source))
            return Restored(role, _write(folder, missing))
        if schema is KEYHOLDER:
            return Restored(role, _write(folder, missing), kept_out=0)
        backup, live = Transaction(source, sealing_key), Transaction(target, sealing_key)
        if not key_is_held:
            restoring.check_not_retired(backup, live, file)
        erased = {} if bring_back else restoring.erased_since(backup, live, recorded=recorded)
        _snapshot(SERVER, target, scratch / "copy")
        copy = (scratch / "copy").rename(folder / f"before-restore-{_now()}.db")
        tables = [each for each in _tables(source) if each.name != "credentials"]
        for table in reversed(tables):
            target.execute(table.delete())
        _copy(source, target, tables)
        return Restored(
            role, _write(folder, missing), copy, restoring.erase_again(Transaction(target, sealing_key), erased)
        )


def _url(folder: Path, role: str) -> str:
    return (ServerSettings if role == "server" else KeyHolderSettings).load(folder).database


def _now() -> str:
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}"


def _write(folder: Path, files: Mapping[str, bytes]) -> list[str]:
    folder.mkdir(mode=0o700, exist_ok=True)
    for name, content in files.items():
        write_new(folder / name, content)
    return list(files)


def _check_own(role: str, completed: Path, files: Mapping[str, bytes], passphrase: str | None, file: Path) -> None:
    """A server's backup is also checked by its seals. A key holder's can be checked only if it has the keys."""
    if role == "keyholder" and KEYS in files and files[KEYS] != (completed / KEYS).read_bytes():
        write_new(saved := completed / "saved", files[KEYS])
        if KeyHolderKeys.read(saved, passphrase).link_key != KeyHolderKeys.load(completed, passphrase).link_key:
            raise InvalidInputError(f"{file} is the backup of another deployment; nothing was changed")


def _open_backup(schema: Schema, staged: Path, file: Path) -> Database:
    try:
        return schema.open(staged)
    except InvalidInputError as error:
        raise InvalidInputError(str(error).replace(str(staged), str(file)).partition("; restore")[0]) from None


def _open_live(schema: Schema, folder: Path, url: str) -> Database:
    """A SQLite file that is damaged, and a log whose file is gone, are moved aside and not deleted."""
    path = schema.file(folder)
    if not url and not (path.exists() and saved_files.is_whole(path)):
        for each in (path, *(path.with_name(path.name + suffix) for suffix in ("-wal", "-shm"))):
            if each.exists():
                warnings.warn(
                    f"kept {each.name} as {each.rename(folder / f'damaged-{_now()}-{each.name}')}", stacklevel=3
                )
    return schema.open_or_create(path, url)


def _snapshot(schema: Schema, source: sa.Connection, file: Path) -> None:
    with closing(schema.create(file)) as backup, backup.write() as target:
        _copy(source, target, _tables(target))


def _tables(backup: sa.Connection) -> list[sa.Table]:
    """Returns the database's own tables, in an order in which each comes after those that it refers to."""
    metadata = sa.MetaData()
    metadata.reflect(backup)
    return [each for each in metadata.sorted_tables if not each.name.endswith(("_format", saved_files.TABLE))]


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
