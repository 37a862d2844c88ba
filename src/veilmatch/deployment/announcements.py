"""The public files that the parties of a deployment exchange, and the fingerprints by which they check them.

A file is believed if its fingerprint was typed in, or else if a key that is trusted already has signed it.
"""

import hashlib
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, Self

from cryptography import x509
from nacl.bindings import crypto_core_ed25519_is_valid_point
from pydantic import Field, field_validator

from veilmatch.client.profile import Profile
from veilmatch.deployment import certificates
from veilmatch.keyholder.folder import KeyHolderKeys, KeyHolderSettings
from veilmatch.server.folder import ServerKeys, ServerSettings
from veilmatch.service import tls
from veilmatch.service.settings import ServiceSettings
from veilmatch.shared import folders
from veilmatch.shared.access import token_digest
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.folders import Bytes32, KeysFile, read_file, replace_file
from veilmatch.shared.keys import frame
from veilmatch.shared.protocol import rotation
from veilmatch.shared.signing import Signer, is_signed

Ask = Callable[[Path], str]
"""Asks for the fingerprint of a file. The answer is empty if there is nobody to ask."""
WHO = {"server": "the server", "keyholder": "the key holder", "client": "the administrator"}
_FINGERPRINT_DIGITS = 24
_KIND = "announcement"


class Announcement(KeysFile):
    """What others need in order to know a service, or the administrator's profile. It holds no secret."""

    role = "service"
    file_name = "announcement.json"

    service: Literal["server", "keyholder", "client"]
    address: str = ""
    signing_keys: tuple[Bytes32, ...] = Field(min_length=1, max_length=2)
    """A service's public keys, of which the first is in use.

    The administrator gives the server's and the key holder's instead, to say which deployment the profile belongs to.
    """
    certificates: tuple[str, ...] = ()
    """The certificates to trust. There are none if the operator's own authority, which profiles trust, issued them."""
    token_digests: dict[str, Bytes32] = Field(default_factory=dict)
    """The digest of the administrator's token for each service."""
    signature: bytes = b""
    encryption_keys: bytes = Field(default=b"", repr=False)
    """The key holder's first public keys, with which a server is set up. They have a signature of their own."""

    @field_validator("signing_keys")
    @classmethod
    def _on_the_curve(cls, keys: tuple[bytes, ...]) -> tuple[bytes, ...]:
        if not all(map(crypto_core_ed25519_is_valid_point, keys)):
            raise ValueError("this is not a public key")
        return keys

    @classmethod
    def open(cls, file: Path, expected: str | None = None) -> Self:
        """Reads an announcement. Nothing in it can be believed before `check`."""
        if not file.is_file():
            raise InvalidInputError(f"there is no file {file}; give a copy of a folder's {cls.file_name}")
        if read_file(file, cls.role, lambda content: b'"service"' not in content[:200]):
            raise InvalidInputError(
                f"{file} is not an announcement. Only {cls.file_name} is public: if this is a {folders.KEYS} that has "
                "left its machine, treat that folder as stolen"
            )
        announced = cls.read(file)
        if expected not in (None, announced.service):
            raise InvalidInputError(f"{file} is from {WHO[announced.service]}, and {WHO[expected]}'s is needed here")
        return announced

    @property
    def fingerprint(self) -> str:
        return "-".join(re.findall("....", hashlib.sha256(self.content).hexdigest()[:_FINGERPRINT_DIGITS]))

    @property
    def content(self) -> bytes:
        """The bytes that the fingerprint and the signature cover."""
        digests = (part for pair in sorted(self.token_digests.items()) for part in pair)
        return frame(self.service, self.address, frame(*self.signing_keys), frame(*self.certificates), frame(*digests))

    def check(
        self, file: Path, fingerprint: str, ask: Ask, trusted: Sequence[bytes] = (), option: str = "--fingerprint"
    ) -> None:
        """Raises unless the announcement has the given fingerprint or, without one, a trusted signature.

        A fingerprint that is given must be right even for a signed file, since a thief of the folder can sign.

        No error shows the right one, which would invite copying it from there.
        """
        if not fingerprint and is_signed(_KIND, self.content, self.signature, trusted):
            return
        source = f"what `veilmatch keys announce` prints for {WHO[self.service]}"
        if not (typed := re.sub(r"[\W_]", "", fingerprint or ask(file)).lower()):
            raise InvalidInputError(
                f"{file} is not signed by a key that is trusted here, so it needs {option}. That is {source}. "
                "Have it read out to you, or sent in another way than the file"
            )
        if typed != self.fingerprint.replace("-", ""):
            raise InvalidInputError(
                f"that is not the fingerprint of {file}, and nothing was changed. Compare all {_FINGERPRINT_DIGITS} "
                f"characters with {source}. If they are the same, the file is an older one, or was altered on its way"
            )


def announce(folder: Path, passphrase: str | None) -> Announcement:
    """Writes the folder's announcement. It is the same each time, until a key or a certificate changes."""
    if folders.role_of(folder) == "client":
        services = Profile.load(folder, passphrase).services
        made = Announcement(
            service="client",
            signing_keys=(services.server.signing_key, services.keyholder.signing_key),
            token_digests={role: token_digest(each.token) for role, each in vars(services).items()},
        )
    else:
        made = _service_announcement(folder, service_keys(folder, passphrase))
    replace_file(folder / made.file_name, made.model_dump_json(indent=2).encode())
    return made


def service_keys(folder: Path, passphrase: str | None) -> ServerKeys | KeyHolderKeys:
    if (role := folders.role_of(folder)) == "client":
        raise InvalidInputError("a client has no certificate or signing key; give a service's folder")
    return (ServerKeys if role == "server" else KeyHolderKeys).load(folder, passphrase)


def service_settings(folder: Path) -> ServiceSettings:
    return (ServerSettings if folders.role_of(folder) == "server" else KeyHolderSettings).load(folder)


def is_self_signed(folder: Path) -> bool:
    """Returns True if the service uses a certificate that veilmatch made."""
    settings = service_settings(folder)
    used = read_file(folder / settings.certificate, settings.role, x509.load_pem_x509_certificate)
    return (settings.certificate, settings.private_key) == (tls.CERTIFICATE, tls.KEY) and used.issuer == used.subject


def address_of(host: str, port: int | str) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _service_announcement(folder: Path, keys: ServerKeys | KeyHolderKeys) -> Announcement:
    settings, signer = service_settings(folder), Signer(keys.signing_key)
    used = read_file(folder / settings.certificate, keys.role, x509.load_pem_x509_certificate)
    paths = [folder / name for name in (tls.CERTIFICATE, tls.NEXT_CERTIFICATE)] if is_self_signed(folder) else []
    made = Announcement.model_validate(
        {
            "service": keys.role,
            "address": address_of(certificates.hosts_of(used)[0], settings.listen.rpartition(":")[2]) if paths else "",
            "signing_keys": [Signer(each).public_key for each in (keys.signing_key, keys.next_signing_key) if each],
            "certificates": [path.read_text() for path in paths if path.exists()],
        }
    )
    added = {"signature": signer.signature(_KIND, made.content)}
    if isinstance(keys, KeyHolderKeys) and not keys.peer_keys:
        first = keys.generations[-1]
        signed = rotation.sign_generation(signer, first.number, first.for_the_server())
        added["encryption_keys"] = signed.SerializeToString()
    return made.model_copy(update=added)
