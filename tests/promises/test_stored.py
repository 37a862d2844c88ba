"""What each release stored must open, whole, and give the answers that it gave."""

import json
import shutil
import sqlite3
import time
from contextlib import closing, nullcontext
from functools import partial
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from tests.deployments import Carrier, run_cli
from tests.devices import Device, sealed_for
from tests.promises.freeze import NONCE, PASSPHRASE
from tests.promises.released import Moved
from veilmatch import Client, Embeddings, InvalidDecisionError, NotFoundError, RefusedError, RelyingParty
from veilmatch.deployment import backups, renewal
from veilmatch.gateway.serving import run_gateway
from veilmatch.shared import schemes


class Thawed(Moved):
    def __init__(self, folder):
        super().__init__(folder)
        self.queries = json.loads((folder / "queries.json").read_text())
        self.before_0_3 = not (folder / "lab-door").exists()

    def start(self, *roles):
        super().start(*roles, VEILMATCH_PASSPHRASE=PASSPHRASE)

    def refuses_until_upgraded(self, client):
        if self.before_0_3:
            with pytest.raises(RefusedError, match="`veilmatch upgrade`"):
                self.answers_as_before(client)

    def answers_as_before(self, client):
        for query in self.queries:
            collection, probe = client.collection(query["collection"]), np.array(query["probe"])
            if query["kind"] == "group":
                answer = collection.group(query["name"]).verify(probe)
            else:
                answer = collection.verify(query["name"], probe)
            assert (answer.accepted, answer.pseudonym) == (query["accepted"], query["pseudonym"])
            assert answer.score == pytest.approx(query["score"], abs=1e-9)
        for name in ("search-he", "search-biohash"):
            assert [client.collection(name).identify(each).subjects for each in np.eye(3)] == [["ann"], ["bob"], []]


ARCHIVES = sorted(Path(__file__).parent.glob("deployment-*.tar.xz"))


@pytest.fixture(scope="module", params=ARCHIVES, ids=lambda path: path.name)
def thawed(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("thawed")
    shutil.unpack_archive(request.param, folder)
    with Thawed(folder) as running:
        with Client.from_profile(running.profile) as client:
            running.refuses_until_upgraded(client)
        done = run_cli("upgrade", "--json", "--profile", running.profile)
        assert (done.returncode, json.loads(done.stdout)) == (0, {"upgraded": running.before_0_3, "findings": []})
        yield running


@pytest.fixture
def admin(thawed):
    with Client.from_profile(thawed.profile) as client:
        yield client


def test_the_first_release_is_among_them():
    assert "deployment-0.1.0.tar.xz" in [path.name for path in ARCHIVES]


def test_this_release_is_among_them_with_its_protos():
    for name in ("deployment-{}.tar.xz", "protos-{}.binpb"):
        assert Path(__file__).with_name(name.format(version("veilmatch"))).exists()


def test_it_serves_api_keys_and_sealed_samples_with_no_set_up(thawed, admin):
    query = next(each for each in thawed.queries if (each["collection"], each["name"]) == ("he", "Zoë"))
    with run_gateway(admin, "127.0.0.1:0") as url:
        device = Device(url, admin.issue_api_key("kiosk", rights=["verify"]), "he")
        sample = sealed_for(thawed, device("challenge", purpose="verify", subject="Zoë"), query["probe"])
        assert device("verify", subject="Zoë", sample={"sealed": sample.text})["accepted"] == query["accepted"]


def test_every_scheme_and_kind_of_group_answers_as_it_did(thawed, admin):
    assert len({(each["collection"], each["name"]) for each in thawed.queries}) >= 19
    thawed.answers_as_before(admin)
    assert admin.collection("he").subjects() == {"Zoë": 1}
    assert admin.collection("he").group("exact encrypted types").members()[:3] == [
        "late",
        "synthetic-00000",
        "synthetic-00002",
    ]
    with pytest.raises(NotFoundError):
        admin.collection("search-he").verify("gone", np.eye(3)[2])


@pytest.mark.parametrize("file", ["decision-keys.json", "jwks.json"])
def test_its_key_holders_decisions_still_check_and_its_servers_do_not(thawed, admin, file):
    door, seen = RelyingParty.from_file(thawed.profile / file), set()
    for query in thawed.queries[::2]:
        collection, group = admin.collection(query["collection"]), query["kind"] == "group"
        asked = {key: query[key] for key in ("token", "collection", "pseudonym")}
        check = partial(door.require_match, nonce=NONCE, max_age=np.inf, purpose="group" if group else None, **asked)
        encrypted = collection.group(query["name"]).encrypted if group else bool(schemes.named(collection.scheme).suite)
        seen.add((group, encrypted))
        if encrypted or not thawed.before_0_3:
            assert check()
        else:
            with pytest.raises(InvalidDecisionError, match="had the server sign"):
                check()
    assert len(seen) == 4


def test_its_credentials_keep_their_rights(thawed):
    probe = next(each["probe"] for each in thawed.queries if each["collection"] == "biohash")
    with Client.from_profile(thawed.folder / "door") as door:
        assert door.collection("biohash").verify("Zoë", probe)
        with pytest.raises(RefusedError, match="lacks the right"):
            door.collection("biohash").revoke("Zoë")
    with Client.from_profile(thawed.folder / "lost") as lost, pytest.raises(RefusedError, match="revoked"):
        lost.ping()


def test_only_profiles_from_before_0_3_can_be_gateways_whatever_their_rights(thawed, admin):
    probe = next(each["probe"] for each in thawed.queries if each["collection"] == "biohash")
    key = admin.issue_api_key("tablet", rights=["verify"], collections=["biohash"])
    refusal = nullcontext() if thawed.before_0_3 else pytest.raises(RefusedError, match="lacks the right `gateway`")
    with Client.from_profile(thawed.folder / "door") as door, refusal:
        assert door.with_api_key(key).collection("biohash").verify("Zoë", probe)


def test_its_extractor_and_its_embedded_file_are_still_known(thawed, admin):
    for sample in ("veins.npz", "fingers/ann/1.png"):
        assert admin.collection("veins").verify("ann", thawed.folder / sample).score == 1


def test_its_backup_restores_and_its_key_can_be_rotated(thawed, admin):
    admin.delete_collection("he")
    with pytest.warns(UserWarning, match="the key holder was not asked") if thawed.before_0_3 else nullcontext():
        backups.restore(thawed.folder / "server", thawed.folder / "backup.db", PASSPHRASE)
    thawed.refuses_until_upgraded(admin)
    assert admin.upgrade() == []
    thawed.answers_as_before(admin)
    admin.rotate_keys()
    assert admin.destroy_old_keys()
    thawed.answers_as_before(admin)


@pytest.mark.parametrize("archive", ARCHIVES[1:], ids=lambda path: path.name)
def test_api_keys_lists_of_members_revocations_backups_and_a_renewal_under_way_are_kept(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    (tmp_path / "keyholder/keyholder.db").unlink()
    backups.restore(tmp_path / "keyholder", tmp_path / "keyholder-backup.db", None)
    renewal.switch(tmp_path / "keyholder", None)
    with Thawed(tmp_path) as thawed, Client.from_profile(thawed.profile) as admin:
        assert admin.upgrade() == []
        query = next(each for each in thawed.queries if (each["collection"], each["name"]) == ("he", "Zoë"))
        with run_gateway(admin, "127.0.0.1:0") as url:
            phone = Device(url, (tmp_path / "api-key").read_text(), "he")
            assert phone("verify", subject="Zoë", sample={"embedding": query["probe"]})["accepted"]
        with Client.from_profile(tmp_path / "lost") as lost, run_gateway(lost, "127.0.0.1:0") as url:
            phone = Device(url, (tmp_path / "api-key").read_text(), "he")
            assert phone.refusal("challenge", purpose="verify", subject="Zoë")[:2] == (503, "GATEWAY_REFUSED")
        assert len(admin.collection("he").group("dense clear types").members()) == 6
        assert admin.collection("changed").threshold == 0.8
        done = backups.restore(tmp_path / "server", tmp_path / "earlier.db", PASSPHRASE, thawed.load_profile)
        assert [each["subject"] for each in done.dropped] == ["forgotten"]
        assert admin.collection("changed").subjects() == {"ann": 1, "bob": 1}
        admin.collection("changed").revoke("bob")
        going_back = backups.restore(tmp_path / "back", tmp_path / "backup.db", PASSPHRASE, thawed.load_profile)
        assert [each["subject"] for each in going_back.dropped] == ["bob"]


@pytest.mark.parametrize("archive", ARCHIVES[2:], ids=lambda path: path.name)
def test_records_doors_leavers_and_a_replaced_secret_are_kept(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    faces = np.eye(4)
    with closing(sqlite3.connect(tmp_path / "keyholder/keyholder.db")) as database, database:
        database.execute("UPDATE history SET at = ?", [time.time_ns() // 1_000])  # It would expire in ten years.
    with Thawed(tmp_path) as thawed, Client.from_profile(thawed.profile) as admin:
        ann = (site := admin.collection("site")).person("ann")
        assert (ann.display_name, ann.consent, ann.until.year, site.history_days()) == (
            "Ann Lée",
            "Signed",
            2200,
            3_660,
        )
        assert [each.subject for each in site.history()] == ["ann"]
        door = admin.with_api_key((tmp_path / "lab-door").read_text()).collection("site")
        assert [door.identify(face).subjects for face in faces[:2]] == [["ann"], []]
        with pytest.warns(UserWarning, match="passed over"):
            assert site.enroll_many(Embeddings(faces[2:], ["left", "forgotten"])) == {}


def test_whoever_may_only_pack_cannot_move_what_is_under_an_old_key(tmp_path):
    shutil.unpack_archive(ARCHIVES[0], tmp_path)
    with Thawed(tmp_path) as thawed, Client.from_profile(thawed.profile) as admin:
        (carrier := Carrier(admin.collection("he"))).install_keys()
        admin.issue_credential("packer", tmp_path / "packer", rights=["pack", "gateway"], collections=["he"])
        plan = carrier.plan()
        with Client.from_profile(tmp_path / "packer") as packer, pytest.raises(RefusedError, match="but not upgrade"):
            Carrier(SimpleNamespace(_session=packer._session, name="he")).begin(plan)
