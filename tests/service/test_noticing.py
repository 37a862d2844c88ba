"""What is broken is noticed, and called by its name."""

import datetime
import ipaddress
import os
import resource
import shutil
from contextlib import closing

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.x509.oid import ExtendedKeyUsageOID
from grpc_health.v1.health_pb2 import HealthCheckResponse

from tests.deployments import Proxy, Running, administer_postgres, edit, run_cli, until
from tests.service.test_operations import health
from veilmatch import Client, InvalidInputError, RefusedError, UnavailableError
from veilmatch.server.folder import ServerSettings
from veilmatch.service import logs, tls

HOST = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])


@pytest.mark.thorough
def test_a_frozen_or_read_only_postgres_is_not_healthy(tmp_path, new_postgres):
    running = Running(tmp_path, database=(url := new_postgres()))
    port, name = url.rpartition(":")[2].split("/")
    with closing(Proxy(int(port))) as proxy:
        edit(tmp_path / "server/server.toml", f":{port}/", f":{proxy.port}/")
        with running, Client.from_profile(running.profile) as client:
            assert health(client) == HealthCheckResponse.SERVING
            proxy.freeze(new_too=True)
            assert until(lambda: health(client) == HealthCheckResponse.NOT_SERVING)
            with pytest.raises(UnavailableError, match="database does not answer"):
                client.collections()
            proxy.thaw()
            assert until(lambda: health(client) == HealthCheckResponse.SERVING)
            administer_postgres(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
            administer_postgres(
                f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{name}'"
            )
            with pytest.raises(UnavailableError, match="read-only"):
                client.create_collection("staff", dimension=8, threshold=0.9)
            assert until(lambda: health(client) == HealthCheckResponse.NOT_SERVING)


def write_identity(folder, *, key=None, days=(-1, 90), extensions=(HOST,)):
    key, name = key or ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=a server")
    valid = (datetime.datetime.now(datetime.UTC) + datetime.timedelta(each) for each in days)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, *valid)
    for extension in extensions:
        builder = builder.add_extension(extension, False)
    signed = builder.sign(key, None if isinstance(key, ed25519.Ed25519PrivateKey) else hashes.SHA256())
    (folder / "tls.crt").write_bytes(signed.public_bytes(serialization.Encoding.PEM))
    (folder / "tls.key").write_bytes(tls.as_pem(key))


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ({"days": (-9, -1)}, "expired on"),
        ({"days": (1, 9)}, "not valid until"),
        ({"extensions": ()}, "names no host"),
        ({"extensions": (HOST, x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]))}, "lacks serverAuth"),
        ({"key": ed25519.Ed25519PrivateKey.generate()}, "only RSA keys"),
        ({"key": ec.generate_private_key(ec.SECP521R1())}, "only RSA keys"),
    ],
)
def test_a_certificate_that_clients_would_reject_is_refused_at_start(tmp_path, how, cause):
    write_identity(tmp_path, **how)
    with pytest.raises(InvalidInputError, match=f"clients would reject.*{cause}"):
        tls.Identity.load(tmp_path, ServerSettings(listen="127.0.0.1:1"), None)


def test_service_and_client_warn_before_a_certificate_expires(deployment, tmp_path, caplog):
    profile = shutil.copytree(deployment.profile, tmp_path / "client")
    for days, warnings in ((90, 0), (20, 1)):
        write_identity(tmp_path, days=(-1, days))
        tls.Identity.load(tmp_path, ServerSettings(listen="127.0.0.1:1"), None).warn_of_expiry()
        assert caplog.text.count("certificate expires on") == warnings
    shutil.copy(tmp_path / "tls.crt", profile / "server.crt")
    with pytest.warns(UserWarning, match="server.crt is valid only until"):
        Client.from_profile(profile).close()


def test_a_revocation_that_reached_one_service_says_so_and_can_be_finished(own, admin, tmp_path):
    admin.issue_credential("door", tmp_path / "door", rights=["verify"], collections=["staff"])
    own.kill("keyholder")
    with pytest.raises(UnavailableError, match="revoked at the server, and so can do nothing more"):
        admin.revoke_credential("door")
    with pytest.raises(UnavailableError):
        admin.issue_credential("new", tmp_path / "new", rights=["verify"], collections=["staff"])
    own.start("keyholder")
    admin.ping(wait=30)
    assert "door: revoked (half revoked: the key holder" in run_cli("access", "list", "--profile", own.profile).stdout
    with Client.from_profile(tmp_path / "door") as door, pytest.raises(RefusedError, match="revoked"):
        door.ping()
    admin.revoke_credential("door")
    assert [(each.name, each.revoked, each.unfinished_at) for each in admin.credentials()] == [
        ("admin", False, None),
        ("door", True, None),
    ]
    assert not (tmp_path / "new").exists()


def test_a_full_disk_leaves_no_half_done_files(own, tmp_path):
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))

    folder = shutil.copytree(own.folder / "keyholder", tmp_path / "keyholder")
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    locking = run_cli(
        "keys", "lock", folder, env=os.environ | {"VEILMATCH_NEW_PASSPHRASE": "word"}, preexec_fn=small_files
    )
    assert (locking.returncode, {path.name: path.read_bytes() for path in folder.iterdir()} == before) == (2, True)
    options = ["--right", "verify", "--collection", "staff", "--out", tmp_path / "gate", "--profile", own.profile]
    issuing = run_cli("access", "issue", "gate", *options, preexec_fn=small_files)
    assert (issuing.returncode, "too large" in issuing.stderr, (tmp_path / "gate").exists()) == (2, True, False)


def test_init_keeps_a_password_from_the_environment_out_of_its_files(tmp_path, new_postgres):
    urls = {f"VEILMATCH_{role}_DATABASE": new_postgres().replace("@", ":sesame@") for role in ("SERVER", "KEYHOLDER")}
    assert run_cli("init", tmp_path, env=os.environ | urls).returncode == 0
    assert [path for path in tmp_path.glob("*/*") if b"sesame" in path.read_bytes()] == []
    assert ServerSettings.load(tmp_path / "server").database == urls["VEILMATCH_SERVER_DATABASE"].replace(":sesame", "")


def test_a_first_enrolment_is_not_logged_as_a_failure(caplog):
    with caplog.at_level("INFO", "veilmatch"):
        for method in ("GetSubject", "VerifySubject"):
            logs.count(method, "desk", "UNKNOWN_SUBJECT", 0)
    assert caplog.messages == ["VerifySubject failed"]
