"""People's records, and the lists of them."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.deployments import FACES, Running
from veilmatch import Client, Embeddings, InvalidInputError, MismatchError, NotFoundError


def test_a_record_is_kept_changed_and_unreadable_to_the_server(own, staff):
    start, end = datetime.now(UTC), datetime.now(UTC).replace(microsecond=0) + timedelta(days=1)
    staff.enroll("e7", FACES[7], display_name="Zoë O'Hara", consent="Form 12, signed", until=end)
    staff.create_group("lab", subjects=["e7"])
    person = staff.person("e7")
    assert (person.display_name, person.consent, person.until) == ("Zoë O'Hara", "Form 12, signed", end)
    assert (person.enrolled_by, person.groups) == ("admin", ["lab"])
    assert start <= person.enrolled_at <= datetime.now(UTC)
    stored = b"".join(path.read_bytes() for path in (own.folder / "server").iterdir() if path.is_file())
    assert not any(each in stored for each in (b"O'Hara", b"Form 12"))
    staff.enroll("e7", FACES[7], replace=True)
    assert staff.person("e7") == person
    changed = staff.update_person("e7", consent=None, until=None)
    assert (changed.display_name, changed.consent, changed.until) == ("Zoë O'Hara", "", None)
    for bad in ({"until": start}, {"until": "soon"}, {"consent": "x" * 501}, {"display_name": "a\u202eb"}):
        with pytest.raises(InvalidInputError):
            staff.update_person("e7", **bad)
    with pytest.raises(NotFoundError):
        staff.update_person("nobody", consent="Given")


def test_details_that_were_moved_to_another_person_do_not_open(own, staff):
    staff.update_person("ann", consent="Given")
    own.change("UPDATE subjects SET details = (SELECT details FROM subjects WHERE details IS NOT NULL)")
    assert [each.subject for each in staff.people().people if each.consent == "Given"] == ["ann"]


def test_pages_cover_everyone_once_and_a_search_ignores_case_and_accents(admin):
    staff = admin.create_collection("staff", scheme="biohash", dimension=8, threshold=0.99)
    names = [f"e{each:02}" for each in range(23)]
    staff.enroll_many(
        Embeddings(FACES[:23], names), display_names={"e05": "Zoë Lee", "e17": "Lee, ZOE", "e20": "Leena"}
    )
    pages = [staff.people(offset=each, limit=10) for each in (0, 10, 20, 30)]
    assert [each.subject for page in pages for each in page.people] == names
    assert {each.total for each in pages} == {23}
    for search, found in (("zoe lee", ["e05", "e17"]), ("LEE", ["e05", "e17", "e20"]), ("e22", ["e22"]), ("%", [])):
        assert [each.subject for each in staff.people(search).people] == found
    for bad in ({"limit": 0}, {"limit": 1_001}, {"offset": -1}, {"search": "x" * 256}):
        with pytest.raises(InvalidInputError):
            staff.people(**bad)


def test_an_upgrade_lets_the_look_alikes_of_earlier_names_be_found(own, admin, staff):
    own.change("UPDATE subjects SET likeness = NULL")
    assert staff.spelling("ANN") is None
    admin.upgrade()
    assert staff.spelling("ANN") == "ann"


@pytest.mark.parametrize("scheme", ["he", "biohash"])
def test_a_persons_life_on_postgresql(tmp_path, new_postgres, scheme):
    databases = {"database": new_postgres(), "keyholder_database": new_postgres()}
    with Running(tmp_path, **databases) as site, Client.from_profile(site.profile) as admin:
        staff = admin.create_collection("staff", scheme=scheme, dimension=8, threshold=0.99, shared_key=True)
        staff.keep_history(7), staff.enroll_many(Embeddings(FACES[:2], ["ann", "bob"]), display_names={"ann": "Zoë"})
        staff.enroll("cy", FACES[2], FACES[2], unique=True, until=datetime.now(UTC) + timedelta(days=1))
        with pytest.raises(MismatchError):
            staff.enroll("ann", FACES[1])
        assert [bool(staff.verify("ann", each)) for each in FACES[:2]] == [True, False]
        assert [each.subject for each in (*staff.people("zoe").people, *staff.history())] == ["ann", "ann"]
        assert (admin.credentials()[0].failures, len(staff.enrolments("admin", datetime(2020, 1, 1)))) == (2, 3)
        staff.forget("ann"), site.change("UPDATE subjects SET until = 1000 WHERE until IS NOT NULL")
        assert ([each.subject for each in staff.people().people], staff.history()) == (["bob"], [])
