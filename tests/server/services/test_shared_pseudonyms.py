"""A group under a subject's pseudonym would have its members' decisions pass for the subject's."""

from contextlib import closing

import numpy as np
import pytest

from tests.deployments import FACES
from veilmatch import Embeddings, InvalidInputError
from veilmatch.server.folder import ServerKeys
from veilmatch.server.storage.store import Store
from veilmatch.server.storage.tables import SERVER
from veilmatch.shared.keys import Key
from veilmatch.shared.pseudonyms import Pseudonyms
from veilmatch.v1.enrollment_pb2 import Subject

pytestmark = pytest.mark.filterwarnings("ignore:.* members are so few")
COHORT = np.random.default_rng(1).normal(size=(400, 8))


@pytest.fixture
def staff(client, name, monkeypatch):
    """Its client gives a group the pseudonym of the subject of the same name."""
    hide = Pseudonyms.hide
    monkeypatch.setattr(
        Pseudonyms, "hide", lambda self, kind, *rest: hide(self, "subject" if kind == "group" else kind, *rest)
    )
    return client.create_collection(name, scheme="biohash", dimension=8, threshold=0.9)


def create_group(staff, name, **options):
    return staff.create_group(
        name, FACES[1:4], cohort=COHORT, method="dense", encrypted=False, false_positive_rate=0.2, **options
    )


@pytest.mark.parametrize("replace", [False, True])
def test_no_group_is_made_under_a_subjects_pseudonym(staff, replace):
    staff.enroll("ann", FACES[0])
    with pytest.raises(InvalidInputError, match="cannot share a pseudonym"):
        create_group(staff, "ann", replace=replace)
    assert (staff.groups(), bool(staff.verify("ann", FACES[0]))) == ([], True)


@pytest.mark.parametrize("way", ["singly", "in bulk"])
def test_a_subject_is_enrolled_under_a_groups_pseudonym_only_in_its_place(staff, way):
    def enroll(**options):
        if way == "singly":
            return staff.enroll("ann", FACES[0], **options)
        return staff.enroll_many(Embeddings(FACES[:1], ["ann"]), **options)

    create_group(staff, "ann")
    with pytest.raises(InvalidInputError, match="cannot share a pseudonym"):
        enroll()
    assert (staff.subjects(), len(staff.groups())) == ({}, 1)
    enroll(replace=True)
    assert (staff.subjects(), staff.groups()) == ({"ann": 1}, [])


def test_a_group_that_is_stored_under_a_subjects_pseudonym_decides_nothing(deployment, staff):
    """No call can store the two together, but an earlier release's database may hold them."""
    group, folder = create_group(staff, "ann"), deployment.folder / "server"
    assert group.verify(FACES[1])
    subject = Subject(pseudonym=bytes.fromhex(staff.pseudonym("ann")), key_id=bytes(16), template_count=1)
    with (
        closing(SERVER.open(folder / "server.db")) as database,
        Store(database, Key(ServerKeys.load(folder).storage_key)).write() as transaction,
    ):
        transaction.add_subjects(transaction.collection(staff.name).id, [subject])
    with pytest.raises(InvalidInputError, match="cannot share a pseudonym"):
        group.verify(FACES[1])
