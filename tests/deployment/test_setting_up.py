"""Three people, who exchange nothing but announcements."""

import base64
import json
import re
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from tests.deployments import FACES, Running, free_ports
from tests.pages import Reader, commands_of
from veilmatch import Client, InvalidInputError, RefusedError
from veilmatch.client.profile import Profile
from veilmatch.deployment import provisioning, renewal, trusting
from veilmatch.deployment.announcements import Announcement, announce
from veilmatch.evaluation.simulation.deployment import ServiceProcess
from veilmatch.keyholder.folder import KeyHolderKeys
from veilmatch.keyholder.serving import run_keyholder
from veilmatch.server.folder import ServerKeys
from veilmatch.shared.protocol import link
from veilmatch.shared.signing import Signer


def secrets_of(folder):
    """Returns every secret of a folder as bytes. Of a decryption key, a piece stands for the whole."""
    if (folder / "client.toml").exists():
        profile = Profile.load(folder)
        return [profile.secret.secret, *(each.token.encode() for each in vars(profile.services).values())]
    tls_key = load_pem_private_key((folder / "tls.key").read_bytes(), None).private_numbers().private_value
    found = [tls_key.to_bytes(32), (folder / "tls.key").read_bytes().splitlines()[2]]
    if (folder / "server.toml").exists():
        return [*found, (keys := ServerKeys.load(folder)).signing_key, keys.storage_key]
    keys = KeyHolderKeys.load(folder)
    return [*found, keys.signing_key, *(key.coefficients[:96] for key in keys.generations[0].decryption_keys)]


def test_the_pages_steps_make_a_deployment_in_which_no_folder_has_anothers_secret(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ports, folders = list(free_ports()), [Path(each) for each in ("keyholder", "server", "admin")]
    with ExitStack() as services:

        def start(role, folder):
            services.enter_context(ServiceProcess("serve" if role == "server" else role, folder)).wait_for_address()

        reader, held = Reader(start), []
        for words in commands_of("tutorials/two-administrators.md", "The steps"):
            if "--host" in words:
                words[-1:] = ["127.0.0.1", "--port", str(ports.pop())]
            reader.type(words)
            held += [(path, path.read_bytes()) for path in tmp_path.rglob("*") if path.is_file()]
        with Client.from_profile("admin") as client:
            staff = client.create_collection("staff", dimension=8, threshold=0.9)
            staff.enroll("ann", FACES[0])
            assert (bool(staff.verify("ann", FACES[0])), bool(staff.verify("ann", FACES[1]))) == (True, False)
    held = {*held, *((path, path.read_bytes()) for path in tmp_path.rglob("*") if path.is_file())}

    def holders(secret):
        forms = [secret, secret.hex().encode(), base64.b64encode(secret)[:40], base64.urlsafe_b64encode(secret)[:40]]
        return {path.relative_to(tmp_path).parts[0] for path, content in held if any(map(content.__contains__, forms))}

    for folder in folders:
        assert {each for secret in secrets_of(folder) for each in holders(secret)} == {folder.name}
    (agreed,) = ServerKeys.load(Path("server")).link_keys.values()
    assert (list(KeyHolderKeys.load(Path("keyholder")).link_keys.values()), holders(agreed.secret)) == ([agreed], set())


def test_the_link_key_needs_a_secret_key_and_changes_with_either():
    server, keyholder, other = (bytes([each]) * 32 for each in range(3))
    agreed = link.agree(server, Signer(keyholder).public_key)
    assert agreed == link.agree(keyholder, Signer(server).public_key)
    assert agreed not in [link.agree(other, Signer(each).public_key) for each in (server, keyholder)]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A key holder that does not know its server yet, and another deployment."""
    folder = tmp_path_factory.mktemp("made")
    provisioning.set_up_keyholder(provisioning.Place(folder / "keyholder", "keys.example.com", 7462))
    theirs = announce(folder / "keyholder", None)
    provisioning.set_up_server(provisioning.Place(folder / "server", "vm.example.com", 7461), theirs)
    provisioning.set_up_administrator(folder / "admin", announce(folder / "server", None), theirs, None)
    Running(folder / "other")
    for each in ("admin", "other/server", "other/keyholder", "other/client"):
        announce(folder / each, None)
    return folder


@pytest.fixture
def folders(made, tmp_path):
    return shutil.copytree(made, tmp_path / "copy")


def fingerprint_of(folder):
    return Announcement.read(folder / "announcement.json").fingerprint


@pytest.mark.parametrize("field", ["address", "signing_keys", "certificates"])
def test_an_announcement_that_was_changed_on_its_way_is_refused(folders, field):
    """Neither its maker's fingerprint nor its signature then holds."""
    file, right = folders / "server/announcement.json", fingerprint_of(folders / "server")
    ours, theirs = (json.loads((folders / each / file.name).read_text()) for each in ("server", "other/server"))
    file.write_text(json.dumps(ours | {field: theirs[field] + (ours[field] if field != "address" else "")}))
    before = (folders / "admin/decision-keys.json").read_bytes(), (folders / "admin/server.crt").read_bytes()
    with pytest.raises(InvalidInputError, match="not the fingerprint") as refusal:
        trusting.trust(folders / "keyholder", file, None, right)
    assert fingerprint_of(folders / "server") not in str(refusal.value)
    with pytest.raises(InvalidInputError, match="needs --fingerprint"):
        trusting.trust(folders / "admin", file, None)
    assert before == ((folders / "admin/decision-keys.json").read_bytes(), (folders / "admin/server.crt").read_bytes())


def test_a_fingerprint_may_be_typed_in_any_case_and_spacing_but_must_be_whole(folders):
    file, right = folders / "server/announcement.json", fingerprint_of(folders / "server")
    assert re.fullmatch("([0-9a-f]{4}-){5}[0-9a-f]{4}", right)
    for wrong in (right[:-1], right[:4], "-", right + "0"):
        with pytest.raises(InvalidInputError, match="fingerprint"):
            trusting.trust(folders / "keyholder", file, None, wrong)
    for typed in (right.upper(), right.replace("-", " ") + "\n", right.replace("-", ""), right.replace("-", "–")):
        assert trusting.trust(folders / "keyholder", file, None, typed) == "server"


def test_an_administrator_is_admitted_only_by_the_fingerprint_of_their_own_tokens(folders):
    file, right = folders / "admin/announcement.json", fingerprint_of(folders / "admin")
    with pytest.raises(InvalidInputError, match="needs --fingerprint"):
        trusting.trust(folders / "server", file, None)
    ours, theirs = (json.loads((folders / each / file.name).read_text()) for each in ("admin", "other/client"))
    file.write_text(json.dumps(ours | {"token_digests": theirs["token_digests"]}))
    with pytest.raises(InvalidInputError, match="not the fingerprint"):
        trusting.trust(folders / "server", file, None, right)


def test_other_encryption_keys_in_the_key_holders_announcement_are_refused(folders):
    provisioning.set_up_keyholder(provisioning.Place(folders / "forger", "keys.example.com", 7462))
    forged = {"encryption_keys": announce(folders / "forger", None).encryption_keys}
    theirs = Announcement.read(folders / "keyholder/announcement.json").model_copy(update=forged)
    with pytest.raises(InvalidInputError, match="were altered"):
        provisioning.set_up_server(provisioning.Place(folders / "new", "vm.example.com", 7461), theirs)
    assert not (folders / "new").exists()


@pytest.mark.parametrize(
    ("target", "file", "cause"),
    [
        ("keyholder", "admin/announcement.json", "server's announcement first"),
        ("server", "other/client/announcement.json", "made for another server"),
        ("admin", "admin/announcement.json", "only the two services"),
        ("server", "server/announcement.json", "own folder"),
        ("keyholder", "server/keys.json", "treat that folder as stolen"),
        ("keyholder", "server/tls.crt", "not an announcement"),
        ("keyholder", "server", "there is no file"),
    ],
)
def test_a_mix_up_is_named(made, target, file, cause):
    with pytest.raises(InvalidInputError, match=cause):
        trusting.trust(made / target, made / file, None, "0")


def test_steps_out_of_order_are_named(made):
    with pytest.raises(InvalidInputError, match="does not know its server yet"), run_keyholder(made / "keyholder"):
        pass
    with pytest.raises(InvalidInputError, match="the key holder's is needed"):
        Announcement.open(made / "server/announcement.json", "keyholder")
    with pytest.raises(InvalidInputError, match="has a server already"):
        provisioning.set_up_server(
            provisioning.Place(made / "new", "a", 1), Announcement.open(made / "other/keyholder/announcement.json")
        )


def test_a_profile_that_missed_two_changes_is_brought_up_to_date_by_the_fingerprint(tmp_path):
    running = Running(tmp_path)
    for role, other in (("server", "keyholder"), ("keyholder", "server")):
        for _ in range(2):
            renewal.renew(tmp_path / role, None, certificate=True, signing_key=True, hosts=[])
            latest = renewal.switch(tmp_path / role, None)
        for target in (tmp_path / other, running.profile):
            with pytest.raises(InvalidInputError, match="needs --fingerprint"):
                trusting.trust(target, tmp_path / role / latest.file_name, None)
            trusting.trust(target, tmp_path / role / latest.file_name, None, latest.fingerprint)
    with running, Client.from_profile(running.profile) as client:
        staff = client.create_collection("staff", dimension=8, threshold=0.9)
        staff.enroll("ann", FACES[0])
        assert staff.verify("ann", FACES[0])


def test_a_hand_over_leaves_the_first_person_no_secret_that_is_still_in_use(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Running(Path("deploy")) as running:
        with Client.from_profile(running.profile) as first:
            first.create_collection("staff", dimension=8, threshold=0.9).enroll("ann", FACES[0])
        kept = shutil.copytree("deploy", "kept")
        Reader(lambda role, _: running.restart(role)).follow(
            commands_of("how-to/secrets.md", "Handing a deployment over")
        )
        with Client.from_profile("admin") as new:
            assert new.collection("staff").verify("ann", FACES[0])
        for before, after in (("keyholder", "deploy/keyholder"), ("client", "admin")):
            assert set(secrets_of(Path(kept, before))).isdisjoint(secrets_of(Path(after)))
        shutil.copy("admin/keyholder.crt", running.profile)
        with Client.from_profile(running.profile) as first:
            for connection in (first._session.keys_in_use, lambda: first._session._fetch(b"")):
                with pytest.raises(RefusedError, match="missing or unknown"):
                    connection()
