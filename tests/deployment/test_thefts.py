"""Each runbook of docs/how-to/theft.md is followed as it is written, and then the thief tries what he took."""

import csv
import os
import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from tests.deployments import FACES, Running, edit, free_ports
from tests.devices import sealed_for
from tests.pages import Reader, commands_of
from veilmatch import Client, Embeddings, InvalidDecisionError, InvalidInputError, RefusedError, RelyingParty
from veilmatch.client.profile import Profile
from veilmatch.evaluation.simulation.deployment import ServiceProcess
from veilmatch.keyholder.folder import KeyHolderKeys
from veilmatch.server.folder import ServerKeys
from veilmatch.server.storage.store import Transaction
from veilmatch.server.storage.tables import SERVER
from veilmatch.shared.errors import ServiceError
from veilmatch.shared.keys import Key
from veilmatch.shared.protocol import tokens
from veilmatch.shared.pseudonyms import Pseudonyms
from veilmatch.shared.signing import Signer
from veilmatch.v1.common_pb2 import Decision


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Running(tmp_path_factory.mktemp("site")) as running:
        running.profile = running.profile.rename(running.folder / "admin")
        yield running


@pytest.fixture
def site(running, monkeypatch):
    monkeypatch.chdir(running.folder)
    with Client.from_profile("admin") as admin:
        staff = admin.create_collection("staff", dimension=8, threshold=0.99)
        staff.enroll_many(Embeddings(FACES[:2], ["ann", "bob"]))
        for door in ("door-3", "door-4"):
            admin.issue_credential(door, door, rights=["verify"], collections=["staff"])
    yield running
    with Client.from_profile("admin") as admin:
        admin.delete_collection("staff")
        for each in admin.credentials():
            if each.name != "admin" and not each.revoked:
                admin.revoke_credential(each.name)
    for path in set(Path().iterdir()) - {Path(each) for each in ("admin", "server", "keyholder")}:
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def follow(site, heading):
    return Reader(lambda role, _: site.restart(role)).follow(commands_of("how-to/theft.md", heading))


def decisions_at(profile):
    with Client.from_profile(profile) as door:
        return [bool(door.collection("staff").verify("ann", face)) for face in FACES[:2]]


def names_read_with(site, stolen):
    """Returns what a profile's secrets make of the pseudonyms that the server has now."""
    rows = site.sql("SELECT collection_id, pseudonym FROM subjects")
    keys = (key for id_, _ in rows for key in Profile.load(Path(stolen)).earlier_keys("staff", id_))
    return {Pseudonyms(key).name_of("subject", pseudonym) for key in keys for _, pseudonym in rows} - {None}


def test_a_stolen_door_passes_nowhere_and_reads_no_name(site):
    with Client.from_profile("door-3") as thief:
        before = thief.collection("staff").pseudonym("ann")
    assert names_read_with(site, "door-3") == {"ann", "bob"}
    assert "issue them again: door-4." in follow(site, "A door")
    assert (decisions_at("door-4-new"), names_read_with(site, "door-3")) == ([True, False], set())
    with pytest.raises(RefusedError, match="revoked"):
        decisions_at("door-3")
    mapping = {row["old"]: row["new"] for row in csv.DictReader(Path("pseudonyms.csv").read_text().splitlines())}
    with Client.from_profile("door-4-new") as door:
        token = door.collection("staff").verify("ann", FACES[0], nonce=(nonce := os.urandom(16))).token
    party = RelyingParty.from_file("admin/decision-keys.json")
    party.require_match(token, collection="staff", pseudonym=mapping[before], nonce=nonce)


def test_a_stolen_gateway_carries_no_key_and_reads_no_name(site):
    with Client.from_profile("admin") as admin:
        admin.issue_credential("gateway", "gateway", rights=["gateway"], all_collections=True)
        seen = [admin.issue_api_key(name, rights=["verify"], collections=["staff"]) for name in ("kiosk", "missed")]
    printed = follow(site, "A gateway")
    (new_key,) = (word for word in printed.split() if word.startswith("veilmatch~"))
    with Client.from_profile("gateway-new") as gateway, Client.from_profile("gateway") as thief:
        assert gateway.with_api_key(new_key).collection("staff").verify("ann", FACES[0])
        for carrier, key in [(thief, new_key), *((each, key) for each in (thief, gateway) for key in seen)]:
            with pytest.raises(RefusedError, match=r"revoked|unknown"):
                carrier.with_api_key(key).collection("staff")
    assert names_read_with(site, "gateway") == set()


def test_a_stolen_server_folder_opens_nothing_new_and_is_believed_by_nobody(site):
    stolen = Path(shutil.copytree("server", "stolen"))
    shutil.copy("door-4/server.crt", "old.crt")
    with Client.from_profile("door-4") as door:
        sample = sealed_for(site, door.collection("staff").challenge("verify", "ann"), FACES[0])
    old_key_ids = site.sql("SELECT key_id FROM encryption_keys")
    follow(site, "The server's folder")
    assert decisions_at("door-4") == [True, False]
    with closing(SERVER.open(Path("server/server.db"))) as database, database.read() as connection:
        theirs = Transaction(connection, Key(ServerKeys.load(stolen).storage_key))
        with pytest.raises(ServiceError, match="does not open"):
            theirs.collection("staff")
    held = {key.key_id for each in KeyHolderKeys.load(Path("keyholder")).generations for key in each.public_keys}
    assert held.isdisjoint(each for (each,) in old_key_ids)
    with Client.from_profile("door-4") as door, pytest.raises((RefusedError, InvalidInputError)):
        door.collection("staff").verify("ann", sample)

    address = f"127.0.0.1:{free_ports()[0]}"
    edit(stolen / "server.toml", site.address("server"), address)
    with ServiceProcess("serve", stolen) as impostor:
        impostor.wait_for_address()
        honest, old = Profile.load(Path("door-4")), Profile.load(Path("door-3")).services.server
        misled = replace(honest.services, server=replace(honest.services.server, address=address))
        with Client(replace(honest, services=misled)) as door, pytest.raises(ServiceError, match="certificate"):
            door.collection("staff")
        # An accomplice has a live credential, and carries the thief's results to the key holder.
        helping = replace(honest.services, server=replace(old, address=address))
        with Client(replace(honest, services=helping)) as accomplice, pytest.raises(RefusedError):
            accomplice.collection("staff").verify("ann", FACES[0])


def test_a_stolen_key_holder_folder_signs_nothing_that_counts_and_decrypts_nothing_stored(site):
    stolen = KeyHolderKeys.load(Path("keyholder"))
    shutil.copy("admin/jwks.json", "jwks.json")
    with Client.from_profile("door-4") as door:
        pseudonym, nonce = door.collection("staff").pseudonym("ann"), os.urandom(16)
        genuine = door.collection("staff").verify("ann", FACES[0], nonce=nonce).token
    decision = tokens.read(genuine, [Signer(stolen.signing_key).public_key])
    forged = tokens.issue(
        Signer(stolen.signing_key), Decision(claim=decision.claim, accepted=True, issued_at=decision.issued_at)
    )

    def check(token):
        RelyingParty.from_file("jwks.json").require_match(token, collection="staff", pseudonym=pseudonym, nonce=nonce)

    check(forged)
    follow(site, "The key holder's folder")
    with pytest.raises(InvalidDecisionError):
        check(forged)
    with Client.from_profile("door-4") as door:
        check(door.collection("staff").verify("ann", FACES[0], nonce=nonce).token)
    assert decisions_at("door-4") == [True, False]
    known = {key.key_id for each in stolen.generations for key in each.public_keys}
    in_use = {each for (each,) in site.sql("SELECT encryption_key_id FROM blocks")}
    assert in_use
    assert in_use.isdisjoint(known)


def test_a_stolen_administrator_can_call_nothing_and_reads_no_name(site):
    assert "issue them again: door-3, door-4." in follow(site, "The administrator's profile")
    Path("admin").rename("stolen")
    Path("admin-new").rename("admin")
    assert (decisions_at("admin"), names_read_with(site, "stolen")) == ([True, False], set())
    with pytest.raises(RefusedError, match="unknown"):
        decisions_at("stolen")
