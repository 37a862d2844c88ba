"""Tokens as a back end meets them: the manual's lines for stock libraries, and whose signature counts."""

import base64
import json
import re
import shutil
import time
from pathlib import Path

import jwt
import numpy as np
import pytest

from tests.deployments import FACES, Raw, Running, run_cli
from tests.web.conftest import node  # noqa: F401
from veilmatch import (
    Client,
    InvalidDecisionError,
    InvalidInputError,
    NoMatchError,
    RefusedError,
    RelyingParty,
    UnavailableError,
)
from veilmatch.deployment import renewal, trusting
from veilmatch.server.folder import ServerKeys
from veilmatch.shared.signing import Signer, web_key
from veilmatch.v1.common_pb2 import PURPOSE_IDENTIFY, PURPOSE_VERIFY_SUBJECT, Decision
from veilmatch.v1.keyholder_pb2 import EndorseRequest

NONCE = b"\xfb\xff" * 8
"""Its base64 differs from its base64url, and would be padded."""
MANUAL = dict(
    re.findall(r"```(\w+)\n(.*?)```", (Path(__file__).parents[2] / "docs/how-to/tokens.md").read_text(), re.DOTALL)
)
OUTCOMES = """
const { tokens, pseudonym, nonce } = JSON.parse(readFileSync(0, "utf8"));
const passes = (token) => requireMatch(token, pseudonym, Buffer.from(nonce, "hex")).then(() => true, () => false);
console.log(JSON.stringify(await Promise.all(tokens.map(passes))));
"""
pytestmark = pytest.mark.filterwarnings("ignore:.* members are so few")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Running(tmp_path_factory.mktemp("site")) as running, Client.from_profile(running.profile) as running.admin:
        yield running


@pytest.fixture(scope="module", params=["he", "biohash"])
def shown(request, site):
    """Ann's pseudonym, her match, and by name each token that must not pass for it."""
    staff = site.admin.create_collection("staff", scheme=request.param, dimension=8, threshold=0.9, shared_key=True)
    staff.enroll("bob", FACES[1])
    ann, hide = staff.pseudonym("ann"), staff._keys.pseudonyms.hide
    with pytest.MonkeyPatch.context() as patch:  # A group takes her pseudonym before she is enrolled.
        patch.setattr(
            staff._keys.pseudonyms,
            "hide",
            lambda kind, *rest: bytes.fromhex(ann) if kind == "group" else hide(kind, *rest),
        )
        cohort, clear = np.random.default_rng(1).normal(size=(300, 8)), request.param != "he"
        group = staff.create_group(
            "g",
            FACES[2:4],
            cohort=cohort,
            method="dense",
            encrypted=not clear,
            code_length=512,
            false_positive_rate=0.05,
        )
        group.update(threshold=0)
        member = group.verify(FACES[2], nonce=NONCE)
        staff.delete_group("g")
    staff.enroll("ann", FACES[0])
    match, found = staff.verify("ann", FACES[0], nonce=NONCE), staff.identify(FACES[0], nonce=NONCE)
    assert (bool(match), bool(member), member.pseudonym, found.subjects[0]) == (True, True, ann, "ann")
    claims, header = (
        jwt.decode(match.token, options={"verify_signature": False}),
        jwt.get_unverified_header(match.token),
    )
    server = Signer(ServerKeys.load(site.folder / "server").signing_key)
    claim = {"purpose": PURPOSE_VERIFY_SUBJECT, "collection": "staff", "pseudonym": bytes.fromhex(ann), "nonce": NONCE}
    stored = server.sign(Decision(claim=claim, accepted=True, issued_at=claims["iat"]))
    yield (
        ann,
        match.token,
        {
            "non-match": staff.verify("ann", -FACES[0], nonce=NONCE).token,
            "group": member.token,
            "search": found.token,
            "another subject": staff.verify("bob", FACES[1], nonce=NONCE).token,
            "another nonce": staff.verify("ann", FACES[0]).token,
            "server": server.sign_token(claims),
            "server under the key holder's id": jwt.encode(claims, server._key, "EdDSA", header),
            "server in the earlier format": base64.urlsafe_b64encode(stored.SerializeToString()).decode(),
            "unsigned": jwt.encode(claims, None, "none", {"kid": header["kid"]}),
        },
    )
    site.admin.delete_collection("staff")


def test_the_manuals_lines_for_pyjwt_take_the_match_alone(site, shown, tmp_path, monkeypatch):
    (ann, match, others), lines = shown, {}
    shutil.copy(site.profile / "jwks.json", tmp_path)
    monkeypatch.chdir(tmp_path)
    exec(MANUAL["python"], lines)
    lines["require_match"](match, ann, NONCE)
    for token in others.values():
        with pytest.raises((jwt.InvalidTokenError, KeyError)):
            lines["require_match"](token, ann, NONCE)
    lines["require_match"](others["group"], f"group:{ann}", NONCE)
    lines["require_match"](others["search"], f"search:{ann}", NONCE)


def test_the_manuals_lines_for_jose_take_the_match_alone(node, site, shown, tmp_path):  # noqa: F811
    ann, match, others = shown
    shutil.copy(site.profile / "jwks.json", tmp_path)
    program = f"process.chdir({json.dumps(str(tmp_path))});\n{MANUAL['js']}{OUTCOMES}"
    given = json.dumps({"tokens": [match, *others.values()], "pseudonym": ann, "nonce": NONCE.hex()})
    assert json.loads(node("--input-type=module", "--eval", program, given=given)) == [True] + [False] * len(others)


def test_either_the_audience_or_the_subject_stops_a_non_match(shown):
    ann, match, others = shown
    yes, no = (jwt.decode(each, options={"verify_signature": False}) for each in (match, others["non-match"]))
    assert (yes["aud"], yes["sub"], yes["purpose"], yes["exp"] - yes["iat"]) == ("staff", ann, "subject", 300)
    assert (no["aud"], no["sub"], "score" in yes) == ("no-match:staff", f"no-match:{ann}", False)


@pytest.mark.parametrize("file", ["jwks.json", "decision-keys.json"])
def test_a_relying_party_that_names_no_purpose_takes_the_match_alone(site, shown, file):
    ann, match, others = shown
    door, asked = RelyingParty.from_file(site.profile / file), {"collection": "staff", "nonce": NONCE}
    assert door.require_match(match + "\n", pseudonym=ann, **asked).token == match
    words = {"group": "give the purpose 'group'", "server": "key holder", "server in the earlier format": "server sign"}
    for name, token in others.items():
        with pytest.raises(InvalidDecisionError, match=words.get(name)) as refused:
            door.require_match(token, pseudonym=ann, **asked)
        assert isinstance(refused.value, NoMatchError) == (name == "non-match")
    assert door.require_match(others["group"], pseudonym=ann, purpose="group", **asked)
    assert door.require_identity(others["search"], **asked) == ann


def test_a_credential_that_may_only_verify_gets_no_search_endorsed(site, tmp_path):
    hashed = site.admin.create_collection("hashed", scheme="biohash", dimension=8, threshold=0.9, shared_key=True)
    hashed.enroll("ann", FACES[0])
    site.admin.issue_credential("door", tmp_path / "door", rights=["verify"], collections=["hashed"])
    assert (tmp_path / "door/jwks.json").read_bytes() == (site.profile / "jwks.json").read_bytes()
    server = Signer(ServerKeys.load(site.folder / "server").signing_key)
    claim = {"purpose": PURPOSE_IDENTIFY, "collection": "hashed", "nonce": NONCE}
    search = server.sign(Decision(claim=claim, issued_at=int(time.time()), credential="door", limit=1))
    with Client.from_profile(tmp_path / "door") as door:
        assert door.collection("hashed").verify("ann", FACES[0])
        with pytest.raises(RefusedError, match="lacks the right to query"):
            door._session.party.endorse(EndorseRequest(decision=search))
        raw = Raw(hashed)
        (outcome,) = raw.query("ann", raw.code("ann", FACES[0])).outcomes
        with pytest.raises(RefusedError, match="another credential"):
            door._session.party.endorse(EndorseRequest(decision=outcome.decision))


def test_without_the_key_holder_a_hashed_probe_is_an_error_that_names_it(site):
    alone = site.admin.create_collection("alone", scheme="biohash", dimension=8, threshold=0.9)
    alone.enroll("ann", FACES[0])
    site.kill("keyholder")
    try:
        with pytest.raises(UnavailableError, match="needs `veilmatch keyholder` too"):
            alone.verify("ann", FACES[0])
    finally:
        site.start("keyholder")
        site.admin.ping(wait=30)


def test_upgrade_gives_an_earlier_profile_its_jwks(site, tmp_path):
    profile = shutil.copytree(site.profile, tmp_path / "old", ignore=shutil.ignore_patterns("jwks.json"))
    assert run_cli("upgrade", "--profile", profile).returncode == 0
    assert (profile / "jwks.json").read_bytes() == (site.profile / "jwks.json").read_bytes()


def test_jwks_follows_the_key_holders_keys_and_never_has_the_servers(tmp_path):
    profile, other = Running(tmp_path).profile, Running(tmp_path / "other")
    copy, by_file = Path(shutil.copy(profile / "jwks.json", tmp_path)), shutil.copytree(profile, tmp_path / "by-file")

    def hand_round(announcement):
        for target in (profile, copy, by_file / "decision-keys.json"):
            trusting.trust(target, announcement, None)
        (content,) = {path.read_text() for path in (profile / "jwks.json", copy, by_file / "jwks.json")}
        return [key["x"] + "=" for key in json.loads(content)["keys"]]

    def renew(folder):
        renewal.renew(folder, None, certificate=False, signing_key=True, hosts=())
        return folder / "announcement.json"

    trusting.trust(profile, announcement := renew(tmp_path / "server"), None)
    assert (profile / "jwks.json").read_bytes() == copy.read_bytes()
    with pytest.raises(InvalidInputError, match="only the key holder's"):
        trusting.trust(copy, announcement, None)
    with pytest.raises(InvalidInputError, match="needs --fingerprint"):
        trusting.trust(copy, renew(other.folder / "keyholder"), None)
    old, new = json.loads((announcement := renew(tmp_path / "keyholder")).read_text())["signing_keys"]
    assert hand_round(announcement) == [old, new]
    renewal.switch(tmp_path / "keyholder", None)
    assert hand_round(announcement) == [new]


@pytest.mark.parametrize("content", ['{"keys": []}', '{"keys": [{"kty": "RSA"}]}', '{"keys": 1', "[]", ""])
def test_a_file_that_has_no_keys_says_so(tmp_path, content):
    (tmp_path / "jwks.json").write_text(content)
    with pytest.raises(InvalidInputError, match=r"jwks\.json is not valid"):
        RelyingParty.from_file(tmp_path / "jwks.json")


def test_a_keys_id_is_the_thumbprint_of_rfc_8037():
    key = base64.urlsafe_b64decode("11qYAYKxCrfVS_7TyWQHOg7hcvPapiMlrwIaaPcHURo=")
    assert web_key(key)["kid"] == "kPrK_qmxVWaYVA9wwBF6Iuo3vVzz7TxHCTwXBygrS4k"
