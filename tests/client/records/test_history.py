"""Who passed which door when."""

import sqlite3
from contextlib import closing

import pytest

from tests.deployments import FACES, until
from veilmatch import RefusedError


def at_the_key_holder(running, statement):
    with closing(sqlite3.connect(running.folder / "keyholder/keyholder.db")) as database, database:
        return database.execute(statement).fetchall()


def test_nothing_is_kept_unless_it_is_asked_for(own, admin, staff):
    assert staff.verify("ann", FACES[0])
    assert (staff.history_days(), at_the_key_holder(own, "SELECT * FROM history")) == (0, [])
    for end in (lambda: staff.keep_history(0), lambda: admin.delete_collection("staff")):
        staff.keep_history(7), staff.verify("ann", FACES[0])
        assert len(staff.history()) == 1
        end()
        assert at_the_key_holder(own, "SELECT * FROM history") == []
    assert admin.create_collection("staff", dimension=8, threshold=0.9).history_days() == 0


@pytest.mark.parametrize("scheme", ["he", "biohash"])
def test_it_has_each_match_and_nothing_else(admin, name, scheme):
    staff = admin.create_collection("staff", scheme=scheme, dimension=8, threshold=0.99, shared_key=True)
    staff.keep_history(7)
    door = admin.with_api_key(admin.issue_api_key(name, rights=["query"])).collection("staff")
    staff.enroll("ann", FACES[0], FACES[0]), staff.enroll("bob", FACES[1], unique=True)
    door.verify("ann", FACES[0]), door.verify("ann", FACES[1]), door.identify(FACES[5]), staff.identify(FACES[1])
    newest, oldest = staff.history()
    assert [(each.credential, each.subject) for each in (newest, oldest)] == [("admin", "bob"), (name, "ann")]
    for asked in ({"subject": "ann"}, {"credential": name}, {"before": newest.at}):
        assert staff.history(**asked) == [oldest]
    assert staff.history(since=newest.at) == staff.history(limit=1) == [newest]
    with pytest.raises(RefusedError):
        door.history()
    staff.forget("ann")
    assert staff.history() == [newest]


def test_a_groups_query_names_nobody(own, staff):
    staff.keep_history(7)
    assert (lab := staff.create_group("lab", subjects=["ann", "bob"])).verify(FACES[0])
    assert [(each.subject, each.group) for each in staff.history()] == [(None, "lab")]
    assert at_the_key_holder(own, "SELECT tag FROM history") == [(bytes.fromhex(lab.pseudonym[:32]),)]


def test_what_is_older_than_its_days_is_not_shown_and_then_erased(own, staff):
    staff.keep_history(7), staff.verify("ann", FACES[0])
    at_the_key_holder(own, f"UPDATE history SET at = at - {8 * 86_400 * 10**6}")
    staff.verify("bob", FACES[1])
    assert [each.subject for each in staff.history()] == ["bob"]
    own.restart("keyholder")
    assert until(lambda: len(at_the_key_holder(own, "SELECT * FROM history")) == 1)
