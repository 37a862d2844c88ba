"""What a restore must not bring back, whether the server's database still exists or was lost with its folder."""

import json
import shutil
from contextlib import closing

import numpy as np
import pytest

from tests.deployments import FACES, run_cli, store_of, until
from tests.devices import sealed_for
from veilmatch import Client, Embeddings, InvalidInputError, RefusedError, UnavailableError
from veilmatch.client.upkeep import erasures
from veilmatch.client.upkeep.packer import packing
from veilmatch.deployment import backups
from veilmatch.keyholder.tables import KEYHOLDER
from veilmatch.shared import limits
from veilmatch.v1.keyholder_pb2 import KeepErasuresRequest
from veilmatch.v1.maintenance_pb2 import ExportErasuresRequest

pytestmark = pytest.mark.filterwarnings("ignore:.* members are so few", "ignore:the key holder was not asked")
COHORT = np.random.default_rng(1).normal(size=(400, 8))
lost_or_not = pytest.mark.parametrize("lost", [False, True], ids=["live", "lost"])


@pytest.fixture
def saved(tmp_path):
    return tmp_path / "server.backup"


def restore(own, admin, saved, *, lost, ask=True, **options):
    """A lost server loses its whole folder."""
    if lost:
        own.kill("server")
        shutil.rmtree(own.folder / "server")
    done = backups.restore(own.folder / "server", saved, None, own.load_profile if ask else lambda: None, **options)
    if lost:
        own.start("server")
        admin.ping(wait=60)
    return done


def listed(named):
    return {(each["group"], each["subject"]) for each in named}


def kept_by_the_server(own):
    with store_of(own) as store, store.read() as transaction:
        return transaction.erasures.all()


@lost_or_not
def test_no_leaver_and_no_replaced_face_comes_back_and_each_is_named(own, admin, staff, saved, lost):
    staff.enroll_many(Embeddings(FACES[4:7], ["eve", "flo", "gus"]))
    staff.revoke("flo"), staff.enroll("flo", FACES[5]), staff.enroll("gus", FACES[6], replace=True)
    exact = staff.create_group("exact", Embeddings(FACES[:3], ["ann", "bob", "cy"]), cohort=COHORT)
    crew = staff.create_group("crew", subjects=["eve", "flo", "gus"])
    staff.create_group("gone", subjects=["flo"]), staff.create_group("remade", subjects=["flo"])
    exact.update(threshold=0.99)
    backups.back_up(own.folder / "server", saved)
    for change in (
        lambda: staff.forget("ann"),
        lambda: staff.enroll("bob", FACES[11], replace=True, force=True),
        lambda: staff.enroll_many(Embeddings(FACES[12:13], ["cy"]), replace=True, force=True),
        lambda: staff.revoke("di"),
        lambda: (exact.remove("bob"), exact.add("bob", FACES[11])),
        lambda: crew.remove("eve"),
        lambda: staff.delete_group("gone"),
        lambda: staff.create_group("remade", subjects=[], replace=True),
    ):
        change()
        assert erasures.fetch(admin._session) == kept_by_the_server(own)
    done = restore(own, admin, saved, lost=lost)
    assert listed(done.dropped) == {
        *((None, name) for name in ("ann", "bob", "cy", "di")),
        *(("exact", "ann"), ("exact", "bob"), ("crew", "eve"), ("gone", None), ("remade", None)),
    }
    assert [staff.identify(face).subjects for face in FACES[:7]] == [[], [], [], [], ["eve"], ["flo"], ["gus"]]
    assert [bool(exact.verify(face)) for face in FACES[:3]] == [False, False, True]
    assert (crew.members(), staff.groups(), done.lost) == (["flo", "gus"], ["crew", "exact"], lost)


@lost_or_not
def test_each_threshold_is_the_stricter_of_the_backups_and_the_latest(own, admin, staff, saved, lost):
    group = staff.create_group("g", Embeddings(FACES[:3], ["ann", "bob", "cy"]), cohort=COHORT)
    eased = admin.create_collection("eased", dimension=8, threshold=0.9)
    admin.create_collection("remade", dimension=8, threshold=0.7)
    staff.update(threshold=0.5), group.update(threshold=0.5)
    backups.back_up(own.folder / "server", saved)
    for change in (
        lambda: staff.update(threshold=0.999),
        lambda: staff.update(threshold=0.95),
        lambda: group.update(threshold=0.9),
        lambda: eased.update(threshold=0.7),
        lambda: (admin.delete_collection("remade"), admin.create_collection("remade", dimension=8, threshold=0.9)),
    ):
        change()
        assert erasures.fetch(admin._session) == kept_by_the_server(own)
    for_search, done = staff.search_threshold(1_000), restore(own, admin, saved, lost=lost)
    now = admin.collection("staff")
    assert (now.threshold, now.search_threshold(1_000), admin.collection("eased").threshold) == (0.95, for_search, 0.9)
    assert now.group("g").threshold == pytest.approx(0.9)
    assert [(each["collection"], each["group"]) for each in done.stricter] == [("staff", None), ("staff", "g")]
    assert ([each["collection"] for each in done.dropped], admin.collections()) == (["remade"], ["eased", "staff"])


def test_a_share_from_before_the_loss_does_not_open(own, admin, staff, saved):
    backups.back_up(own.folder / "server", saved)
    sample = sealed_for(own, staff.challenge("verify", "ann"), FACES[0])
    assert staff.verify("ann", sample)
    restore(own, admin, saved, lost=True)
    with pytest.raises(RefusedError, match="sealed before a restore"):
        staff.verify("ann", sample)
    assert staff.verify("ann", sealed_for(own, staff.challenge("verify", "ann"), FACES[0]))


def test_the_command_names_by_pseudonym_without_a_profile_and_refuses_a_lost_database(own, staff, saved, tmp_path):
    backups.back_up(own.folder / "server", saved)
    staff.revoke("ann")
    done = json.loads(run_cli("restore", own.folder / "server", saved, "--yes", "--json").stdout)
    assert (done["left_out"], listed(done["dropped"])) == (1, {(None, staff.pseudonym("ann"))})
    refused = run_cli("restore", tmp_path / "new", saved, "--yes")
    assert (refused.returncode, "--profile" in refused.stderr, (tmp_path / "new").exists()) == (2, True, False)
    said = run_cli("restore", tmp_path / "new", saved, "--yes", "--profile", own.profile).stdout
    assert "\n  collection staff, subject ann\n" in said


def test_an_empty_database_is_as_lost_as_a_missing_one(own, staff, saved, tmp_path):
    backups.back_up(own.folder / "server", saved)
    (tmp_path / "server.db").touch()
    with pytest.raises(InvalidInputError, match="--bring-back"):
        backups.restore(tmp_path, saved, None)


def test_whoever_was_brought_back_is_kept_by_a_later_backup(own, admin, staff, saved, tmp_path):
    backups.back_up(own.folder / "server", saved)
    staff.revoke("ann")
    restore(own, admin, saved, lost=True, ask=False, bring_back=True)
    backups.back_up(own.folder / "server", later := tmp_path / "later")
    staff.revoke("bob")
    assert listed(backups.restore(tmp_path / "new", later, None, own.load_profile).dropped) == {(None, "bob")}


@pytest.mark.thorough
def test_a_key_holder_that_was_down_or_lost_catches_up_and_is_not_believed_until_then(own, admin, staff, saved):
    def dropped():
        return listed(backups.restore(saved.with_name("new"), saved, None, own.load_profile).dropped)

    backups.back_up(own.folder / "server", saved)
    backups.back_up(own.folder / "keyholder", its_own := saved.with_name("keyholder.backup"))
    staff.revoke("ann")
    own.kill("keyholder")
    with pytest.warns(UserWarning, match="the key holder has no record of it yet"):
        staff.revoke("bob")
    with pytest.raises(UnavailableError):
        staff.forget("nobody")
    with pytest.raises(InvalidInputError, match=r"cannot reach the key holder.*--bring-back"):
        dropped()
    shutil.rmtree(own.folder / "keyholder")
    backups.restore(own.folder / "keyholder", its_own, None)
    own.start("keyholder")
    admin.ping(wait=60)
    with pytest.raises(InvalidInputError, match="may have gaps"):
        dropped()
    with packing(admin._session):
        assert until(lambda: admin._session.keyholder.call(*listing(admin)).whole)
    assert dropped() == {(None, "ann"), (None, "bob")}


def listing(admin):
    return admin._session.opening.ListErasures, erasures.ListErasuresRequest()


def test_the_key_holder_takes_only_the_servers_pages_in_order_and_can_link_no_two_entries(own, admin, staff):
    session, pseudonym = admin._session, bytes.fromhex(staff.pseudonym("ann"))
    with store_of(own) as store, store.write() as transaction:
        transaction.erasures.record(*[what := ("subject", staff._keys.reference.id, pseudonym, b"")] * 2_500)
        digest, ids = transaction.erasures.digest(what), sorted(transaction.erasures.all())
    page = session.server.call(session.maintenance.ExportErasures, ExportErasuresRequest(after=ids[-2])).encrypted_page
    with pytest.raises(UnavailableError, match="lacks the erasures before these"):
        session.keyholder.call(session.opening.KeepErasures, KeepErasuresRequest(encrypted_page=page))
    with pytest.raises(RefusedError, match="not from this deployment's server"):
        session.keyholder.call(session.opening.KeepErasures, KeepErasuresRequest(encrypted_page=page[:-1]))
    staff.compact()
    copied = erasures.fetch(session)
    assert len(set(copied.values())) >= len(ids) > 2 * limits.PAGE_SIZE
    assert not any(pseudonym in each or digest in each for each in copied.values())


def test_the_size_of_an_entry_does_not_say_who_left_how(own, admin, staff, tmp_path):
    before = kept_by_the_server(own)
    admin.issue_credential("x" * 64, tmp_path / "desk", rights=["enroll"], collections=["staff"])
    with Client.from_profile(tmp_path / "desk") as desk:
        desk.collection("staff").revoke("ann")
    staff.forget("bob"), staff.enroll("cy", FACES[2], replace=True), admin.revoke_credential("x" * 64)
    sizes = [len(entry) for id_, entry in kept_by_the_server(own).items() if id_ not in before]
    assert sizes == sizes[:1] * 4


def test_an_entry_that_the_key_holder_has_altered_is_refused(own, staff, saved, tmp_path):
    backups.back_up(own.folder / "server", saved)
    staff.revoke("ann")
    newest = "WHERE id = (SELECT max(id) FROM erasures)"
    with closing(KEYHOLDER.open(own.folder / "keyholder/keyholder.db")) as database:
        with database.write() as connection:
            connection.exec_driver_sql(f"INSERT INTO erasures SELECT ?, sealed FROM erasures {newest}", (b"\xff" * 16,))
        with pytest.raises(InvalidInputError, match="was altered"):
            backups.restore(tmp_path / "new", saved, None, own.load_profile)
        with database.write() as connection:
            connection.exec_driver_sql(f"DELETE FROM erasures {newest}")


def test_a_lost_database_gets_back_no_credential_that_was_revoked_and_no_leaver_is_imported(
    own, admin, staff, saved, tmp_path
):
    for door in ("kept", "stolen"):
        admin.issue_credential(door, tmp_path / door, rights=["enroll"], collections=["staff"])
    backups.back_up(own.folder / "server", saved)
    staff.revoke("bob"), admin.revoke_credential("stolen")
    admin.issue_credential("stolen", tmp_path / "again", rights=["enroll"], collections=["staff"])
    assert restore(own, admin, saved, lost=True).revoked == ["stolen"]
    with Client.from_profile(tmp_path / "kept") as kept, Client.from_profile(tmp_path / "stolen") as thief:
        assert kept.collections() == ["staff"]
        with pytest.raises(RefusedError, match="revoked"):
            thief.collections()
    with pytest.warns(UserWarning, match="passed over 'bob'"):
        assert staff.enroll_many(Embeddings(FACES[1:2], ["bob"])) == {}
