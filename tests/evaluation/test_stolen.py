import json

import numpy as np
import pytest

from tests.deployments import run_cli
from veilmatch import Embeddings
from veilmatch.evaluation import stolen
from veilmatch.evaluation.population import synthesise
from veilmatch.evaluation.readers.template_files import read_templates

PEOPLE = synthesise(90, seed=3, samples=2, dimension=32, correlation=0.95)
NAMES = [f"person {number}" for number in range(90)]


def enrolled(client, name, scheme, sample=0):
    collection = client.create_collection(name, scheme=scheme, dimension=32, threshold=0.95, shared_key=True)
    collection.enroll_many(Embeddings(PEOPLE.vectors[sample::2], NAMES))
    return collection


def export(deployment, name, file):
    return run_cli("export", deployment.folder / "server", name, file, "--profile", deployment.profile)


@pytest.mark.thorough
def test_two_exports_of_a_running_deployment_are_audited(deployment, client, tmp_path):
    files = [tmp_path / "gym.csv", tmp_path / "bank.csv"]
    for sample, file in enumerate(files):
        enrolled(client, f"stolen-{file.stem}", "biohash", sample)
        assert export(deployment, f"stolen-{file.stem}", file).returncode == 0
    assert files[0].stat().st_mode & 0o077 == 0
    done = run_cli("audit", "--leaked", *files, "--no-known-attacks", "--json")
    found = json.loads(done.stdout)["schemes"][0]["rank_1"]
    assert (found["adversary"], found["gallery"]) == ("known-people", 60)
    assert found["value"] > 0.7
    before = files[0].read_bytes()
    assert export(deployment, "stolen-bank", files[0]).returncode == 2
    assert files[0].read_bytes() == before


@pytest.mark.parametrize("scheme", ["biohash", "iom-grp", "he"])
def test_an_export_reads_back_as_what_is_stored(deployment, client, tmp_path, scheme):
    collection = enrolled(client, f"stolen-{scheme}", scheme)
    labels = {bytes.fromhex(collection.pseudonym(name)): name for name in NAMES}
    with stolen.stolen_store(deployment.folder / "server") as store, store.read() as database:
        stolen.export(database, stolen.record_of(database, collection.name), labels).write_csv(tmp_path / "out.csv")
    read = read_templates(tmp_path / "out.csv")
    templates = np.array([read[name][0] for name in NAMES])
    if scheme == "he":
        assert templates.shape == (90, 8 * stolen.CIPHERTEXT_BYTES)
        assert 0.4 < templates.mean() < 0.5
    else:
        assert np.array_equal(templates, collection._protector.codes(PEOPLE.vectors[::2]))
