"""Backing up a role, and restoring it. A backup is one SQLite file, whichever database it came from.

Beside the database's tables, whose rows are encrypted or hold no secret, it has the folder's files under a passphrase.
A backup has the format of its database, and neither making nor restoring one changes the format of a live database.
"""

import shutil
import tempfile
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

import sqlalchemy as sa

from veilmatch.client.profile import Profile
from veilmatch.client.session import Session, new_id
from veilmatch.client.upkeep import erasures
from veilmatch.deployment import saved_files
from veilmatch.keyholder.folder import KeyHolderKeys, KeyHolderSettings
from veilmatch.keyholder.tables import KEYHOLDER, erasures_state, generations
from veilmatch.server import restoring
from veilmatch.server.folder import ServerKeys, ServerSettings
from veilmatch.server.storage.keyring import void_shares
from veilmatch.server.storage.reencrypting import reencrypt
from veilmatch.server.storage.store import Transaction
from veilmatch.server.storage.tables import SERVER
from veilmatch.service.database import Schema
from veilmatch.shared.errors import InvalidInputError, RefusedError, VeilmatchError
from veilmatch.shared.folders import KEYS, role_of, write_new
from veilmatch.shared.keys import Key
from veilmatch.shared.pseudonyms import Kind, Pseudonyms

_BYTES_AT_ONCE = 2**24
_KEPT_TABLES = ("credentials", "spent_shares", "share_salt")
"""A restore leaves these tables of a live server's database as they are."""
_SCHEMAS = {"server": SERVER, "keyholder": KEYHOLDER}
_GENERATION = "generation "
Named = dict[str, str | None]
"""Names a `collection`, and any `group` and `subject` in it. Those two stay pseudonyms without a profile."""


@dataclass(frozen=True)
class Restored:
    role: str
    files: list[str] = field(default_factory=list)
    """The files that the folder lacked, and that were restored."""
    lost: bool = False
    """True if the database was gone or empty."""
    copy: Path | None = None
    """The path of a backup of the database that was replaced."""
    dropped: list[Named] = field(default_factory=list)
    """The entries of the backup that were left out, because they were erased or replaced since."""
    stricter: list[Named] = field(default_factory=list)
    """The collections and groups that have kept a stricter threshold than the backup's."""
    needs_upgrade: bool = False
    """True if the restored data is under the encryption of an earlier release."""
    revoked: list[str] = field(default_factory=list)
    """The credentials that a lost database's backup has, but that were revoked since."""


def back_up(folder: Path, file: Path, *, with_files: bool = True, ask: saved_files.Ask = lambda: "") -> None:
    """Copies one snapshot of the database, and the folder's files. `file` appears only when it is whole."""
    if file.exists():
        raise InvalidInputError(f"{file} exists, and a backup is never overwritten; choose another name")
    if not file.parent.is_dir():
        raise InvalidInputError(f"there is no folder {file.parent}")
    if (role := role_of(folder)) == "client" and not with_files:
        raise InvalidInputError("a client's folder has no database, so its backup must have the keys")
    passphrase = saved_files.new_passphrase(ask) if with_files else None
    with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
        staged, keys = Path(scratch, file.name), {}
        if schema := _SCHEMAS.get(role):
            with closing(schema.open(schema.file(folder), _url(folder, role))) as live, live.read() as source:
                keys = _snapshot(schema, source, staged)
        if passphrase:
            saved_files.save(folder, role, staged, passphrase, keys)
        staged.rename(file)


def restore(
    folder: Path,
    file: Path,
    passphrase: str | None,
    profile: Callable[[], Profile | None] = lambda: None,
    *,
    bring_back: bool = False,
    ask: saved_files.Ask = lambda: "",
) -> Restored:
    """Adds the files that the folder lacks, and replaces a server's database in one transaction.

    Keys that are in the folder stay, since they can be newer than the backup's. So do credentials, spent shares, and
    all that a key holder remembers, if the database still exists. Nothing is written until every check has passed.
    `passphrase` is the folder's, and `profile` loads one with which to ask the key holder about a server's backup.
    """
    files = saved_files.load(file, ask)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder if folder.is_dir() else folder.parent) as name:
        scratch = Path(name)
        role, missing = saved_files.complete(folder, files, scratch, file)
        done = Restored(role)
        if role == "server":
            storage_keys = ServerKeys.load(scratch, passphrase).storage_keys
            done = _restore_server(folder, file, scratch, storage_keys, profile(), bring_back)
        elif role == "keyholder":
            _check_same_keyholder(scratch, files, passphrase, file)
            done = _restore_keyholder(folder, file, scratch, files)
    folder.mkdir(mode=0o700, exist_ok=True)
    for name, content in missing.items():
        write_new(folder / name, content)
    return replace(done, files=list(missing))


def _restore_keyholder(folder: Path, file: Path, scratch: Path, files: Mapping[str, bytes]) -> Restored:
    with _staged(KEYHOLDER, file, scratch) as source, _writing(KEYHOLDER, folder, scratch) as target:
        if lost := _is_empty(KEYHOLDER, target):
            _fill(KEYHOLDER, KEYHOLDER.format_of(source), source, target)
            for name in (each for each in files if each.startswith(_GENERATION)):
                number = int(name.removeprefix(_GENERATION))
                target.execute(generations.insert().values(number=number, sealed=files[name]))
            if sa.inspect(target).has_table(erasures_state.name):
                target.execute(erasures_state.update().values(whole=False))
    return Restored("keyholder", lost=lost)


def _restore_server(
    folder: Path, file: Path, scratch: Path, storage_keys: Sequence[Key], profile: Profile | None, bring_back: bool
) -> Restored:
    with _staged(SERVER, file, scratch) as source, ExitStack() as stack:
        saved_format, recorded = SERVER.format_of(source), saved_files.has_table(file, "erasures")
        SERVER.upgrade(source)  # The storage code reads only the newest format.
        try:
            reencrypt(source, storage_keys)
        except InvalidInputError:
            raise InvalidInputError(
                f"{file} is the backup of another deployment, or is under a newer storage key than this keys.json; "
                "nothing was changed"
            ) from None
        backup, copy = Transaction(source, storage_keys[0]), None
        session = stack.enter_context(closing(Session(profile, lambda _: new_id()))) if profile else None
        key_is_held = restoring.check_keys(backup, session.has_key if session else lambda _: None, file)
        copied, if_lost = _ask_key_holder(session, bring_back)
        if if_lost and _is_gone(SERVER, folder, scratch):
            raise if_lost
        target = stack.enter_context(_writing(SERVER, folder, scratch))
        if not _is_empty(SERVER, target):
            _check_not_newer(saved_format, SERVER.format_of(target), file)
            _snapshot(SERVER, target, copy := scratch / "copy")
        elif if_lost:
            raise if_lost
        with _reading_copy(copy, storage_keys) as live:
            if live and not key_is_held:
                restoring.check_not_retired(backup, live, file)
            elif not key_is_held:
                warnings.warn("the key holder was not asked whether it still has this backup's key", stacklevel=3)
            affected = restoring.catch_up(
                backup, live, copied, storage_keys[1:], recorded=recorded, bring_back=bring_back
            )
        revoked = [] if copy else restoring.revoke_again(backup, copied, storage_keys[1:])
        if copy:
            folder.mkdir(mode=0o700, exist_ok=True)
            copy = copy.rename(folder / f"before-restore-{_now()}.db")
            _replace_rows(SERVER, source, target, _KEPT_TABLES)
        else:
            void_shares(source)
            _fill(SERVER, saved_format, source, target)
        dropped, stricter = ([_named(each, profile) for each in some] for some in affected)
        needs_upgrade = any(key.suite.old for _, key in backup.keyring.in_use)
    return Restored("server", [], copy is None, copy, dropped, stricter, needs_upgrade, revoked)


def _ask_key_holder(session: Session | None, bring_back: bool) -> tuple[dict[bytes, bytes], InvalidInputError | None]:
    """Returns the key holder's copy of the record of erasures, or the error to raise if the server's is lost too."""
    way_out = "To ask the running key holder, give an administrator's profile with --profile. Or pass"
    try:
        if session:
            return erasures.fetch(session), None
    except VeilmatchError as error:
        way_out = f"The key holder did not tell: {str(error).rstrip('?')}. If that cannot be mended, pass"
    refusal = InvalidInputError(
        f"the server's database is gone, so only the key holder can tell who was revoked, forgotten or replaced since "
        f"the backup. {way_out} --bring-back, and erase those people again yourself. Nothing was changed"
    )
    return {}, None if bring_back else refusal


def _named(what: restoring.Affected, profile: Profile | None) -> Named:
    def name(kind: Kind, pseudonym: bytes, *within: bytes) -> str | None:
        if profile and pseudonym:
            with suppress(RefusedError):  # The profile is for other collections.
                key = profile.collection_key(what.collection, what.collection_id)
                return Pseudonyms(key).reveal(kind, pseudonym, *within)
        return pseudonym.hex() or None

    subject = name("subject", what.subject) or name("member", what.member, what.group)
    return {"collection": what.collection, "group": name("group", what.group), "subject": subject}


def _check_not_newer(saved: str, live: str, file: Path) -> None:
    if SERVER.formats.index(saved) > SERVER.formats.index(live):
        raise InvalidInputError(
            f"{file} has the format '{saved}', which is newer than the database's '{live}'; start the service once "
            "first with `veilmatch serve`, which upgrades the database. Nothing was changed"
        )


def _is_gone(schema: Schema, folder: Path, completed: Path) -> bool:
    """Returns True if the database is a SQLite file that is missing or damaged."""
    path = schema.file(folder)
    return not _url(completed, schema.name) and not (path.exists() and saved_files.is_whole(path))


def _is_empty(schema: Schema, target: sa.Connection) -> bool:
    return not (schema.format_of(target) and target.exec_driver_sql("SELECT 1 FROM credentials").first())


def _fill(schema: Schema, saved_format: str, source: sa.Connection, target: sa.Connection) -> None:
    """Fills an empty database from the backup. It gets the backup's format, even if it has the tables of another."""
    schema.recreate(target, saved_format)
    _replace_rows(schema, source, target)


def _url(folder: Path, role: str) -> str:
    return (ServerSettings if role == "server" else KeyHolderSettings).load(folder).database


def _now() -> str:
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}"


def _check_same_keyholder(completed: Path, files: Mapping[str, bytes], passphrase: str | None, file: Path) -> None:
    """Refuses another key holder's backup. Only the keys can tell, since its database has nothing to try them on."""
    if KEYS in files and files[KEYS] != (completed / KEYS).read_bytes():
        write_new(saved := completed / "saved", files[KEYS])
        theirs, ours = KeyHolderKeys.read(saved, passphrase), KeyHolderKeys.load(completed, passphrase)
        if _identifying_keys(theirs).isdisjoint(_identifying_keys(ours)):
            raise InvalidInputError(
                f"{file} is another deployment's, or from before all keys were replaced; nothing was changed"
            )


def _identifying_keys(keys: KeyHolderKeys) -> set[bytes]:
    return {*keys.own_keys, *keys.peer_keys, *(each.public_keys[0].key_id for each in keys.generations)}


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
def _reading_copy(copy: Path | None, storage_keys: Sequence[Key]) -> Iterator[Transaction | None]:
    """Yields a transaction on the copy, if any. The copy has the newest format only until the `with` statement ends."""
    if copy is None:
        yield None
        return
    with closing(SERVER.open(copy)) as database, database.write() as rows, closing(rows.begin_nested()):
        SERVER.upgrade(rows)
        reencrypt(rows, storage_keys)
        yield Transaction(rows, storage_keys[0])


@contextmanager
def _writing(schema: Schema, folder: Path, completed: Path) -> Iterator[sa.Connection]:
    """Opens the live database to write. A damaged SQLite file, or a log whose file is gone, is first moved aside."""
    path, url = schema.file(folder), _url(completed, schema.name)
    if _is_gone(schema, folder, completed):
        folder.mkdir(mode=0o700, exist_ok=True)
        for each in (path, *(path.with_name(path.name + suffix) for suffix in ("-wal", "-shm"))):
            if each.exists():
                kept = each.rename(folder / f"damaged-{_now()}-{each.name}")
                warnings.warn(f"kept {each.name} as {kept}", stacklevel=3)
    with closing(schema.open(path, url, may_be_empty=True)) as live, live.write() as target:
        if url:  # The transaction is idle during the work on the scratch copies, which grows with the database.
            target.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '10min'")
        yield target


def _snapshot(schema: Schema, source: sa.Connection, file: Path) -> dict[str, bytes]:
    """Copies the database into a file.

    It leaves out, and returns, the generations of keys that replicas pass on, since an older key or an older backup
    would open them.
    """
    with closing(schema.create(file, revision=schema.format_of(source))) as backup, backup.write() as target:
        _replace_rows(schema, source, target, [generations.name])
        if not sa.inspect(target).has_table(generations.name):
            return {}
        rows = source.execute(sa.select(generations)).all()
        for destroyed in (number for number, encrypted in rows if not encrypted):
            target.execute(generations.insert().values(number=destroyed, sealed=b""))
        return {f"{_GENERATION}{number}": encrypted for number, encrypted in rows if encrypted}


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
