"""Issuing and revoking credentials, at both services."""

import dataclasses
import shutil
from contextlib import suppress
from pathlib import Path

from veilmatch.client.connection import Connection
from veilmatch.client.profile import write_profile
from veilmatch.client.session import Session
from veilmatch.shared.access import Credential, credential_message, new_token, parse_credential, token_digest
from veilmatch.shared.errors import InvalidInputError, NotFoundError, VeilmatchError
from veilmatch.v1 import access_pb2 as pb
from veilmatch.v1.access_pb2_grpc import AccessServiceStub


def issue(session: Session, credential: Credential, folder: Path) -> None:
    """The profile is on disk before either service knows its token, and is removed unless both do."""
    if folder.exists():
        raise InvalidInputError(f"{folder} exists, and a profile is never overwritten; choose a new folder")
    own = session.profile
    server, keyholder = (
        dataclasses.replace(each, token=new_token()) for each in (own.services.server, own.services.keyholder)
    )
    services = dataclasses.replace(own.services, server=server, keyholder=keyholder)
    write_profile(folder, dataclasses.replace(own, services=services).limited_to(credential.collections))
    issued = []
    try:
        for connection, endpoint in ((session.keyholder, keyholder), (session.server, server)):
            request = pb.IssueCredentialRequest(
                credential=credential_message(credential), token_digest=token_digest(endpoint.token)
            )
            connection.call(AccessServiceStub(connection.channel).IssueCredential, request)
            issued.append(connection)
    except BaseException:
        shutil.rmtree(folder)
        for connection in issued:
            with suppress(VeilmatchError):
                _revoke_at(connection, credential.name)
        raise


def listed(session: Session) -> list[Credential]:
    """A credential counts as revoked only if both services say so."""
    found: dict[str, Credential] = {}
    for connection in (session.server, session.keyholder):
        answer = connection.call(AccessServiceStub(connection.channel).ListCredentials, pb.ListCredentialsRequest())
        for each in answer.credentials:
            if each.name not in found or found[each.name].revoked:
                found[each.name] = parse_credential(each)
    return [found[name] for name in sorted(found)]


def revoke(session: Session, name: str) -> None:
    """If one service is down, the other is still told."""
    failures = []
    for connection in (session.server, session.keyholder):
        try:
            _revoke_at(connection, name)
        except VeilmatchError as failure:
            failures.append(failure)
    if serious := [each for each in failures if not isinstance(each, NotFoundError)] or failures[1:]:
        raise serious[0]


def _revoke_at(connection: Connection, name: str) -> None:
    connection.call(AccessServiceStub(connection.channel).RevokeCredential, pb.RevokeCredentialRequest(name=name))
