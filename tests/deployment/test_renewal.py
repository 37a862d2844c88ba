import json
import shutil

import pytest

from tests.deployments import FACES, Running
from veilmatch import Client, InvalidDecisionError, InvalidInputError, RelyingParty, ServiceError
from veilmatch.deployment import passphrases, renewal, trusting

ROLES = {"server": "keyholder", "keyholder": "server"}


@pytest.mark.thorough
def test_old_profiles_work_until_the_switch_and_told_ones_throughout(tmp_path):
    running, door = Running(tmp_path), tmp_path / "door.json"
    untold = shutil.copytree(running.profile, tmp_path / "untold")
    shutil.copy(untold / "decision-keys.json", door)
    passphrases.set_passphrase(tmp_path / "server", None, "word")

    def hand_round():
        for role, other in ROLES.items():
            for target in (running.profile, door, tmp_path / other):
                trusting.trust(target, tmp_path / role / "announcement.json", "word")

    def tokens(profile):
        with Client.from_profile(profile) as client:
            client.collection("he").compact()
            both = map(client.collection, ("he", "biohash"))
            return [each.verify("ann", FACES[0], nonce=bytes(16)) for each in both]

    def accepts(keys, decisions):
        party = RelyingParty.from_file(keys)
        return all(
            party.require_match(each.token, collection=each.collection, pseudonym=each.pseudonym, nonce=bytes(16))
            for each in decisions
        )

    for role in ROLES:
        renewal.renew(tmp_path / role, "word", certificate=True, signing_key=True, hosts=["second.example.com"])
    hand_round()
    running.start(*ROLES, VEILMATCH_PASSPHRASE="word")
    try:
        with Client.from_profile(untold) as client:
            for scheme in ("he", "biohash"):
                client.create_collection(scheme, scheme=scheme, dimension=8, threshold=0.9).enroll("ann", FACES[0])
        old = tokens(untold)
        assert (accepts(untold / "decision-keys.json", old), accepts(door, old)) == (True, True)
        for role in ROLES:
            renewal.switch(tmp_path / role, "word")
            running.restart(role, VEILMATCH_PASSPHRASE="word")
            new = tokens(running.profile)
            assert accepts(door, new)
        with pytest.raises(ServiceError, match="certificate"):
            tokens(untold)
        hand_round()
        assert accepts(door, tokens(running.profile))
    finally:
        running.__exit__()
    for keys, decision in [*((door, each) for each in old), *((untold / "decision-keys.json", each) for each in new)]:
        with pytest.raises(InvalidDecisionError, match="signature"):
            accepts(keys, [decision])
    assert {key for key, value in json.loads(door.read_text()).items() if value} == {"format", "server", "keyholder"}
    assert not any(b"PRIVATE" in path.read_bytes() for path in (tmp_path / "server").iterdir())


def test_steps_out_of_order_and_mix_ups_are_refused(tmp_path):
    here, there = (Running(tmp_path / name).folder for name in ("here", "there"))
    with pytest.raises(InvalidInputError, match="keys renew` first"):
        renewal.switch(here / "server", None)
    first = renewal.renew(here / "server", None, certificate=True, signing_key=True, hosts=[])
    assert renewal.renew(here / "server", None, certificate=True, signing_key=True, hosts=[]) == first
    announcement = here / "server/announcement.json"
    for target, cause in (
        (there / "client", "needs --fingerprint"),
        (there / "keyholder", "needs --fingerprint"),
        (here / "server", "own folder"),
    ):
        with pytest.raises(InvalidInputError, match=cause):
            trusting.trust(target, announcement, None)
