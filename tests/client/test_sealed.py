from functools import partial

import numpy as np
import pytest

from tests.deployments import FACES, Running
from tests.devices import sealed_for
from tests.thresholds import decisions_around, group_score, search_threshold_of, subject_score
from veilmatch import Client, Embeddings, InvalidInputError, NotFoundError, RefusedError, RelyingParty, Sealed
from veilmatch.deployment import backups
from veilmatch.evaluation.simulation.deployment import ServiceProcess
from veilmatch.v1 import maintenance_pb2
from veilmatch.v1.keyholder_pb2 import CreateKeysRequest

pytestmark = pytest.mark.filterwarnings("ignore:.* members are so few")


@pytest.mark.filterwarnings("ignore:.* pairs of different subjects", "ignore:.* look like several people")
@pytest.mark.parametrize("scheme", ["he", "he-bfv"])
def test_a_sealed_sample_is_decided_by_the_score_of_its_embedding(client, deployment, name, cohort, scheme):
    staff, faces = client.create_collection(name, scheme=scheme, calibrate=cohort), cohort.vectors
    staff.enroll_many(Embeddings(faces[:6], list("abcdef")), force=True)
    challenge = staff.challenge("enroll", "sealed")
    assert staff.enroll("sealed", *(sealed_for(deployment, challenge, face) for face in faces[7:9]), force=True) == 2
    group = staff.create_group("g", Embeddings(faces[:3], list("abc")), cohort=cohort, dimension=24, force=True)

    staff.enroll("single", sealed_for(deployment, staff.challenge("enroll", "single"), faces[7]))

    def verify(face, subject="single"):
        return staff.verify(subject, sealed_for(deployment, staff.challenge("verify", subject), face))

    def verify_member(face):
        return group.verify(sealed_for(deployment, group.challenge(), face))

    def identify(face):
        return staff.identify(sealed_for(deployment, staff.challenge("identify"), face)).subjects

    # A sample can score above 1 against itself, where no threshold can be set, so each probe is a little off.
    probes = faces[:9] + 0.3 * faces[100:109]
    assert [bool(verify(each, "sealed")) for each in probes[[0, 7, 8]]] == [False, True, True]
    for probe in probes[[4, 7]]:
        score = subject_score(staff, "single", faces[7], probe)
        assert decisions_around(score, staff, partial(verify, probe)) == [True, False]
    for probe in probes[[0, 7, 8]]:
        score = group_score(group, faces[:3], probe)
        assert decisions_around(score, group, partial(verify_member, probe)) == [True, False]
    assert identify(probes[1]) == staff.identify(probes[1]).subjects
    score = subject_score(staff, "b", faces[1], probes[1])
    assert decisions_around(score, staff, lambda: "b" in identify(probes[1]), search_threshold_of) == [True, False]


def test_the_decision_carries_the_nonce_of_the_challenge(own, staff):
    nonce, door = b"the door's own nonce", RelyingParty.from_file(own.profile / "decision-keys.json")
    sample = sealed_for(own, staff.challenge("verify", "ann", nonce=nonce), FACES[0])
    with pytest.raises(RefusedError, match="another nonce"):
        staff.verify("ann", sample, nonce=bytes(16))
    token = staff.verify("ann", sample).token
    assert door.require_match(token, collection="staff", pseudonym=staff.pseudonym("ann"), nonce=nonce)


def test_a_malformed_template_replaces_nothing(own, admin, staff, tmp_path):
    admin.issue_credential("desk", tmp_path / "desk", rights=["enroll"], all_collections=True)
    with Client.from_profile(tmp_path / "desk") as desk:
        theirs = desk.collection("staff")
        for subject in ("ann", "new"):
            scaled = sealed_for(own, theirs.challenge("enroll", subject), code=np.full(8, 200))
            with pytest.raises(RefusedError, match="not a well-formed"):
                theirs.enroll(subject, scaled, replace=True)
        assert (bool(staff.verify("ann", FACES[0])), "new" in staff.subjects(), staff.check()) == (True, False, [])
        assert theirs.enroll("ann", sealed_for(own, theirs.challenge("enroll", "ann"), FACES[0]), replace=True) == 1
    assert staff.records("ann")["enrolments"][-1]["kind"] == "replaced"


def test_sealed_samples_work_when_a_rotation_begins_after_the_challenge(own, staff):
    samples = [
        sealed_for(own, staff.challenge(*asked), FACES[0])
        for asked in (("verify", "ann"), ("identify",), ("enroll", "x"))
    ]
    session = staff._session
    created = session.keyholder.call(
        session.opening.CreateKeys, CreateKeysRequest(keys_in_use=session.keys_in_use()[0])
    )
    session.server.call(
        session.maintenance.InstallKeys, maintenance_pb2.InstallKeysRequest(generation=created.generation)
    )
    assert (bool(staff.verify("ann", samples[0])), staff.identify(samples[1]).subjects) == (True, ["ann"])
    assert (staff.enroll("x", samples[2]), bool(staff.verify("x", FACES[0]))) == (1, True)


def test_a_sample_for_a_group_that_was_made_again_is_refused_and_not_a_non_match(client, deployment, name, cohort):
    staff, members = client.create_collection(name, calibrate=cohort), Embeddings(cohort.vectors[:12:4], list("abc"))
    group = staff.create_group("g", members, cohort=cohort)
    sample = sealed_for(deployment, group.challenge(), cohort.vectors[0])
    staff.create_group("g", members, cohort=cohort.vectors[100:], replace=True)
    with pytest.raises(RefusedError, match="another version of the group"):
        group.verify(sample)
    assert group.verify(sealed_for(deployment, group.challenge(), cohort.vectors[0]))


def test_a_share_stays_spent_on_a_replica_after_a_kill(tmp_path, new_postgres, monkeypatch):
    with Running(tmp_path, database=new_postgres()) as running, Client.from_profile(running.profile) as client:
        staff = client.create_collection("staff", dimension=8, threshold=0.9)
        staff.enroll("ann", FACES[0])
        sample = sealed_for(running, staff.challenge("verify", "ann"), FACES[0])
        assert staff.verify("ann", sample)
        running.kill("server")
        with ServiceProcess("serve", tmp_path / "server", VEILMATCH_SERVER_LISTEN="127.0.0.1:0") as replica:
            monkeypatch.setenv("VEILMATCH_CLIENT_SERVER", replica.wait_for_address())
            with Client.from_profile(running.profile) as other, pytest.raises(RefusedError, match="replayed"):
                other.collection("staff").verify("ann", sample)


def test_a_restore_revives_no_share(own, staff, tmp_path):
    sample = sealed_for(own, staff.challenge("verify", "ann"), FACES[0])
    backups.back_up(own.folder / "server", tmp_path / "before")
    assert staff.verify("ann", sample)
    backups.restore(own.folder / "server", tmp_path / "before", None)
    with pytest.raises(RefusedError, match="replayed"):
        staff.verify("ann", sample)


def test_what_cannot_be_sealed(client, deployment, name, cohort):
    staff = client.create_collection(name, calibrate=cohort)
    hashed = client.create_collection(f"{name}2", scheme="biohash+he", dimension=64, threshold=0.5)
    aggregate = staff.create_group(
        "g", cohort.vectors[:30], cohort=cohort, method="dense", code_length=64, false_positive_rate=0.05, force=True
    )
    sample = sealed_for(deployment, staff.challenge("enroll", "ann"), cohort.vectors[0])
    for call, words in (
        (lambda: hashed.challenge("verify", "ann"), "he and he-bfv"),
        (lambda: hashed.verify("ann", sample), "he and he-bfv"),
        (aggregate.challenge, "exact groups"),
        (lambda: staff.challenge("revoke", "ann"), "the purpose is"),
        (lambda: staff.challenge("verify"), "names its subject"),
        (lambda: staff.challenge("identify", "ann"), "names none"),
        (lambda: staff.enroll("ann", sample, cohort.vectors[0]), "not both"),
        (lambda: staff.verify("ann", Sealed("ünsealed")), "not a sealed sample"),
        (lambda: staff.verify("ann", Sealed(None)), "not a sealed sample"),
    ):
        with pytest.raises(InvalidInputError, match=words):
            call()
    with pytest.raises(NotFoundError, match="no subject 'nobody'"):
        staff.verify("nobody", sealed_for(deployment, staff.challenge("verify", "nobody"), cohort.vectors[0]))
