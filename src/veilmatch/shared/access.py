"""Credentials: who may do what, to which collections, and what their holder needs to reach the services."""

import hashlib
import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from veilmatch.shared import limits
from veilmatch.shared.errors import InvalidInputError
from veilmatch.v1 import access_pb2

RIGHTS = ("verify", "query", "enroll", "administer", "gateway", "pack", "manage")
VERIFY, QUERY, ENROLL, ADMINISTER, GATEWAY, PACK, MANAGE = RIGHTS
OF_API_KEYS = (VERIFY, QUERY, ENROLL, ADMINISTER, MANAGE)
"""The rights that the calls of a gateway or a console can use."""
TO_READ = OF_API_KEYS
"""Any of these rights allows reading settings, and asking whether a name is enrolled."""
TO_MANAGE = (MANAGE, ADMINISTER)
"""Either of these rights allows reading and changing people's records and groups, and forcing an enrolment."""
TO_CARRY_KEYS = (ENROLL, ADMINISTER, GATEWAY)
TO_PACK = (*TO_CARRY_KEYS, PACK, MANAGE)
GATEWAY_METADATA = "gateway-authorization"
"""A call that is made with an API key carries the gateway's own token under this metadata name."""
_OUT_OF_RANGE = "that time is out of range; give none for what never ends"
_INCLUDED_IN = {VERIFY: (VERIFY, QUERY), MANAGE: TO_MANAGE, GATEWAY: TO_CARRY_KEYS, PACK: TO_PACK}
_EPOCH = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True)
class Credential:
    """A credential is a name with some rights. It is handed out as a profile or as an API key."""

    name: str
    """The name that the credential was issued under, such as 'door-3'."""
    rights: tuple[str, ...]
    """The credential's rights, out of verify, query, enroll, administer, gateway, pack and manage."""
    collections: tuple[str, ...] = ()
    """The collections that the credential is for. If this is empty, it is for all collections."""
    revoked: bool = False
    """True if the credential was revoked."""
    unfinished_at: str | None = None
    """The service, 'server' or 'key holder', that a revocation has not reached yet. It is otherwise None."""
    until: datetime | None = None
    """The moment at which the credential expires, in UTC, or None if it never does."""
    limited: tuple[str, ...] = ()
    """The rate limits that the credential has reached, in words, such as 'failed attempts for 2 subjects'."""
    groups: tuple[str, ...] = ()
    """The groups that the credential is limited to, or none if it has no such limit.

    The services know them by their pseudonyms, in hex.
    """
    last_used: datetime | None = None
    """The time of the credential's last call, to the minute, or None if it has made none for a year."""
    failures: int = 0
    """The number of the credential's failed attempts in the last 24 hours."""
    api_key: bool = False
    """True if the credential is an API key, which works only through a gateway or a console.

    It is False for a key that an earlier release issued, since that was not recorded.
    """

    def may(self, right: str) -> bool:
        """Returns True if the credential has this right, or one that includes it."""
        return any(each in self.rights for each in _INCLUDED_IN.get(right, (right,)))


def check_credential(
    name: str,
    rights: Iterable[str],
    collections: Iterable[str],
    until: datetime | None = None,
    groups: Iterable[str] = (),
) -> Credential:
    wanted = {ENROLL if right == "enrol" else right for right in _several(rights)}
    if not wanted or wanted - set(RIGHTS):
        raise InvalidInputError(f"a credential needs one or more of the rights {', '.join(RIGHTS)}, and no other")
    names = sorted(set(_several(collections)))
    limits.check_range("the number of a credential's collections", len(names), limits.COLLECTIONS_PER_CREDENTIAL)
    limited_to = sorted(set(_several(groups)))
    limits.check_range("the number of a credential's groups", len(limited_to), limits.GROUPS_PER_CREDENTIAL)
    if limited_to and (len(names) != 1 or wanted - {VERIFY, QUERY, ENROLL}):
        raise InvalidInputError(
            "a credential that is limited to groups needs exactly one collection, and can have only the rights verify, "
            "query and enroll"
        )
    return Credential(
        limits.check_name("credential", name),
        tuple(right for right in RIGHTS if right in wanted),
        tuple(map(limits.check_collection_name, names)),
        until=None if until is None else check_until(until),
        groups=tuple(limited_to),
    )


def in_utc(moment: datetime, what: str) -> datetime:
    """Converts a time to UTC. One without a zone is this machine's local time, as everywhere in Python."""
    if not isinstance(moment, datetime):
        raise InvalidInputError(f"`{what}` must be a datetime, and not a {type(moment).__name__}")
    try:
        return moment.astimezone(UTC)
    except (OverflowError, ValueError):
        raise InvalidInputError(_OUT_OF_RANGE) from None


def check_until(until: datetime) -> datetime:
    if (until := in_utc(until, "until").replace(microsecond=0)) <= datetime.now(UTC):
        raise InvalidInputError(f"{written(until)} has passed; an end must be in the future")
    return until


def in_microseconds(moment: datetime, what: str) -> int:
    return (in_utc(moment, what) - _EPOCH) // timedelta(microseconds=1)


def from_microseconds(at: int) -> datetime:
    return _EPOCH + timedelta(microseconds=at)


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
    return Credential(
        message.name,
        tuple(message.rights),
        tuple(message.collections),
        message.revoked,
        until=from_seconds(message.until),
        limited=tuple(message.limited),
        groups=tuple(each.hex() for each in message.groups),
        last_used=from_seconds(message.last_used),
        failures=message.failures,
        api_key=message.api_key,
    )


def credential_message(credential: Credential) -> access_pb2.Credential:
    return access_pb2.Credential(
        name=credential.name,
        rights=credential.rights,
        collections=credential.collections,
        revoked=credential.revoked,
        until=in_seconds(credential.until) or 0,
        groups=map(bytes.fromhex, credential.groups),
        api_key=credential.api_key,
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
    """Tells an API key's token, which has 64 hex digits, from a profile's, which has 43 characters.

    A token of another shape has another digest, so nobody can pass one kind off as the other.
    """
    return re.fullmatch("[0-9a-f]{64}", token) is not None


def token_digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()


def _several(names: Iterable[str]) -> Iterable[str]:
    return [names] if isinstance(names, str) else names


@dataclass(frozen=True)
class Endpoint:
    """An endpoint has what a client needs to reach one service, to recognise it, and to authenticate to it."""

    address: str
    """The service's HOST:PORT. The addresses of several replicas are separated by commas."""
    certificate: bytes
    signing_key: bytes
    token: str = field(repr=False)
    other_signing_keys: tuple[bytes, ...] = ()

    @property
    def signing_keys(self) -> tuple[bytes, ...]:
        return self.signing_key, *self.other_signing_keys


@dataclass(frozen=True)
class Endpoints:
    server: Endpoint
    keyholder: Endpoint
