"""SIGKILL at random moments. VEILMATCH_TEST_KILLS sets how many the thorough form has on each database."""

import os
import shutil
import threading
import time
from contextlib import suppress
from itertools import count, cycle

import numpy as np
import pytest

from tests.deployments import Raw, Running, edit
from tests.devices import sealed_for
from tests.promises.freeze import PASSPHRASE
from tests.promises.test_stored import ARCHIVES, Thawed
from veilmatch import Client, Embeddings, RefusedError, ServiceError, UnavailableError
from veilmatch.client.upkeep import maintenance
from veilmatch.deployment import backups

pytestmark = pytest.mark.filterwarnings("ignore:.* (look like several people|has no record of it yet)")
KILLS = int(os.environ.get("VEILMATCH_TEST_KILLS", 15))
FACES = np.random.default_rng(0).normal(size=(100_000, 8))
ANYONE = {"replace": True, "force": True}
"""Each write has faces of its own, so that a search shows which write holds."""
THOROUGH = [pytest.param((each, KILLS), marks=pytest.mark.thorough, id=each) for each in ("sqlite", "postgres")]


@pytest.fixture(params=[pytest.param(("sqlite", 4), id="short"), *THOROUGH])
def plan(request):
    """Returns the server's database, and the kills of daily work and of an upgrade, which gets a fifth."""
    kind, kills = request.param
    of_upgrade = max(kills // 5, 1)
    return request.getfixturevalue("new_postgres")() if kind == "postgres" else "", kills - of_upgrade, of_upgrade


def cut_off(running, client, role, seconds, work):
    """Kills the service after so long, and starts it again. Returns False if the work had ended by then."""

    def kill():
        killed.set()
        running.services[role].process.kill()

    killed, ended = threading.Event(), False
    (timer := threading.Timer(seconds, kill)).start()
    try:
        work()
        ended = True
    except ServiceError:
        assert killed.is_set(), "it failed before the kill"
    finally:
        timer.cancel()
        timer.join()
    if killed.is_set():
        running.restart(role)
        client.ping(wait=60)
        print(f"killed the {role} after {seconds:.2f} s")
    return not ended


class Workload:
    """Keeps what was acknowledged in `model`, and in `in_doubt` what the call under way would make of it."""

    def __init__(self, admin, rng, running):
        self.admin, self.rng, self.numbers = admin, rng, count()
        self.staff = admin.create_collection("staff", dimension=8, threshold=0.99)
        self.model = self.in_doubt = {}
        self.group = self.staff.create_group("g", Embeddings(FACES[-1:], ["stays"]), cohort=FACES[-200:-1])
        self.members, self.may_be_members, self.thresholds = {"stays"}, {"stays"}, {0.99}
        self.running, self.folder, self.backups = running, running.folder, count()
        self.approved = None

    def new_faces(self, number):
        return [next(self.numbers) for _ in range(number)]

    def change(self, outcome, call):
        self.in_doubt = outcome
        call()
        self.model = outcome

    def enrol(self):
        name, faces = str(self.rng.integers(6)), self.new_faces(2)
        self.change(self.model | {name: faces}, lambda: self.staff.enroll(name, *FACES[faces], **ANYONE))

    def bulk(self):
        names, faces = [str(each) for each in self.rng.permutation(6)[:3]], self.new_faces(3)
        outcome = self.model | {name: [face] for name, face in zip(names, faces, strict=True)}
        data = Embeddings(FACES[faces], names)
        self.change(outcome, lambda: self.staff.enroll_many(data, bring_back=True, **ANYONE))

    def sealed(self):
        name, faces = str(self.rng.integers(6)), self.new_faces(2)
        challenge = self.staff.challenge("enroll", name)
        samples = [sealed_for(self.running, challenge, FACES[each]) for each in faces]
        self.change(self.model | {name: faces}, lambda: self.staff.enroll(name, *samples, **ANYONE))

    def pending(self):
        """The key holder has approved a template, and the write that would store it is held back."""
        face = next(self.numbers)
        self.approved = face, Raw(self.staff).enrolment("late", FACES[face])

    def finish_what_is_pending(self, killed):
        """A server that was killed has forgotten the template. Either way, nothing of it was stored before."""
        if not self.approved:
            return
        (face, request), self.approved = self.approved, None
        if killed == "server":
            with pytest.raises(UnavailableError, match="finished or forgotten"):
                Raw(self.staff).enrollment("Enroll", request)
        else:
            Raw(self.staff).enrollment("Enroll", request)
            assert self.staff.verify("late", FACES[face])
            self.staff.revoke("late")

    def pack(self):
        self.bulk()
        self.bulk()
        self.revoke()
        for each in maintenance.packing_plans(self.admin._session, leavers=True).plans:
            maintenance.carry_out(self.admin._session, each)
        assert self.running.sql("SELECT id FROM blocks WHERE live < filled") == []

    def leave(self, call):
        """Whoever leaves the collection also leaves the group."""
        if len(self.model) < 2:
            return self.bulk()
        self.members.discard(name := str(self.rng.choice(list(self.model))))
        self.change({k: v for k, v in self.model.items() if k != name}, lambda: call(name))
        return self.may_be_members.discard(name)

    def revoke(self):
        self.leave(self.staff.revoke)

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
        self.leave(self.staff.forget)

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


@pytest.fixture
def own(plan, tmp_path):
    running = Running(tmp_path, unlimited=True, database=plan[0])
    edit(tmp_path / "server/server.toml", "search_memory = 4608", "search_memory = 10")
    with running:
        yield running


def test_no_acknowledged_write_is_lost_and_none_is_half_done(own, admin, plan, rng):
    work, lengths = Workload(admin, rng, own), {}
    work.bulk()
    phases = (
        (work.pending, work.sealed),
        (work.pack,),
        (work.enrol, work.bulk),
        (work.join, work.revoke),
        (work.compact,),
        (work.rotate,),
        (work.update, work.join),
        (work.join, work.forget),
        (work.join, work.restore),
    )
    for kill in range(plan[1]):
        role, phase = "keyholder" if kill % 4 == 1 else "server", phases[kill % len(phases)]
        if phase not in lengths:  # So that a kill can come at any point of it, however fast the machine is.
            start = time.monotonic()
            for step in phase:
                step()
            lengths[phase] = time.monotonic() - start
        cut_off(own, admin, role, rng.uniform(0, 1.5 * lengths[phase]), lambda p=phase: [step() for step in cycle(p)])
        if not work.holds(work.model):
            assert work.holds(work.in_doubt)
            work.model = work.in_doubt
        work.in_doubt = work.model
        work.finish_what_is_pending(role)
        work.check_the_rest()
        for face in rng.integers(next(work.numbers), size=2):
            found = work.staff.identify(FACES[face], limit=100)
            owners = [name for name, faces in work.model.items() if face in faces]
            assert found.subjects == owners
        templates = sum(map(len, work.model.values()))
        assert own.sql("SELECT (SELECT sum(live) FROM blocks), count(*) FROM places") == [(templates, templates)]


def test_an_upgrade_goes_on_after_each_kill_and_answers_rightly_or_not_at_all_meanwhile(plan, tmp_path, rng):
    def restore(**options):
        done = backups.restore(tmp_path / "server", tmp_path / "backup.db", PASSPHRASE, **options)
        assert done.needs_upgrade
        if done.copy:
            done.copy.unlink()

    database, _, kills = plan
    shutil.unpack_archive(ARCHIVES[1], tmp_path)
    if database:
        edit(tmp_path / "server/server.toml", 'database = ""', f'database = "{database}"')
        with pytest.warns(UserWarning, match="the key holder was not asked"):
            restore(bring_back=True)
    with Thawed(tmp_path) as thawed, Client.from_profile(thawed.profile) as admin:
        thawed.queries = [each for each in thawed.queries if each["collection"] in ("he", "search-he")]
        for name in set(admin.collections()) - {"he", "search-he", "search-biohash"}:
            admin.delete_collection(name)
        while kills:
            admin.lift_limits("admin")  # Each round asks for the same strangers again.
            if cut_off(thawed, admin, "server" if kills % 4 else "keyholder", rng.uniform(0.05, 2), admin.upgrade):
                kills -= 1
                with suppress(RefusedError):
                    thawed.answers_as_before(admin)
            else:
                thawed.answers_as_before(admin)
                restore(profile=thawed.load_profile)
        assert admin.upgrade() == []
        thawed.answers_as_before(admin)
