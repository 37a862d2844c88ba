"""Each release's SDK, taken from its commit, against today's services."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.deployments import Running

RELEASES = {"0.1.0": "777dccf"}
PROGRAM = """
import sys, numpy as np, veilmatch
assert veilmatch.__file__.startswith(sys.argv[2])
rng = np.random.default_rng(0)
faces, cohort = rng.normal(size=(40, 16)), rng.normal(size=(400, 16))
people = veilmatch.Embeddings(faces[:3], ["ann", "bob", "cy"])
with veilmatch.Client.from_profile(sys.argv[1]) as client:
    assert client.credentials()[0].rights == ("query", "enroll", "administer")
    client.issue_credential("door", sys.argv[1] + "-door", rights=["query"])
    for scheme in ("he", "biohash"):
        staff = client.create_collection(scheme, scheme=scheme, dimension=16, threshold=0.95, shared_key=True)
        staff.enroll_many(people)
        staff.enroll("di", faces[3])
        staff.revoke("cy")
    group = staff.create_group("g", people, cohort=cohort, false_positive_rate=0.01)
    for number in range(4, 40):
        group.add(str(number), faces[number])
    group.remove("bob")
    with veilmatch.Client.from_profile(sys.argv[1] + "-door") as door:
        for change in (client.ping, client.rotate_keys):
            change()
            for staff in map(door.collection, ("he", "biohash")):
                assert [bool(staff.verify("ann", face)) for face in faces[:2]] == [True, False]
                assert [staff.identify(face).subjects for face in faces[1:4]] == [["bob"], [], ["di"]]
            assert [bool(staff.group("g").verify(faces[n])) for n in (0, 1, 4, 39)] == [True, False, True, True]
    token = client.collection("he").verify("ann", faces[0], nonce=bytes(16)).token
    party = veilmatch.RelyingParty.from_file(sys.argv[1] + "/decision-keys.json")
    party.require_match(token, collection="he", pseudonym=client.collection("he").pseudonym("ann"), nonce=bytes(16))
"""


@pytest.mark.parametrize("commit", RELEASES.values(), ids=RELEASES)
def test_a_released_sdk_works_against_these_services(commit, tmp_path):
    archive = subprocess.run(["git", "archive", commit, "src"], cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this copy's git history does not have the commit {commit}")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=tmp_path, check=True)
    with Running(tmp_path / "deployment") as running:
        command = [sys.executable, "-P", "-c", PROGRAM, running.profile, tmp_path / "src"]
        done = subprocess.run(
            command, env=os.environ | {"PYTHONPATH": str(tmp_path / "src")}, capture_output=True, text=True
        )
    assert done.returncode == 0, done.stderr
