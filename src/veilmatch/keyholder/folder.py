"""The key holder's folder."""

from typing import Self

from pydantic import BaseModel, Field

from veilmatch.service.settings import ServiceSettings
from veilmatch.shared.encryption.formats import PublicKey, Suite
from veilmatch.shared.encryption.opening import SecretKey, generate_keys
from veilmatch.shared.folders import MODEL_CONFIG, Bytes32, KeysFile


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


class KeyHolderKeys(KeysFile):
    role = "keyholder"

    signing_key: Bytes32
    link_key: Bytes32
    server_public_key: Bytes32
    generations: tuple[Generation, ...]
