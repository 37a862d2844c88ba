"""Groups of enrolled people."""

from functools import partial

import numpy as np
import pytest

from tests.deployments import FACES
from tests.devices import sealed_for
from tests.thresholds import MARGIN, subject_score
from veilmatch import AlreadyExistsError, Embeddings, InvalidInputError, NotFoundError, RefusedError, RelyingParty
from veilmatch.deployment import backups


def admitted(group, count=4):
    """Returns which of the first faces the group lets in."""
    return [number for number, face in enumerate(FACES[:count]) if group.verify(face)]


def test_it_admits_its_members_alone_and_stores_no_template(own, staff):
    group, nonce = staff.create_group("g", subjects=["di", "ann", " ann"]), bytes(16)
    assert (group.method, group.encrypted, group.size, group.members()) == ("enrolled", True, 2, ["ann", "di"])
    assert (admitted(group, 5), own.sql("SELECT count(*) FROM group_blocks")) == ([0, 3], [(0,)])
    door = RelyingParty.from_file(own.profile / "decision-keys.json")
    token = group.verify(FACES[0], nonce=nonce).token
    assert door.require_match(token, collection="staff", pseudonym=group.pseudonym, nonce=nonce, purpose="group")
    group.remove("ann")
    group.add("bob")
    group.add("bob")
    assert (admitted(group), group.size, bool(staff.verify("ann", FACES[0]))) == ([1, 3], 2, True)
    assert [staff.records(each)["enrolled_groups"] for each in ("ann", "bob")] == [[], ["g"]]
    with pytest.raises(AlreadyExistsError, match="has a group 'g'"):
        staff.create_group("g", subjects=["cy"])
    staff.create_group("g", subjects=["cy"], replace=True)
    assert admitted(group) == [2]
    staff.delete_group("g")
    assert len(staff.subjects()) == 4


def test_a_sealed_enrolment_joins_an_empty_group_and_is_admitted_sealed(own, staff):
    def sealed(face):
        return sealed_for(own, group.challenge(), face)

    group = staff.create_group("g", subjects=[])
    assert (admitted(group), bool(group.verify(sealed(FACES[0])))) == ([], False)
    staff.enroll("eve", sealed_for(own, staff.challenge("enroll", "eve"), FACES[4]))
    group.add("eve")
    assert [bool(group.verify(sealed(face))) for face in FACES[[4, 0]]] == [True, False]
    staff.create_group("other", subjects=["eve"])
    with pytest.raises(RefusedError, match="another subject or group"):
        staff.group("other").verify(sealed(FACES[4]))


@pytest.mark.parametrize("leave", ["revoke", "forget"])
def test_a_leaver_is_out_at_once_and_stays_out_after_enrolling_again(staff, leave):
    first, second = (staff.create_group(name, subjects=["ann", "bob", "di"]) for name in "12")
    assert admitted(first) == [0, 1, 3]
    for name in ("ann", "di"):
        getattr(staff, leave)(name)
    assert admitted(first) == admitted(second) == [1]
    staff.enroll("ann", FACES[0])
    staff.enroll_many(Embeddings(FACES[3:4], ["di"]))
    assert (admitted(first), first.members(), staff.group("1").size) == ([1], ["bob"], 1)
    first.add("ann")
    assert (admitted(first), admitted(second)) == ([0, 1], [1])


def test_a_restore_brings_back_neither_a_leaver_nor_a_removed_member(own, staff, tmp_path):
    group = staff.create_group("g", subjects=["ann", "bob", "cy", "di"])
    assert admitted(group) == [0, 1, 2, 3]
    backups.back_up(own.folder / "server", tmp_path / "before")
    staff.revoke("ann")
    group.remove("bob")
    backups.restore(own.folder / "server", tmp_path / "before", None)
    assert (admitted(group), group.members(), list(staff.subjects())) == ([2, 3], ["cy", "di"], ["bob", "cy", "di"])
    staff.enroll("ann", FACES[0])
    assert (admitted(group), staff.group("g").size) == ([2, 3], 2)


def test_new_templates_keep_a_member_in(staff):
    group = staff.create_group("g", subjects=["ann", "bob", "di"])
    staff.enroll("ann", FACES[4], replace=True, force=True)
    staff.enroll_many(Embeddings(FACES[5:6], ["bob"]), replace=True, force=True)
    staff.enroll("di", FACES[6], force=True)
    assert (admitted(group, 7), group.members()) == ([3, 4, 5, 6], ["ann", "bob", "di"])
    staff.compact()
    assert admitted(group, 7) == [3, 4, 5, 6]


def test_those_who_are_not_enrolled_are_named_and_nothing_changes(staff):
    group = staff.create_group("g", subjects=["ann"])
    for call, words in (
        (partial(staff.create_group, "new", subjects=["ann", "Bob", "Zoë"]), "no subject 'Bob', 'Zoë';"),
        (partial(staff.create_group, "g", subjects=list("abcdefg"), replace=True), "'e' and 2 more"),
        (partial(group.add, "eve"), "no subject 'eve'"),
        (partial(group.remove, "bob"), "no member 'bob'"),
    ):
        with pytest.raises(NotFoundError, match=words):
            call()
    assert (staff.groups(), group.members()) == (["g"], ["ann"])


@pytest.mark.parametrize(
    "choice",
    [
        {"members": FACES[:2]},
        {"cohort": FACES},
        {"method": "exact"},
        {"false_positive_rate": 0.05},
        {"encrypted": True},
        {"encrypted": False},
        {"code_length": 64},
        {"surjection": "types"},
        {"dimension": 8},
    ],
    ids=lambda choice: next(iter(choice)),
)
def test_no_choice_is_ignored_even_if_it_is_the_default_of_other_groups(client, name, choice):
    with pytest.raises(InvalidInputError, match="give subjects alone"):
        client.create_collection(name, dimension=8, threshold=0.99).create_group("g", subjects=[], **choice)


@pytest.mark.parametrize(("scheme", "shared_key"), [("biohash", True), ("biohash", False), ("biohash+he", False)])
def test_a_hashed_or_keyed_collection_is_refused(client, name, scheme, shared_key):
    staff = client.create_collection(name, scheme=scheme, dimension=8, threshold=0.9, shared_key=shared_key)
    staff.enroll("ann", FACES[0])
    with pytest.raises(InvalidInputError, match="encrypted and can be searched"):
        staff.create_group("g", subjects=["ann"])
    assert staff.groups() == []


@pytest.mark.parametrize("scheme", ["he", "he-bfv", "biohash+he"])
def test_its_threshold_is_that_of_a_search_among_its_members_templates(client, name, rng, scheme):
    faces = rng.normal(size=(40, 64))
    staff = client.create_collection(name, scheme=scheme, dimension=64, threshold=0.6, shared_key=True)
    staff.enroll_many(Embeddings(faces, np.arange(40) // 2), force=True)
    probe = faces[0] + 0.6 * rng.normal(size=64)
    score, group = subject_score(staff, "0", faces[:2], probe), staff.create_group("g", subjects=map(str, range(8)))
    assert group.threshold == staff.search_threshold(16) > staff.threshold
    # A search's threshold stays in proportion to that of a verification, as seen from 1.
    ratio = (1 - staff.threshold) / (1 - group.threshold)
    for wanted, accepted in ((score + MARGIN, False), (score - MARGIN, True)):
        staff.update(threshold=1 - (1 - wanted) * ratio)
        assert (bool(group.verify(probe)), group.threshold) == (accepted, pytest.approx(wanted, abs=1e-12))
    group.add("8")
    assert (bool(group.verify(probe)), group.threshold) == (False, staff.search_threshold(18))
    staff.revoke("8")
    assert group.verify(probe)
    with pytest.raises(InvalidInputError, match="collection update"):
        group.update(threshold=0.5)
