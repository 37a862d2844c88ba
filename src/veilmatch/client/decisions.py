"""Signed decisions, and how a door or a web service checks one offline with public keys alone."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from veilmatch.shared import limits
from veilmatch.shared.errors import InvalidDecisionError, InvalidInputError
from veilmatch.shared.folders import Bytes32, KeysFile, read_file
from veilmatch.shared.protocol import decisions, tokens
from veilmatch.shared.signing import web_key
from veilmatch.v1 import common_pb2

JWKS = "jwks.json"


class DecisionKeys(KeysFile):
    role = "client"
    file_name = "decision-keys.json"

    server: Bytes32
    keyholder: Bytes32
    other_server_keys: tuple[Bytes32, ...] = ()
    """These are set only while a service's signing key is being changed."""
    other_keyholder_keys: tuple[Bytes32, ...] = ()

    @property
    def keyholder_keys(self) -> tuple[bytes, ...]:
        return self.keyholder, *self.other_keyholder_keys


class _WebKey(BaseModel):
    model_config = ConfigDict(val_json_bytes="base64")

    crv: Literal["Ed25519"]
    x: Bytes32


class _WebKeys(BaseModel):
    keys: tuple[_WebKey, ...] = Field(min_length=1)


def jwks_of(keyholder_keys: Sequence[bytes]) -> bytes:
    """Returns the content of `jwks.json`. A stock library accepts any key in it, so the server's is never there."""
    return json.dumps({"keys": list(map(web_key, keyholder_keys))}, indent=2).encode() + b"\n"


def read_jwks(path: Path) -> tuple[bytes, ...] | None:
    """Returns the keys of a `jwks.json`, whatever it is named, or None for any other JSON."""

    def parse(content: bytes) -> tuple[bytes, ...] | None:
        return tuple(key.x for key in _WebKeys.model_validate_json(content).keys) if b'"keys"' in content else None

    return read_file(path, "client", parse)


@dataclass(frozen=True)
class Decision:
    """The answer to one query. It is true only for a match, so `if collection.verify(...)` is safe."""

    accepted: bool
    """Whether the sample matched."""
    collection: str
    """The name of the collection that was asked."""
    pseudonym: str
    """The pseudonym of the claimed subject or group, in hex."""
    nonce: bytes
    """The query's nonce. It is random unless the caller gave one."""
    issued_at: datetime
    """When the decision was signed, in UTC."""
    score: float | None
    """The score of the comparison. It is None unless both services are set to reveal scores."""
    token: str = field(repr=False)
    """The signed decision as a JWT, for a `RelyingParty` or any library that checks one."""

    def __bool__(self) -> bool:
        return self.accepted


@dataclass(frozen=True)
class Identification:
    """The answer to one search. It is true only if someone was found."""

    subjects: list[str]
    """The names of the subjects who match, best first and each once. The list is empty for a stranger."""
    scores: list[float] | None
    """The score of each of `subjects`. It is None unless both services are set to reveal scores."""
    collection: str
    """The name of the collection that was searched."""
    nonce: bytes
    """The search's nonce. It is random unless the caller gave one."""
    issued_at: datetime
    """When the decision was signed, in UTC."""
    token: str = field(repr=False)
    """A JWT with the best subject's pseudonym, for a `RelyingParty`."""

    def __bool__(self) -> bool:
        return bool(self.subjects)


def decision_of(message: common_pb2.Decision) -> Decision:
    return Decision(
        accepted=message.accepted,
        collection=message.claim.collection,
        pseudonym=message.claim.pseudonym.hex(),
        nonce=message.claim.nonce,
        issued_at=datetime.fromtimestamp(message.issued_at, UTC),
        score=message.score if message.HasField("score") else None,
        token=message.token,
    )


def identification_of(message: common_pb2.Decision, name_of: Callable[[bytes], str]) -> Identification:
    decision, found = decision_of(message), message.candidates
    scores = [each.score for each in found if each.HasField("score")] or None
    subjects = [name_of(each.pseudonym) for each in found]
    return Identification(subjects, scores, decision.collection, decision.nonce, decision.issued_at, decision.token)


class RelyingParty:
    """Checks decisions. It needs no network and no secret, so it need not trust the device that brings them."""

    def __init__(self, keyholder_keys: Sequence[bytes]) -> None:
        self._public_keys = keyholder_keys

    @classmethod
    def from_file(cls, path: str | PathLike[str]) -> Self:
        """Make a relying party from a copy of a profile's `jwks.json` or `decision-keys.json`.

        It trusts only the key holder's keys in that file.
        """
        return cls(read_jwks(Path(path)) or DecisionKeys.read(Path(path)).keyholder_keys)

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
        """Return the decision if the token is a genuine, recent match.

        Otherwise raise `NoMatchError` or `InvalidDecisionError`.

        Draw `nonce` yourself for each attempt, and accept it once. Take `pseudonym` from your own records, where
        you put it at enrolment, and never from the device. It is a subject's, unless `purpose` is 'group'.
        """
        if purpose not in (None, "subject", "group"):
            raise InvalidInputError(f"the purpose is 'subject' or 'group', not {purpose!r}")
        if not pseudonym.strip():
            raise InvalidInputError("the pseudonym is empty; give the one that you kept at enrolment")
        claim = common_pb2.Claim(
            purpose=tokens.PURPOSES[purpose or "subject"], collection=collection, nonce=limits.check_nonce(nonce)
        )
        try:
            claim.pseudonym = bytes.fromhex(pseudonym)
        except ValueError:
            raise InvalidDecisionError(
                "the decision was made for another subject or group: a pseudonym is hex"
            ) from None
        return decision_of(decisions.require_match(token, self._public_keys, claim, max_age))

    def require_identity(self, token: str, *, collection: str, nonce: bytes, max_age: float = 300) -> str:
        """Return the pseudonym of the best subject that a genuine, recent search found.

        It raises the same errors as `require_match`.
        """
        claim = common_pb2.Claim(
            purpose=common_pb2.PURPOSE_IDENTIFY, collection=collection, nonce=limits.check_nonce(nonce)
        )
        return decisions.require_match(token, self._public_keys, claim, max_age).candidates[0].pseudonym.hex()
