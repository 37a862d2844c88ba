"""The key holder's folder."""

from typing import Self

from pydantic import BaseModel, Field

from veilmatch.service.settings import ServiceKeys, ServiceSettings
from veilmatch.shared.encryption.formats import PublicKey, Suite
from veilmatch.shared.encryption.opening import SecretKey, generate_keys
from veilmatch.shared.folders import MODEL_CONFIG, Bytes32


class KeyHolderSettings(ServiceSettings):
    role = "keyholder"

    forged_probe_limit: int = Field(
        default=3,
        ge=1,
        description="Suspend a credential after this many forged probes. Whether a probe is refused depends on "
        "the decryption key, so each refusal tells a forger a little about it.",
    )


class Generation(BaseModel):
    """One pair of keys for each suite."""

    model_config = MODEL_CONFIG

    number: int
    public_keys: tuple[PublicKey, ...]
    decryption_keys: tuple[SecretKey, ...]

    @classmethod
    def generate(cls, number: int) -> Self:
        public_keys, decryption_keys = zip(*map(generate_keys, Suite), strict=True)
        return cls(number=number, public_keys=public_keys, decryption_keys=decryption_keys)


class KeyHolderKeys(ServiceKeys):
    role = "keyholder"

    server_public_key: Bytes32
    generations: tuple[Generation, ...]

    @property
    def peer_keys(self) -> tuple[bytes, ...]:
        return self.server_public_key, *self.other_peer_keys
