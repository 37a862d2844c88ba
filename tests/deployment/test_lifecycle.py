"""A deployment with its default settings: restarts, limits, and what its folders hold."""

import base64
import json
import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.deployments import Raw, Running, edit, run_cli
from veilmatch import Client, Embeddings, RateLimitedError, RefusedError, ServiceError, UnavailableError, VeilmatchError
from veilmatch.client.profile import ClientKeys
from veilmatch.keyholder.folder import KeyHolderKeys
from veilmatch.keyholder.serving import reinstate
from veilmatch.shared.schemes.quantised import quantise
from veilmatch.shared.vectors import unit
from veilmatch.v1.common_pb2 import ProtectedCode

FACE = np.random.default_rng(0).normal(size=64)


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    with Running(tmp_path_factory.mktemp("own")) as running:
        yield running


@pytest.fixture
def staff(own, name):
    with Client.from_profile(own.profile) as client:
        collection = client.create_collection(name, dimension=64, threshold=0.5)
        collection.enroll("ann", FACE)
        yield collection


def test_scores_are_not_revealed_by_default(own, staff):
    with Client.from_profile(own.profile) as client:
        hashed = client.create_collection("hashed", scheme="biohash", dimension=64, threshold=0.5)
        hashed.enroll("ann", FACE)
        assert [(each.accepted, each.score) for each in (staff.verify("ann", FACE), hashed.verify("ann", FACE))] == [
            (True, None)
        ] * 2


def test_acknowledged_writes_and_spent_results_survive_a_kill(own, staff):
    raw = Raw(staff)
    asked = raw.query("ann", raw.code("ann", FACE))
    assert raw.decide(asked).accepted
    staff.enroll("bob", -FACE)
    staff.revoke("ann")
    own.kill("server")
    own.kill("keyholder")
    with pytest.raises(UnavailableError, match="is it running"):
        staff.verify("bob", -FACE)
    own.start("server", "keyholder")
    assert staff.subjects() == {"bob": 1}
    assert staff.verify("bob", -FACE)
    with pytest.raises(RefusedError, match="replayed"):
        raw.decide(asked)


def test_probes_of_the_wrong_length_use_up_failed_attempts_even_if_sent_at_once(tmp_path):
    running = Running(tmp_path)
    edit(tmp_path / "keyholder/keyholder.toml", "failures_per_credential = 100", "failures_per_credential = 3")

    def reason(asked):
        with pytest.raises(ServiceError) as refusal:
            raw.decide(asked)
        return refusal.value.reason

    with running, Client.from_profile(running.profile) as client, ThreadPoolExecutor(6) as threads:
        (staff := client.create_collection("staff", dimension=64, threshold=0.5)).enroll("ann", FACE)
        raw = Raw(staff)
        queries = [raw.query("ann", raw.encrypted(np.full(64, 999))) for _ in range(6)]
        assert sorted(threads.map(reason, queries)) == ["PROBE_REFUSED"] * 3 + ["RATE_LIMITED"] * 3
        with pytest.raises(RateLimitedError):
            staff.verify("ann", FACE)
        reinstate(tmp_path / "keyholder", "admin")
        assert staff.verify("ann", FACE)


def test_a_dead_worker_is_replaced(own):
    """Only BFV's products are made in worker processes."""
    with Client.from_profile(own.profile) as client:
        (staff := client.create_collection("bfv", scheme="he-bfv", dimension=64, threshold=0.5)).enroll("ann", FACE)
        server = str(own.services["server"].process.pid)
        workers = subprocess.check_output(["pgrep", "-P", server, "-f", "spawn_main"]).split()
        assert len(workers) == 1
        os.kill(int(workers[0]), signal.SIGKILL)
        assert staff.verify("ann", FACE)


def test_a_second_server_does_not_share_the_port(own):
    second = run_cli("serve", own.folder / "server")
    assert (second.returncode, "port is in use" in second.stderr) == (3, True)


def test_a_profile_with_another_secret_is_told_so(own, staff, tmp_path):
    shutil.copytree(own.profile, tmp_path / "other")
    edit(tmp_path / "other/keys.json", json.loads((own.profile / "keys.json").read_text())["secret"], "A" * 43 + "=")
    with Client.from_profile(tmp_path / "other") as client, pytest.raises(RefusedError, match="another client secret"):
        client.collection(staff.name)


def test_the_key_holders_certificate_does_not_pass_for_the_servers(own, tmp_path):
    shutil.copytree(own.profile, tmp_path / "other")
    shutil.copy(own.profile / "keyholder.crt", tmp_path / "other/server.crt")
    with Client.from_profile(tmp_path / "other") as client, pytest.raises(ServiceError, match="certificate"):
        client.collections()


def spellings(secret):
    return [secret, secret.hex().encode(), base64.b64encode(secret)[:-4], base64.urlsafe_b64encode(secret)[:-4]]


def traces(vector):
    vectors = [each.astype(kind) for each in (vector, unit(vector)) for kind in ("<f8", "<f4", "<f2")]
    codes = [quantise(unit(vector[None]))[0].astype(kind) for kind in ("<i8", "<i4", "<i2", "i1")]
    return [each[:12].tobytes() for each in vectors + codes] + [f"{abs(vector[0]):.9f}"[:-1].encode()]


@pytest.mark.filterwarnings("ignore:2 members")
def test_no_marker_reaches_a_services_folder_log_or_errors(own, cohort, rng):
    subject, group, face = "MARKER-Zoë-subject", "MARKER-group", rng.normal(size=64)
    members = Embeddings([face, rng.normal(size=64)], [subject, "MARKER-member"])
    errors = []
    with Client.from_profile(own.profile) as client:
        for scheme in ("he", "he-bfv", "biohash"):
            collection = client.create_collection(f"planted-{scheme}", scheme=scheme, dimension=64, threshold=0.5)
            collection.enroll(subject, face)
            assert collection.verify(subject, face)
            for method, encrypted in (("exact", True), ("two-sided", True), ("dense", False)):
                made = collection.create_group(
                    group + method, members, cohort=cohort, method=method, encrypted=encrypted, false_positive_rate=0.05
                )
                assert made.verify(face)
            raw = Raw(collection)
            code = raw.code(subject, face)
            for claimed, probe in (("MARKER-stranger", code), (subject, ProtectedCode(symbols=face.tobytes()))):
                with pytest.raises(VeilmatchError) as failure:
                    raw.query(claimed, probe)
                errors.append(str(failure.value))
        calibrated = client.create_collection("planted-mean", calibrate=cohort)
        mean, collection_key = calibrated._protector.preprocessing.mean, calibrated._keys.key

    def everything(role):
        files = [own.folder / f"{role}.log", *(own.folder / role).iterdir()]
        return b"".join(path.read_bytes() for path in files) + "".join(errors).encode()

    keys = ClientKeys.load(own.profile)
    markers = [b"MARKER", "MARKER".encode("utf-16-le"), *traces(face), mean.astype("<f4")[:8].tobytes()]
    markers += [*spellings(keys.secret), *spellings(collection_key.secret)]
    markers += [keys.server_token.encode(), keys.keyholder_token.encode()]
    decryption = [
        form[:64]
        for key in KeyHolderKeys.load(own.folder / "keyholder").generations[0].decryption_keys
        for form in spellings(key.coefficients)
    ]
    server, keyholder = everything("server"), everything("keyholder")
    assert [marker for marker in markers + decryption if marker in server] == []
    assert [marker for marker in markers if marker in keyholder] == []
    # The search can find things: these are where they belong.
    assert b"planted-he" in server
    assert b"VerifySubject failed" in server
    assert any(marker in keyholder for marker in decryption)
    assert any(marker in (own.profile / "keys.json").read_bytes() for marker in spellings(keys.secret))
    assert not any(marker in (own.profile / "keys.json").read_bytes() for marker in decryption)


def test_only_the_owner_can_read_a_roles_files(own):
    paths = [
        path
        for role in ("server", "keyholder", "client")
        for path in (own.folder / role, *(own.folder / role).iterdir())
    ]
    assert [path.name for path in paths if path.stat().st_mode & 0o077] == []
