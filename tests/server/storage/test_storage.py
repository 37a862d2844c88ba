import sqlite3
from contextlib import closing

import numpy as np
import pytest

from tests.deployments import Raw, store_of
from veilmatch import InvalidInputError, ServiceError, UnavailableError
from veilmatch.keyholder.tables import KEYHOLDER
from veilmatch.server.storage.tables import SERVER
from veilmatch.service import engines

FACE = np.arange(1.0, 33)


@pytest.fixture
def raw(client, name):
    return Raw(client.create_collection(name, scheme="he", dimension=32, threshold=0.5))


@pytest.mark.parametrize(
    "theft",
    [
        "UPDATE places SET pseudonym = :ann WHERE pseudonym = :eve",
        "UPDATE block_parts SET sealed = (SELECT sealed FROM block_parts JOIN places USING (block_id) "
        "WHERE pseudonym = :eve) WHERE block_id IN (SELECT block_id FROM places WHERE pseudonym = :ann)",
    ],
)
def test_a_stored_template_is_no_probe_and_opens_in_its_own_row_only(raw, deployment, theft):
    raw.collection.enroll("ann", FACE)
    with store_of(deployment) as store, store.read() as transaction:
        blocks = transaction.blocks(raw.reference.id)
        template = blocks.part(blocks.summaries()[0].id, raw.protector.protection().keys[0], 0)
    raw.collection.enroll("eve", -FACE)
    with closing(sqlite3.connect(deployment.folder / "server/server.db")) as database, database:
        query = "SELECT sealed FROM block_parts JOIN places USING (block_id) WHERE pseudonym = ?"
        (sealed,) = database.execute(query, [raw.pseudonym("ann")]).fetchone()
        database.execute(theft, {name: raw.pseudonym(name) for name in ("ann", "eve")})
    assert template.coefficients[1000:1032] not in sealed
    with pytest.raises(ServiceError, match="does not open"):
        raw.collection.verify("ann", -FACE)


def test_deleting_a_collection_leaves_none_of_its_rows(raw, client, deployment):
    raw.collection.enroll("ann", FACE)
    client.delete_collection(raw.collection.name)
    with closing(sqlite3.connect(deployment.folder / "server/server.db")) as database:
        for table in ("subjects", "blocks", "places"):
            assert not database.execute(f"SELECT 1 FROM {table} WHERE collection_id = ?", [raw.reference.id]).fetchall()
        assert not database.execute(
            "SELECT 1 FROM block_parts WHERE block_id NOT IN (SELECT id FROM blocks)"
        ).fetchall()


def test_a_newer_format_is_refused_and_left_alone(tmp_path):
    SERVER.create(tmp_path / "server.db").close()
    with closing(sqlite3.connect(tmp_path / "server.db")) as database, database:
        assert database.execute("SELECT * FROM server_format").fetchall() == [("server_6",)]
        database.execute("UPDATE server_format SET version_num = 'server_99'")
    with pytest.raises(InvalidInputError, match=r"server_99.*upgrade"):
        SERVER.open(tmp_path / "server.db")


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "there is no"), (b"", "is empty"), (b"junk" * 99, "not a database")]
)
def test_a_lost_database_is_not_silently_made_anew(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "keyholder.db").write_bytes(content)
    with pytest.raises(InvalidInputError, match=cause):
        KEYHOLDER.open(tmp_path / "keyholder.db")


@pytest.mark.parametrize("act", ["scrub", "write"])
def test_nothing_writes_to_sqlite_or_empties_its_log_beside_another_process(tmp_path, monkeypatch, act):
    """Two objects stand for two processes: they share no lock in memory."""
    monkeypatch.setattr(engines, "WAIT_SECONDS", 0.1)
    one, other = SERVER.create(tmp_path / "server.db"), SERVER.open(tmp_path / "server.db")
    with one._write_lock(), pytest.raises(UnavailableError, match="busy with other writes"):
        other.scrub() if act == "scrub" else other.write().__enter__()
    other.scrub()
