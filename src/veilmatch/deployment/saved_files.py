"""The files of a role's folder, as one entry of its backup, under the backup's passphrase."""

import os
import sqlite3
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path

import tomlkit
from pydantic import TypeAdapter, ValidationError

from veilmatch.keyholder.folder import KeyHolderSettings
from veilmatch.server.folder import ServerSettings
from veilmatch.service import tls
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.folders import KEYS, MODEL_CONFIG, read_file, write_new
from veilmatch.shared.locked_files import Locked

VARIABLE = "VEILMATCH_BACKUP_PASSPHRASE"
Ask = Callable[[], str]
"""Asks for a backup's passphrase, if the environment has none."""
_FILES = TypeAdapter(dict[str, bytes], config={**MODEL_CONFIG, "extra": None})
_PLAIN_TABLE = "folder_files"
"""Release 0.2 saved the files in this table, unencrypted."""
_TABLE = "locked_files_format"
"""Release 0.1 cannot restore a backup with an unknown table, unless the table's name ends in `_format`."""
_SERVICE_FILES = (KEYS, tls.KEY, tls.CERTIFICATE, tls.NEXT_KEY, tls.NEXT_CERTIFICATE)
_NAMES = {
    "server": ("server.toml", *_SERVICE_FILES),
    "keyholder": ("keyholder.toml", *_SERVICE_FILES),
    "client": ("client.toml", KEYS, "decision-keys.json", "jwks.json", "server.crt", "keyholder.crt"),
}


def new_passphrase(ask: Ask) -> str:
    if not (passphrase := os.environ.get(VARIABLE) or ask()):
        raise InvalidInputError(
            f"a backup that holds keys needs a passphrase; set {VARIABLE}, and keep it apart from the backup. A "
            "service's database alone can be saved with --without-keys"
        )
    return passphrase


def save(folder: Path, role: str, backup: Path, passphrase: str, more: Mapping[str, bytes]) -> None:
    """Adds the folder's files to the backup.

    A certificate or key that the settings name elsewhere is saved as the folder's own, and the saved settings say so.
    """
    files = _present(folder, role) | dict(more)
    if role != "client":
        settings = (ServerSettings if role == "server" else KeyHolderSettings).load(folder)
        document = tomlkit.parse(files[f"{role}.toml"].decode("utf-8-sig"))
        for setting, name in (("certificate", tls.CERTIFICATE), ("private_key", tls.KEY)):
            files[name], document[setting] = read_file(folder / getattr(settings, setting), role, bytes), name
        files[f"{role}.toml"] = document.as_string().encode()
    if not backup.exists():
        write_new(backup, b"")
    with closing(sqlite3.connect(backup)) as connection, connection:
        connection.execute(f"CREATE TABLE {_TABLE} (content TEXT NOT NULL)")
        locked = Locked.of(_FILES.dump_json(files), passphrase)
        connection.execute(f"INSERT INTO {_TABLE} VALUES (?)", [locked.model_dump_json()])


def load(backup: Path, ask: Ask) -> dict[str, bytes]:
    """Returns the saved files, of which a backup of the database alone has none. A damaged backup is refused."""
    backup.open("rb").close()
    if not is_whole(backup, at_rest=True):
        raise InvalidInputError(f"{backup} is damaged, or is not a database; nothing was changed")
    with closing(_reading(backup)) as connection:
        if has_table(backup, _PLAIN_TABLE):
            return dict(connection.execute(f"SELECT name, content FROM {_PLAIN_TABLE}"))
        if not has_table(backup, _TABLE):
            return {}
        (locked,) = connection.execute(f"SELECT content FROM {_TABLE}").fetchone() or [""]
    if not (passphrase := os.environ.get(VARIABLE) or ask()):
        raise InvalidInputError(f"{backup} is encrypted; give its passphrase in {VARIABLE}")
    try:
        return _FILES.validate_json(Locked.model_validate_json(locked).open(passphrase))
    except (InvalidInputError, ValidationError):
        raise InvalidInputError(f"the passphrase of {backup} is wrong, or it is damaged; nothing was changed") from None


def complete(folder: Path, saved: Mapping[str, bytes], scratch: Path, backup: Path) -> tuple[str, dict[str, bytes]]:
    """Writes into `scratch` the folder as it will be. Returns its role, and the saved files that it lacks."""
    roles = [role for role in _NAMES if f"{role}.toml" in saved]
    present = [role for role in _NAMES if (folder / f"{role}.toml").exists()]
    if not (present or roles):
        raise InvalidInputError(f"{backup} has no keys or settings, so first put the role's files back into {folder}")
    if (role := (present or roles)[0]) not in (roles or [role]):
        raise InvalidInputError(f"{backup} is a {roles[0]}'s, and not a veilmatch {role}'s; nothing was changed")
    own = _present(folder, role)
    names = [name for name in _NAMES[role] if KEYS not in own or name not in (tls.NEXT_KEY, tls.NEXT_CERTIFICATE)]
    missing = {name: saved[name] for name in names if name in saved and name not in own}
    for name, content in (own | missing).items():
        write_new(scratch / name, content)
    return role, missing


def is_whole(database: Path, *, at_rest: bool = False) -> bool:
    try:
        with closing(_reading(database) if at_rest else sqlite3.connect(database)) as connection:
            return bool(connection.execute("PRAGMA quick_check(1)").fetchone() == ("ok",))
    except sqlite3.OperationalError as error:
        raise InvalidInputError(f"cannot read {database}: {error}") from None
    except sqlite3.DatabaseError:
        return False


def has_table(backup: Path, name: str) -> bool:
    with closing(_reading(backup)) as connection:
        return bool(connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [name]).fetchone())


def _reading(backup: Path) -> sqlite3.Connection:
    """Opens a backup as immutable, since it may lie in a folder that cannot be written to."""
    return sqlite3.connect(f"{backup.resolve().as_uri()}?immutable=1", uri=True)


def _present(folder: Path, role: str) -> dict[str, bytes]:
    return {name: read_file(folder / name, role, bytes) for name in _NAMES[role] if (folder / name).exists()}
