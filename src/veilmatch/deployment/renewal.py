"""Changing a service's certificate or its signing key, in three steps between which everything keeps working.

`renew` makes the new ones beside the old, and announces both. `trusting` gives that announcement to the others.
`switch` puts the new ones into use, and announces them alone. The server's storage key concerns nobody else.
"""

import os
from collections.abc import Sequence
from pathlib import Path

from cryptography import x509

from veilmatch.deployment import certificates
from veilmatch.deployment.announcements import Announcement, announce, is_self_signed, service_keys
from veilmatch.server.folder import ServerKeys
from veilmatch.service import tls
from veilmatch.shared import folders
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.folders import KEYS, read_file, replace_files


def renew(
    folder: Path, passphrase: str | None, *, certificate: bool, signing_key: bool, hosts: Sequence[str]
) -> Announcement:
    """Makes and announces the new keys. A renewal that has begun is kept, since some may trust it already."""
    keys, changes = service_keys(folder, passphrase), {}
    if signing_key and not keys.next_signing_key:
        changes[folder / KEYS] = keys.changed(next_signing_key=os.urandom(32)).replacing(folder / KEYS, passphrase)
    if certificate and not is_self_signed(folder):
        raise InvalidInputError(
            "this service has a certificate from your own authority; replace its files and restart it. To change the "
            "signing key alone, pass --signing-key"
        )
    if certificate and (hosts or not (folder / tls.NEXT_CERTIFICATE).exists()):
        old = read_file(folder / tls.CERTIFICATE, keys.role, x509.load_pem_x509_certificate)
        changes |= _next_certificate(folder, passphrase, [*certificates.hosts_of(old), *hosts])
    replace_files(changes)
    return announce(folder, passphrase)


def switch(folder: Path, passphrase: str | None) -> Announcement:
    """Puts the renewed keys into use from the service's next start.

    If this is cut off, running it again finishes it.
    """
    keys, changes = service_keys(folder, passphrase), {}
    if new := keys.next_signing_key:
        keys = keys.changed(signing_key=new, next_signing_key=None, previous_signing_key=keys.signing_key)
        changes[folder / KEYS] = keys.replacing(folder / KEYS, passphrase)
    pairs = {folder / tls.CERTIFICATE: folder / tls.NEXT_CERTIFICATE, folder / tls.KEY: folder / tls.NEXT_KEY}
    changes |= {used: renewed.read_bytes() for used, renewed in pairs.items() if renewed.exists()}
    if not changes:
        raise InvalidInputError(f"nothing in {folder} waits to be put into use; run `veilmatch keys renew` first")
    replace_files(changes)
    for renewed in pairs.values():
        renewed.unlink(missing_ok=True)
    return announce(folder, passphrase)


def replace_all(folder: Path, passphrase: str | None, hosts: Sequence[str] = ()) -> Announcement:
    """Replaces at once every secret of a service's folder, except the decryption keys, which take a rotation.

    A renewal that had begun is given up, since whoever knows the folder knows its keys too.
    """
    keys = service_keys(folder, passphrase)
    keys = keys.changed(signing_key=os.urandom(32), next_signing_key=None, previous_signing_key=None)
    if isinstance(keys, ServerKeys):
        earlier = (keys.storage_key, *keys.earlier_storage_keys)
        keys = keys.changed(storage_key=os.urandom(32), earlier_storage_keys=earlier)
    changes = {folder / KEYS: keys.replacing(folder / KEYS, passphrase)}
    if not is_self_signed(folder):
        replace_files(changes)
        return announce(folder, passphrase)
    old = read_file(folder / tls.CERTIFICATE, keys.role, x509.load_pem_x509_certificate)
    replace_files(changes | _next_certificate(folder, passphrase, [*hosts, *certificates.hosts_of(old)]))
    return switch(folder, passphrase)


def _next_certificate(folder: Path, passphrase: str | None, hosts: Sequence[str]) -> dict[Path, bytes]:
    key, certificate = certificates.self_signed(folders.role_of(folder), hosts)
    locked = folders.is_locked((folder / KEYS).read_bytes())
    return {
        folder / tls.NEXT_KEY: folders.secret_content(key, passphrase if locked else None),
        folder / tls.NEXT_CERTIFICATE: certificate,
    }
