"""AccessService, and the check of a bearer token, of which a service keeps only the digest.

A credential has one token for the server and another for the key holder. With a single token the server could
call the key holder in its client's name.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from veilmatch.service.authorisation import Scope, Target, every_collection, rpc
from veilmatch.service.database import Database
from veilmatch.service.tables import credentials
from veilmatch.shared import access, limits
from veilmatch.shared.access import ADMINISTER, Credential, token_digest
from veilmatch.shared.errors import AlreadyExistsError, InvalidInputError, NotFoundError, Reason, RefusedError
from veilmatch.v1 import access_pb2 as pb

DESCRIPTOR = pb.DESCRIPTOR.services_by_name["AccessService"]
_ALL = sa.select(credentials.c.name, credentials.c.rights, credentials.c.collections, credentials.c.revoked)
_BY_TOKEN = _ALL.where(credentials.c.token_digest == sa.bindparam("digest"))


class Credentials:
    """Nothing is cached, so a revocation holds at once on every replica.

    Each of `forget` drops something that is held against a name, so that a credential that is issued under that name
    again starts clean.
    """

    def __init__(self, database: Database, forget: Sequence[Callable[[str], object]] = ()) -> None:
        self._database = database
        self._forget = forget

    def authenticate(self, digest: bytes) -> Credential:
        found = _parsed(self._database.lookup(_BY_TOKEN, digest=digest))
        if not found or found[0].revoked:
            fault = f"credential '{found[0].name}' was revoked" if found else "the credential is missing or unknown"
            raise RefusedError(f"{fault}; ask this deployment's administrator for a profile", Reason.UNAUTHENTICATED)
        return found[0]

    def still_valid(self, digests: Collection[bytes]) -> set[bytes]:
        query = sa.select(credentials.c.token_digest).where(
            credentials.c.token_digest.in_(digests), ~credentials.c.revoked
        )
        return {row.token_digest for row in self._database.lookup(query)}

    def all(self) -> list[Credential]:
        return sorted(_parsed(self._database.lookup(_ALL)), key=lambda each: each.name)

    def issue(self, credential: Credential, digest: bytes) -> None:
        named = credentials.c.name == credential.name
        reissued = any(each.revoked for each in self._database.lookup(_ALL.where(named)))
        for forget in self._forget if reissued else ():
            forget(credential.name)
        with self._database.write() as connection:
            if same_token := _parsed(connection.execute(_BY_TOKEN, {"digest": digest})):
                if same_token == [credential]:
                    return
                raise InvalidInputError("that token was issued before; draw a new one")
            if any(not each.revoked for each in _parsed(connection.execute(_ALL.where(named)))):
                raise AlreadyExistsError(f"credential '{credential.name}' exists; choose another name, or revoke it")
            connection.execute(credentials.delete().where(named))
            count = connection.execute(sa.select(sa.func.count()).select_from(credentials)).scalar_one()
            if count >= limits.CREDENTIALS:
                raise InvalidInputError(f"there are {limits.CREDENTIALS:,} credentials; use a revoked one's name again")
            row = {"rights": " ".join(credential.rights), "collections": " ".join(credential.collections)}
            connection.execute(
                credentials.insert().values(name=credential.name, token_digest=digest, revoked=False, **row)
            )

    @rpc(ADMINISTER, target=lambda request: Target(Scope.EVERY_COLLECTION, credential=request.credential.name))
    def issue_credential(self, request: pb.IssueCredentialRequest, caller: Credential) -> pb.IssueCredentialResponse:
        if len(request.token_digest) != len(token_digest("")) or request.token_digest == token_digest(""):
            raise InvalidInputError("token_digest must be the SHA-256 of a random token")
        wanted = request.credential
        self.issue(access.check_credential(wanted.name, wanted.rights, wanted.collections), request.token_digest)
        return pb.IssueCredentialResponse()

    @rpc(ADMINISTER, target=every_collection)
    def list_credentials(self, request: pb.ListCredentialsRequest, caller: Credential) -> pb.ListCredentialsResponse:
        return pb.ListCredentialsResponse(credentials=[access.credential_message(each) for each in self.all()])

    @rpc(ADMINISTER, target=lambda request: Target(Scope.EVERY_COLLECTION, credential=request.name))
    def revoke_credential(self, request: pb.RevokeCredentialRequest, caller: Credential) -> pb.RevokeCredentialResponse:
        name = limits.check_name("credential", request.name)
        with self._database.write() as connection:
            known = _parsed(connection.execute(_ALL))
            if name not in (each.name for each in known):
                raise NotFoundError(f"there is no credential '{name}'", Reason.UNKNOWN_CREDENTIAL)
            if [each.name for each in known if access.administers_all(each)] == [name]:
                raise InvalidInputError(f"only '{name}' may administer all collections; issue another such one first")
            connection.execute(credentials.update().where(credentials.c.name == name).values(revoked=True))
        return pb.RevokeCredentialResponse()


def _parsed(rows: Iterable[Sequence[Any]]) -> list[Credential]:
    return [
        Credential(name, tuple(rights.split()), tuple(collections.split()), bool(revoked))
        for name, rights, collections, revoked in rows
    ]
