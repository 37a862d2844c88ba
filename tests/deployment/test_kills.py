"""SIGKILL at random moments. VEILMATCH_TEST_KILLS sets how many."""

import os
import threading
from itertools import count

import numpy as np
import pytest

from veilmatch import Embeddings, ServiceError
from veilmatch.deployment import backups

KILLS = int(os.environ.get("VEILMATCH_TEST_KILLS", 7))
FACES = np.random.default_rng(0).normal(size=(100_000, 8))


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def database(request):
    return request.getfixturevalue("new_postgres")() if request.param == "postgres" else ""


class Workload:
    """Keeps what was acknowledged in `model`, and in `in_doubt` what the call under way would make of it."""

    def __init__(self, admin, rng, folder):
        self.admin, self.rng, self.numbers = admin, rng, count()
        self.staff = admin.create_collection("staff", dimension=8, threshold=0.99)
        self.model = self.in_doubt = {}
        self.group = self.staff.create_group("g", Embeddings(FACES[-1:], ["stays"]), cohort=FACES[-200:-1])
        self.members, self.may_be_members, self.thresholds = {"stays"}, {"stays"}, {0.99}
        self.folder, self.backups = folder, count()

    def new_faces(self, number):
        return [next(self.numbers) for _ in range(number)]

    def change(self, outcome, call):
        self.in_doubt = outcome
        call()
        self.model = outcome

    def enrol(self):
        name, faces = str(self.rng.integers(6)), self.new_faces(2)
        self.change(
            self.model | {name: faces}, lambda: self.staff.enroll(name, *FACES[faces], replace=True, force=True)
        )

    def bulk(self):
        names, faces = [str(each) for each in self.rng.permutation(6)[:3]], self.new_faces(3)
        outcome = self.model | {name: [face] for name, face in zip(names, faces, strict=True)}
        self.change(
            outcome,
            lambda: self.staff.enroll_many(Embeddings(FACES[faces], names), replace=True, force=True, bring_back=True),
        )

    def revoke(self):
        if len(self.model) < 2:
            return self.bulk()
        name = str(self.rng.choice(list(self.model)))
        return self.change({k: v for k, v in self.model.items() if k != name}, lambda: self.staff.revoke(name))

    def compact(self):
        self.enrol()
        self.staff.compact()

    def rotate(self):
        self.admin.rotate_keys()
        self.admin.destroy_old_keys()

    def update(self):
        self.thresholds.add(threshold := float(self.rng.uniform(0.989, 0.99)))
        self.staff.update(threshold=threshold)
        self.thresholds = {threshold}

    def join(self):
        if (name := str(self.rng.integers(6))) not in self.members:
            self.may_be_members.add(name)
            self.group.add(name, FACES[next(self.numbers)])
            self.members.add(name)

    def forget(self):
        if len(self.model) < 2:
            return self.bulk()
        self.members.discard(name := str(self.rng.choice(list(self.model))))
        self.change({k: v for k, v in self.model.items() if k != name}, lambda: self.staff.forget(name))
        return self.may_be_members.discard(name)

    def restore(self):
        """Whoever is forgotten after a backup must stay out when it is restored. The server may die meanwhile."""
        if len(self.model) < 2:
            return self.bulk()
        backups.back_up(self.folder / "server", file := self.folder / f"{next(self.backups)}.backup", with_files=False)
        try:
            self.forget()
        finally:
            backups.restore(self.folder / "server", file, None).copy.unlink()
            file.unlink()

    def check_the_rest(self):
        members = set(self.group.members())
        assert self.members <= members <= self.may_be_members
        self.group.update(threshold=0.99)  # It has risen with every member.
        assert self.group.verify(FACES[-1])
        threshold = self.admin.collection("staff").threshold
        assert threshold in self.thresholds
        self.members, self.may_be_members, self.thresholds = members, set(members), {threshold}

    def holds(self, model):
        if self.staff.subjects() != {name: len(faces) for name, faces in model.items()}:
            return False
        return all(self.staff.verify(name, FACES[face]) for name, faces in model.items() for face in faces)


@pytest.mark.thorough
def test_no_acknowledged_write_is_lost_and_none_is_half_done(own, admin, rng):
    work = Workload(admin, rng, own.folder)
    work.bulk()
    phases = (
        [work.enrol, work.bulk],
        [work.revoke],
        [work.compact],
        [work.rotate],
        [work.update, work.join],
        [work.join, work.forget],
        [work.join, work.restore],
    )
    for kill in range(KILLS):
        role, phase = "keyholder" if kill % 21 in (16, 17, 19) else "server", phases[kill % len(phases)]
        timer = threading.Timer(rng.uniform(0.02, 0.7), own.services[role].process.kill)
        timer.start()
        with pytest.raises(ServiceError):  # noqa: PT012
            for step in count():
                phase[step % len(phase)]()
        timer.join()
        own.restart(role)
        admin.credentials()  # It waits until both services can be reached again.
        if not work.holds(work.model):
            assert work.holds(work.in_doubt)
            work.model = work.in_doubt
        work.in_doubt = work.model
        work.check_the_rest()
        for face in rng.integers(next(work.numbers), size=2):
            found = work.staff.identify(FACES[face], limit=100)
            owners = [name for name, faces in work.model.items() if face in faces]
            assert found.subjects == owners
        templates = sum(map(len, work.model.values()))
        assert own.sql("SELECT (SELECT sum(live) FROM blocks), count(*) FROM places") == [(templates, templates)]
