"""Giving an announcement to a profile, a relying party or a service."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from veilmatch.client.decisions import JWKS, DecisionKeys, jwks_of, read_jwks
from veilmatch.deployment.announcements import WHO, Announcement, Ask, service_keys, service_settings
from veilmatch.keyholder.tables import KEYHOLDER
from veilmatch.server.folder import ServerKeys
from veilmatch.server.storage.erasures import record_revocation
from veilmatch.server.storage.tables import SERVER
from veilmatch.service.credentials import Credentials, OnRevoke
from veilmatch.service.database import Database
from veilmatch.service.tables import credentials
from veilmatch.shared import folders
from veilmatch.shared.access import ADMINISTER, ENROLL, QUERY, Credential
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.folders import KEYS, replace_files
from veilmatch.shared.signing import Signer

ADMINISTRATOR = Credential("admin", (QUERY, ENROLL, ADMINISTER))
_Check = Callable[[Sequence[bytes]], None]
"""Raises unless the announcement can be believed by someone who trusts these keys."""


def trust(target: Path, file: Path, passphrase: str | None, fingerprint: str = "", ask: Ask = lambda _: "") -> str:
    """Gives an announcement to `target`, and returns the role that was announced.

    `target` is a profile, a service's folder, or a relying party's file.
    """
    announced = Announcement.open(file)
    check = partial(announced.check, file, fingerprint, ask)
    role = "relying party" if target.is_file() else folders.role_of(target)
    at_a_service = role in ("server", "keyholder")
    if announced.service == "client" and not at_a_service:
        raise InvalidInputError(f"{file} is the administrator's, which only the two services' folders need")
    if role == announced.service:
        raise InvalidInputError(f"{target} is {WHO[role]}'s own folder; give the other service's, or a profile")
    if announced.service == "client":
        _admit_administrator(target, passphrase, announced, check)
    elif at_a_service:
        keys = service_keys(target, passphrase)
        check(keys.peer_keys)
        first, *others = announced.signing_keys
        keys = keys.changed(**{f"{announced.service}_public_key": first, "other_peer_keys": tuple(others)})
        replace_files({target / KEYS: keys.replacing(target / KEYS, passphrase)})
    else:
        replace_files(_public_files(target, announced, check))
    return announced.service


def make_administrator(database: Database, digest: bytes, on_revoke: OnRevoke | None = None) -> None:
    """The token with this digest becomes the credential `admin`, in place of any other."""
    known = Credentials(database, on_revoke=on_revoke)
    with database.write() as connection:
        known.revoke(connection, credentials.c.name == ADMINISTRATOR.name, credentials.c.token_digest != digest)
    known.issue(ADMINISTRATOR, digest)


def _admit_administrator(folder: Path, passphrase: str | None, announced: Announcement, check: _Check) -> None:
    keys = service_keys(folder, passphrase)
    known = {*(Signer(each).public_key for each in keys.own_keys), *keys.peer_keys}
    if not keys.peer_keys:
        raise InvalidInputError(f"{folder} does not know its server yet; give it the server's announcement first")
    if not known.issuperset(announced.signing_keys) or keys.role not in announced.token_digests:
        raise InvalidInputError(f"that profile was made for another server or key holder than {folder} belongs with")
    check(())
    schema = SERVER if keys.role == "server" else KEYHOLDER
    with closing(schema.open(schema.file(folder), service_settings(folder).database)) as database:
        with database.read() as connection:
            if schema.format_of(connection) != schema.formats[-1]:
                raise InvalidInputError("the database is of an earlier release; start the service once first")
        on_revoke = partial(record_revocation, keys.storage_keys[0]) if isinstance(keys, ServerKeys) else None
        make_administrator(database, announced.token_digests[keys.role], on_revoke)


def _public_files(target: Path, announced: Announcement, check: _Check) -> dict[Path, bytes]:
    """Returns the new content of a relying party's file, or of a profile's files."""
    service, (first, *others) = announced.service, announced.signing_keys
    if target.is_file() and (trusted := read_jwks(target)):
        if service != "keyholder":
            raise InvalidInputError(f"{target} has only the key holder's keys, so it needs nothing of the server's")
        check(trusted)
        return {target: jwks_of(announced.signing_keys)}
    path = target if target.is_file() else target / DecisionKeys.file_name
    keys = DecisionKeys.read(path)
    check([getattr(keys, service), *getattr(keys, f"other_{service}_keys")])
    keys = keys.model_copy(update={service: first, f"other_{service}_keys": tuple(others)})
    changes = {path: keys.replacing(path, None)}
    if path.name == keys.file_name and path.with_name("client.toml").exists():
        changes[path.with_name(JWKS)] = jwks_of(keys.keyholder_keys)
    if target.is_dir() and announced.certificates:
        changes[target / f"{service}.crt"] = "".join(announced.certificates).encode()
    return changes
