"""A new storage key: every row moves to it, nothing is lost, and the old key opens nothing."""

from contextlib import closing

import numpy as np
import pytest

from tests.deployments import FACES
from veilmatch import Embeddings, InvalidInputError, UnavailableError
from veilmatch.deployment import backups
from veilmatch.server.folder import ServerKeys
from veilmatch.server.storage import tables
from veilmatch.server.storage.reencrypting import ENCRYPTED_ROWS, reencrypt
from veilmatch.server.storage.store import Store
from veilmatch.shared.keys import Key

pytestmark = pytest.mark.filterwarnings("ignore:.* members are so few", "ignore:.* extrapolated")
PEOPLE, COHORT = Embeddings(FACES[:3], ["ann", "bob", "cy"]), np.random.default_rng(1).normal(size=(400, 8))


@pytest.fixture(scope="module", params=["sqlite", pytest.param("postgres", marks=pytest.mark.thorough)])
def database(request):
    return request.getfixturevalue("new_postgres")() if request.param == "postgres" else ""


def replace_storage_key(own):
    """Returns the old key. The server's other keys stay, so that no profile has to be told."""
    keys = ServerKeys.load(own.folder / "server")
    earlier = (keys.storage_key, *keys.earlier_storage_keys)
    keys.changed(storage_key=Key.generate().secret, earlier_storage_keys=earlier).replace(own.folder / "server", None)
    own.restart("server")
    return Key(keys.storage_key)


def encrypted_rows(own):
    return [{bytes(each) for (each,) in own.sql(f"SELECT sealed FROM {table.name}")} for table, _, _ in ENCRYPTED_ROWS]


def test_every_sealed_column_is_listed():
    sealed = {each.name for each in vars(tables).values() if "sealed" in getattr(each, "c", ())}
    assert sealed == {table.name for table, _, _ in ENCRYPTED_ROWS}


def test_every_kind_of_row_moves_and_an_earlier_backup_still_restores_without_its_leavers(own, admin, staff, tmp_path):
    (hashed := admin.create_collection("hashed", scheme="biohash", dimension=8, threshold=0.9)).enroll_many(PEOPLE)
    groups = [
        staff.create_group("exact", PEOPLE, cohort=COHORT),
        staff.create_group("clear", PEOPLE, cohort=COHORT, method="dense", false_positive_rate=0.2),
        staff.create_group("crew", subjects=["ann"]),
    ]

    def decisions():
        admin.ping(wait=60)
        asked = [lambda face, each=each: each.verify("ann", face) for each in (staff, hashed)]
        return [bool(ask(face)) for ask in (*asked, *(each.verify for each in groups)) for face in FACES[[0, 1, 9]]]

    before, rows = decisions(), encrypted_rows(own)
    backups.back_up(own.folder / "server", tmp_path / "saved")
    staff.revoke("di"), staff.update(threshold=0.995)
    old = replace_storage_key(own)
    assert (decisions(), before[:6]) == (before, [True, False, False] * 2)
    assert all(now and now.isdisjoint(earlier) for now, earlier in zip(encrypted_rows(own), rows, strict=True))
    with closing(tables.SERVER.open(own.folder / "server/server.db", own.database)) as live:
        with pytest.raises(UnavailableError, match="earlier storage key"), Store(live, old).write():
            pass
        with pytest.raises(InvalidInputError, match="does not open"), live.write() as connection:
            reencrypt(connection, [old])
    if not own.database:
        content = b"".join(each.read_bytes() for each in (own.folder / "server").glob("server.db*"))
        assert not any(row[-32:] in content for table in rows for row in table)
    done = backups.restore(own.folder / "server", tmp_path / "saved", None, own.load_profile)
    assert ([each["subject"] for each in done.dropped], admin.collection("staff").threshold) == (["di"], 0.995)
    assert decisions() == before
