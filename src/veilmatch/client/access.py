"""Issuing and revoking credentials, at both services."""

import dataclasses
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Self

from veilmatch.client.collection_keys import CollectionKeys
from veilmatch.client.connection import Connection
from veilmatch.client.profile import Profile, write_profile
from veilmatch.client.session import Session
from veilmatch.shared.access import (
    OF_API_KEYS,
    PACK,
    Credential,
    Endpoints,
    credential_message,
    new_token,
    parse_credential,
    token_digest,
)
from veilmatch.shared.errors import InvalidInputError, NotFoundError, Reason, RefusedError, VeilmatchError
from veilmatch.v1 import access_pb2 as pb
from veilmatch.v1.access_pb2_grpc import AccessServiceStub

_API_KEY_PREFIX = "veilmatch"


@dataclasses.dataclass(frozen=True)
class ApiKey:
    """A credential for a device that calls a gateway, written `veilmatch~NAME~COLLECTION~RANDOM`.

    Its two tokens are derived from all of that and from a client secret. So it is of no use against the services
    themselves, a gateway needs no list of keys, and its name can be believed once a service has accepted its token.
    A service accepts that only beside the token of a live gateway.
    COLLECTION is the first that the credential is limited to, or else empty. It says which secret to use, so that a
    gateway which is itself limited to some collections serves their keys.
    """

    name: str
    collection: str
    random: str = dataclasses.field(repr=False)

    @classmethod
    def generate(cls, credential: Credential) -> Self:
        if not set(credential.rights) <= set(OF_API_KEYS):
            raise InvalidInputError(
                f"an API key can have only the rights {', '.join(OF_API_KEYS)}, since a gateway has no call for the "
                "others; leave those out, or issue a profile with --out"
            )
        return cls(credential.name, min(credential.collections, default=""), new_token())

    @classmethod
    def parse(cls, text: str) -> Self:
        prefix, *parts = text.split("~")
        if prefix != _API_KEY_PREFIX or len(parts) != 3:
            raise RefusedError("this is not an API key", Reason.UNAUTHENTICATED)
        return cls(*parts)

    @property
    def text(self) -> str:
        return "~".join((_API_KEY_PREFIX, self.name, self.collection, self.random))

    def services(self, profile: Profile) -> Endpoints:
        """Returns the profile's services, with this key's tokens."""
        if profile.secret is None and self.collection not in profile.collection_secrets:
            raise RefusedError(
                "the gateway's profile is limited to some collections; issue the key with --collection for those, "
                "or the gateway's profile with --all-collections",
                Reason.NOT_ALLOWED,
            )
        secret = profile.secret if profile.secret and not self.collection else profile.secret_of(self.collection)
        server, keyholder = (
            dataclasses.replace(
                getattr(profile.services, role), token=secret.derive("API key", role, self.text).secret.hex()
            )
            for role in ("server", "keyholder")
        )
        return dataclasses.replace(profile.services, server=server, keyholder=keyholder)


def issue(session: Session, credential: Credential, folder: Path, *, all_collections: bool) -> None:
    """Writes a new credential's profile, and registers it.

    The profile is on disk before either service knows its token, and is removed unless both do.
    """
    needs_secrets = credential.rights != (PACK,)
    if all_collections and credential.collections:
        raise InvalidInputError("give either --collection or --all-collections (`collections` or `all_collections`)")
    if needs_secrets and not (credential.collections or all_collections):
        raise InvalidInputError(
            f"name the collections that '{credential.name}' needs with --collection (`collections=` in Python). Or "
            "give --all-collections (`all_collections=True`): its profile then holds the secret of the whole "
            "deployment, which revoking it does not take back"
        )
    if folder.exists():
        raise InvalidInputError(f"{folder} exists, and a profile is never overwritten; choose a new folder")
    own = session.profile
    server, keyholder = (
        dataclasses.replace(each, token=new_token()) for each in (own.services.server, own.services.keyholder)
    )
    services = dataclasses.replace(own.services, server=server, keyholder=keyholder)
    profile = dataclasses.replace(own, services=services).limited_to(credential.collections)
    if not needs_secrets:
        profile = dataclasses.replace(profile, secret=None, collection_secrets={})
    try:
        write_profile(folder, profile)
        register(session, credential, services)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def register(session: Session, credential: Credential, services: Endpoints) -> None:
    """Tells both services the credential, with the tokens in `services`. It is revoked again unless both hear."""
    issued = []
    try:
        for connection, endpoint in ((session.keyholder, services.keyholder), (session.server, services.server)):
            request = pb.IssueCredentialRequest(
                credential=credential_message(credential), token_digest=token_digest(endpoint.token)
            )
            connection.call(AccessServiceStub(connection.channel).IssueCredential, request)
            issued.append(connection)
    except BaseException:
        for connection in issued:
            with suppress(VeilmatchError):
                _revoke_at(connection, credential.name)
        raise


def listed(session: Session) -> list[Credential]:
    """Returns the credentials of both services.

    Where they disagree the server's word counts, since nothing can be done with a credential that it refuses.
    """
    server, keyholder = (
        {
            each.name: parse_credential(each)
            for each in link.call(
                AccessServiceStub(link.channel).ListCredentials, pb.ListCredentialsRequest()
            ).credentials
        }
        for link in (session.server, session.keyholder)
    )
    found, keys_of = [], cache(partial(_keys_of, session))
    for name in sorted(server | keyholder):
        here, there = (name in each and not each[name].revoked for each in (server, keyholder))
        unfinished = None if here == there else "server" if here else "key holder"
        limited = {what for each in (server, keyholder) if here and name in each for what in each[name].limited}
        known = dataclasses.replace(server.get(name) or keyholder[name], limited=tuple(sorted(limited)))
        both = [each[name] for each in (server, keyholder) if name in each]
        known = dataclasses.replace(
            known,
            last_used=max((each.last_used for each in both if each.last_used), default=None),
            failures=sum(each.failures for each in both),
        )
        found.append(_with_group_names(dataclasses.replace(known, revoked=not here, unfinished_at=unfinished), keys_of))
    return found


def own(session: Session) -> Credential:
    call = AccessServiceStub(session.server.channel).GetOwnCredential
    found = parse_credential(session.server.call(call, pb.GetOwnCredentialRequest()).credential)
    return _with_group_names(found, partial(_keys_of, session))


def _with_group_names(credential: Credential, keys_of: Callable[[str], CollectionKeys | None]) -> Credential:
    """Puts the groups' names in place of their pseudonyms.

    A group of a collection that is gone, or whose secret this profile lacks, stays a pseudonym.
    """
    if not (credential.groups and (keys := keys_of(credential.collections[0]))):
        return credential
    names = sorted(keys.pseudonyms.reveal("group", bytes.fromhex(each)) for each in credential.groups)
    return dataclasses.replace(credential, groups=tuple(names))


def _keys_of(session: Session, collection: str) -> CollectionKeys | None:
    with suppress(NotFoundError, RefusedError):
        return CollectionKeys(session, session.collection(collection))
    return None


def lift_limits(session: Session, name: str) -> None:
    for link in (session.server, session.keyholder):
        link.call(AccessServiceStub(link.channel).LiftLimits, pb.LiftLimitsRequest(name=name))


def revoke(session: Session, name: str) -> None:
    """Revokes a credential at both services.

    If one service is down, the other is still told, and the error says what is left to do.
    """
    failures = {}
    for connection in (session.server, session.keyholder):
        try:
            _revoke_at(connection, name)
        except VeilmatchError as failure:
            failures[connection] = failure
    serious = [(link, each) for link, each in failures.items() if not isinstance(each, NotFoundError)]
    if len(failures) == 2:
        raise serious[0][1] if serious else failures[session.server]
    for link, cause in serious:
        state = (
            "is revoked at the server, and so can do nothing more, but the key holder was not told"
            if link is session.keyholder
            else "is revoked at the key holder only, and the server still accepts it"
        )
        raise type(cause)(f"'{name}' {state}; revoke it again to finish. The cause: {cause}", cause.reason)


def _revoke_at(connection: Connection, name: str) -> None:
    connection.call(AccessServiceStub(connection.channel).RevokeCredential, pb.RevokeCredentialRequest(name=name))
