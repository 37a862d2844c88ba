"""Loading a service's TLS key and certificate."""

import datetime
import logging
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID

from veilmatch.service import metrics
from veilmatch.service.settings import ServiceSettings
from veilmatch.shared import limits
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.folders import read_file, read_secret

CERTIFICATE, KEY = "tls.crt", "tls.key"
NEXT_CERTIFICATE, NEXT_KEY = "tls.next.crt", "tls.next.key"
LOOPBACK = ("localhost", "127.0.0.1", "::1")
_CURVES = ("secp256r1", "secp384r1")
_log = logging.getLogger(__name__)


@dataclass
class Identity:
    """The key and the certificate chain, in PEM."""

    key: bytes = field(repr=False)
    chain: bytes
    expires: datetime.datetime
    warned_on: datetime.date | None = None

    @classmethod
    def load(cls, folder: Path, settings: ServiceSettings, passphrase: str | None) -> Self:
        """Loads the key and certificate.

        What clients would reject is refused here, where it can be explained, since gRPC would only fail each handshake.
        """
        key_path, path = folder / settings.private_key, folder / settings.certificate
        key = read_file(key_path, settings.role, lambda content: _parse_key(read_secret(content, passphrase)))
        pem, chain = read_file(path, settings.role, lambda pem: (pem, x509.load_pem_x509_certificates(pem)))
        if key.public_key() != chain[0].public_key():
            raise InvalidInputError(f"{key_path} is not the key of the first certificate in {path}")
        if fault := read_file(
            path, settings.role, lambda _: _fault(chain, settings.listen.rpartition(":")[0].strip("[]"))
        ):
            raise InvalidInputError(f"clients would reject {path}: {fault}. Replace it, or see `veilmatch keys renew`")
        identity = cls(as_pem(key), pem, min(each.not_valid_after_utc for each in chain))
        metrics.certificate_expiry().set(identity.expires.timestamp())
        identity.warn_of_expiry()
        return identity

    def warn_of_expiry(self) -> None:
        """Logs a warning if the certificate expires soon, at most once a day."""
        now = datetime.datetime.now(datetime.UTC)
        if self.expires - now < limits.CERTIFICATE_WARNING and self.warned_on != now.date():
            _log.warning("the TLS certificate expires on %s; renew it", f"{self.expires:%Y-%m-%d}")
            self.warned_on = now.date()


def _fault(chain: list[x509.Certificate], listening_on: str) -> str | None:
    now, key = datetime.datetime.now(datetime.UTC), chain[0].public_key()
    for each in chain:
        which = "it" if each is chain[0] else f"its issuer {each.subject.rfc4514_string()}"
        if each.not_valid_after_utc < now:
            return f"{which} expired on {each.not_valid_after_utc:%Y-%m-%d}"
        if each.not_valid_before_utc > now:
            return f"{which} is not valid until {each.not_valid_before_utc:%Y-%m-%d %H:%M} UTC, by this machine's clock"
    if not isinstance(key, rsa.RSAPublicKey) and getattr(getattr(key, "curve", None), "name", "") not in _CURVES:
        return "gRPC takes only RSA keys, and ECDSA keys on P-256 or P-384"
    extensions = {type(each.value): each.value for each in chain[0].extensions}
    if ExtendedKeyUsageOID.SERVER_AUTH not in extensions.get(x509.ExtendedKeyUsage, [ExtendedKeyUsageOID.SERVER_AUTH]):
        return "its extended key usage lacks serverAuth"
    hosts = [str(each.value) for each in extensions.get(x509.SubjectAlternativeName, [])]
    if not hosts:  # gRPC then falls back on the common name, though never for an IP address.
        hosts = [str(each.value) for each in chain[0].subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)]
        hosts = [each for each in hosts if re.fullmatch(r"[\w.*-]*[A-Za-z][\w.*-]*", each)]
    if not hosts:
        return "it names no host; give it a subject alternative name"
    if listening_on in LOOPBACK and not set(hosts) & set(LOOPBACK):
        _log.warning("the service listens on %s alone, but its certificate is for %s", listening_on, ", ".join(hosts))
    return None


def _parse_key(pem: bytes) -> PrivateKeyTypes:
    try:
        return serialization.load_pem_private_key(pem, None)
    except (TypeError, UnsupportedAlgorithm):
        raise InvalidInputError(
            "it is encrypted, or of an unknown kind; save it as plain PEM, and use `keys lock`"
        ) from None


def as_pem(key: PrivateKeyTypes) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
