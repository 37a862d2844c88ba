import base64
import json
import os
import pty
import shutil
import sqlite3
import subprocess
import sys
import termios
from contextlib import closing

import numpy as np
import pytest
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from tests.deployments import BACKUP_PASSPHRASE, FACES, Running, edit, run_cli, until
from veilmatch import Client, Embeddings, InvalidInputError
from veilmatch.deployment import backups, renewal, saved_files
from veilmatch.keyholder.folder import KeyHolderKeys
from veilmatch.keyholder.tables import KEYHOLDER, generations
from veilmatch.server.folder import ServerSettings
from veilmatch.service import tls

pytestmark = pytest.mark.filterwarnings("ignore:.* members are so few", "ignore:the key holder was not asked")
COHORT = np.random.default_rng(1).normal(size=(400, 8))


@pytest.mark.parametrize("release", ["0.1", "this"])
def test_nobody_who_left_comes_back_and_the_copy_undoes_the_restore(own, staff, tmp_path, release):
    people, server = Embeddings(FACES[:3], ["ann", "bob", "cy"]), own.folder / "server"
    for method in ("exact", "two-sided"):
        staff.create_group(method, people, cohort=COHORT, method=method, false_positive_rate=0.01)
    backups.back_up(server, tmp_path / "monday.db")
    staff.revoke("di")
    staff.forget("ann")
    staff.group("exact").remove("bob")
    staff.create_group(
        "two-sided",
        Embeddings(FACES[1:3], ["bob", "cy"]),
        cohort=COHORT,
        method="two-sided",
        false_positive_rate=0.05,
        replace=True,
    )
    staff.enroll("di", FACES[8])
    staff.enroll("eve", FACES[9])
    if release == "0.1":  # It kept no record of erasures.
        staff.revoke("di")
        for path in (tmp_path / "monday.db", server / "server.db"):
            with closing(sqlite3.connect(path)) as database, database:
                database.execute("DELETE FROM erasures")
        with closing(sqlite3.connect(tmp_path / "monday.db")) as database:
            later = {
                name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
            } - FIRST_TABLES
            database.executescript("".join(f"DROP TABLE {name};" for name in later))
            database.executescript(
                "DROP INDEX ix_subjects_until; DROP INDEX ix_subjects_likeness; DROP INDEX ix_members_subject; "
                "ALTER TABLE subjects DROP COLUMN until; ALTER TABLE subjects DROP COLUMN details; "
                "ALTER TABLE subjects DROP COLUMN likeness; ALTER TABLE members DROP COLUMN subject; "
                "ALTER TABLE credentials DROP COLUMN groups; ALTER TABLE credentials DROP COLUMN api_key; "
                "DROP INDEX ix_members_member; ALTER TABLE blocks DROP COLUMN version; "
                "ALTER TABLE credentials DROP COLUMN until; ALTER TABLE credentials DROP COLUMN carries_keys; "
                "ALTER TABLE members DROP COLUMN apart_in; UPDATE server_format SET version_num = 'server_1'"
            )
    before = staff.subjects()
    done = backups.restore(server, tmp_path / "monday.db", None)
    assert (len(done.dropped), list(staff.subjects()), staff.groups()) == (5, ["bob", "cy"], ["exact"])
    assert [bool(staff.group("exact").verify(face)) for face in FACES[:3]] == [False, False, True]
    assert [staff.identify(face).subjects for face in FACES[:4]] == [[], ["bob"], ["cy"], []]
    backups.restore(server, done.copy, None)
    assert (staff.subjects(), staff.groups()) == (before, ["exact", "two-sided"])
    backups.restore(server, tmp_path / "monday.db", None, bring_back=True)
    assert staff.verify("ann", FACES[0])


FIRST_TABLES = {
    *("server_format", "credentials", "requests", "encryption_keys", "collections", "subjects", "templates"),
    *("blocks", "block_parts", "places", "groups", "group_blocks", "members"),
}


@pytest.mark.thorough
def test_a_backup_whose_key_is_destroyed_is_refused_and_an_old_one_takes_no_key_away(own, admin, staff, tmp_path):
    def restore(*options):
        return run_cli("restore", own.folder / "server", tmp_path / "server.db", "--yes", *options)

    for role in ("server", "keyholder"):
        backups.back_up(own.folder / role, tmp_path / f"{role}.db")
    admin.rotate_keys()
    with pytest.raises(InvalidInputError, match="may have been destroyed"):
        backups.restore(own.folder / "server", tmp_path / "server.db", None)
    assert restore("--profile", own.profile).returncode == 0
    generation = admin.rotate_keys()
    admin.destroy_old_keys()
    refused = restore("--profile", own.profile)
    assert (refused.returncode, "has been destroyed" in refused.stderr) == (2, True)
    assert backups.restore(own.folder / "keyholder", tmp_path / "keyholder.db", None).files == []
    assert [each.number for each in KeyHolderKeys.load(own.folder / "keyholder").generations] == [generation]
    assert staff.verify("ann", FACES[0])


def test_a_damaged_database_is_moved_aside_and_a_certificate_from_elsewhere_is_saved(tmp_path):
    folder = Running(tmp_path).folder / "server"
    for kind in ("crt", "key"):
        shutil.move(folder / f"tls.{kind}", tmp_path / f"own.{kind}")
    edit(folder / "server.toml", '"tls.', '"../own.')
    backups.back_up(folder, tmp_path / "all.db")
    backups.back_up(folder, tmp_path / "bare.db", with_files=False)
    assert b"sealing_key" not in (tmp_path / "bare.db").read_bytes()
    (folder / "server.db").write_bytes(b"junk" * 999)
    with pytest.warns(UserWarning, match="kept server.db as"):
        backups.restore(folder, tmp_path / "bare.db", None, bring_back=True)
    assert [path.read_bytes()[:4] for path in folder.glob("damaged-*server.db")] == [b"junk"]
    with pytest.raises(InvalidInputError, match="has no keys or settings"):
        backups.restore(tmp_path / "far/new", tmp_path / "bare.db", None)
    backups.restore(new := tmp_path / "far/new", tmp_path / "all.db", None, bring_back=True)
    assert tls.Identity.load(new, ServerSettings.load(new), None).chain == (tmp_path / "own.crt").read_bytes()
    assert [path.name for path in (tmp_path / "all.db", new, *new.iterdir()) if path.stat().st_mode & 0o077] == []


def test_another_key_holders_backup_is_refused(own, deployment, tmp_path):
    backups.back_up(deployment.folder / "keyholder", tmp_path / "other.db")
    with pytest.raises(InvalidInputError, match="another deployment"):
        backups.restore(own.folder / "keyholder", tmp_path / "other.db", None)
    with Client.from_profile(own.profile) as client:
        client.ping()


def test_a_wrong_or_damaged_backup_changes_nothing(own, staff, deployment, tmp_path):
    for folder, name in (
        (deployment.folder / "server", "other"),
        (own.folder / "keyholder", "ledger"),
        (own.folder / "server", "own"),
    ):
        backups.back_up(folder, tmp_path / name)
    content = (tmp_path / "own").read_bytes()
    (tmp_path / "cut").write_bytes(content[: len(content) // 2])
    (tmp_path / "text").write_text("not a database" * 99)
    for name, cause in (
        ("other", "another deployment"),
        ("ledger", "not a veilmatch server's"),
        ("cut", "malformed|damaged"),
        ("text", "not a database"),
    ):
        with pytest.raises(InvalidInputError, match=cause) as refusal:
            backups.restore(own.folder / "server", tmp_path / name, None)
        assert str(tmp_path / name) in str(refusal.value)
    with pytest.raises(InvalidInputError, match="never overwritten"):
        backups.back_up(own.folder / "server", tmp_path / "own")
    assert len(staff.subjects()) == 4


def secrets_of(folder):
    """Yields every value of the folder's keys that is long enough to be a secret, public ones too, and its TLS keys."""

    def strings(value):
        if isinstance(value, dict | list):
            for each in value.values() if isinstance(value, dict) else value:
                yield from strings(each)
        elif isinstance(value, str) and len(value) >= 32:
            yield base64.urlsafe_b64decode(value + "==")

    keys = json.loads((folder / "keys.json").read_text())
    for generation in keys.get("generations", ()):
        del generation["public_keys"]
    for secret in strings(keys):
        yield secret[-96:]
    for path in folder.glob("*.key"):
        yield path.read_bytes().splitlines()[2]
        yield load_pem_private_key(path.read_bytes(), None).private_numbers().private_value.to_bytes(32)


def spellings(secret, depth=2):
    """Raw, in hex, and in both kinds of base64 at every alignment; and each of those encoded once more."""
    found = [secret.hex().encode(), secret.hex().upper().encode()]
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        found += [encode(secret[skip:])[:-4] for skip in range(3)]
    return [secret, *(each for one in found for each in (spellings(one, 1) if depth == 2 else [one]))]


def test_no_secret_of_any_folder_is_in_a_backups_bytes(tmp_path, monkeypatch):
    folder, password, passed_on = Running(tmp_path).folder, b"the-password-of-the-database", os.urandom(64)
    renewal.renew(folder / "server", None, certificate=True, signing_key=True, hosts=[])
    with closing(KEYHOLDER.open(folder / "keyholder/keyholder.db")) as database, database.write() as connection:
        connection.execute(generations.insert(), [{"number": 1, "sealed": b""}, {"number": 2, "sealed": passed_on}])
    roles = ("server", "keyholder", "client")
    for role in roles[:2]:
        edit(folder / role / f"{role}.toml", 'database = ""', f'database = "postgresql://u:{password.decode()}@/db"')
        monkeypatch.setenv(f"VEILMATCH_{role.upper()}_DATABASE", "")
        backups.back_up(folder / role, tmp_path / f"{role}-bare.backup", with_files=False)
    for role in roles:
        backups.back_up(folder / role, tmp_path / f"{role}.backup")
    secrets = {password, passed_on, BACKUP_PASSPHRASE.encode()}.union(*(secrets_of(folder / role) for role in roles))

    def found_in(paths):
        content = b"".join(path.read_bytes() for path in paths)
        return {secret for secret in secrets if any(each in content for each in spellings(secret))}

    assert len(found_in([*folder.glob("*/keys.json"), *folder.glob("*/*.toml"), *folder.glob("*/*.key")])) >= 15
    assert found_in(tmp_path.glob("*.backup")) == set()
    assert saved_files.load(tmp_path / "server.backup", str)["keys.json"] == (folder / "server/keys.json").read_bytes()
    backups.restore(tmp_path / "new", tmp_path / "keyholder.backup", None)
    with closing(sqlite3.connect(tmp_path / "new/keyholder.db")) as database:
        assert set(database.execute("SELECT * FROM generations")) == {(1, b""), (2, passed_on)}


def test_keys_are_neither_saved_nor_restored_without_the_passphrase(tmp_path, monkeypatch):
    folder = Running(tmp_path).folder
    backups.back_up(folder / "client", saved := tmp_path / "client.backup")
    monkeypatch.setenv("VEILMATCH_BACKUP_PASSPHRASE", "another")
    with pytest.raises(InvalidInputError, match=r"passphrase of .* is wrong"):
        backups.restore(tmp_path / "new", saved, None)
    monkeypatch.setenv("VEILMATCH_BACKUP_PASSPHRASE", "")
    with pytest.raises(InvalidInputError, match="give its passphrase in VEILMATCH_BACKUP_PASSPHRASE"):
        backups.restore(tmp_path / "new", saved, None)
    for role in ("server", "keyholder", "client"):
        with pytest.raises(InvalidInputError, match="set VEILMATCH_BACKUP_PASSPHRASE"):
            backups.back_up(folder / role, tmp_path / "new")
    assert not (tmp_path / "new").exists()
    backups.back_up(folder / "server", tmp_path / "bare", with_files=False)


def test_a_terminal_is_asked_for_the_passphrase(tmp_path):
    folder, (keyboard, terminal) = Running(tmp_path).folder, pty.openpty()
    with subprocess.Popen(
        [sys.executable, "-m", "veilmatch", "backup", folder / "client", tmp_path / "saved"],
        stdin=terminal,
        stderr=subprocess.PIPE,
        env=os.environ | {"VEILMATCH_BACKUP_PASSPHRASE": ""},
        start_new_session=True,
    ) as process:
        for prompt in (b"saved:", b"confirmation:"):
            said = b""
            while prompt not in said:
                said += (more := os.read(process.stderr.fileno(), 999))
                assert more, said
            assert until(lambda: not termios.tcgetattr(terminal)[3] & termios.ECHO)
            os.write(keyboard, f"{BACKUP_PASSPHRASE}\n".encode())
        process.communicate()
    os.close(keyboard), os.close(terminal)
    assert "keys.json" in backups.restore(tmp_path / "new", tmp_path / "saved", None).files
