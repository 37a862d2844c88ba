import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import numpy as np
import pytest

from tests.deployments import Raw
from tests.thresholds import MARGIN, decisions_around, group_score, threshold_of
from veilmatch import AlreadyExistsError, Embeddings, InvalidInputError, NotFoundError
from veilmatch.client.fitting.cohort import fit_cohort
from veilmatch.evaluation.groups.experiment import Participants, try_groups
from veilmatch.evaluation.population import synthesise
from veilmatch.inputs.embeddings import select
from veilmatch.keyholder.folder import KeyHolderKeys
from veilmatch.shared.encryption.formats import Reading
from veilmatch.shared.encryption.lanes import centred, lane_sums
from veilmatch.shared.groups.design import Design, capacity
from veilmatch.shared.groups.methods import method_for
from veilmatch.shared.protocol import parties, results
from veilmatch.v1 import enrollment_pb2 as pb
from veilmatch.v1.keyholder_pb2 import ResultHeader

PEOPLE = synthesise(1500, seed=9, samples=2, dimension=64, correlation=0.8)
FIRST, SECOND, NAMES = PEOPLE.vectors[::2], PEOPLE.vectors[1::2], PEOPLE.subjects[::2].tolist()
COHORT = select(PEOPLE, np.arange(1400, 3000))


def members(count):
    return Embeddings(FIRST[:count], NAMES[:count])


@pytest.fixture
def staff(client, name):
    return client.create_collection(name, dimension=64, threshold=0.5)


@pytest.mark.parametrize(
    ("design", "dimension"),
    [
        *(
            (Design(method, encrypted), None)
            for method in ("dense", "sparse", "two-sided")
            for encrypted in (False, True)
        ),
        (Design("exact"), None),
        pytest.param(Design("exact"), 48, marks=pytest.mark.thorough),
        (Design("dense", False, 300, "majority"), 40),
        (Design("sparse", False, None, "all-1"), None),
        pytest.param(Design("two-sided", True, 999, "optimal:3"), None, marks=pytest.mark.thorough),
    ],
    ids=str,
)
def test_the_server_reaches_the_decisions_that_group_evaluate_computes(staff, design, dimension, rng):
    options = {"method": design.method, "encrypted": design.encrypted, "surjection": design.surjection}
    group = staff.create_group(
        "g",
        members(9),
        cohort=COHORT,
        code_length=design.length,
        dimension=dimension,
        false_positive_rate=0.3,
        **options,
    )
    cohort = fit_cohort(COHORT, 0.3, dimension)
    key = staff._keys.key.derive("group", group._pseudonym, group._state.message.key_id)
    enrolled, returning, impostors = map(cohort.preprocessing.apply, (FIRST[:9], SECOND[:9], FIRST[9:20]))
    cast = Participants(cohort, np.arange(9), enrolled, returning, np.arange(11), impostors)
    method = method_for(design, dimension or 64, cohort.correlation, key)
    (margins,) = try_groups(method, cast, [9], 0.3, rng)
    computed = np.concatenate([margins.members, margins.impostors.reshape(11, -1)[:, 0]])
    probes = np.vstack([SECOND[:9], FIRST[9:20]])
    assert [group.verify(probe).accepted for probe in probes] == (computed >= 0).tolist()
    (scores,) = method.scores(method.represent(enrolled[None]), 9, method.probes(np.vstack([returning, impostors])))
    assert np.corrcoef(scores, computed)[0, 1] > 1 - 1e-9
    for score, probe in zip(scores, probes, strict=True):
        if score > 0 or not design.encrypted:
            assert decisions_around(score, group, partial(group.verify, probe)) == [True, False]
        else:  # No encrypted threshold is lower.
            with threshold_of(group, 0):
                assert group.verify(probe).accepted == (score == 0)
    assert computed[:9].mean() > computed[9:].mean() + 1


@pytest.mark.parametrize(("method", "encrypted"), [("exact", True), ("two-sided", True), ("dense", False)])
def test_a_groups_revealed_score_is_that_in_the_clear(revealing_client, name, method, encrypted):
    staff = revealing_client.create_collection(name, dimension=64, threshold=0.5)
    group = staff.create_group(
        "g", members(9), cohort=COHORT, method=method, encrypted=encrypted, false_positive_rate=0.05
    )
    for probe in SECOND[[0, 9]]:
        assert group.verify(probe).score == pytest.approx(group_score(group, FIRST[:9], probe), abs=1e-9)


def test_an_exact_group_follows_a_dictionary_through_adds_and_removals(client, name, rng):
    """At 2,048 dimensions a block has four lanes, so blocks fill, empty and are dropped."""
    faces = rng.normal(size=(12, 2048))
    staff = client.create_collection(name, dimension=2048, threshold=0.5)
    group = staff.create_group("g", Embeddings(faces[:5], range(5)), cohort=rng.normal(size=(200, 2048)))
    group.update(threshold=0.95)
    present, thresholds = set(range(5)), {}
    for person in [5, 0, 1, 2, 3, 4, 5, 7, 0, 8, 9, 7, 10, 0, 11]:
        if person in present:
            group.remove(str(person))
        else:
            group.add(str(person), faces[person])
        present ^= {person}
        thresholds[group.size] = group.threshold
        assert (set(group.members()), group.size) == (set(map(str, present)), len(present))
        assert group.verify(faces[person]).accepted == (person in present)
    assert {person for person, face in enumerate(faces) if group.verify(face)} == present
    assert thresholds[1] == thresholds[0] < thresholds[2] < thresholds[6]
    with pytest.raises(AlreadyExistsError, match="has a member '11' already"):
        group.add("11", faces[0])
    with pytest.raises(NotFoundError, match="has no member '1'"):
        group.remove("1")


def test_a_removed_members_lane_is_not_revealed_to_the_key_holder(staff, deployment):
    group = staff.create_group("g", members(3), cohort=COHORT)
    group.remove(NAMES[0])
    group.update(threshold=0.6)
    assert not group.verify(FIRST[0])
    raw, state = Raw(staff), group._state
    result = raw.query_group(group, raw.encrypted(state.method.probes(state.preprocessing.apply(FIRST[:1])))).result
    keys = KeyHolderKeys.load(deployment.folder / "keyholder")
    keyholder = parties.Service(None, keys.peer_keys, keys.link_keys, None, reveal_scores=True)
    products = results.read(keyholder, ResultHeader.FromString(result.header.body), [result])
    (scores,) = (each for each in products if each.reading is Reading.SCORES)
    assert len(scores.lanes) == len(scores.mask_sums) == 2
    sums = centred(lane_sums(keys.generations[0].decryption_keys[0].decrypt(scores.coefficients), scores.lane_width))
    (removed,) = {0, 1, 2} - set(scores.lanes.tolist())
    own = state.method.probes(state.preprocessing.apply(FIRST[:1]))[0]
    assert sums[removed] != own @ own
    assert np.count_nonzero(sums) > len(sums) - 2  # Unmasked, all empty lanes would read 0.


def test_devices_can_add_members_at_the_same_time(staff):
    staff.create_group("g", members(1), cohort=COHORT)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: staff.group("g").add(NAMES[n], FIRST[n]), range(1, 7)))
    group = staff.group("g")
    assert group.members() == NAMES[:7]
    group.update(threshold=0.99)
    assert all(group.verify(face) for face in FIRST[:7])


def test_an_aggregate_changes_only_by_being_made_again_under_a_new_key(staff):
    stale = staff.create_group("g", members(8), cohort=COHORT, method="dense", false_positive_rate=0.05)
    added = pb.AddMemberRequest(request_id=os.urandom(16), collection=staff._keys.reference, pseudonym=stale._pseudonym)
    for change in (
        lambda: stale.add("x", FIRST[9]),
        lambda: stale.remove(NAMES[0]),
        lambda: Raw(staff).enrollment("AddMember", added),
    ):
        with pytest.raises(InvalidInputError, match="give away the code of the member"):
            change()
    with pytest.raises(AlreadyExistsError, match="has a group 'g'"):
        staff.create_group("g", members(9), cohort=COHORT, method="dense", false_positive_rate=0.05)
    old_key = stale._state.message.key_id
    fresh = staff.create_group("g", members(9), cohort=COHORT, method="dense", false_positive_rate=0.05, replace=True)
    assert fresh._state.message.key_id != old_key
    fresh.update(threshold=group_score(fresh, FIRST[:9], FIRST[8]) - MARGIN)  # Its own would miss under a few keys.
    assert (stale.verify(FIRST[8]).accepted, stale.size, staff.groups()) == (True, 9, ["g"])
    staff.delete_group("g")
    with pytest.raises(NotFoundError, match="no group 'g'"):
        stale.verify(FIRST[0])


def test_an_aggregate_is_stored_bit_packed(staff, deployment):
    group = staff.create_group(
        "g",
        members(9),
        cohort=COHORT,
        method="dense",
        encrypted=False,
        code_length=2048,
        surjection="greedy:4",
        false_positive_rate=0.05,
    )
    with closing(sqlite3.connect(deployment.folder / "server/server.db")) as database:
        (size,) = database.execute(
            "SELECT length(sealed) FROM group_blocks WHERE pseudonym = ?", [group._pseudonym]
        ).fetchone()
    assert 2048 * 2 / 8 < size < 2048 * 2 / 8 + 100


def test_a_small_aggregate_gets_a_code_that_is_short_enough_to_hide_its_members(staff, recwarn):
    group = staff.create_group("g", members(3), cohort=COHORT, method="two-sided", false_positive_rate=0.05)
    assert (group._state.message.code_length, len(recwarn)) == (6 * staff.dimension - 1, 0)


def test_a_group_that_gives_its_members_away_draws_a_warning(staff):
    with pytest.warns(UserWarning, match="can recover their embeddings"):
        staff.create_group(
            "g", members(16), cohort=COHORT, method="two-sided", code_length=8192, false_positive_rate=0.05
        )


@pytest.mark.parametrize(
    ("count", "options", "cause"),
    [
        (1, {"method": "dense", "false_positive_rate": 0.05}, "from 2 to"),
        (9, {"method": "dense"}, "misses most members.*--false-positive-rate 0.05"),
        (40, {"method": "dense", "surjection": "all-1", "false_positive_rate": 0.05}, "one symbol everywhere"),
        (4, {"method": "eoa-sp"}, "choose from"),
        (4, {"false_positive_rate": 0.001}, "800 non-members are too few.*at least 3,010"),
        (4, {"dimension": 65}, "from 2 to 64"),
    ],
)
def test_bad_groups(staff, count, options, cause):
    with pytest.raises(InvalidInputError, match=cause):
        staff.create_group("g", members(count), cohort=COHORT, **options)
    assert staff.groups() == []


def test_an_exact_groups_threshold_holds_as_it_grows(staff):
    group = staff.create_group("g", members(2), cohort=COHORT, false_positive_rate=0.05)
    for n in range(2, 32):
        group.add(NAMES[n], FIRST[n])
    vectors = group._state.preprocessing.apply(FIRST[:700])
    assert 0.02 < ((vectors[:32] @ vectors[32:].T).max(axis=0) >= group.threshold).mean() < 0.1


def test_an_exact_group_lets_in_one_stranger_in_1000_by_default(staff, rng):
    with pytest.warns(UserWarning, match=r"rate of 0\.001 for a group of 32, so the threshold is extrapolated"):
        group = staff.create_group("g", members(32), cohort=rng.normal(size=(200, 64)))
    inside, strangers = map(group._state.preprocessing.apply, (FIRST[:32], rng.normal(size=(50_000, 64))))
    for _ in range(2):
        assert 0.0001 < ((inside @ strangers.T).max(axis=0) >= group.threshold).mean() < 0.002
        group.update(calibrate=rng.normal(size=(600, 64)))
    with pytest.raises(InvalidInputError, match=r"69 non-members are too few.*at least 70"):
        group.update(calibrate=rng.normal(size=(69, 64)))


@pytest.mark.thorough
def test_an_exact_group_can_be_full_at_a_dimension_whose_lanes_are_half_empty(client, name, rng):
    faces = rng.normal(size=(capacity(129) + 1, 129))
    staff = client.create_collection(name, dimension=129, threshold=0.5)
    group = staff.create_group("g", faces[:-1], cohort=rng.normal(size=(600, 129)))
    group.update(threshold=0.9)
    assert [bool(group.verify(face)) for face in faces[-2:]] == [True, False]
    group.remove("0")
    group.add("last", faces[-1])
    staff.compact()
    assert [bool(group.verify(face)) for face in faces[[-1, 0]]] == [True, False]
