"""What the server must do on either database."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import islice

import numpy as np
import pytest

from tests.deployments import FACES, Carrier, Raw, edit
from tests.thresholds import MARGIN, decisions_around, group_score, search_threshold_of, subject_score
from veilmatch import (
    Client,
    Embeddings,
    InvalidInputError,
    NotFoundError,
    RateLimitedError,
    RefusedError,
    UnavailableError,
)
from veilmatch.deployment import backups
from veilmatch.evaluation.simulation.deployment import ServiceProcess
from veilmatch.keyholder.folder import KeyHolderKeys
from veilmatch.service.rate_limits import AttemptRates, Attempts
from veilmatch.service.tables import ALLOWANCES
from veilmatch.shared.encryption import locks
from veilmatch.shared.encryption.lanes import SCALE
from veilmatch.shared.schemes.quantised import quantise
from veilmatch.shared.vectors import unit
from veilmatch.v1 import enrollment_pb2 as pb
from veilmatch.v1.common_pb2 import Claim

pytestmark = pytest.mark.filterwarnings("ignore:.* members are so few")
postgres_is_thorough = pytest.mark.parametrize(
    "database", ["sqlite", pytest.param("postgres", marks=pytest.mark.thorough)], indirect=True
)


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def database(request):
    return request.getfixturevalue("new_postgres")() if request.param == "postgres" else ""


@pytest.fixture
def raw(admin):
    return Raw(admin.create_collection("raw", dimension=8, threshold=0.9))


def test_a_retry_counts_once_even_at_the_same_moment(raw):
    request = raw.enrolment("ann", FACES[0])
    with ThreadPoolExecutor(6) as threads:
        counts = set(threads.map(lambda _: raw.enrollment("Enroll", request).template_count, range(6)))
    assert counts == {1}
    assert raw.collection.subjects() == {"ann": 1}


def test_a_late_retry_does_not_bring_back_a_revoked_subject(raw):
    request = raw.enrolment("ann", FACES[0])
    raw.enrollment("Enroll", request)
    raw.collection.revoke("ann")
    raw.enrollment("Enroll", request)
    assert raw.collection.subjects() == {}


def test_a_request_id_cannot_be_used_for_something_else(raw):
    first, second = raw.enrolment("ann", FACES[0]), raw.enrolment("bob", FACES[0])
    second.request_id = first.request_id
    raw.enrollment("Enroll", first)
    with pytest.raises(InvalidInputError, match="used for another request"):
        raw.enrollment("Enroll", second)


def test_pages_cover_a_list_exactly_once(admin):
    raw = Raw(admin.create_collection("paged", scheme="biohash", dimension=32, threshold=0.5))
    for number in range(6):
        raw.collection.enroll(str(number), np.ones(32))
    pages, token = [], b""
    while not pages or token:
        page = raw.enrollment(
            "ListSubjects", pb.ListSubjectsRequest(collection=raw.reference, page_size=4, page_token=token)
        )
        pages.append([subject.pseudonym for subject in page.subjects])
        token = page.next_page_token
    assert list(map(len, pages)) == [4, 2]
    assert pages[0] + pages[1] == sorted(raw.pseudonym(str(number)) for number in range(6))
    with pytest.raises(InvalidInputError, match="page_size"):
        raw.enrollment("ListCollections", pb.ListCollectionsRequest(page_size=1001))


@pytest.mark.filterwarnings("ignore:one search matched", "ignore:at the collection")
@postgres_is_thorough
def test_search_follows_a_dictionary_through_every_kind_of_change(own, admin, rng):
    """The blocks are too large for the server to keep them all loaded."""
    centre, model = rng.normal(size=4096), {}
    gallery = admin.create_collection("gallery", dimension=4096, threshold=0.05)

    def faces(count):
        return centre + rng.normal(size=(count, 4096))

    def enrol():
        name, new = str(rng.integers(99)), faces(2)
        gallery.enroll(name, *new, force=True)
        model[name] = np.vstack([model.get(name, new[:0]), new])

    def bulk():
        data = Embeddings(faces(70), rng.integers(99, size=70))
        gallery.enroll_many(data, replace=True, force=True, bring_back=True)
        model.update(data.by_subject())

    def revoke():
        for name in rng.choice(list(model), 3, replace=False):
            gallery.revoke(name)
            del model[name]

    def reboot():
        own.restart("server")

    compact, rotate = gallery.compact, admin.rotate_keys
    for changes in ([enrol, bulk, revoke], [compact], [enrol, revoke, rotate], [revoke, enrol, reboot]):
        for change in changes:
            change()
        probe = faces(1)
        products = {name: (quantise(unit(rows)) @ quantise(unit(probe))[0]).max() for name, rows in model.items()}
        ranked = sorted(products, key=lambda name: (-products[name], gallery.pseudonym(name)))
        assert gallery.identify(probe, limit=100).subjects == ranked
        middle = products[ranked[len(ranked) // 2]]
        for margin, least in ((-MARGIN, middle), (MARGIN, middle + 1)):
            with search_threshold_of(gallery, middle / SCALE**2 + margin):
                found = gallery.identify(probe, limit=100)
            assert found.subjects == [name for name in ranked if products[name] >= least]
        for name in rng.choice(list(model), 3):
            verify = partial(gallery.verify, name, probe)
            assert decisions_around(products[name] / SCALE**2, gallery, verify) == [True, False]
        if changes[-1] in (compact, rotate):
            count = sum(map(len, model.values()))
            size = gallery._protector.scheme.layout.block_size(count)
            assert own.sql("SELECT sum(filled), min(CAST(packed AS INTEGER)), count(*) FROM blocks") == [
                (count, 1, -(-count // size))
            ]


@pytest.mark.filterwarnings("ignore:at a threshold")
@postgres_is_thorough
def test_every_kind_of_thing_is_queried_throughout_a_rotation_and_outlives_the_old_key(own, admin, staff, rng):
    others = [
        admin.create_collection(scheme[:3] + "x", scheme=scheme, dimension=8, threshold=0.9)
        for scheme in ("he-bfv", "biohash+he")
    ]
    for collection in others:
        collection.enroll("ann", FACES[0])
    people, cohort = Embeddings(FACES[:3], list("abc")), rng.normal(size=(99, 8))
    groups = [
        staff.create_group(method, people, cohort=cohort, method=method, false_positive_rate=0.05)
        for method in ("exact", "two-sided")
    ]
    emptied = staff.create_group("emptied", Embeddings(FACES[:1], ["a"]), cohort=cohort)
    emptied.remove("a")
    stolen, done = Raw(staff).code("ann", FACES[0]), threading.Event()

    near_ann, near_b = FACES[:2] + 0.3 * FACES[10:12]
    queries = [
        (each, partial(each.verify, "ann"), near_ann, subject_score(each, "ann", FACES[0], near_ann))
        for each in (staff, *others)
    ]
    for group in groups:
        # Under some keys, so short an aggregate gives a member's opposite the higher score.
        score = partial(group_score, group, FACES[:3])
        probe = max(near_b, -near_b, key=score)
        queries.append((group, group.verify, probe, score(probe)))
    for target, _, _, score in queries:
        target.update(threshold=score - MARGIN)

    def decisions():
        verified = [(bool(verify(probe)), bool(verify(-probe))) for _, verify, probe, _ in queries]
        return [*verified, staff.identify(FACES[3]).subjects]

    def keep_asking():
        answers = [decisions()]
        while not done.is_set():
            answers.append(decisions())
        return answers

    before = decisions()
    assert before == [(True, False)] * len(queries) + [["di"]]
    with ThreadPoolExecutor(1) as thread, Client.from_profile(own.profile) as another:
        asking = thread.submit(keep_asking)
        try:
            generation = another.rotate_keys()
        finally:
            done.set()
    assert asking.result() == [before] * len(asking.result())
    assert admin.destroy_old_keys()[-1] == generation - 1
    assert [each.number for each in KeyHolderKeys.load(own.folder / "keyholder").generations] == [generation]
    emptied.add("a", FACES[0])
    emptied.update(threshold=0.99)
    assert (decisions(), bool(emptied.verify(FACES[0]))) == (before, True)
    for target, verify, probe, score in queries:
        assert decisions_around(score, target, partial(verify, probe)) == [True, False]
    with pytest.raises(RefusedError, match="key id"):
        Raw(staff).query("ann", stolen)


def test_what_is_revoked_or_replaced_during_a_repacking_stays_so(staff):
    carrier = Carrier(staff)
    first, second = (carrier.repack(carrier.begin()) for _ in range(2))
    staff.revoke("ann")
    staff.enroll("di", FACES[9], replace=True, force=True)
    carrier.finish(first)
    assert [staff.identify(FACES[n]).subjects for n in (0, 1, 3, 9)] == [[], ["bob"], [], ["di"]]
    staff.compact()
    carrier.finish(second)
    assert [staff.identify(FACES[n]).subjects for n in (0, 1, 3, 9)] == [[], ["bob"], [], ["di"]]
    with pytest.raises(NotFoundError):
        staff.verify("ann", FACES[0])


def test_a_group_that_is_repacked_during_its_repacking_is_not_overwritten(staff, rng):
    staff.compact()
    group, carrier = (
        staff.create_group("g", Embeddings(FACES[:2], ["a", "b"]), cohort=rng.normal(size=(99, 8))),
        Carrier(staff),
    )
    group.remove("a")
    repacked = carrier.repack(carrier.begin())
    group.add("c", FACES[2])
    with pytest.raises(UnavailableError, match="group changed"):
        carrier.finish(repacked)
    group.update(threshold=0.99)
    assert group.verify(FACES[2])


def test_a_hashed_collection_is_searched_and_a_revoked_subject_leaves_it(admin):
    hashed = admin.create_collection("hashed", scheme="biohash", dimension=8, threshold=0.95, shared_key=True)
    hashed.enroll_many(Embeddings(FACES, range(40)))
    hashed.revoke("1")
    assert [hashed.identify(face).subjects for face in FACES[:3]] == [["0"], [], ["2"]]


def test_a_backup_of_the_running_server_is_restored_but_brings_back_no_credential(own, admin, staff, tmp_path):
    admin.issue_credential("lost", tmp_path / "lost", rights=["query"], all_collections=True)
    backups.back_up(own.folder / "server", tmp_path / "monday.db")
    admin.revoke_credential("lost")
    staff.enroll("eve", FACES[9])
    admin.delete_collection("staff")
    backups.restore(own.folder / "server", tmp_path / "monday.db", None)
    assert [staff.identify(FACES[n]).subjects for n in (0, 3, 9)] == [["ann"], ["di"], []]
    with Client.from_profile(tmp_path / "lost") as lost, pytest.raises(RefusedError, match="'lost' was revoked"):
        lost.collections()


@pytest.mark.parametrize("scheme", ["he", "biohash"])
def test_a_search_follows_a_restore_and_its_undoing_although_the_counts_are_equal(own, admin, scheme, tmp_path):
    staff = admin.create_collection("staff", scheme=scheme, dimension=8, threshold=0.95, shared_key=True)
    names = (name for name in map(str, range(9_999)) if int(staff.pseudonym(name)[:2], 16) < 4)  # All in one shard.
    staff.enroll_many(Embeddings(FACES[:3], people := list(islice(names, 3))))
    group = staff.create_group("g", subjects=people) if scheme == "he" else None

    def found():
        answers = [staff.identify(face).subjects for face in FACES[:3]]
        assert not group or [bool(group.verify(face)) for face in FACES[:3]] == list(map(bool, answers))
        assert sorted(name for each in answers for name in each) == list(staff.subjects())
        return [number for number, each in enumerate(answers) if each == [people[number]]]

    backups.back_up(own.folder / "server", tmp_path / "all.db")
    staff.revoke(people[0])
    assert found() == [1, 2]
    undoing = backups.restore(own.folder / "server", tmp_path / "all.db", None, bring_back=True).copy
    assert found() == [0, 1, 2]
    staff.revoke(people[1])
    assert found() == [0, 2]
    backups.restore(own.folder / "server", undoing, None, bring_back=True)
    assert found() == [1, 2]


def test_an_exact_group_can_have_more_locks_than_one_message_takes(staff, rng):
    members = rng.normal(size=(locks.AT_ONCE + 1, 8))
    group = staff.create_group("g", Embeddings(members, range(len(members))), cohort=rng.normal(size=(99, 8)))
    score = group_score(group, members, FACES[0])
    assert decisions_around(score, group, partial(group.verify, FACES[0])) == [True, False]


def test_a_full_disk_or_an_outage_is_a_clear_error_and_then_passes(own, staff):
    for write in (partial(staff.enroll, "eve", FACES[9]), staff.compact):
        with own.broken_database(), pytest.raises(UnavailableError, match="database is down or its disk is full"):
            write()
    assert staff.enroll("eve", FACES[9]) == 1
    assert [staff.identify(FACES[n]).subjects for n in (0, 9)] == [["ann"], ["eve"]]


def test_a_replica_sees_a_revocation_at_once_and_shares_the_limits(own, admin, staff, tmp_path):
    admin.issue_credential("door", tmp_path / "door", rights=["query"], all_collections=True)
    settings = {
        "VEILMATCH_SERVER_LISTEN": "127.0.0.1:0",
        "VEILMATCH_SERVER_ATTEMPTS_PER_SUBJECT": "1",
        "VEILMATCH_SERVER_WORKERS": "1",
    }
    with ServiceProcess("serve", own.folder / "server", **settings) as replica:
        address = replica.wait_for_address()
        edit(tmp_path / "door/client.toml", own.address("server"), address)
        with Client.from_profile(tmp_path / "door") as door:
            there = door.collection("staff")
            assert there.identify(FACES[0]).subjects == ["ann"]  # Now it has the block loaded.
            staff.revoke("ann")
            assert not there.identify(FACES[0])
            assert there.verify("bob", FACES[1])
            claim = Claim(purpose="PURPOSE_VERIFY_SUBJECT", collection="staff", pseudonym=Raw(staff).pseudonym("bob"))
            with (
                closing(ALLOWANCES.open(own.folder / "server/allowances.db", own.database)) as shared,
                pytest.raises(RateLimitedError),
            ):
                Attempts(shared, AttemptRates(10**9, 1, 1, 1)).spend(claim, "door")
            admin.lift_limits("door")
            assert there.verify("bob", FACES[1])
            admin.revoke_credential("door")
            with pytest.raises(RefusedError, match="was revoked"):
                there.identify(FACES[1])
