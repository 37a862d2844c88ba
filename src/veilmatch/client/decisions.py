"""Signed decisions, and how a door or a web service checks one offline with public keys alone."""

import base64
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from typing import Literal, Self

from google.protobuf.message import DecodeError

from veilmatch.shared import limits
from veilmatch.shared.errors import InvalidDecisionError, InvalidInputError
from veilmatch.shared.folders import Bytes32, KeysFile, PublicBytes32
from veilmatch.shared.protocol import decisions
from veilmatch.v1 import common_pb2

LONGEST_TOKEN = 65_536
_PURPOSES = {
    None: common_pb2.PURPOSE_UNSPECIFIED,
    "subject": common_pb2.PURPOSE_VERIFY_SUBJECT,
    "group": common_pb2.PURPOSE_VERIFY_MEMBER,
}


class DecisionKeys(KeysFile):
    role = "client"
    file_name = "decision-keys.json"

    server: Bytes32
    keyholder: Bytes32
    other_server_keys: tuple[PublicBytes32, ...] = ()
    """These are set only while a service's signing key is being changed."""
    other_keyholder_keys: tuple[PublicBytes32, ...] = ()


@dataclass(frozen=True)
class Decision:
    """The answer to one query. It is true only for a match, so `if collection.verify(...)` is safe."""

    accepted: bool
    collection: str
    pseudonym: str
    """The claimed subject or group, in hex."""
    nonce: bytes
    issued_at: datetime
    score: float | None
    """None, unless the deployment is configured to reveal scores."""
    token: str = field(repr=False)
    """All of the above, signed, for a `RelyingParty`."""

    def __bool__(self) -> bool:
        return self.accepted


@dataclass(frozen=True)
class Identification:
    """The answer to one search. It is true only if someone was found."""

    subjects: list[str]
    """Best first, and each once. Empty for a stranger."""
    scores: list[float] | None
    """None, unless the deployment is configured to reveal scores."""
    collection: str
    nonce: bytes
    issued_at: datetime
    token: str = field(repr=False)
    """The subjects' pseudonyms, signed, for a `RelyingParty`."""

    def __bool__(self) -> bool:
        return bool(self.subjects)


def decision_of(message: common_pb2.Decision, signed: common_pb2.Signed) -> Decision:
    return Decision(
        accepted=message.accepted,
        collection=message.claim.collection,
        pseudonym=message.claim.pseudonym.hex(),
        nonce=message.claim.nonce,
        issued_at=datetime.fromtimestamp(message.issued_at, UTC),
        score=message.score if message.HasField("score") else None,
        token=base64.urlsafe_b64encode(signed.SerializeToString()).decode(),
    )


def identification_of(
    message: common_pb2.Decision, signed: common_pb2.Signed, name_of: Callable[[bytes], str]
) -> Identification:
    decision, found = decision_of(message, signed), message.candidates
    scores = [each.score for each in found if each.HasField("score")] or None
    subjects = [name_of(each.pseudonym) for each in found]
    return Identification(subjects, scores, decision.collection, decision.nonce, decision.issued_at, decision.token)


class RelyingParty:
    """Checks decisions. It needs no network and no secret, so it need not trust the device that brings them."""

    def __init__(self, keys: DecisionKeys) -> None:
        self._public_keys = (keys.server, keys.keyholder, *keys.other_server_keys, *keys.other_keyholder_keys)

    @classmethod
    def from_file(cls, path: str | PathLike[str]) -> Self:
        """`path` is a copy of a profile's `decision-keys.json`."""
        return cls(DecisionKeys.read(Path(path)))

    def require_match(
        self,
        token: str,
        *,
        collection: str,
        pseudonym: str,
        nonce: bytes,
        max_age: float = 300,
        purpose: Literal["subject", "group"] | None = None,
    ) -> Decision:
        """Return only for a genuine, recent match; raise `NoMatchError` or `InvalidDecisionError` otherwise.

        Draw `nonce` yourself for each attempt, and accept it once. Take `pseudonym` from your own records, where
        you put it at enrolment, and never from the device. Say with `purpose` whether it is a subject's or a group's.
        """
        if purpose not in _PURPOSES:
            raise InvalidInputError(f"the purpose is 'subject' or 'group', not {purpose!r}")
        if not pseudonym.strip():
            raise InvalidInputError("the pseudonym is empty; give the one that you kept at enrolment")
        claim = common_pb2.Claim(purpose=_PURPOSES[purpose], collection=collection, nonce=limits.check_nonce(nonce))
        try:
            claim.pseudonym = bytes.fromhex(pseudonym)
        except ValueError:
            raise InvalidDecisionError(
                "the decision was made for another subject or group: a pseudonym is hex"
            ) from None
        signed = _parse(token)
        return decision_of(decisions.require_match(signed, self._public_keys, claim, max_age), signed)

    def require_identity(self, token: str, *, collection: str, nonce: bytes, max_age: float = 300) -> str:
        """The pseudonym of the best subject that a genuine, recent search found. It raises as `require_match` does."""
        claim = common_pb2.Claim(
            purpose=common_pb2.PURPOSE_IDENTIFY, collection=collection, nonce=limits.check_nonce(nonce)
        )
        return decisions.require_match(_parse(token), self._public_keys, claim, max_age).candidates[0].pseudonym.hex()


def _parse(token: str) -> common_pb2.Signed:
    try:
        return common_pb2.Signed.FromString(base64.urlsafe_b64decode(token[:LONGEST_TOKEN]))
    except (ValueError, TypeError, DecodeError):
        raise InvalidDecisionError("this is not a decision's token") from None
