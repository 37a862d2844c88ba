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
    profile, issued = dataclasses.replace(own, services=services).limited_to(credential.collections), []
    try:
        write_profile(folder, profile)
        for connection, endpoint in ((session.keyholder, keyholder), (session.server, server)):
            request = pb.IssueCredentialRequest(
                credential=credential_message(credential), token_digest=token_digest(endpoint.token)
            )
            connection.call(AccessServiceStub(connection.channel).IssueCredential, request)
            issued.append(connection)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        for connection in issued:
            with suppress(VeilmatchError):
                _revoke_at(connection, credential.name)
        raise


def listed(session: Session) -> list[Credential]:
    """The server's word counts, since nothing can be done with a credential that it refuses."""
    server, keyholder = (
        {
            each.name: parse_credential(each)
            for each in link.call(
                AccessServiceStub(link.channel).ListCredentials, pb.ListCredentialsRequest()
            ).credentials
        }
        for link in (session.server, session.keyholder)
    )
    found = []
    for name in sorted(server | keyholder):
        here, there = (name in each and not each[name].revoked for each in (server, keyholder))
        unfinished = None if here == there else "server" if here else "key holder"
        found.append(
            dataclasses.replace(server.get(name) or keyholder[name], revoked=not here, unfinished_at=unfinished)
        )
    return found


def revoke(session: Session, name: str) -> None:
    """If one service is down, the other is still told, and the error says what is left to do."""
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
