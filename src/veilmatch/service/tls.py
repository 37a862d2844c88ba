"""A service's TLS identity. Each service has its own self-signed certificate, so neither can pose as the other."""

import datetime
import ipaddress
import re
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID

from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.folders import read_file, read_secret, write_new

LOOPBACK = ("localhost", "127.0.0.1", "::1")
CERTIFICATE, KEY = "tls.crt", "tls.key"
_LIFETIME = datetime.timedelta(days=3653)


def host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,252}", host):
            raise InvalidInputError(f"{host!r} is not a host name or an IP address; give it with no port") from None
        return x509.DNSName(host)


def create_identity(folder: Path, role: str, host: str) -> bytes:
    """Write a key and a certificate for `host` and for loopback, good for ten years. Returns the certificate."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"veilmatch {role}")])
    hosts = [host_name(each) for each in dict.fromkeys((host, *LOOPBACK))]
    now = datetime.datetime.now(datetime.UTC)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(days=1))
        .not_valid_after(now + _LIFETIME)
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )
    write_new(folder / CERTIFICATE, certificate)
    write_new(folder / KEY, _pem(key))
    return certificate


def load_identity(key_path: Path, chain_path: Path, role: str, passphrase: str | None) -> tuple[bytes, bytes]:
    """The key and the certificate chain, in PEM. Parsed here because gRPC would report a fault as a busy port."""
    key = read_file(key_path, role, lambda content: _parse_key(read_secret(content, passphrase)))
    chain = read_file(chain_path, role, lambda pem: (pem, x509.load_pem_x509_certificate(pem)))
    if key.public_key() != chain[1].public_key():
        raise InvalidInputError(f"{key_path} is not the key of the first certificate in {chain_path}")
    if chain[1].not_valid_after_utc < datetime.datetime.now(datetime.UTC):
        raise InvalidInputError(f"{chain_path} expired on {chain[1].not_valid_after_utc:%Y-%m-%d}")
    return _pem(key), chain[0]


def _parse_key(pem: bytes) -> PrivateKeyTypes:
    try:
        return serialization.load_pem_private_key(pem, None)
    except (TypeError, UnsupportedAlgorithm):
        raise InvalidInputError(
            "it is encrypted, or of an unknown kind; save it as plain PEM, and use `keys lock`"
        ) from None


def _pem(key: PrivateKeyTypes) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
