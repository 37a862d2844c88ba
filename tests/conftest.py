import importlib.util
import os
import uuid
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from tests.deployments import BACKUP_PASSPHRASE, FACES, Running, administer_postgres, edit
from veilmatch import Client, Embeddings
from veilmatch.evaluation.population import synthesise

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
os.environ["HF_HUB_OFFLINE"] = "1"  # No test, and no process that one starts, reaches for the model hub.
os.environ.pop("VEILMATCH_MODEL_DIR", None)
os.environ["VEILMATCH_BACKUP_PASSPHRASE"] = BACKUP_PASSPHRASE


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Where the data and the programs are meant to be present, a test that skips has not passed."""
    report = yield
    if report.skipped and os.environ.get("VEILMATCH_TEST_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"no test may be skipped in this run: {report.longrepr}"
    return report


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture(scope="session")
def real_data():
    if "VEILMATCH_TEST_DATA" not in os.environ:
        pytest.skip("set VEILMATCH_TEST_DATA to a folder of real embeddings and scores")
    return Path(os.environ["VEILMATCH_TEST_DATA"])


@pytest.fixture(scope="session")
def new_postgres():
    """Makes an empty database, and returns its address."""
    if "VEILMATCH_TEST_POSTGRES" not in os.environ:
        pytest.skip("set VEILMATCH_TEST_POSTGRES to the address of a PostgreSQL superuser's database")
    names = []

    def create():
        names.append(f"veilmatch_{uuid.uuid4().hex}")
        administer_postgres(f"CREATE DATABASE {names[-1]}")
        return f"{os.environ['VEILMATCH_TEST_POSTGRES'].rpartition('/')[0]}/{names[-1]}"

    yield create
    for name in names:
        administer_postgres(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(scope="session")
def dlib_models():
    """The package is found and not imported, since importing it fails."""
    return Path(importlib.util.find_spec("face_recognition_models").origin).parent / "models"


@pytest.fixture(scope="session")
def cohort():
    return synthesise(400, seed=1, dimension=64)


@pytest.fixture(scope="session")
def deployment(tmp_path_factory):
    """Shared by many tests: it decides as by default, but never limits attempts."""
    with Running(tmp_path_factory.mktemp("deployment"), unlimited=True) as running:
        yield running


@pytest.fixture(scope="session")
def client(deployment):
    with Client.from_profile(deployment.profile) as connected:
        yield connected


@pytest.fixture(scope="session")
def revealing(tmp_path_factory):
    """A deployment that reveals scores. It is only for tests of that, since users do not run it."""
    with Running(tmp_path_factory.mktemp("revealing"), reveal_scores=True) as running:
        yield running


@pytest.fixture(scope="session")
def revealing_client(revealing):
    with Client.from_profile(revealing.profile) as connected:
        yield connected


@pytest.fixture
def name():
    return f"c{uuid.uuid4().hex[:12]}"


@pytest.fixture(scope="module")
def database():
    return ""


@pytest.fixture(scope="module")
def own(tmp_path_factory, database):
    """A deployment for one module, which may restart it and rotate its keys. It can keep one block."""
    running = Running(tmp_path_factory.mktemp("own"), unlimited=True, database=database)
    edit(running.folder / "server/server.toml", "workers = 1", "workers = 2")
    edit(running.folder / "server/server.toml", "search_memory = 4608", "search_memory = 10")
    with running:
        yield running


@pytest.fixture
def admin(own):
    with Client.from_profile(own.profile) as client:
        yield client
        for name in client.collections():
            client.delete_collection(name)


@pytest.fixture
def staff(admin):
    collection = admin.create_collection("staff", dimension=8, threshold=0.99)
    collection.enroll_many(Embeddings(FACES[:3], ["ann", "bob", "cy"]))
    collection.enroll("di", FACES[3])
    return collection


@pytest.fixture
def short_practice(monkeypatch):
    """An audit tries 96 keys in place of 768, which is enough for tests of anything but its attacks."""
    monkeypatch.setattr("veilmatch.evaluation.auditing.attacks.practice._ROUNDS", 32)
