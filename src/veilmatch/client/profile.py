"""The client's folder: where the services are, how to know them, and the secrets that no service sees."""

import dataclasses
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Self

from cryptography import x509
from pydantic import Field

from veilmatch.client.decisions import JWKS, DecisionKeys, jwks_of
from veilmatch.shared import limits
from veilmatch.shared.access import Endpoint, Endpoints
from veilmatch.shared.errors import Reason, RefusedError
from veilmatch.shared.folders import Addresses, KeysFile, SettingsFile, read_file, write_new
from veilmatch.shared.keys import Key

_Token = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$", repr=False)]
_Secret = Annotated[bytes, Field(min_length=32, max_length=32)]
_TIMEOUT = 30.0


class ClientSettings(SettingsFile):
    role = "client"

    server: Addresses = Field(
        description="The server, as HOST:PORT, or a list of its replicas. server.crt holds its certificate for those "
        "hosts, or that of its authority."
    )
    keyholder: Addresses = Field(description="The key holder, as HOST:PORT, likewise with keyholder.crt.")
    timeout: float = Field(
        default=_TIMEOUT, gt=0, le=3600, description="Seconds to wait for one call. A search gets 20 times as long."
    )


class ClientKeys(KeysFile):
    role = "client"
    dropped = ("encryption_keys",)

    secret: _Secret | None = Field(repr=False)
    collection_secrets: dict[str, _Secret] = Field(repr=False)
    earlier_secrets: tuple[_Secret, ...] = Field(default=(), repr=False)
    server_token: _Token
    keyholder_token: _Token


@dataclass(frozen=True)
class Profile:
    services: Endpoints
    secret: Key | None
    timeout: float = _TIMEOUT
    collection_secrets: Mapping[str, Key] = field(default_factory=dict)
    """A collection's own secret counts before the one that is derived from `secret`. A profile that is limited to
    some collections has only these."""
    folder: Path | None = field(default=None, compare=False)
    """The folder that the profile was loaded from."""
    earlier_secrets: tuple[Key, ...] = ()
    """The secrets that were replaced. They serve only to move a collection that is still under one of them."""

    @classmethod
    def load(cls, folder: Path, passphrase: str | None = None) -> Self:
        settings, keys, signers = (
            ClientSettings.load(folder),
            ClientKeys.load(folder, passphrase),
            DecisionKeys.load(folder),
        )
        server, keyholder = (_certificates(folder / f"{role}.crt") for role in ("server", "keyholder"))
        services = Endpoints(
            Endpoint(settings.server, server, signers.server, keys.server_token, signers.other_server_keys),
            Endpoint(
                settings.keyholder, keyholder, signers.keyholder, keys.keyholder_token, signers.other_keyholder_keys
            ),
        )
        limited = {name: Key(secret) for name, secret in keys.collection_secrets.items()}
        earlier = tuple(map(Key, keys.earlier_secrets))
        return cls(services, Key(keys.secret) if keys.secret else None, settings.timeout, limited, folder, earlier)

    def collection_key(self, name: str, collection_id: bytes) -> Key:
        return self.secret_of(name).derive("collection", collection_id)

    def earlier_keys(self, name: str, collection_id: bytes) -> Iterator[Key]:
        """Yields the collection's key under the present secret, and then under every earlier one."""
        yield self.collection_key(name, collection_id)
        for each in self.earlier_secrets:
            yield from (secret.derive("collection", collection_id) for secret in (each, _derived(each, name)))

    def limited_to(self, collections: Sequence[str]) -> Self:
        """Returns what another profile gets of this one. Without `collections`, that is every secret in use."""
        limited = dataclasses.replace(self, earlier_secrets=())
        secrets = {name: self.secret_of(name) for name in collections}
        return dataclasses.replace(limited, secret=None, collection_secrets=secrets) if secrets else limited

    def secret_of(self, name: str) -> Key:
        if name in self.collection_secrets:
            return self.collection_secrets[name]
        if self.secret:
            return _derived(self.secret, name)
        if not self.collection_secrets:
            raise RefusedError("this profile may only pack, and holds no collection's secret", Reason.NOT_ALLOWED)
        raise RefusedError(limits.outside_scope(list(self.collection_secrets)), Reason.NOT_ALLOWED)


def create_profile(folder: Path, endpoints: Endpoints) -> None:
    """Writes a profile that has a new client secret."""
    write_profile(folder, Profile(endpoints, Key.generate()))


def write_profile(folder: Path, profile: Profile) -> None:
    server, keyholder = profile.services.server, profile.services.keyholder
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    ClientSettings(server=server.address, keyholder=keyholder.address, timeout=profile.timeout).save(folder)
    _keys_of(profile).save(folder)
    DecisionKeys(
        server=server.signing_key,
        keyholder=keyholder.signing_key,
        other_server_keys=server.other_signing_keys,
        other_keyholder_keys=keyholder.other_signing_keys,
    ).save(folder)
    write_new(folder / JWKS, jwks_of(keyholder.signing_keys))
    write_new(folder / "server.crt", server.certificate)
    write_new(folder / "keyholder.crt", keyholder.certificate)


def replace_secrets(folder: Path, profile: Profile, passphrase: str | None) -> None:
    _keys_of(profile).replace(folder, passphrase)


def _keys_of(profile: Profile) -> ClientKeys:
    return ClientKeys(
        format=2,
        secret=profile.secret.secret if profile.secret else None,
        collection_secrets={name: key.secret for name, key in profile.collection_secrets.items()},
        earlier_secrets=tuple(each.secret for each in profile.earlier_secrets),
        server_token=profile.services.server.token,
        keyholder_token=profile.services.keyholder.token,
    )


def _derived(secret: Key, collection: str) -> Key:
    return secret.derive("collection name", collection)


def _certificates(path: Path) -> bytes:
    pem, trusted = read_file(path, "client", lambda pem: (pem, x509.load_pem_x509_certificates(pem)))
    last = max(each.not_valid_after_utc for each in trusted)
    if last - datetime.now(UTC) < limits.CERTIFICATE_WARNING:
        warnings.warn(f"{path} is valid only until {last:%Y-%m-%d}; the service's operator must renew it", stacklevel=2)
    return pem
