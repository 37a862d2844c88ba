"""Backing up a role, and restoring it. A backup is one SQLite file, whichever database it came from.

Beside the database's tables it has one of the folder's files. Its keys are as they were there, locked or not.
A backup has the format of its database, and neither making nor restoring one changes the format of a live database.
"""

import shutil
import tempfile
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, contextmanager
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
from veilmatch.service.database import Schema
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.folders import KEYS, role_of, write_new
from veilmatch.shared.keys import Key

_BYTES_AT_ONCE = 2**24
_KEPT = ("credentials", "spent_shares")
"""The tables in which a live server's database keeps its own rows."""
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
    needs_upgrade: bool = False
    """Whether it is under the encryption of an earlier release."""


def back_up(folder: Path, file: Path, *, with_files: bool = True) -> None:
    """Copies one snapshot of the database, and the folder's files. `file` appears only when it is whole."""
    if file.exists():
        raise InvalidInputError(f"{file} exists, and a backup is never overwritten; choose another name")
    if not file.parent.is_dir():
        raise InvalidInputError(f"there is no folder {file.parent}")
    if (role := role_of(folder)) == "client" and not with_files:
        raise InvalidInputError("a client's folder has no database, so its backup must have the keys")
    with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
        staged, first_format = Path(scratch, file.name), False
        if schema := _SCHEMAS.get(role):
            with closing(schema.open(schema.file(folder), _url(folder, role))) as live, live.read() as source:
                _snapshot(schema, source, staged)
                first_format = schema.format_of(source) == schema.formats[0]
        if with_files:
            saved_files.save(folder, role, staged, first_format=first_format)
        staged.rename(file)


def restore(
    folder: Path, file: Path, passphrase: str | None, has_key: HasKey = lambda _: None, *, bring_back: bool = False
) -> Restored:
    """Adds the files that the folder lacks, and replaces a server's database in one transaction.

    Keys that are in the folder stay, since they can be newer than the backup's. So do credentials, spent shares, and
    all that a key holder remembers, if the database still exists. Nothing is written until every check has passed.
    """
    files = saved_files.load(file)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder if folder.is_dir() else folder.parent) as name:
        scratch = Path(name)
        role, missing = saved_files.complete(folder, files, scratch, file)
        copy, kept_out, needs_upgrade = None, None, False
        if role == "server":
            sealing_key = Key(ServerKeys.load(scratch, passphrase).sealing_key)
            copy, kept_out, needs_upgrade = _restore_server(folder, file, scratch, sealing_key, has_key, bring_back)
        elif role == "keyholder":
            _check_own(scratch, files, passphrase, file)
            with _staged(KEYHOLDER, file, scratch) as source, _writing(KEYHOLDER, folder, scratch) as target:
                kept_out = None if _fill_if_empty(KEYHOLDER, source, target) else 0
    folder.mkdir(mode=0o700, exist_ok=True)
    for name, content in missing.items():
        write_new(folder / name, content)
    return Restored(role, list(missing), copy, kept_out, needs_upgrade)


def _restore_server(
    folder: Path, file: Path, scratch: Path, sealing_key: Key, has_key: HasKey, bring_back: bool
) -> tuple[Path | None, int | None, bool]:
    with _staged(SERVER, file, scratch) as source:
        with _upgraded(source, sealing_key) as backup:
            key_is_held = restoring.check_keys(backup, has_key, file)
            needs_upgrade = any(key.suite.old for _, key in backup.keyring.in_use)
        with _writing(SERVER, folder, scratch) as target:
            if _fill_if_empty(SERVER, source, target):
                if not key_is_held:
                    warnings.warn("the key holder was not asked whether it still has this backup's key", stacklevel=3)
                return None, None, needs_upgrade
            _check_not_newer(SERVER.format_of(source), SERVER.format_of(target), file)
            _snapshot(SERVER, target, copy := scratch / "copy")
            SERVER.upgrade(source)
            backup, recorded = Transaction(source, sealing_key), saved_files.has_table(file, "erasures")
            with closing(SERVER.open(copy)) as copied, copied.write() as rows, _upgraded(rows, sealing_key) as live:
                if not key_is_held:
                    restoring.check_not_retired(backup, live, file)
                erased = {} if bring_back else restoring.erased_since(backup, live, recorded=recorded)
            kept_out = restoring.erase_again(backup, erased)
            copy = copy.rename(folder / f"before-restore-{_now()}.db")
            _replace_rows(SERVER, source, target, _KEPT)
            return copy, kept_out, needs_upgrade


def _check_not_newer(saved: str, live: str, file: Path) -> None:
    if SERVER.formats.index(saved) > SERVER.formats.index(live):
        raise InvalidInputError(
            f"{file} has the format '{saved}', which is newer than the database's '{live}'; start the service once "
            "first with `veilmatch serve`, which upgrades the database. Nothing was changed"
        )


def _fill_if_empty(schema: Schema, source: sa.Connection, target: sa.Connection) -> bool:
    """An empty database gets the backup's format, even if it has the tables of another."""
    if schema.format_of(target) and target.exec_driver_sql("SELECT 1 FROM credentials").first():
        return False
    schema.recreate(target, schema.format_of(source))
    _replace_rows(schema, source, target)
    return True


def _url(folder: Path, role: str) -> str:
    return (ServerSettings if role == "server" else KeyHolderSettings).load(folder).database


def _now() -> str:
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}"


def _check_own(completed: Path, files: Mapping[str, bytes], passphrase: str | None, file: Path) -> None:
    """A key holder's database has no seals, so its backup can be told from another's only by the keys."""
    if KEYS in files and files[KEYS] != (completed / KEYS).read_bytes():
        write_new(saved := completed / "saved", files[KEYS])
        if KeyHolderKeys.read(saved, passphrase).link_key != KeyHolderKeys.load(completed, passphrase).link_key:
            raise InvalidInputError(f"{file} is the backup of another deployment; nothing was changed")


@contextmanager
def _staged(schema: Schema, file: Path, scratch: Path) -> Iterator[sa.Connection]:
    """Yields a copy of the backup, which can be changed."""
    staged = Path(shutil.copyfile(file, scratch / "backup"))
    try:
        backup = schema.open(staged)
    except InvalidInputError as error:
        raise InvalidInputError(str(error).replace(str(staged), str(file)).partition("; restore")[0]) from None
    with closing(backup), backup.write() as source:
        yield source


@contextmanager
def _upgraded(copy: sa.Connection, sealing_key: Key) -> Iterator[Transaction]:
    """The storage code reads only the newest format, so a scratch copy has that format until the block ends."""
    with closing(copy.begin_nested()):
        SERVER.upgrade(copy)
        yield Transaction(copy, sealing_key)


@contextmanager
def _writing(schema: Schema, folder: Path, completed: Path) -> Iterator[sa.Connection]:
    """A SQLite file that is damaged, and a log whose file is gone, are moved aside and not deleted."""
    path, url = schema.file(folder), _url(completed, schema.name)
    folder.mkdir(mode=0o700, exist_ok=True)
    if not url and not (path.exists() and saved_files.is_whole(path)):
        for each in (path, *(path.with_name(path.name + suffix) for suffix in ("-wal", "-shm"))):
            if each.exists():
                kept = each.rename(folder / f"damaged-{_now()}-{each.name}")
                warnings.warn(f"kept {each.name} as {kept}", stacklevel=3)
    with closing(schema.open(path, url, may_be_empty=True)) as live, live.write() as target:
        if url:  # The transaction is idle during the work on the scratch copies, which grows with the database.
            target.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '10min'")
        yield target


def _snapshot(schema: Schema, source: sa.Connection, file: Path) -> None:
    with closing(schema.create(file, revision=schema.format_of(source))) as backup, backup.write() as target:
        _replace_rows(schema, source, target)


def _replace_rows(schema: Schema, source: sa.Connection, target: sa.Connection, kept: Collection[str] = ()) -> None:
    """Empties the target's tables, except those `kept`, and copies the tables and columns that both formats have."""
    offered = {table.name: table.columns for table in schema.tables(schema.format_of(source))}
    tables = [table for table in schema.tables(schema.format_of(target)) if table.name not in kept]
    for table in reversed(tables):
        target.execute(table.delete())
    for table in tables:
        if columns := [sa.column(each.name, each.type) for each in table.c if each.name in offered.get(table.name, ())]:
            _copy(source, target, sa.table(table.name, *columns))


def _copy(source: sa.Connection, target: sa.Connection, table: sa.TableClause) -> None:
    rows, size = [], 0
    for row in source.execute(table.select().execution_options(yield_per=64)).mappings():
        rows.append(dict(row))
        size += sum(len(value) if isinstance(value, bytes) else 100 for value in row.values())
        if size > _BYTES_AT_ONCE:
            target.execute(table.insert(), rows)
            rows, size = [], 0
    if rows:
        target.execute(table.insert(), rows)
