"""Loading a service's TLS key and certificate."""

import datetime
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes

from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.folders import read_file, read_secret

CERTIFICATE, KEY = "tls.crt", "tls.key"


def load_identity(key_path: Path, chain_path: Path, role: str, passphrase: str | None) -> tuple[bytes, bytes]:
    """The key and the certificate chain, in PEM. Parsed here because gRPC would report a fault as a busy port."""
    key = read_file(key_path, role, lambda content: _parse_key(read_secret(content, passphrase)))
    chain = read_file(chain_path, role, lambda pem: (pem, x509.load_pem_x509_certificate(pem)))
    if key.public_key() != chain[1].public_key():
        raise InvalidInputError(f"{key_path} is not the key of the first certificate in {chain_path}")
    if chain[1].not_valid_after_utc < datetime.datetime.now(datetime.UTC):
        raise InvalidInputError(f"{chain_path} expired on {chain[1].not_valid_after_utc:%Y-%m-%d}")
    return as_pem(key), chain[0]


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
