"""Credentials: who may do what, to which collections."""

import hashlib
import secrets
from collections.abc import Iterable
from dataclasses import dataclass

from veilmatch.shared import limits
from veilmatch.shared.errors import InvalidInputError
from veilmatch.v1 import access_pb2

VERIFY, QUERY, ENROLL, ADMINISTER = RIGHTS = ("verify", "query", "enroll", "administer")


@dataclass(frozen=True)
class Credential:
    name: str
    rights: tuple[str, ...]
    collections: tuple[str, ...] = ()
    """If this is empty, the credential is for all collections."""
    revoked: bool = False
    unfinished_at: str | None = None
    """'server' or 'key holder', if a revocation has reached only the other service."""


def check_credential(name: str, rights: Iterable[str], collections: Iterable[str]) -> Credential:
    wanted = {ENROLL if right == "enrol" else right for right in _several(rights)}
    if not wanted or wanted - set(RIGHTS):
        raise InvalidInputError(f"a credential needs one or more of the rights {', '.join(RIGHTS)}, and no other")
    names = sorted(set(_several(collections)))
    limits.check_range("the number of a credential's collections", len(names), limits.COLLECTIONS_PER_CREDENTIAL)
    return Credential(
        limits.check_name("credential", name),
        tuple(right for right in RIGHTS if right in wanted),
        tuple(map(limits.check_collection_name, names)),
    )


def parse_credential(message: access_pb2.Credential) -> Credential:
    return Credential(message.name, tuple(message.rights), tuple(message.collections), message.revoked)


def credential_message(credential: Credential) -> access_pb2.Credential:
    return access_pb2.Credential(
        name=credential.name, rights=credential.rights, collections=credential.collections, revoked=credential.revoked
    )


def covers(credential: Credential, collection: str) -> bool:
    return not credential.collections or collection in credential.collections


def administers_all(credential: Credential) -> bool:
    return ADMINISTER in credential.rights and not credential.collections and not credential.revoked


def new_token() -> str:
    return secrets.token_urlsafe(32)


def token_digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()


def _several(names: Iterable[str]) -> Iterable[str]:
    return [names] if isinstance(names, str) else names
