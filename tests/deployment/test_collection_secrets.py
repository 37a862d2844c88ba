"""Replacing a collection's secret keeps all that does not depend on it, and loses nothing if it is cut off."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from tests.deployments import FACES, Raw, run_cli
from veilmatch import Client, Embeddings, InvalidInputError, NotFoundError, RefusedError, UnavailableError
from veilmatch.client.upkeep.renaming import Renaming
from veilmatch.deployment import backups, collection_secrets
from veilmatch.server.storage import tables
from veilmatch.shared.errors import ServiceError

pytestmark = pytest.mark.filterwarnings("ignore:.* members are so few", "ignore:.* extrapolated")
COHORT = np.random.default_rng(1).normal(size=(400, 8))


@pytest.fixture(scope="module", params=["sqlite", pytest.param("postgres", marks=pytest.mark.thorough)])
def database(request):
    return request.getfixturevalue("new_postgres")() if request.param == "postgres" else ""


def replace(own, collection="staff", **options):
    changes = []
    collection_secrets.replace(own.profile, None, collection, lambda _, some: changes.extend(some), **options)
    return {each.old.hex(): each.new.hex() for each in changes}


def connect(own):
    return Client.from_profile(own.profile)


def counts(own):
    owned = [each.name for each in vars(tables).values() if "collection_id" in getattr(each, "c", ())]
    return {name: own.sql(f"SELECT count(*) FROM {name}")[0][0] for name in owned if name != "shards"}


def test_everything_is_kept_under_new_pseudonyms(own, staff):
    end = (datetime.now(UTC) + timedelta(days=9)).replace(microsecond=0)
    staff.enroll("eve", FACES[4], until=end, display_name="Eve É", consent="signed")
    staff.enroll_many(Embeddings(FACES[5:7], ["left", "forgotten"]))
    staff.create_group("exact", Embeddings(FACES[:2], ["ann", "bob"]), cohort=COHORT).add("eve", FACES[4])
    staff.group("exact").update(threshold=0.99)
    staff.create_group("crew", subjects=["cy", "di"])
    staff.revoke("left"), staff.forget("forgotten"), staff.keep_history(3), staff.verify("ann", FACES[0])
    before, rows = {name: staff.pseudonym(name) for name in ("ann", "eve", "left")}, counts(own)
    assert all(count for name, count in rows.items() if name != "templates")
    replace(own)
    mapping = replace(own, None)
    assert counts(own) == rows
    with pytest.raises(RefusedError, match="secret"):
        staff.verify("ann", FACES[0])
    with connect(own) as admin:
        staff = admin.collection("staff")
        assert {name: mapping[old] for name, old in before.items()} == {name: staff.pseudonym(name) for name in before}
        assert set(before.values()).isdisjoint(mapping.values())
        assert [each.subject for each in staff.history()] == ["ann"]
        assert [staff.identify(face).subjects for face in FACES[:6]] == [["ann"], ["bob"], ["cy"], ["di"], ["eve"], []]
        assert [bool(staff.group("exact").verify(face)) for face in FACES[:5]] == [True, True, False, False, True]
        assert [bool(staff.group("crew").verify(face)) for face in FACES[1:4]] == [False, True, True]
        eve = staff.person("eve")
        assert (eve.display_name, eve.consent, eve.until, staff.spelling("EVE")) == ("Eve É", "signed", end, "eve")
        with pytest.warns(UserWarning, match="passed over 'left', 'forgotten'|passed over 'forgotten', 'left'"):
            assert staff.enroll_many(Embeddings(FACES[5:7], ["left", "forgotten"])) == {}
        staff.forget("ann")
        assert (staff.history(subject="ann"), bool(staff.group("exact").verify(FACES[0]))) == ([], False)


def test_what_is_hashed_under_the_secret_is_named_and_deleted_only_when_asked(own, admin, staff):
    members = Embeddings(FACES[:3], ["ann", "bob", "cy"])
    staff.create_group("crowd", members, cohort=COHORT, method="dense", false_positive_rate=0.05)
    admin.create_collection("hashed", scheme="biohash", dimension=8, threshold=0.9).enroll_many(members)
    profile = (own.profile / "keys.json").read_bytes()
    for name, cause in (("staff", "the group 'crowd'"), ("hashed", "templates of 3 subjects"), (None, "--drop-hashed")):
        with pytest.raises(InvalidInputError, match=cause):
            replace(own, name)
    assert (own.profile / "keys.json").read_bytes() == profile
    replace(own, None, drop_hashed=True)
    with connect(own) as again:
        assert (again.collection("staff").groups(), len(again.collection("staff").subjects())) == ([], 4)
        (hashed := again.collection("hashed")).enroll("di", FACES[3])
        assert (list(hashed.subjects()), bool(hashed.verify("di", FACES[3]))) == (["di"], True)


def test_a_run_that_was_cut_off_is_finished_by_the_next(own, staff, monkeypatch):
    before = staff.pseudonym("ann")

    def cut_off(renaming):
        raise UnavailableError("cannot reach the server")

    with monkeypatch.context() as patch, pytest.raises(ServiceError, match="run it again"):  # noqa: PT012
        patch.setattr(Renaming, "carry_out", cut_off)
        replace(own)
    mapping = replace(own)
    with connect(own) as admin:
        assert admin.collection("staff").pseudonym("ann") == mapping[before]
        assert admin.collection("staff").verify("ann", FACES[0])


def test_a_change_made_meanwhile_is_not_lost(own, staff, monkeypatch):
    changes = [lambda: staff.update_person("ann", display_name="Ann"), lambda: staff.enroll("eve", FACES[4])]
    carry_out = Renaming.carry_out
    monkeypatch.setattr(Renaming, "carry_out", lambda self: (changes and changes.pop()(), carry_out(self))[1])
    replace(own)
    with connect(own) as admin:
        staff = admin.collection("staff")
        assert (staff.person("ann").display_name, bool(staff.verify("eve", FACES[4]))) == ("Ann", True)


def test_a_made_up_pseudonym_cannot_keep_anyone_under_the_old_secret(own, staff, monkeypatch):
    group = staff.create_group("exact", Embeddings(FACES[:2], ["ann", "bob"]), cohort=COHORT)
    member = staff._keys.pseudonyms.hide("member", "ann", group._pseudonym)
    monkeypatch.setattr(raw := Raw(staff), "pseudonym", lambda _: member)
    (request := raw.enrolment("made up", FACES[9])).force = True
    raw.enrollment("Enroll", request)
    subject, hide = bytes.fromhex(staff.pseudonym("cy")), (pseudonyms := group._keys.pseudonyms).hide
    monkeypatch.setattr(pseudonyms, "hide", lambda kind, *rest: subject if kind == "member" else hide(kind, *rest))
    group.add("made up", FACES[8])
    replace(own)
    with connect(own) as admin:
        assert {"ann", "bob"} < set(admin.collection("staff").group("exact").members())
        assert admin.collection("staff").verify("cy", FACES[2])


def test_an_earlier_backup_does_not_bring_the_old_secret_back(own, staff, tmp_path):
    backups.back_up(own.folder / "server", tmp_path / "saved")
    replace(own)
    assert backups.restore(own.folder / "server", tmp_path / "saved", None, own.load_profile).dropped
    with connect(own) as admin, pytest.raises(NotFoundError):
        admin.collection("staff")
    backups.restore(own.folder / "server", tmp_path / "saved", None, own.load_profile, bring_back=True)
    with connect(own) as admin, pytest.raises(RefusedError, match="secret"):
        admin.collection("staff")
    replace(own)
    with connect(own) as admin:
        assert admin.collection("staff").verify("ann", FACES[0])


def test_no_issued_profile_gets_an_earlier_secret_and_a_limited_one_cannot_replace(own, staff, tmp_path, name):
    replace(own)
    with connect(own) as admin:
        admin.issue_credential(f"{name}-all", tmp_path / "all", rights=["verify"], all_collections=True)
        admin.issue_credential(name, tmp_path / "one", rights=["administer"], collections=["staff"])
    with Client.from_profile(tmp_path / "all") as door:
        assert door.collection("staff").verify("ann", FACES[0])
        assert door._session.profile.earlier_secrets == ()
    mapping = tmp_path / "mapping.csv"
    done = run_cli(
        "collection", "replace-secret", "staff", "--mapping", mapping, "--yes", "--profile", tmp_path / "one"
    )
    assert (done.returncode, "administrator of all collections" in done.stderr, mapping.exists()) == (3, True, False)
