import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from tests.deployments import FACES, Running, edit, run_cli
from veilmatch import Client, Embeddings, InvalidInputError
from veilmatch.deployment import backups
from veilmatch.keyholder.folder import KeyHolderKeys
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
            later = {"erasures", "folder_files"} | {
                name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
            } - FIRST_TABLES
            database.executescript("".join(f"DROP TABLE {name};" for name in later))
            database.executescript(
                "DROP INDEX ix_members_member; ALTER TABLE blocks DROP COLUMN version; "
                "ALTER TABLE members DROP COLUMN apart_in; UPDATE server_format SET version_num = 'server_1'"
            )
    before = staff.subjects()
    done = backups.restore(server, tmp_path / "monday.db", None)
    assert (done.kept_out, list(staff.subjects()), staff.groups()) == (5, ["bob", "cy"], ["exact"])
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
        backups.restore(folder, tmp_path / "bare.db", None)
    assert [path.read_bytes()[:4] for path in folder.glob("damaged-*server.db")] == [b"junk"]
    with pytest.raises(InvalidInputError, match="has no keys or settings"):
        backups.restore(tmp_path / "far/new", tmp_path / "bare.db", None)
    backups.restore(new := tmp_path / "far/new", tmp_path / "all.db", None)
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
