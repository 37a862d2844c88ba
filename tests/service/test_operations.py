"""Overload, health, metrics, draining, certificates, passphrases, settings and backups."""

import datetime
import ipaddress
import json
import shutil
import threading
import urllib.request

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.deployments import FACES, Raw, Running, edit, free_ports, run_cli, until
from veilmatch import Client, InvalidInputError, UnavailableError
from veilmatch.deployment import backups, passphrases
from veilmatch.keyholder.folder import KeyHolderKeys, KeyHolderSettings
from veilmatch.server.folder import ServerKeys, ServerSettings
from veilmatch.v1.common_pb2 import Decision
from veilmatch.v1.keyholder_pb2 import CompareRequest


def health(client):
    stub = health_pb2_grpc.HealthStub(client._session.server.channel)
    return stub.Check(health_pb2.HealthCheckRequest(), timeout=10, wait_for_ready=True).status


def held_call(client, release):
    """A ListCollections whose request comes only when `release` is set."""

    def requests():
        release.wait(60)
        yield b""

    server = client._session.server
    call = server.channel.stream_unary("/veilmatch.v1.EnrollmentService/ListCollections")
    return call.future(requests(), metadata=server._metadata, wait_for_ready=True)


def test_overload_is_refused_while_health_and_metrics_answer_and_sigterm_drains(own):
    port, release = free_ports()[0], threading.Event()
    own.restart("server", VEILMATCH_SERVER_MAX_CALLS="2", VEILMATCH_SERVER_METRICS=f"127.0.0.1:{port}")

    def metrics():
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://127.0.0.1:{port}/metrics"
        ) as page:
            return page.read().decode()

    with Client.from_profile(own.profile) as client:
        held = [held_call(client, release) for _ in range(2)]
        assert until(lambda: "veilmatch_calls_running 2.0" in metrics())
        with pytest.raises(UnavailableError, match="at its limit") as refusal:
            client.collections()
        assert (refusal.value.reason, health(client)) == ("OVERLOADED", health_pb2.HealthCheckResponse.SERVING)
        assert 'veilmatch_calls_total{method="ListCollections",outcome="OVERLOADED"} 5.0' in metrics()
        with own.services.pop("server") as server:
            server.process.terminate()
            assert until(lambda: "draining" in server.log.read_text())
            release.set()
            assert [call.code() for call in held] == [grpc.StatusCode.OK] * 2
    assert server.process.returncode == 0
    assert json.loads(server.log.read_text().splitlines()[-1]).keys() == {"time", "level", "message"}
    own.start("server")


@pytest.mark.thorough
def test_health_follows_postgres_and_a_sqlite_backup_moves_there(
    own, admin, staff, new_postgres, tmp_path, monkeypatch
):
    backups.back_up(own.folder / "server", tmp_path / "all.db")
    monkeypatch.setattr(own, "database", new_postgres())
    with monkeypatch.context() as patch:
        patch.setenv("VEILMATCH_SERVER_DATABASE", own.database)
        backups.restore(own.folder / "server", tmp_path / "all.db", None, own.load_profile)
    own.restart("server", VEILMATCH_SERVER_DATABASE=own.database)
    assert health(admin) == health_pb2.HealthCheckResponse.SERVING
    assert [staff.identify(FACES[n]).subjects for n in (0, 3)] == [["ann"], ["di"]]
    with own.broken_database():
        assert until(lambda: health(admin) == health_pb2.HealthCheckResponse.NOT_SERVING)
    assert until(lambda: health(admin) == health_pb2.HealthCheckResponse.SERVING)
    refused = run_cli("init", tmp_path / "again", "--database", own.database)
    assert (refused.returncode, "holds a deployment already" in refused.stderr) == (2, True)
    assert not (tmp_path / "again").exists()
    own.restart("server")


def certificate(name, key, issuer, issuer_key, extension):
    now, names = (
        datetime.datetime.now(datetime.UTC),
        [x509.Name.from_rfc4514_string(f"CN={each}") for each in (issuer, name)],
    )
    builder = x509.CertificateBuilder(
        *names, key.public_key(), 1, now - datetime.timedelta(1), now + datetime.timedelta(1)
    )
    return (
        builder.add_extension(extension, False)
        .sign(issuer_key, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )


def test_an_operators_own_certificate_and_passphrases(tmp_path, monkeypatch):
    running, (authority, key) = Running(tmp_path), (rsa.generate_private_key(65537, 2048) for _ in range(2))
    host = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    (tmp_path / "client/server.crt").write_bytes(
        certificate("CA", authority, "CA", authority, x509.BasicConstraints(True, None))
    )
    (tmp_path / "own.crt").write_bytes(certificate("server", key, "CA", authority, host))
    (tmp_path / "own.key").write_bytes(
        key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    edit(tmp_path / "server/server.toml", '"tls.', '"../own.')
    for role in ("keyholder", "client"):
        passphrases.set_passphrase(tmp_path / role, None, "pässword")
    for passphrase, cause in ((None, "locked; give its passphrase"), ("guess", "passphrase is wrong")):
        with pytest.raises(InvalidInputError, match=cause):
            Client.from_profile(running.profile, passphrase=passphrase)
    running.start("server", "keyholder", VEILMATCH_PASSPHRASE="pässword")
    try:
        with Client.from_profile(running.profile, passphrase="pässword") as client:
            assert client.rotate_keys() == 2
    finally:
        running.__exit__()
    assert not any(
        word in path.read_bytes()
        for path in (tmp_path / "keyholder").iterdir()
        for word in (b"PRIVATE", b"signing_key")
    )
    passphrases.set_passphrase(tmp_path / "keyholder", "pässword", None)
    assert len(KeyHolderKeys.load(tmp_path / "keyholder").generations) == 2


@pytest.mark.parametrize(
    ("kind", "line"), [(ServerSettings, "require_blind = false"), (KeyHolderSettings, "forged_probe_limit = 3")]
)
def test_a_setting_that_an_earlier_release_wrote_is_ignored_and_a_misspelt_one_is_not(tmp_path, kind, line):
    (settings := kind(listen="127.0.0.1:0")).save(tmp_path)
    path = tmp_path / f"{kind.role}.toml"
    path.write_text(f"{path.read_text()}\n{line}\n")
    assert kind.load(tmp_path) == settings
    edit(path, line, f"x{line}")
    with pytest.raises(InvalidInputError, match=f"x{line.split()[0]}"):
        kind.load(tmp_path)


@pytest.mark.parametrize("roles", [["server"], ["keyholder"], ["server", "keyholder"]], ids=" and ".join)
def test_an_encrypted_decision_has_a_score_only_if_both_services_reveal_scores(tmp_path, roles):
    running = Running(tmp_path)
    for role in roles:
        edit(tmp_path / role / f"{role}.toml", "reveal_scores = false", "reveal_scores = true")
    with running, Client.from_profile(running.profile) as client:
        staff = client.create_collection("staff", dimension=8, threshold=0.9)
        staff.enroll("ann", FACES[0])
        raw, group = Raw(staff), staff.create_group("g", subjects=["ann"])
        scores = [staff.verify("ann", FACES[0]).score, group.verify(FACES[0]).score]
        scores += staff.identify(FACES[0]).scores or [None]

        # This client hands the offsets on although the key holder has not asked for them.
        asked = raw.query("ann", raw.code("ann", FACES[0]))
        requests = [
            CompareRequest(result=asked.result, disclosure=asked.disclosure),
            CompareRequest(encrypted_offsets=asked.outcomes[0].encrypted_offsets),
        ]
        *_, last = raw.session.party.compare(requests)
        scores.append(Decision.FromString(last.decision.body).score or None)
    assert scores == [pytest.approx(1, abs=0.01) if len(roles) == 2 else None] * 4


def test_settings_and_keys_say_what_is_wrong_with_them(own, tmp_path, monkeypatch):
    folder = shutil.copytree(own.folder / "server", tmp_path / "server")
    monkeypatch.setenv("VEILMATCH_SERVER_WORKERS", "many")
    with pytest.raises(InvalidInputError, match="VEILMATCH_SERVER_WORKERS, which overrides it, is not valid"):
        ServerSettings.load(folder)
    (folder / "keys.json").chmod(0o644)
    with pytest.warns(UserWarning, match="others can read"):
        ServerKeys.load(folder)
