"""AccessService, and the check of a bearer token, of which a service keeps only the digest.

A credential has one token for the server and another for the key holder. With a single token the server could
call the key holder in its client's name.

An API key's tokens can be derived by whoever has the key and a client secret, and no revocation takes a secret back.
So they count only together with the token of a gateway that is live.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from veilmatch.service.authorisation import Scope, Target, every_collection, no_collection, rpc
from veilmatch.service.database import Database
from veilmatch.service.rate_limits import Limiter
from veilmatch.service.tables import credentials
from veilmatch.shared import access, limits
from veilmatch.shared.access import ADMINISTER, RIGHTS, Credential, ended, token_digest
from veilmatch.shared.errors import AlreadyExistsError, InvalidInputError, NotFoundError, Reason, RefusedError
from veilmatch.v1 import access_pb2 as pb

DESCRIPTOR = pb.DESCRIPTOR.services_by_name["AccessService"]
_ALL = sa.select(credentials)
_BY_TOKEN = _ALL.where(credentials.c.token_digest == sa.bindparam("digest"))
OnRevoke = Callable[[sa.Connection, bytes], None]
"""This callback is given the digest of a token that is being revoked, within that transaction."""


class EndedError(RefusedError):
    """Raised when a credential that was revoked, or has expired, is tried again. The logs name it."""

    def __init__(self, message: str, reason: Reason, credential: str) -> None:
        super().__init__(message, reason)
        self.credential = credential


class Credentials:
    """A service's list of credentials. Nothing is cached, so a revocation holds at once on every replica.

    `limiters` count by name, and forget a name that is issued again, so that the new credential starts clean.
    """

    def __init__(self, database: Database, limiters: Sequence[Limiter] = (), on_revoke: OnRevoke | None = None) -> None:
        self._database = database
        self._on_revoke = on_revoke
        self._limiters = limiters

    def authenticate(self, token: str, gateway_token: str) -> tuple[Credential, Credential | None]:
        """Returns the caller, with what it may do in this call, and the gateway if one carries the call.

        The gateway is checked first, so that one which was revoked cannot even find out which keys are good.
        """
        gateway = self._gateway(gateway_token) if gateway_token or access.is_of_an_api_key(token) else None
        found = _parsed(self._database.lookup(_BY_TOKEN, digest=token_digest(token)))
        way_out = "ask this deployment's administrator for a profile"
        if not found:
            raise RefusedError(f"the credential is missing or unknown; {way_out}", Reason.UNAUTHENTICATED)
        if why := ended(found[0]):
            raise EndedError(f"credential '{found[0].name}' {why}; {way_out}", Reason.UNAUTHENTICATED, found[0].name)
        for limiter in self._limiters:
            limiter.note_use(found[0].name, *[gateway.name] if gateway else ())
        return _through_gateway(found[0], gateway) if gateway else found[0], gateway

    def _gateway(self, token: str) -> Credential:
        rows = self._database.lookup(_BY_TOKEN, digest=token_digest(token))
        if not rows or access.is_of_an_api_key(token):
            fault = "is missing or unknown, or the gateway is of an earlier release"
        elif why := ended(gateway := _parsed(rows)[0]):
            fault = f"'{gateway.name}' {why}"
        elif not rows[0].carries_keys:
            fault = f"'{gateway.name}' lacks the right `gateway`"
        else:
            return gateway
        raise RefusedError(
            f"the gateway's own credential {fault}; it needs a profile from `veilmatch access issue --right gateway`",
            Reason.GATEWAY_REFUSED,
        )

    def still_valid(self, digests: Collection[bytes]) -> set[bytes]:
        rows = self._database.lookup(_ALL.where(credentials.c.token_digest.in_(digests)))
        return {row.token_digest for row, each in zip(rows, _parsed(rows), strict=True) if not ended(each)}

    def all(self) -> list[Credential]:
        return sorted(_parsed(self._database.lookup(_ALL)), key=lambda each: each.name)

    def names(self) -> list[str]:
        """Returns the credentials' names. It works even on a database that is still in an earlier format."""
        return sorted(row.name for row in self._database.lookup(sa.select(credentials.c.name)))

    def issue(self, credential: Credential, digest: bytes) -> None:
        named = credentials.c.name == credential.name
        reissued = any(map(ended, _parsed(self._database.lookup(_ALL.where(named)))))
        for limiter in self._limiters if reissued else ():
            limiter.forget(credential.name, with_use=True)
        with self._database.write() as connection:
            if same_token := _parsed(connection.execute(_BY_TOKEN, {"digest": digest})):
                if same_token == [credential]:
                    return
                raise InvalidInputError("that token was issued before; draw a new one")
            if any(not ended(each) for each in _parsed(connection.execute(_ALL.where(named)))):
                raise AlreadyExistsError(f"credential '{credential.name}' exists; choose another name, or revoke it")
            connection.execute(credentials.delete().where(named))
            count = connection.execute(sa.select(sa.func.count()).select_from(credentials)).scalar_one()
            if count >= limits.CREDENTIALS:
                raise InvalidInputError(f"there are {limits.CREDENTIALS:,} credentials; use a revoked one's name again")
            row = {
                "rights": " ".join(credential.rights),
                "collections": " ".join(credential.collections),
                "until": access.in_seconds(credential.until),
                "carries_keys": credential.may(access.GATEWAY) and not credential.groups,
                "groups": " ".join(credential.groups),
                "api_key": credential.api_key,
            }
            connection.execute(
                credentials.insert().values(name=credential.name, token_digest=digest, revoked=False, **row)
            )

    @rpc(ADMINISTER, target=lambda request: Target(Scope.EVERY_COLLECTION, credential=request.credential.name))
    def issue_credential(self, request: pb.IssueCredentialRequest, caller: Credential) -> pb.IssueCredentialResponse:
        if len(request.token_digest) != len(token_digest("")) or request.token_digest == token_digest(""):
            raise InvalidInputError("token_digest must be the SHA-256 of a random token")
        wanted = access.parse_credential(request.credential)
        checked = access.check_credential(wanted.name, wanted.rights, wanted.collections, wanted.until, wanted.groups)
        if caller.until and not (checked.until and checked.until <= caller.until):
            raise RefusedError(
                f"credential '{caller.name}' expires, so it cannot issue one that outlasts it; give --until, no later "
                f"than {caller.until:%Y-%m-%d %H:%M %Z}",
                Reason.NOT_ALLOWED,
            )
        for group in request.credential.groups:
            limits.check_range("the pseudonym's length in bytes", len(group), limits.PSEUDONYM_BYTES)
        self.issue(replace(checked, api_key=wanted.api_key), request.token_digest)
        return pb.IssueCredentialResponse()

    @rpc(*RIGHTS, target=no_collection, audited=False)
    def get_own_credential(
        self, request: pb.GetOwnCredentialRequest, caller: Credential
    ) -> pb.GetOwnCredentialResponse:
        return pb.GetOwnCredentialResponse(credential=access.credential_message(caller))

    @rpc(ADMINISTER, target=every_collection)
    def list_credentials(self, request: pb.ListCredentialsRequest, caller: Credential) -> pb.ListCredentialsResponse:
        found = {each.name: access.credential_message(each) for each in self.all()}
        for limiter in self._limiters:
            for name, limited in limiter.limited(found).items():
                found[name].limited.extend(limited)
            for name, (last_used, failures) in limiter.use_of(found).items():
                found[name].last_used = max(found[name].last_used, last_used)
                found[name].failures += failures
        return pb.ListCredentialsResponse(credentials=found.values())

    @rpc(ADMINISTER, target=lambda request: Target(Scope.EVERY_COLLECTION, credential=request.name))
    def lift_limits(self, request: pb.LiftLimitsRequest, caller: Credential) -> pb.LiftLimitsResponse:
        name = limits.check_name("credential", request.name)
        if not self._database.lookup(_ALL.where(credentials.c.name == name)):
            raise NotFoundError(f"there is no credential '{name}'", Reason.UNKNOWN_CREDENTIAL)
        for limiter in self._limiters:
            limiter.forget(name)
        return pb.LiftLimitsResponse()

    @rpc(ADMINISTER, target=lambda request: Target(Scope.EVERY_COLLECTION, credential=request.name))
    def revoke_credential(self, request: pb.RevokeCredentialRequest, caller: Credential) -> pb.RevokeCredentialResponse:
        name = limits.check_name("credential", request.name)
        with self._database.write() as connection:
            known = _parsed(connection.execute(_ALL))
            if name not in (each.name for each in known):
                raise NotFoundError(f"there is no credential '{name}'", Reason.UNKNOWN_CREDENTIAL)
            if [each.name for each in known if access.administers_all(each) and not (each.until or each.api_key)] == [
                name
            ]:
                raise InvalidInputError(
                    f"only '{name}' may administer all collections and never expires; first issue another profile "
                    "with `--right administer --all-collections`, and without --until"
                )
            self.revoke(connection, credentials.c.name == name)
        return pb.RevokeCredentialResponse()

    def revoke(self, connection: sa.Connection, *where: sa.ColumnElement[bool]) -> None:
        revoking = credentials.update().where(~credentials.c.revoked, *where).values(revoked=True)
        for digest in connection.execute(revoking.returning(credentials.c.token_digest)).scalars().all():
            if self._on_revoke:
                self._on_revoke(connection, digest)


def _through_gateway(key: Credential, gateway: Credential) -> Credential:
    """Returns an API key's credential, cut down to what it may do through this gateway.

    A key works only in its gateway's collections. It administers only through a gateway that does, or a gateway could
    issue itself a profile with it. A key of an earlier release never administers, since that right gave it nothing
    then.
    """
    shared = tuple(name for name in gateway.collections if access.covers(key, name))
    if gateway.collections and not shared:
        raise RefusedError("the gateway serves none of this API key's collections", Reason.NOT_ALLOWED)
    administers = key.api_key and gateway.may(ADMINISTER)
    rights = tuple(right for right in key.rights if right != ADMINISTER or administers)
    return replace(key, rights=rights, collections=shared or key.collections, api_key=True)


def _parsed(rows: Iterable[sa.Row[Any]]) -> list[Credential]:
    return [
        Credential(
            row.name,
            tuple(row.rights.split()),
            tuple(row.collections.split()),
            bool(row.revoked),
            until=access.from_seconds(row.until),
            groups=tuple(row.groups.split()),
            api_key=bool(row.api_key),
        )
        for row in rows
    ]
