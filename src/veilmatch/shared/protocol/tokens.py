"""A decision as a relying party gets it: a JWT under EdDSA, which only the key holder signs.

A stock library compares `aud` and `sub`, and ignores claims that it does not know. So those two alone tell a subject's
match from all else: a non-match, a group's decision and a search's each have a prefix that no name or pseudonym has.
"""

import base64
import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import jwt
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from google.protobuf.message import DecodeError
from jwt.utils import base64url_decode, base64url_encode

from veilmatch.shared import limits
from veilmatch.shared.errors import InvalidDecisionError
from veilmatch.shared.signing import Signer, open_signed
from veilmatch.v1.common_pb2 import PURPOSE_IDENTIFY, PURPOSE_VERIFY_MEMBER, PURPOSE_VERIFY_SUBJECT, Decision, Signed

LONGEST = 65_536
LIFETIME_SECONDS = 300
PURPOSES = {"subject": PURPOSE_VERIFY_SUBJECT, "group": PURPOSE_VERIFY_MEMBER, "search": PURPOSE_IDENTIFY}
_NAMES = {number: name for name, number in PURPOSES.items()}
SUB_PREFIXES = {"subject": "", "group": "group:", "search": "search:"}
_NO_MATCH = "no-match:"
_LONGEST_SCORE = -1.2345678901234568e-300
_NOT_A_TOKEN = "this is not a decision's token"


def issue(signer: Signer, decision: Decision) -> str:
    """Returns the decision's token, whose size depends on the claim alone. A search's token names its best subject."""
    claims = _claims(decision)
    longest = Decision(claim=decision.claim, issued_at=decision.issued_at, score=_LONGEST_SCORE)
    if decision.claim.purpose == PURPOSE_IDENTIFY:
        longest.candidates.add(pseudonym=bytes(limits.PSEUDONYM_BYTES[-1]))
    return signer.sign_token(claims | {"filler": "0" * (_size(_claims(longest)) - _size(claims))})


def read(token: str, keyholder_keys: Sequence[bytes]) -> Decision:
    """Returns what the key holder has signed, whatever its age and its outcome."""
    if not isinstance(token, str) or not 0 < len(token) <= LONGEST or not token.isascii():
        raise InvalidDecisionError(_NOT_A_TOKEN)
    decision = (_read_jwt if "." in token else _read_stored)(token.strip(), keyholder_keys)
    decision.token = token.strip()
    return decision


def _claims(decision: Decision) -> dict[str, Any]:
    claim, outcome = decision.claim, "" if decision.accepted else _NO_MATCH
    purpose, whom = _NAMES[claim.purpose], decision.candidates[0] if decision.candidates else claim
    return {
        "aud": outcome + claim.collection,
        "sub": outcome + SUB_PREFIXES[purpose] + whom.pseudonym.hex(),
        "nonce": base64url_encode(claim.nonce).decode(),
        "purpose": purpose,
        "iat": decision.issued_at,
        "exp": decision.issued_at + LIFETIME_SECONDS,
        **({"score": decision.score} if decision.HasField("score") else {}),
    }


def _size(claims: dict[str, Any]) -> int:
    return len(json.dumps(claims, separators=(",", ":")))


def _read_jwt(token: str, keys: Sequence[bytes]) -> Decision:
    for key in map(Ed25519PublicKey.from_public_bytes, keys):
        try:
            with suppress(jwt.InvalidSignatureError):
                return _decision(json.loads(jwt.PyJWS().decode(token, key, algorithms=["EdDSA"])))
        except (jwt.PyJWTError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise InvalidDecisionError(_NOT_A_TOKEN) from None
    raise InvalidDecisionError(
        "the decision's signature does not hold: it was altered, or this deployment's key holder did not sign it"
    )


def _decision(claims: dict[str, Any]) -> Decision:
    accepted, pseudonym = not claims["aud"].startswith(_NO_MATCH), bytes.fromhex(claims["sub"].rpartition(":")[2])
    decision = Decision(accepted=accepted, issued_at=claims["iat"], score=claims.get("score"))
    claim = decision.claim
    claim.purpose, claim.nonce = PURPOSES[claims["purpose"]], base64url_decode(claims["nonce"])
    claim.collection = claims["aud"].removeprefix(_NO_MATCH)
    if claim.purpose != PURPOSE_IDENTIFY:
        claim.pseudonym = pseudonym
    elif accepted:
        decision.candidates.add(pseudonym=pseudonym)
    return decision


def _read_stored(token: str, keys: Sequence[bytes]) -> Decision:
    """Reads a token of releases 0.1 and 0.2, which is a serialised `Signed`. Someone may have kept one as a record."""
    try:
        signed = Signed.FromString(base64.urlsafe_b64decode(token))
    except (ValueError, DecodeError):
        raise InvalidDecisionError(_NOT_A_TOKEN) from None
    if (decision := open_signed(signed, Decision, keys)) is None:
        raise InvalidDecisionError(
            "the decision's signature is not this deployment's key holder's. Releases 0.1 and 0.2 had the server sign "
            "hashed decisions, but its signature no longer counts, since its folder alone would open every door; "
            "upgrade the client, and verify again"
        )
    return decision
