"""Credentials that are limited to groups, and what is known of each credential's use."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.deployments import FACES
from veilmatch import InvalidInputError, NotFoundError, RefusedError


@pytest.fixture
def key_for(admin, staff, name):
    staff.create_group("lab", subjects=["ann", "di"]), staff.create_group("office", subjects=["bob"])

    def issue(right, *groups):
        key = admin.issue_api_key(f"{name}-{right}", rights=[right], collections=["staff"], groups=groups)
        return admin.with_api_key(key).collection("staff")

    return issue


def test_a_door_admits_only_its_groups_by_name_or_by_face(staff, key_for):
    door = key_for("query", "lab")
    assert [door.identify(each).subjects for each in FACES[:4]] == [["ann"], [], [], ["di"]]
    assert door.verify("ann", FACES[0])
    assert door.group("lab").verify(FACES[3])
    with pytest.raises(NotFoundError, match="in no group"):
        door.verify("bob", FACES[1])
    with pytest.raises(RefusedError, match="other groups"):
        door.group("office").verify(FACES[1])
    staff.group("lab").add("bob"), staff.group("lab").remove("ann")
    assert [door.identify(each).subjects for each in FACES[:2]] == [[], ["bob"]]
    staff.delete_group("lab")
    with pytest.raises(RefusedError, match="nobody to search among"):
        door.identify(FACES[1])


def test_a_desk_cannot_give_anyone_a_door(staff, key_for):
    desk = key_for("enroll")
    for act in (
        lambda: desk.group("lab").add("bob"),
        lambda: desk.create_group("lab", subjects=["bob"], replace=True),
        lambda: desk.delete_group("lab"),
    ):
        with pytest.raises(RefusedError, match="may not change this group"):
            act()
    assert staff.group("lab").members() == ["ann", "di"]


def test_a_groups_own_desk_changes_only_that_group_and_its_members(staff, key_for):
    desk = key_for("enroll", "lab")
    desk.enroll("ed", FACES[8]), desk.group("lab").add("ed"), desk.revoke("ann")
    with pytest.raises(RefusedError, match="may not change this group"):
        desk.group("office").add("ed")
    with pytest.raises(NotFoundError, match="in no group"):
        desk.revoke("bob")
    assert staff.group("lab").members() == ["di", "ed"]


def test_a_limit_to_groups_that_could_not_hold_is_refused(admin, key_for):
    with pytest.raises(NotFoundError, match="no group 'lob'"):
        key_for("verify", "lob")
    with pytest.raises(InvalidInputError, match="only the rights"):
        key_for("manage", "lab")
    with pytest.raises(InvalidInputError, match="exactly one collection"):
        admin.issue_api_key("door", rights=["verify"], groups=["lab"])


def test_the_list_has_last_use_and_failures_and_a_revoked_key_is_logged_by_name(own, admin, key_for, name):
    def listed():
        return next(each for each in admin.credentials() if each.name == f"{name}-verify")

    door = key_for("verify", "lab")
    assert [bool(door.verify("ann", each)) for each in FACES[[1, 2, 0]]] == [False, False, True]
    assert (listed().failures, listed().groups) == (2, ("lab",))
    assert abs(listed().last_used - datetime.now(UTC)) < timedelta(minutes=2)
    admin.revoke_credential(f"{name}-verify")
    with pytest.raises(RefusedError, match="revoked"):
        door.verify("ann", FACES[0])
    last = json.loads((own.folder / "server/audit.log").read_text().splitlines()[-1])
    assert (last["credential"], last["outcome"]) == (f"{name}-verify", "UNAUTHENTICATED")
