"""Each fault that fails a door turns the health check to 503 with its cause, and mending it turns it back."""

import os
import resource
import shutil
import signal
from contextlib import contextmanager

import numpy as np
import pytest

from tests.deployments import FACES, Running, administer_postgres, until
from tests.devices import Device, problem
from tests.photos import save_model
from veilmatch import Client, ModelError
from veilmatch.client import health
from veilmatch.evaluation.simulation.deployment import ServiceProcess

ANN = {"subject": "Ann Secret", "sample": {"embedding": FACES[0].tolist()}}
SHIFTING_THE_CLOCK = """
import os, pathlib, time
real, shift = time.time, pathlib.Path(os.environ["SHIFT"])
time.time = lambda: real() + float(shift.read_text() or 0)
"""


class Site(Running):
    """Its gateway has a profile of its own, and each of its three processes has a clock that a test can set."""

    def __enter__(self):
        (self.folder / "sitecustomize.py").write_text(SHIFTING_THE_CLOCK)
        for role in ("server", "keyholder"):
            self.services[role] = self.process("serve" if role == "server" else role, role)
        for service in self.services.values():
            service.wait_for_address()
        with Client.from_profile(self.profile) as admin:
            admin.create_collection("staff", dimension=8, threshold=0.9).enroll(ANN["subject"], FACES[0])
            admin.issue_credential("gateway", self.folder / "gateway", rights=["gateway"], all_collections=True)
            self.key = admin.issue_api_key("door", rights=["verify", "enroll"])
        options = ["--listen", "127.0.0.1:0", "--decision-log", self.folder / "decisions", "--allow-poor-photos"]
        options += [f"--model-dir={self.folder / each}" for each in ("old", "new")]
        self.services["gateway"] = self.process("gateway", "gateway", *map(str, options))
        self.url = self.services["gateway"].wait_for_address()
        self.door = Device(self.url, self.key, "staff")
        return self

    def process(self, command, role, *options):
        (shift := self.folder / f"{role}.shift").touch()
        path = os.pathsep.join(filter(None, [str(self.folder), os.environ.get("PYTHONPATH")]))
        return ServiceProcess(command, self.folder / role, *options, PYTHONPATH=path, SHIFT=str(shift))

    def health(self):
        return self.door.http.get(f"{self.url}/health")

    def turns_to(self, *faults):
        return until(lambda: [(f["part"], f["cause"]) for f in self.health().json().get("faults", [])] == list(faults))

    @contextmanager
    def limited_to(self, role, size):
        pid = self.services[role].process.pid
        before = resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
        try:
            yield
        finally:
            resource.prlimit(pid, resource.RLIMIT_FSIZE, before)


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site")) as started, started.door.http:
        yield started


@pytest.fixture
def site(running):
    yield running
    assert running.turns_to()
    assert (running.health().json(), running.door("verify", **ANN)["accepted"]) == ({"ready": True}, True)


@pytest.mark.parametrize(
    ("role", "seconds", "words"),
    [("keyholder", 70, "70 seconds ahead of"), ("server", -70, "70 seconds behind"), ("gateway", 400, "400 seconds")],
)
def test_a_clock_that_is_off(site, role, seconds, words):
    (site.folder / f"{role}.shift").write_text(str(seconds))
    try:
        assert site.turns_to((role.replace("keyh", "key h"), "CLOCK"))
        assert words in problem(site.health())[2]
        assert role == "gateway" or site.door.refusal("verify", **ANN)[1] == "RESULT_EXPIRED"
    finally:
        (site.folder / f"{role}.shift").write_text("")


@pytest.mark.parametrize("role", ["server", "keyholder"])
def test_a_service_that_can_write_nothing_is_seen_before_any_door_fails(site, role):
    with site.limited_to(role, 0):
        assert site.turns_to((role.replace("keyh", "key h"), "CANNOT_WRITE"))


def test_a_frozen_key_holder(site):
    site.services["keyholder"].process.send_signal(signal.SIGSTOP)
    try:
        assert site.turns_to(("key holder", "NO_ANSWER"))
        assert "127.0.0.1" not in site.health().text
    finally:
        site.services["keyholder"].process.send_signal(signal.SIGCONT)


def test_a_decision_that_cannot_be_logged_is_not_given_out_and_its_name_goes_nowhere(site):
    (log := site.folder / "decisions").write_text(before := "{}\n" * 100_000)
    with site.limited_to("gateway", len(before) + 20):
        refused = site.door.post("verify", **ANN)
        assert (problem(refused)[:2], "decision log" in refused.text) == ((503, "UNAVAILABLE"), True)
        assert log.read_text() == before
    with site.limited_to("gateway", len(before)):
        assert site.turns_to(("gateway", "CANNOT_WRITE"))
    said = site.services["gateway"].log.read_text()
    assert ("decision log" in said, "Secret" in said) == (True, False)


def test_two_collections_whose_models_differ_and_one_model_that_is_missing(site, real_data, tmp_path, rng):
    photo, models = (real_data / "orl/s0030/01.png").read_bytes(), {"old": 32, "new": 48}
    with Client.from_profile(site.profile, model_dir=[tmp_path / each for each in models]) as admin:
        for name, dimension in models.items():
            save_model(tmp_path / name, rng.normal(size=(768, dimension)), size=16)
            shutil.copy(real_data / "models/onnx/face_detection_yunet_2023mar.onnx", tmp_path / name)
            with Client.from_profile(site.profile, model_dir=tmp_path / name) as maker:
                maker.create_collection(name, extractor="onnx", threshold=0.9)
        with pytest.raises(ModelError, match="both hold an ONNX model"):
            admin.create_collection("either", extractor="onnx", threshold=0.9)

    def send(collection, call):
        return site.door.http.post(f"../{collection}/{call}", content=photo, headers={"Veilmatch-Subject": "ann"})

    shutil.copytree(tmp_path / "old", site.folder / "old")
    save_model(site.folder / "new", np.ones((768, 48)), size=16)
    assert site.turns_to(("gateway", "MODEL"))
    refused = send("new", "enroll")
    assert (problem(refused)[0], str(site.folder) in refused.text + site.health().text) == (503, False)
    assert "new holds onnx" in site.services["gateway"].log.read_text()
    shutil.copytree(tmp_path / "new", site.folder / "new", dirs_exist_ok=True)
    for name in models:
        assert (send(name, "enroll").json()["templates"], send(name, "verify").json()["accepted"]) == (1, True)


def test_postgres_with_no_room(tmp_path, new_postgres):
    def causes():
        return [each.cause for each in health.faults(client._session)]

    def limit_files(size):
        name = running.database.rpartition("/")[2]
        administer_postgres(f"ALTER DATABASE {name} SET temp_file_limit = {size}")
        administer_postgres(f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{name}'")

    with Running(tmp_path, database=new_postgres()) as running, Client.from_profile(running.profile) as client:
        assert causes() == []
        limit_files(0)
        assert until(lambda: causes() == ["CANNOT_WRITE"])
        limit_files(-1)
        assert until(lambda: causes() == [])
