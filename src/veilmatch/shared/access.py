"""Credentials: who may do what, to which collections."""

import hashlib
import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from veilmatch.shared import limits
from veilmatch.shared.errors import InvalidInputError
from veilmatch.v1 import access_pb2

RIGHTS = ("verify", "query", "enroll", "administer", "gateway", "pack")
VERIFY, QUERY, ENROLL, ADMINISTER, GATEWAY, PACK = RIGHTS
OF_API_KEYS = (VERIFY, QUERY, ENROLL)
"""The rights that a gateway's calls can use."""
TO_READ = (*OF_API_KEYS, ADMINISTER)
"""Any of these rights allows reading settings, and asking whether a name is enrolled."""
TO_CARRY_KEYS = (ENROLL, ADMINISTER, GATEWAY)
TO_PACK = (*TO_CARRY_KEYS, PACK)
GATEWAY_METADATA = "gateway-authorization"
"""A call that is made with an API key has the gateway's own token under this name."""
_OUT_OF_RANGE = "that time is out of range; give none for a credential that never expires"


@dataclass(frozen=True)
class Credential:
    name: str
    rights: tuple[str, ...]
    collections: tuple[str, ...] = ()
    """If this is empty, the credential is for all collections."""
    revoked: bool = False
    unfinished_at: str | None = None
    """'server' or 'key holder', if a revocation has reached only the other service."""
    until: datetime | None = None
    """The moment at which it expires, in UTC."""
    limited: tuple[str, ...] = ()
    """What it has had too many of, and is being refused for, such as 'failed attempts for 2 subjects'."""


def check_credential(
    name: str, rights: Iterable[str], collections: Iterable[str], until: datetime | None = None
) -> Credential:
    wanted = {ENROLL if right == "enrol" else right for right in _several(rights)}
    if not wanted or wanted - set(RIGHTS):
        raise InvalidInputError(f"a credential needs one or more of the rights {', '.join(RIGHTS)}, and no other")
    names = sorted(set(_several(collections)))
    limits.check_range("the number of a credential's collections", len(names), limits.COLLECTIONS_PER_CREDENTIAL)
    return Credential(
        limits.check_name("credential", name),
        tuple(right for right in RIGHTS if right in wanted),
        tuple(map(limits.check_collection_name, names)),
        until=None if until is None else _check_until(until),
    )


def _check_until(until: datetime) -> datetime:
    """A time without a zone is this machine's local time, as everywhere in Python."""
    if not isinstance(until, datetime):
        raise InvalidInputError(f"`until` must be a datetime, and not a {type(until).__name__}")
    try:
        until = until.astimezone(UTC).replace(microsecond=0)
    except (OverflowError, ValueError):
        raise InvalidInputError(_OUT_OF_RANGE) from None
    if until <= datetime.now(UTC):
        raise InvalidInputError(f"{written(until)} has passed; a credential must expire in the future")
    return until


def written(until: datetime) -> str:
    return f"{until:%Y-%m-%d %H:%M:%S} UTC"


def from_seconds(until: int | None) -> datetime | None:
    try:
        return datetime.fromtimestamp(until, UTC) if until else None
    except (OverflowError, OSError, ValueError):
        raise InvalidInputError(_OUT_OF_RANGE) from None


def in_seconds(until: datetime | None) -> int | None:
    return int(until.timestamp()) if until else None


def parse_credential(message: access_pb2.Credential) -> Credential:
    rights, collections = tuple(message.rights), tuple(message.collections)
    return Credential(message.name, rights, collections, message.revoked, until=from_seconds(message.until))


def credential_message(credential: Credential) -> access_pb2.Credential:
    return access_pb2.Credential(
        name=credential.name,
        rights=credential.rights,
        collections=credential.collections,
        revoked=credential.revoked,
        until=in_seconds(credential.until) or 0,
    )


def ended(credential: Credential) -> str | None:
    """Says why the credential no longer works, or returns None if it is live."""
    if credential.revoked:
        return "was revoked"
    if credential.until and credential.until <= datetime.now(UTC):
        return f"expired at {written(credential.until)}"
    return None


def covers(credential: Credential, collection: str) -> bool:
    return not credential.collections or collection in credential.collections


def administers_all(credential: Credential) -> bool:
    return ADMINISTER in credential.rights and not credential.collections and not ended(credential)


def new_token() -> str:
    return secrets.token_urlsafe(32)


def is_of_an_api_key(token: str) -> bool:
    """A gateway derives 64 hex digits from an API key, where `new_token` gives a profile 43 characters.

    A token of another shape has another digest, so nobody can pass one kind off as the other.
    """
    return re.fullmatch("[0-9a-f]{64}", token) is not None


def token_digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()


def _several(names: Iterable[str]) -> Iterable[str]:
    return [names] if isinstance(names, str) else names
