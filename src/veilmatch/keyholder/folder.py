"""The key holder's folder."""

from typing import Self

from pydantic import BaseModel

from veilmatch.service.settings import ServiceKeys, ServiceSettings
from veilmatch.shared.encryption.formats import SUITES, PublicKey
from veilmatch.shared.encryption.opening import SecretKey, generate_keys
from veilmatch.shared.folders import MODEL_CONFIG, Bytes32


class KeyHolderSettings(ServiceSettings):
    role = "keyholder"
    dropped = (*ServiceSettings.dropped, "forged_probe_limit")


class Generation(BaseModel):
    """A generation has one pair of keys for each suite."""

    model_config = MODEL_CONFIG

    number: int
    public_keys: tuple[PublicKey, ...]
    decryption_keys: tuple[SecretKey, ...]

    @classmethod
    def generate(cls, number: int) -> Self:
        public_keys, decryption_keys = zip(*map(generate_keys, SUITES), strict=True)
        return cls(number=number, public_keys=public_keys, decryption_keys=decryption_keys)

    @property
    def old(self) -> bool:
        return self.public_keys[0].suite.old

    def for_the_server(self) -> list[tuple[PublicKey, bytes]]:
        """Returns each public key with its rotation keys, which are too large to keep here and are made anew."""
        pairs = zip(self.public_keys, self.decryption_keys, strict=True)
        return [(public, secret.rotation_keys()) for public, secret in pairs]


class KeyHolderKeys(ServiceKeys):
    role = "keyholder"

    server_public_key: Bytes32 | None
    """The server's signing key is None in a new folder, until the folder is given the server's announcement."""
    generations: tuple[Generation, ...]

    @property
    def peer_keys(self) -> tuple[bytes, ...]:
        return (self.server_public_key, *self.other_peer_keys) if self.server_public_key else ()
