"""What reception and HR type."""

import numpy as np
import pytest

from tests.cli.test_commands import cli  # noqa: F401
from tests.deployments import FACES, unreadable_collection

# ruff: noqa: F811


@pytest.fixture(scope="module")
def deployment(own):
    """These commands cover all collections, so they do not share them with other tests."""
    return own


@pytest.fixture
def site(cli, name):
    cli(f"collection create {name} --dimension 8 --threshold 0.99 --history-days 30")
    for number, face in enumerate(FACES[:3]):
        np.save(f"{number}.npy", face)
    np.savez("all.npz", embeddings=FACES[:3], subjects=[name, "bob", "cy"])
    assert cli(f"enroll {name} {name} 0.npy --display-name Zoë --consent signed --until 2099-03-31")[0] == 0
    return name


def test_a_record_from_enrolment_to_erasure(cli, site):
    assert cli(f"enroll {site} {site} 1.npy --json")[1]["reason"] == "NOT_THE_SUBJECT"
    assert cli(f"people update {site} {site} --until= --json")[1]["until"] is None
    assert f"{site} (Zoë): 1 template; enrolled 20" in cli(f"people list {site} ZOE")[1]
    cli(f"verify {site} {site} 0.npy")
    assert f"admin  {site}" in cli(f"people history {site} --since 2020-01-01")[1]
    said = cli(f"records {site} {site}")[1]
    assert all(each in said for each in ("name is stored", "Consent: signed", "admin enrolled them", "passed admin"))
    assert "looks like that name" in cli(f"forget {site} {site.upper()}")[1]
    assert cli(f"forget --all-collections {site} --json")[1]["collections"][site]["templates"] == 1
    said = cli(f"records --all-collections {site}")[1]
    assert all(each in said for each in ("name is erased", "admin removed them", "which is all"))
    assert "may still be there" not in said
    assert cli(f"forget {site}")[0] == 2
    said = cli(f"enroll {site} --from all.npz")[1]
    assert ("who left" in said, "Enrolled 2 subjects" in said) == (True, True)
    assert cli(f"enroll {site} --from all.npz --bring-back --json")[1]["subjects"] == 1


def test_a_collection_that_cannot_be_read_is_named_and_keeps_nobody_in_the_others(cli, site, admin):
    with unreadable_collection(admin, "annex"):
        status, said = cli(f"records --all-collections {site}")
        assert (status, "Failed in 'annex'" in said, "which is all" in said) == (2, True, False)
        status, answer = cli(f"forget --all-collections {site} --json")
    assert (status, list(answer["failed"]), answer["collections"][site]["templates"]) == (2, ["annex"], 1)
    assert admin.collection(site).subjects() == {}


def test_a_whole_file_gets_its_display_names_from_a_table(cli, site, tmp_path):
    (tmp_path / "hr.csv").write_text("Name,Login\nCy Young,cy\nBob Ross,bob\n")
    assert cli(f"enroll {site} bob 1.npy --display-names hr.csv")[0] == 2
    assert cli(f"enroll {site} --from all.npz --display-names hr.csv")[0] == 0
    found = cli(f"people list {site} --json")[1]["people"]
    assert {each["subject"]: each["display_name"] for each in found} == {
        site: "Zoë",
        "bob": "Bob Ross",
        "cy": "Cy Young",
    }


def test_undoing_asks_first(cli, site):
    asked = f"{site} --by admin --since 2020-01-01"
    assert "1 enrolment by 'admin'" in cli(f"people enrolments {asked}")[1]
    assert (cli(f"people undo {asked}")[0], cli(f"people list {site} --json")[1]["total"]) == (2, 1)
    assert (cli(f"people undo {asked} --yes")[0], cli(f"people list {site} --json")[1]["total"]) == (0, 0)


def test_a_doors_key_is_listed_with_its_group(cli, site):
    cli(f"group create {site} lab --subject {site}")
    assert cli(f"access issue {site} --right verify --collection {site} --group lab --api-key")[0] == 0
    assert f"{site}: may verify in {site}, for the members of lab; no use is recorded" in cli("access list")[1]
    assert any(each["last_used"] for each in cli("access list --json")[1]["credentials"])
