"""Each service gets a self-signed certificate of its own, so that neither can pose as the other."""

import datetime
import ipaddress
import os
import re
from collections.abc import Sequence
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from veilmatch.service.tls import CERTIFICATE, KEY, LOOPBACK, as_pem
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.folders import write_new

_LIFETIME = datetime.timedelta(days=3653)


def host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,252}", host):
            raise InvalidInputError(f"{host!r} is not a host name or an IP address; give it with no port") from None
        return x509.DNSName(host)


def hosts_of(certificate: x509.Certificate) -> list[str]:
    return [
        str(each.value) for each in certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    ]


def create_identity(folder: Path, role: str, host: str) -> None:
    key, certificate = self_signed(role, [host])
    write_new(folder / CERTIFICATE, certificate)
    write_new(folder / KEY, key)


def self_signed(role: str, hosts: Sequence[str]) -> tuple[bytes, bytes]:
    """Returns a key, and a certificate for these hosts and for loopback that is good for ten years."""
    key = ec.generate_private_key(ec.SECP256R1())
    # A profile may trust two certificates of a service at once, and finds the right one by its name.
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"veilmatch {role} {os.urandom(4).hex()}")])
    names = [host_name(each) for each in dict.fromkeys((*hosts, *LOOPBACK))]
    now = datetime.datetime.now(datetime.UTC)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(days=1))
        .not_valid_after(now + _LIFETIME)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )
    return as_pem(key), certificate
