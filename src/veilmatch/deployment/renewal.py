"""Changing a service's certificate or its signing key, in three steps between which everything keeps working.

`renew` makes the new ones beside the old, and writes both into a public announcement. `trust` gives an announcement
to a profile, a relying party or the other service. `switch` puts the new ones into use, and announces them alone.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from cryptography import x509
from pydantic import Field

from veilmatch.client.decisions import JWKS, DecisionKeys, jwks_of, read_jwks
from veilmatch.deployment import certificates
from veilmatch.keyholder.folder import KeyHolderKeys, KeyHolderSettings
from veilmatch.server.folder import ServerKeys, ServerSettings
from veilmatch.service import tls
from veilmatch.shared import folders
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.folders import KEYS, KeysFile, PublicBytes32, read_file, replace_files
from veilmatch.shared.signing import Signer


class Announcement(KeysFile):
    """What others need in order to know a service. It holds no secret."""

    role = "service"
    file_name = "announcement.json"

    service: Literal["server", "keyholder"]
    signing_keys: tuple[PublicBytes32, ...] = Field(min_length=1, max_length=2)
    certificates: tuple[str, ...]
    """Empty if the service has a certificate of its operator's own, whose authority the profiles already trust."""


def renew(folder: Path, passphrase: str | None, *, certificate: bool, signing_key: bool, hosts: Sequence[str]) -> Path:
    """A renewal that has begun is kept, since some may trust it already. Returns the announcement."""
    keys, changes = _keys(folder, passphrase), {}
    if signing_key and not keys.next_signing_key:
        keys = keys.model_copy(update={"next_signing_key": os.urandom(32)})
        changes[folder / KEYS] = keys.replacing(folder / KEYS, passphrase)
    if certificate and not _own_certificate(folder):
        raise InvalidInputError(
            "this service has a certificate from your own authority; replace its files and restart it. To change the "
            "signing key alone, pass --signing-key"
        )
    if certificate and (hosts or not (folder / tls.NEXT_CERTIFICATE).exists()):
        old = read_file(folder / tls.CERTIFICATE, keys.role, x509.load_pem_x509_certificate)
        key, changes[folder / tls.NEXT_CERTIFICATE] = certificates.self_signed(
            keys.role, [*certificates.hosts_of(old), *hosts]
        )
        locked = folders.is_locked((folder / KEYS).read_bytes())
        changes[folder / tls.NEXT_KEY] = folders.secret_content(key, passphrase if locked else None)
    replace_files(changes)
    return _announce(folder, keys)


def switch(folder: Path, passphrase: str | None) -> Path:
    """The service takes up the change when it is next started. If this is cut off, running it again finishes it."""
    keys, changes = _keys(folder, passphrase), {}
    if keys.next_signing_key:
        keys = keys.model_copy(update={"signing_key": keys.next_signing_key, "next_signing_key": None})
        changes[folder / KEYS] = keys.replacing(folder / KEYS, passphrase)
    pairs = {folder / tls.CERTIFICATE: folder / tls.NEXT_CERTIFICATE, folder / tls.KEY: folder / tls.NEXT_KEY}
    changes |= {used: renewed.read_bytes() for used, renewed in pairs.items() if renewed.exists()}
    if not changes:
        raise InvalidInputError(f"nothing in {folder} waits to be put into use; run `veilmatch keys renew` first")
    replace_files(changes)
    for renewed in pairs.values():
        renewed.unlink(missing_ok=True)
    return _announce(folder, keys)


def trust(target: Path, file: Path, passphrase: str | None) -> str:
    """`target` is a profile, the other service's folder, or a relying party's file. Returns the service's role.

    It must trust one of the announced keys already, which guards against a mix-up and not against a forgery.
    """
    announced = Announcement.read(file)
    service, (first, *others), changes = announced.service, announced.signing_keys, {}
    role = "relying party" if target.is_file() else folders.role_of(target)
    if role == service:
        raise InvalidInputError(f"{target} is the {role}'s own folder; give the other service's, or a profile")
    if target.is_file() and (trusted := read_jwks(target)):
        if service != "keyholder":
            raise InvalidInputError(f"{target} has only the key holder's keys, so it needs nothing of the server's")
        _check_continues(trusted, announced, target, file)
        replace_files({target: jwks_of(announced.signing_keys)})
        return service
    keys: KeysFile
    fields: tuple[str, str]
    if role in ("relying party", "client"):
        path = target if target.is_file() else target / DecisionKeys.file_name
        keys, fields, passphrase = DecisionKeys.read(path), (service, f"other_{service}_keys"), None
    else:
        path, keys, fields = target / KEYS, _keys(target, passphrase), (f"{service}_public_key", "other_peer_keys")
    _check_continues([getattr(keys, fields[0]), *getattr(keys, fields[1])], announced, target, file)
    keys = keys.model_copy(update={fields[0]: first, fields[1]: tuple(others)})
    changes[path] = keys.replacing(path, passphrase)
    if isinstance(keys, DecisionKeys) and path.name == keys.file_name and path.with_name("client.toml").exists():
        changes[path.with_name(JWKS)] = jwks_of(keys.keyholder_keys)
    if role == "client" and announced.certificates:
        changes[target / f"{service}.crt"] = "".join(announced.certificates).encode()
    replace_files(changes)
    return service


def _check_continues(trusted: Sequence[bytes], announced: Announcement, target: Path, file: Path) -> None:
    if not set(trusted) & set(announced.signing_keys):
        raise InvalidInputError(
            f"{target} trusts none of the keys in {file}; give it this deployment's announcement from before the switch"
        )


def _keys(folder: Path, passphrase: str | None) -> ServerKeys | KeyHolderKeys:
    if (role := folders.role_of(folder)) == "client":
        raise InvalidInputError("a client has no certificate or signing key; give a service's folder")
    return (ServerKeys if role == "server" else KeyHolderKeys).load(folder, passphrase)


def _own_certificate(folder: Path) -> bool:
    """Whether the service uses a certificate that `init` or a renewal made."""
    settings = (ServerSettings if folders.role_of(folder) == "server" else KeyHolderSettings).load(folder)
    used = read_file(folder / settings.certificate, settings.role, x509.load_pem_x509_certificate)
    return (settings.certificate, settings.private_key) == (tls.CERTIFICATE, tls.KEY) and used.issuer == used.subject


def _announce(folder: Path, keys: ServerKeys | KeyHolderKeys) -> Path:
    paths = [folder / name for name in (tls.CERTIFICATE, tls.NEXT_CERTIFICATE)] if _own_certificate(folder) else []
    announcement = Announcement.model_validate(
        {
            "service": keys.role,
            "signing_keys": [Signer(each).public_key for each in (keys.signing_key, keys.next_signing_key) if each],
            "certificates": [path.read_text() for path in paths if path.exists()],
        }
    )
    replace_files({(path := folder / Announcement.file_name): announcement.model_dump_json(indent=2).encode()})
    return path
