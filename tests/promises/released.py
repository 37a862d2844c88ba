"""Has release 0.2.0, taken from this repository's history, write the deployments that `upgrade` is tested on.

`write` runs this file as a program under that release, so `main` uses the private names of that release.
"""

import io
import os
import shutil
import subprocess
import sys
import tarfile
import warnings
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from tests.deployments import Running, edit, free_ports
from veilmatch import Client, Embeddings
from veilmatch.client.profile import ClientSettings
from veilmatch.deployment import backups
from veilmatch.shared.encryption.lanes import Layout

COMMIT = "1bd152c"
FACES, COHORT = np.split(np.random.default_rng(0).normal(size=(600, 100)), [100])
"""At 100 dimensions, that release had 81 templates in a row, and this one has 64."""
NAMES = [f"p{number}" for number in range(len(FACES))]
SCHEMES = {"he": "he", "bfv": "he-bfv", "signs": "biohash+he", "hashed": "biohash"}
BULK, SINGLE, LEFT, TWICE = 90, 90, 1, 2
"""The first 90 people came in bulk, and the next singly. One has left, and one has the last face as a second one."""
TOO_LONG, MALFORMED = (3, 6, 8), (4, 7)
"""In the collection `faulty`. The first five came in bulk, and person 8 has a sound second template."""


class Moved(Running):
    """A deployment that was written earlier, on ports that are free now."""

    def __init__(self, folder):
        from veilmatch.evaluation.simulation.deployment import Deployment  # Release 0.2.0 imports this file too.

        Deployment.__init__(self, folder)
        self.database = ""
        old = ClientSettings.load(self.profile)
        for role, port in zip(("server", "keyholder"), free_ports(), strict=True):
            for path in (folder / role / f"{role}.toml", *folder.glob("*/client.toml")):
                edit(path, f'"{getattr(old, role)}"', f'"127.0.0.1:{port}"')


def write(folder):
    """Makes `folder/plain`, and `folder/rotating`, which is the same deployment part of the way through a rotation."""
    root = Path(__file__).parents[2]
    archive = subprocess.run(["git", "archive", COMMIT, "src", "tests/deployments.py"], cwd=root, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this copy's git history does not have the commit {COMMIT}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(release := folder / "release")
    environment = os.environ | {"PYTHONPATH": f"{release}{os.pathsep}{release / 'src'}"}
    done = subprocess.run([sys.executable, "-P", __file__, folder], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def people(*numbers):
    return Embeddings(FACES[list(numbers)], [NAMES[each] for each in numbers])


def fill_honestly(client):
    for name, scheme in SCHEMES.items():
        collection = client.create_collection(name, scheme=scheme, dimension=100, threshold=0.9, shared_key=True)
        collection.enroll_many(people(*range(BULK)))
        collection.enroll(NAMES[SINGLE], FACES[SINGLE])
        collection.enroll(NAMES[TWICE], FACES[-1])
        collection.revoke(NAMES[LEFT])
    staff = client.collection("he")
    crew = staff.create_group("crew", people(*range(BULK)), cohort=COHORT)
    add_apart(crew, SINGLE)
    crew.remove(NAMES[LEFT])
    crew.update(threshold=0.9)
    staff.create_group("empty", people(0), cohort=COHORT).remove(NAMES[0])
    for name, encrypted in (("aggregate", True), ("clear", False)):
        options = {"method": "two-sided", "encrypted": encrypted, "false_positive_rate": 0.01}
        staff.create_group(name, people(0, 2, 3), cohort=COHORT, **options)


def add_apart(group, number):
    """The SDK's own `add` would repack the group."""
    group._add(NAMES[number], FACES[number, None])
    group._refresh()


def fill_dishonestly(client):
    def forged(rows, *owner):
        found, rng = codes(rows, *owner), np.random.default_rng(1)
        for code, row in zip(found, rows, strict=True):
            number = np.abs(FACES @ row).argmax()
            code[:] = rng.integers(2**39, size=len(code)) if number in MALFORMED else code * (1 + (number in TOO_LONG))
        return found

    @contextmanager
    def doubling(lanes):
        def values(self, codes):
            found = codes.copy()
            found[lanes] *= 2
            return found

        with mock.patch.object(Layout, "values", values):
            yield

    faulty = client.create_collection("faulty", dimension=100, threshold=0.9)
    codes, faulty._protector.codes = faulty._protector.codes, forged
    faulty.enroll_many(people(*range(5)))
    for number in range(5, 9):
        faulty.enroll(NAMES[number], FACES[number])
    faulty.enroll(NAMES[8], FACES[-1])
    in_order = (number.to_bytes(16) for number in count())  # That release sorts the members by random ids.
    with doubling(1), mock.patch("veilmatch.client.fitting.aggregation.new_id", in_order.__next__):
        crew = faulty.create_group("crew", people(0, 1, 2), cohort=COHORT)
    crew.update(threshold=0.9)
    with doubling(0):
        add_apart(crew, 3)
    add_apart(crew, 4)
    with doubling(slice(None)):
        faulty.create_group("aggregate", people(0, 1, 2), cohort=COHORT, method="two-sided", false_positive_rate=0.05)

    signs = client.create_collection("faulty-signs", scheme="biohash+he", dimension=100, threshold=0.9)
    signs.enroll(NAMES[0], FACES[0])
    with doubling(slice(None)):
        signs.enroll(NAMES[1], FACES[1])

    left = client.create_collection("left", dimension=100, threshold=0.9)
    left.enroll_many(people(0, 1, 2))
    left.create_group("crew", people(0, 1, 2, 3), cohort=COHORT).update(threshold=0.9)
    left.create_group("clear", people(0, 1), cohort=COHORT, method="two-sided", encrypted=False)
    for number in (1, 2):
        left.revoke(NAMES[number])
    left.enroll(NAMES[2], FACES[2])

    low = client.create_collection("low", dimension=100, threshold=-0.5)
    low.enroll(NAMES[0], FACES[0])
    low.create_group("crew", people(0, 1), cohort=COHORT).update(threshold=-0.5)
    client.create_collection("low-hashed", scheme="biohash", dimension=100, threshold=-0.5)


def main(folder):
    def cut_off(done, total):
        if done == 4:
            raise InterruptedError

    assert not hasattr(Client, "upgrade")
    warnings.simplefilter("ignore")
    running = Running(folder / "rotating", reveal_scores=True)  # That also lifts the limits on attempts.
    for role in ("server", "keyholder"):
        edit(running.folder / role / f"{role}.toml", "reveal_scores = true", "reveal_scores = false")
    with running, Client.from_profile(running.profile) as client:
        fill_honestly(client)
        fill_dishonestly(client)
        backups.back_up(running.folder / "server", folder / "server.backup")
    shutil.copytree(running.folder, folder / "plain")
    with running, Client.from_profile(running.profile) as client, suppress(InterruptedError):
        client.rotate_keys(progress=cut_off)
        raise AssertionError("the rotation has ended")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
