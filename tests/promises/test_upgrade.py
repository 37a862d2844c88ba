"""`veilmatch upgrade`, on what release 0.2.0 itself has written."""

import json
import shutil
from contextlib import contextmanager
from functools import partial

import pytest

from tests.deployments import run_cli
from tests.devices import sealed_for
from tests.promises import released
from tests.promises.released import BULK, COHORT, FACES, LEFT, NAMES, SINGLE, TWICE, Moved, people
from veilmatch import Client, InvalidInputError, RefusedError, UnavailableError
from veilmatch.client import people as asking
from veilmatch.deployment import backups
from veilmatch.v1 import keyholder_pb2, maintenance_pb2

pytestmark = pytest.mark.filterwarnings("ignore:.* members are so few")
FAULTS = {
    *(("faulty", None, NAMES[each], "too long") for each in released.TOO_LONG),
    *(("faulty", None, NAMES[each], "malformed") for each in released.MALFORMED),
    ("faulty", "crew", "p1", "too long"),
    ("faulty", "crew", "p3", "too long"),
    ("faulty", "aggregate", None, "too long"),
    ("faulty-signs", None, "p1", "malformed"),
}
LEFT_BEHIND = {("left", group, "p1", "revoked but still a member") for group in ("crew", "clear")}
FINDINGS = FAULTS | LEFT_BEHIND | {("low", None, None, "threshold below 0"), ("low", "crew", None, "threshold below 0")}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    released.write(folder := tmp_path_factory.mktemp("released"))
    return folder


@contextmanager
def started(source, folder):
    with Moved(shutil.copytree(source, folder / "copy")) as running, Client.from_profile(running.profile) as client:
        yield running, client


@pytest.fixture
def old(written, tmp_path):
    with started(written / "plain", tmp_path) as both:
        yield both


def listed(findings, **more):
    found = [tuple((more | each)[key] for key in ("collection", "group", "subject", "fault")) for each in findings]
    assert len(found) == len(set(found))
    return set(found)


def checked(client):
    return set().union(*(listed(client.collection(name).check(), collection=name) for name in client.collections()))


def questions(client):
    """Yields each query of the honest collections, with its right answer."""
    for name in released.SCHEMES:
        staff = client.collection(name)
        for number, face in ((0, 0), (BULK - 1, BULK - 1), (SINGLE, SINGLE), (TWICE, TWICE), (TWICE, -1)):
            yield partial(staff.verify, NAMES[number], FACES[face]), True
        yield partial(staff.verify, NAMES[0], FACES[3]), False
        for number in (0, SINGLE, LEFT):
            yield lambda s=staff, n=number: s.identify(FACES[n]).subjects == [NAMES[n]] * (n != LEFT), True
    staff = client.collection("he")
    for number in (0, BULK - 1, SINGLE, LEFT):
        yield partial(staff.group("crew").verify, FACES[number]), number != LEFT
    yield partial(staff.group("empty").verify, FACES[0]), False
    for name in ("aggregate", "clear"):
        yield from ((partial(staff.group(name).verify, FACES[number]), number == 0) for number in (0, 50))


def is_whole(client):
    answers = [(bool(ask()), expected) for ask, expected in questions(client)]
    assert [at for at, (found, expected) in enumerate(answers) if found != expected] == []
    enrolled = {NAMES[each]: 1 + (each == TWICE) for each in range(SINGLE + 1) if each != LEFT}
    assert [client.collection(name).subjects() for name in released.SCHEMES] == [enrolled] * len(released.SCHEMES)
    assert client.collection("he").group("crew").members() == sorted(enrolled)
    return True


def is_right_or_refused(client):
    for ask, expected in questions(client):
        try:
            assert bool(ask()) == expected
        except RefusedError as refusal:
            assert "`veilmatch upgrade`" in str(refusal)  # noqa: PT017
    return True


def refuses_encrypted_work(client):
    staff = client.collection("he")
    crew, calls = staff.group("crew"), []
    for each in map(client.collection, ("he", "bfv", "signs")):
        calls += [partial(each.verify, "p0", FACES[0]), partial(each.identify, FACES[0]), each.compact, each.check]
    calls += [partial(staff.group(name).verify, FACES[0]) for name in ("crew", "aggregate", "empty")]
    calls += [partial(staff.group(name).add, "new", FACES[95]) for name in ("crew", "empty")]
    calls += [partial(crew.verify, FACES[SINGLE])]
    for call in calls:
        with pytest.raises(RefusedError, match="`veilmatch upgrade`"):
            call()
    return True


def test_until_it_has_run_encrypted_work_is_refused_and_the_rest_goes_on(old):
    running, client = old
    staff, hashed = client.collection("he"), client.collection("hashed")
    assert refuses_encrypted_work(client)
    for call in (
        partial(staff.enroll, "new", FACES[95]),
        partial(staff.enroll, "p0", FACES[95], replace=True),
        partial(staff.enroll_many, people(95, 96)),
        partial(staff.create_group, "new", people(0, 2), cohort=COHORT),
        partial(staff.create_group, "new", people(0, 2), cohort=COHORT, method="two-sided", false_positive_rate=0.05),
        partial(hashed.create_group, "new", people(0, 2), cohort=COHORT, false_positive_rate=0.05),
        lambda: staff.verify("p0", sealed_for(running, staff.challenge("verify", "p0"), FACES[0])),
        lambda: staff.enroll("new", sealed_for(running, staff.challenge("enroll", "new"), FACES[0])),
        lambda: staff.create_group("subjects", subjects=["p0"]).verify(FACES[0]),
        lambda: client.create_collection("new", dimension=100, threshold=0.9).enroll("new", FACES[0]),
    ):
        with pytest.raises(RefusedError, match="`veilmatch upgrade`"):
            call()
    refused = run_cli("collection", "compact", "he", "--profile", running.profile)
    assert (refused.returncode, "`veilmatch upgrade`" in refused.stderr) == (3, True)

    hashed.enroll("new", FACES[95])
    assert (bool(hashed.verify("p0", FACES[0])), hashed.identify(FACES[95]).subjects) == (True, ["new"])
    assert staff.group("clear").verify(FACES[0])
    staff.revoke("p5")
    staff.group("crew").remove("p6")
    assert listed(client.upgrade()) == FINDINGS
    assert [staff.identify(FACES[each]).subjects for each in (5, 6)] == [[], ["p6"]]
    assert [bool(staff.group("crew").verify(FACES[each])) for each in (0, 5, 6)] == [True, False, False]


@pytest.fixture(scope="module")
def upgraded(written, tmp_path_factory):
    with started(written / "plain", tmp_path_factory.mktemp("upgraded")) as (running, client):
        yield running, client, run_cli("upgrade", "--profile", running.profile)


class TestAfterwards:
    """These share one deployment, and the later ones change it."""

    def test_everyone_is_there(self, upgraded):
        assert is_whole(upgraded[1])
        staff = upgraded[1].collection("he")
        assert all(staff.verify(NAMES[each], FACES[each]) for each in (63, 64, 80, 81))

    def test_it_says_what_needs_a_hand_and_says_so_again(self, upgraded):
        running, client, first = upgraded
        assert first.returncode == 0, first.stderr
        assert "veilmatch keys destroy" in first.stdout
        assert "collection faulty, group crew, subject p1: a template is too long" in first.stdout
        *_, last = (line for line in first.stderr.splitlines() if line.startswith("Upgrading: "))
        assert last.split()[1] == last.split()[3]
        stored = running.sql("SELECT id FROM blocks")
        again = json.loads(run_cli("upgrade", "--json", "--profile", running.profile).stdout)
        assert (again["upgraded"], listed(again["findings"])) == (False, FINDINGS)
        assert running.sql("SELECT id FROM blocks") == stored
        assert checked(client) == FAULTS

    def test_what_is_set_aside_matches_nobody_and_stops_nobody_else(self, upgraded):
        client = upgraded[1]
        faulty = client.collection("faulty")

        def check():
            assert [each for each in range(9) if faulty.identify(FACES[each]).subjects] == [0, 1, 2, 5]
            assert all(faulty.verify(NAMES[each], FACES[each]) for each in (0, 1, 2, 5))
            assert [bool(faulty.verify("p8", FACES[each])) for each in (8, -1)] == [False, True]
            assert [each for each in range(5) if faulty.group("crew").verify(FACES[each])] == [0, 2, 4]
            assert [each for each in (2, 3, 6) if enrolled.verify(FACES[each])] == [2]
            for call in (
                *(partial(faulty.verify, NAMES[each], FACES[each]) for each in (3, 4, 6, 7)),
                partial(faulty.group("aggregate").verify, FACES[0]),
                partial(client.collection("faulty-signs").verify, "p1", FACES[1]),
            ):
                with pytest.raises(InvalidInputError, match="set aside"):
                    call()
            assert client.collection("faulty-signs").verify("p0", FACES[0])

        enrolled = faulty.create_group("enrolled", subjects=["p2", "p3", "p6"])
        check()
        faulty.enroll("newcomer", FACES[50])
        faulty.group("crew").add("newcomer", FACES[50])
        faulty.forget("newcomer")
        client.rotate_keys()
        check()
        assert (listed(client.upgrade()), checked(client)) == (FINDINGS, FAULTS)

    def test_enrolling_again_cures_it(self, upgraded):
        client = upgraded[1]
        faulty, crew = client.collection("faulty"), client.collection("faulty").group("crew")
        faulty.enroll_many(people(3, 4), replace=True, force=True)
        for number in (6, 7, 8):
            faulty.enroll(NAMES[number], FACES[number], replace=True, force=True)
        for number in (1, 3):
            crew.remove(NAMES[number])
            crew.add(NAMES[number], FACES[number])
        aggregate = faulty.create_group(
            "aggregate", people(0, 1, 2), cohort=COHORT, method="two-sided", false_positive_rate=0.05, replace=True
        )
        client.collection("faulty-signs").enroll("p1", FACES[1], replace=True, force=True)
        assert [faulty.identify(face).subjects for face in FACES[:9]] == [[name] for name in NAMES[:9]]
        assert all(crew.verify(face) for face in FACES[:5])
        assert aggregate.verify(FACES[0])
        assert (listed(client.upgrade()) & FAULTS, checked(client)) == (set(), set())

    def test_a_threshold_below_0_refuses_queries_until_it_is_changed(self, upgraded):
        client = upgraded[1]
        low, crew = client.collection("low"), client.collection("low").group("crew")
        calls = [partial(low.verify, "p0"), low.identify, crew.verify]
        for call in calls:
            with pytest.raises(InvalidInputError, match="threshold of 0 or more"):
                call(FACES[0])
        low.update(threshold=0.9)
        crew.update(threshold=0.9)
        assert [[bool(call(FACES[each])) for each in (0, 50)] for call in calls] == [[True, False]] * 3
        assert listed(client.upgrade()) <= FAULTS | LEFT_BEHIND

    def test_revoking_again_takes_a_leaver_out_of_their_groups(self, upgraded):
        _, client, first = upgraded
        assert "collection left, group crew, subject p1: an earlier release revoked them" in first.stdout
        left = client.collection("left")
        assert left.group("crew").verify(FACES[1])
        with pytest.warns(UserWarning, match="the aggregate 'clear' held them"):
            left.revoke("p1")
        assert [bool(left.group("crew").verify(face)) for face in FACES[:4]] == [True, False, True, True]
        assert not listed(client.upgrade()) & LEFT_BEHIND

    def test_only_an_administrator_may_ask_whom_an_earlier_release_revoked(self, upgraded, tmp_path):
        upgraded[1].issue_credential("desk", tmp_path / "desk", rights=["enroll", "manage"], collections=["left"])
        with Client.from_profile(tmp_path / "desk") as desk, pytest.raises(RefusedError, match="`administer`"):
            asking.enrolled(desk.collection("left")._keys, [bytes(80)], revoked_earlier=True)

    def test_an_empty_group_takes_members_and_the_old_key_can_go(self, upgraded):
        client = upgraded[1]
        assert client.destroy_old_keys()[0] == 1
        (empty := client.collection("he").group("empty")).add("p0", FACES[0])
        assert empty.verify(FACES[0])
        empty.remove("p0")
        assert is_whole(client)


def test_it_takes_over_an_unfinished_rotation(written, tmp_path):
    with started(written / "rotating", tmp_path) as (running, client):
        assert running.sql("SELECT count(DISTINCT generation) FROM encryption_keys") == [(2,)]
        assert is_right_or_refused(client)
        assert listed(client.upgrade()) == FINDINGS
        assert client.destroy_old_keys() == [1, 2]
        assert is_whole(client)


@pytest.mark.thorough
def test_it_survives_a_cut_before_each_of_its_writes(old, monkeypatch):
    running, client = old

    def cut(call, victim, after=0):
        """The victim is killed when the call has been made so many times. It is the command, or a service."""
        original, made = getattr(client._session.maintenance, call), []

        def calling(*arguments):
            if len(made) == after:
                if victim == "command":
                    raise KeyboardInterrupt
                running.kill(victim)
            made.append(call)
            return original(*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(client._session.maintenance, call, calling)
            with pytest.raises(KeyboardInterrupt if victim == "command" else UnavailableError):
                client.upgrade()
        if victim != "command":
            running.start(victim)
            client.ping(wait=30)

    cut("InstallKeys", "command")
    cut("BeginRepack", "keyholder")
    assert is_right_or_refused(client)
    cut("FinishRepack", "server", 1)
    cut("FinishUpgrade", "command", 2)
    assert is_right_or_refused(client)
    with pytest.raises(InvalidInputError, match="unfinished"):
        client.destroy_old_keys()
    cut("FinishUpgrade", "server", 2)
    cut("RetireKeys", "command")
    assert listed(client.upgrade()) == FINDINGS
    assert client.destroy_old_keys() == [1]
    assert is_whole(client)


@pytest.mark.thorough
def test_it_serves_after_restoring_an_old_backup(old, written):
    running, client = old
    restore = partial(run_cli, "restore", running.folder / "server", written / "server.backup", "--yes")

    def upgrades_again(done):
        assert (done.returncode, "`veilmatch upgrade`" in done.stdout) == (0, True), done.stderr
        assert refuses_encrypted_work(client)
        assert listed(client.upgrade()) == FINDINGS
        return is_whole(client)

    client.upgrade()
    assert is_whole(client)
    assert upgrades_again(restore())
    client.rotate_keys()
    assert "--profile" in restore().stderr
    assert upgrades_again(restore("--profile", running.profile))
    client.destroy_old_keys()
    with pytest.raises(InvalidInputError, match="has been destroyed"):
        backups.restore(running.folder / "server", written / "server.backup", None, running.load_profile)


@pytest.mark.thorough
def test_it_says_so_if_a_restored_backups_key_is_destroyed(old, written):
    running, client = old
    client.upgrade()
    client.destroy_old_keys()
    with pytest.warns(UserWarning, match="the key holder was not asked"):
        copy = backups.restore(running.folder / "server", written / "server.backup", None).copy
    with pytest.raises(InvalidInputError, match="restore a later backup"):
        client.upgrade()
    assert not backups.restore(running.folder / "server", copy, None, running.load_profile).needs_upgrade
    assert is_whole(client)


def test_an_earlier_releases_client_is_refused_when_it_asks_for_keys(client):
    """Those clients name no version of the protocol."""
    session = client._session
    for service, method, request in (
        (session.server, session.maintenance.GetKeys, maintenance_pb2.GetKeysRequest()),
        (session.keyholder, session.opening.GetPublicKey, keyholder_pb2.GetPublicKeyRequest()),
    ):
        with pytest.raises(RefusedError, match="install the same release"):
            service.call(method, request)


def test_an_earlier_releases_compaction_is_told_the_same(client):
    """It asks for no key, and begins a repacking without a plan."""
    session = client._session
    with pytest.raises(RefusedError, match="install the same release"):
        list(session.server.receive(session.maintenance.BeginRepack, maintenance_pb2.BeginRepackRequest()))
