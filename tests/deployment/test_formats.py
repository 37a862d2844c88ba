"""Only a service that starts may change the format of its database."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.deployments import run_cli
from tests.promises.freeze import PASSPHRASE
from tests.promises.test_stored import ARCHIVES, Thawed
from veilmatch import InvalidInputError
from veilmatch.deployment import backups
from veilmatch.keyholder.tables import KEYHOLDER
from veilmatch.server.storage.tables import SERVER
from veilmatch.service.database import Schema

pytestmark = pytest.mark.filterwarnings("ignore:the key holder was not asked")
each_role = pytest.mark.parametrize("schema", [SERVER, KEYHOLDER], ids=lambda schema: schema.name)
LATER_FORMAT = """
import sqlalchemy as sa
from alembic import op

revision, down_revision = "later", "{head}"

def upgrade():
    op.add_column("blocks", sa.Column("later", sa.Integer, nullable=False, server_default="1"))
    op.create_table("later", sa.Column("id", sa.Integer, primary_key=True))
    op.drop_table("requests")
"""


@pytest.fixture
def old(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "promises/deployment-0.1.0.tar.xz", tmp_path)
    return tmp_path


def sql(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA foreign_keys = ON")
        return database.execute(statement).fetchall()


def contents(path):
    """Returns the rows of every table, the one that names the format among them."""
    names = sql(path, "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE '%_files%'")
    return {name: set(sql(path, f"SELECT * FROM {name}")) for (name,) in names}


def layout(path):
    return set(sql(path, "SELECT m.name, c.name FROM sqlite_master m LEFT JOIN pragma_table_info(m.name) c"))


@each_role
def test_a_backup_has_the_format_of_its_database_and_leaves_it_untouched(old, schema):
    live = schema.file(old / schema.name)
    before = live.read_bytes()
    backups.back_up(live.parent, old / "new.backup")
    assert live.read_bytes() == before
    assert contents(old / "new.backup") == contents(live)
    assert contents(live)[f"{schema.name}_format"] == {(f"{schema.name}_1",)}


@each_role
def test_a_backup_of_the_first_format_has_its_files_where_release_0_1_does_not_look(old, schema):
    """That release copies every table whose name does not end in `_format`."""
    copied = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB '*_format' ORDER BY name"
    backups.back_up(old / schema.name, old / "new.backup")
    assert sql(old / "new.backup", copied) == sql(schema.file(old / schema.name), copied)
    assert "keys.json" in backups.restore(old / "new", old / "new.backup", PASSPHRASE, bring_back=True).files


@each_role
@pytest.mark.parametrize("state", ["gone", "no tables", "no rows"])
def test_a_lost_database_gets_the_format_of_its_backup(old, schema, state):
    live = schema.file(old / schema.name)
    saved = live.rename(old / "saved.db")
    if state == "no tables":
        live.touch()
    elif state == "no rows":
        schema.create(live).close()
    assert backups.restore(live.parent, saved, PASSPHRASE, bring_back=True).lost
    assert (contents(live), layout(live)) == (contents(saved), layout(saved))


@pytest.mark.parametrize("release", ["this", "later"])
def test_a_restore_keeps_the_live_format_and_keeps_out_who_left(old, release, monkeypatch):
    if release == "later":
        migrations = shutil.copytree(SERVER.migrations, old / "migrations")
        (migrations / "later.py").write_text(LATER_FORMAT.format(head=SERVER.formats[-1]))
        monkeypatch.setattr(backups, "SERVER", Schema("server", migrations))
    live, saved = old / "server/server.db", contents(old / "backup.db")
    ((rowid, *left),) = sql(live, "SELECT rowid, collection_id, pseudonym FROM templates LIMIT 1")
    sql(live, f"DELETE FROM subjects WHERE pseudonym = (SELECT pseudonym FROM templates WHERE rowid = {rowid})")
    sql(live, "DELETE FROM collections WHERE name = 'he'")
    sql(live, "UPDATE credentials SET revoked = 1 WHERE name = 'door'")
    before, columns = contents(live), layout(live)
    done = backups.restore(old / "server", old / "backup.db", PASSPHRASE)
    expected = saved | {"credentials": before["credentials"]} | ({"requests": set()} if release == "later" else {})
    for name in ("subjects", "templates"):
        expected[name] = {row for row in saved[name] if list(row[:2]) != left}
    assert (len(done.dropped), contents(live), layout(live)) == (1, expected, columns)
    assert (contents(done.copy), layout(done.copy)) == (before, columns)


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_a_restored_database_of_each_release_can_still_be_upgraded(archive, tmp_path):
    """A migration meets again the rows that it added to a scratch copy, if the older format has their table."""
    shutil.unpack_archive(archive, tmp_path)
    live = tmp_path / "server/server.db"
    before = contents(live)["server_format"]
    backups.restore(live.parent, tmp_path / "backup.db", PASSPHRASE)
    assert contents(live)["server_format"] == before
    SERVER.open_and_upgrade(live).close()


def test_a_restore_that_fails_midway_changes_nothing(old, monkeypatch):
    def copy(source, target, table, original=backups._copy):
        if table.name == "templates" and target.engine.url.database == str(live):
            raise OSError("the disk is full")
        original(source, target, table)

    live = old / "server/server.db"
    before = contents(live)
    monkeypatch.setattr(backups, "_copy", copy)
    with pytest.raises(OSError, match="full"):
        backups.restore(live.parent, old / "backup.db", PASSPHRASE)
    assert contents(live) == before


def test_a_backup_of_a_newer_format_is_refused_until_the_service_has_started(old):
    live = old / "server/server.db"
    before = contents(live)
    SERVER.open_and_upgrade(old / "backup.db").close()
    with pytest.raises(InvalidInputError, match=r"newer than the database's 'server_1'; start the service once first"):
        backups.restore(live.parent, old / "backup.db", PASSPHRASE)
    assert (contents(live), list(live.parent.glob("before-restore-*"))) == (before, [])
    with Thawed(old):
        for schema in (SERVER, KEYHOLDER):
            assert contents(schema.file(old / schema.name))[f"{schema.name}_format"] == {(schema.formats[-1],)}
    assert backups.restore(live.parent, old / "backup.db", PASSPHRASE).dropped == []


def test_a_key_holder_gets_its_files_from_a_newer_backup_and_keeps_its_database(old):
    live = old / "keyholder/keyholder.db"
    before = contents(live)
    backups.back_up(live.parent, old / "new.backup")
    KEYHOLDER.open_and_upgrade(old / "new.backup").close()
    (old / "keyholder/keys.json").unlink()
    assert backups.restore(live.parent, old / "new.backup", None).files == ["keys.json"]
    assert contents(live) == before


def test_reinstating_keeps_the_format(old):
    live = old / "keyholder/keyholder.db"
    before = contents(live)
    assert run_cli("access", "reinstate", live.parent, "door").returncode == 0
    assert contents(live) == before
