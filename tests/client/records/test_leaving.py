"""Whoever has left passes nowhere, and whoever is forgotten leaves no name behind."""

import json
import re
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from tests.deployments import FACES, until
from veilmatch import Embeddings, InvalidInputError, NotFoundError, RefusedError
from veilmatch.service import logs

pytestmark = pytest.mark.filterwarnings("ignore:.* members are so few")
COHORT = np.random.default_rng(1).normal(size=(400, 8))
THREE = Embeddings(FACES[:3], ["ann", "bob", "cy"])


def aggregate(staff, name, people=THREE, **options):
    return staff.create_group(name, people, cohort=COHORT, method="two-sided", false_positive_rate=0.05, **options)


def files_of(running):
    return {path: path.read_bytes() for path in running.folder.rglob("*") if path.is_file()}


def leave(staff, how):
    if how == "revoke":
        with pytest.warns(match="'mixed' held them"):
            staff.revoke("ann")
    elif how == "forget":
        assert list(staff.forget("ann")["aggregates"]) == ["mixed"]
    else:
        end = staff.update_person("ann", until=datetime.now(UTC) + timedelta(seconds=3)).until
        time.sleep(max(end.timestamp() - time.time(), 0))


@pytest.mark.parametrize("how", ["revoke", "forget", "end"])
def test_a_leaver_passes_nowhere(staff, how):
    groups = [staff.create_group("lab", subjects=["ann", "bob"]), staff.create_group("exact", THREE, cohort=COHORT)]
    mixed, other = aggregate(staff, "mixed"), aggregate(staff, "other", Embeddings(FACES[1:3], ["bob", "cy"]))
    assert all(each.verify(FACES[0]) for each in groups)
    leave(staff, how)
    with pytest.raises(NotFoundError):
        staff.verify("ann", FACES[0])
    assert staff.identify(FACES[0]).subjects == []
    assert [[bool(each.verify(face)) for face in FACES[:2]] for each in groups] == [[False, True]] * 2
    with pytest.raises(InvalidInputError) as refusal:
        mixed.verify(FACES[1])
    assert (refusal.value.reason, staff.group("mixed").stopped) == ("GROUP_STOPPED", True)
    assert other.members() == ["bob", "cy"]
    with pytest.warns(match="passed over 'ann', who left"):
        assert aggregate(staff, "mixed", replace=True).members() == ["bob", "cy"]
    assert not staff.group("mixed").stopped


def test_a_visitor_who_joins_groups_later_leaves_those_at_their_end_too(staff, own):
    staff.update_person("ann", until=datetime.now(UTC) + timedelta(days=1))
    first, second = (staff.create_group(name, THREE, cohort=COHORT) for name in "ab")
    second.remove("ann"), second.add("ann", FACES[0])
    own.change("UPDATE subjects SET until = 1000 WHERE until IS NOT NULL")
    assert [bool(each.verify(FACES[0])) for each in (first, second)] == [False, False]
    assert staff.records("ann")["left"] == {"at": "1970-01-01T00:16:40+00:00", "credential": None, "forgotten": True}


def test_after_forget_no_file_holds_the_name_or_anything_that_whois_can_name(own, admin, staff):
    name, shown = "Zenobia Quackenbush", "Dr Z. Quackenbush"
    staff.keep_history(30)
    staff.enroll(name, FACES[9], display_name=shown, consent="Signed by Quackenbush")
    with_her = Embeddings(FACES[[9, 1, 2]], [name, "bob", "cy"])
    staff.create_group("lab", subjects=[name, "bob"]).verify(FACES[9])
    staff.create_group("exact", with_her, cohort=COHORT), aggregate(staff, "mixed", with_her)
    assert staff.verify(name, FACES[9])
    assert staff.identify(FACES[9]).subjects == [name]
    held = staff.records(name)
    hidden = [held["pseudonym"], held["exact_groups"]["exact"], held["aggregates"]["mixed"]]
    ciphertexts = [sealed[-32:] for (sealed,) in own.sql("SELECT details FROM subjects WHERE details IS NOT NULL")]

    def traces():
        content = b"\n".join(files_of(own).values())
        # No pseudonym opens without its last block, whether it is written in hex or not.
        wanted = [b"Quackenbush", *ciphertexts, *(each[-32:].encode() for each in hidden)]
        found = [each for each in (*wanted, *(bytes.fromhex(each)[-16:] for each in hidden)) if each in content]
        for each in set(re.findall(rb'"([0-9a-f]{32,})"', content)):
            with suppress(InvalidInputError):
                found += [each] * (staff.whois(each.decode())["subject"] == name)
        return found

    assert len(traces()) >= 7
    assert len(staff.forget(name)["history"]) == 2
    assert traces() == []
    assert bytes.fromhex(held["tag"]) not in b"".join(
        content for path, content in files_of(own).items() if path.parent.name == "keyholder"
    )
    after = staff.records(name)
    assert (after["name_stored"], after["left"]["forgotten"], after["history"]) == (False, True, [])
    assert staff.forget(name) == after


def test_a_packer_erases_what_is_left_of_a_visitor(own, admin, staff):
    staff.enroll("visitor", FACES[9], until=datetime.now(UTC) + timedelta(days=1))
    pseudonym = bytes.fromhex(staff.pseudonym("visitor"))
    own.change("UPDATE subjects SET until = 1000 WHERE until IS NOT NULL")
    assert until(lambda: not own.sql("SELECT 1 FROM subjects WHERE until IS NOT NULL"))
    with admin.packing():
        assert until(lambda: all(pseudonym not in each.read_bytes() for each in own.folder.glob("server/*.db*")))


def test_a_file_does_not_bring_a_leaver_back_unless_told_to(staff):
    staff.revoke("ann"), staff.forget("bob")
    again = Embeddings(FACES[[0, 1, 2, 5]], ["ann", "bob", "cy", "ed"])
    with pytest.warns(match="passed over 'ann', 'bob', who left"):
        assert staff.enroll_many(again) == {"ed": 1}
    assert staff.enroll_many(again, bring_back=True) == {"ann": 1, "bob": 1}
    assert staff.records("bob")["left"] is None


def test_records_tell_a_revoked_name_from_a_forgotten_one_and_from_a_stranger(staff):
    staff.revoke("ann"), staff.revoke("bob"), staff.forget("bob")
    found = [staff.records(name) for name in ("ann", "bob", "cy", "nobody")]
    assert [each["name_stored"] for each in found] == [True, False, True, False]
    assert [each["left"] and each["left"]["credential"] for each in found] == ["admin", "admin", None, None]
    assert json.loads(json.dumps(found)) == found


def test_an_aggregate_without_a_list_is_named_since_nobody_can_tell(staff):
    aggregate(staff, "nameless", FACES[:3])
    assert staff.forget("ann")["unlisted_aggregates"] == ["nameless"]


def test_a_tag_from_a_log_is_named_and_revoked(own, staff):
    group = staff.create_group("g", Embeddings(FACES[:1], ["Zoë"]), cohort=COHORT)
    logged = json.loads((own.folder / "server/audit.log").read_text().splitlines()[-1])["pseudonyms"]
    assert [staff.whois(each) for each in (*logged, f' "{staff.pseudonym("bob").upper()}",')] == [
        {"subject": None, "group": "g"},
        {"subject": "Zoë", "group": "g"},
        {"subject": "bob", "group": None},
    ]
    with pytest.raises(NotFoundError, match="no pseudonym of collection"):
        staff.whois(group.pseudonym[:-2])
    with pytest.raises(InvalidInputError, match="in hex"):
        staff.revoke("bob", by_pseudonym=True)
    staff.revoke(staff.records("bob")["tag"], by_pseudonym=True)
    assert "bob" not in staff.subjects()


def test_a_desk_may_revoke_but_not_forget(admin, staff, name):
    desk = admin.with_api_key(admin.issue_api_key(name, rights=["enroll"])).collection("staff")
    desk.revoke("ann")
    for act in (desk.forget, desk.records):
        with pytest.raises(RefusedError, match="manage"):
            act("bob")
    assert "bob" in staff.subjects()


def test_one_credentials_enrolments_are_listed_and_undone(admin, staff, name):
    desk = admin.with_api_key(admin.issue_api_key(name, rights=["enroll"])).collection("staff")
    desk.enroll("early", FACES[5])
    since = datetime.now(UTC)
    desk.enroll("ed", FACES[6]), staff.enroll("flo", FACES[7]), desk.enroll("ann", FACES[0])
    admin.revoke_credential(name)
    made = staff.enrolments(name, since)
    assert [(each.subject, each.kind) for each in made] == [("ed", "new"), ("ann", "added")]
    assert staff.undo_enrolments(name, since) == made
    assert list(staff.subjects()) == ["bob", "cy", "di", "early", "flo"]
    assert staff.enroll_many(THREE) == {"ann": 1}


def test_an_earlier_releases_audit_log_is_cut_down_to_tags(tmp_path):
    entries = [{"credential": "f" * 40}, {"pseudonyms": ["ab" * 80, "cd" * 144], "outcome": "OK"}]
    (log := tmp_path / "audit.log").write_text("".join(json.dumps(each) + "\n" for each in entries))
    with logs.recording(log):
        found = list(map(json.loads, log.read_text().splitlines()))
    assert found == [entries[0], {"pseudonyms": ["ab" * 16, "cd" * 16], "outcome": "OK"}]
