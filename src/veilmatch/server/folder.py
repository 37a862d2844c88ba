"""The server's folder. No type here can hold a decryption key or a client's secret."""

from pydantic import Field

from veilmatch.service.rate_limits import AttemptRates
from veilmatch.service.settings import ServiceKeys, ServiceSettings
from veilmatch.shared.folders import Bytes32, Secret32
from veilmatch.shared.keys import Key


class ServerSettings(ServiceSettings):
    role = "server"
    dropped = (*ServiceSettings.dropped, "require_blind")

    attempts_per_subject: int = Field(
        default=2_000, ge=1, description="One credential's queries an hour, whatever their outcome."
    )
    attempts_per_group: int = Field(default=20_000, ge=1)
    attempts_per_credential: int = Field(default=200_000, ge=1)
    searches_per_credential: int = Field(
        default=3_600, ge=1, description="Searches an hour. Each tries every subject, and counts against none of them."
    )
    workers: int = Field(
        default=0,
        ge=0,
        le=256,
        description="Threads for searching, and processes for he-bfv. 0 is one a core, up to 8.",
    )
    search_memory: int = Field(
        default=4_608,
        ge=0,
        description="The megabytes of templates that are kept loaded, about 17 for each 1,000 encrypted ones of 512 "
        "dimensions. A search reads the rest from the database each time.",
    )
    scheduler: str = Field(default="", description="A Dask scheduler's address, to search on its workers instead.")

    @property
    def attempts(self) -> AttemptRates:
        return AttemptRates(
            self.attempts_per_credential,
            self.attempts_per_subject,
            self.attempts_per_group,
            self.searches_per_credential,
        )


class ServerKeys(ServiceKeys):
    role = "server"

    storage_key: Secret32 = Field(alias="sealing_key")
    """It encrypts the database's rows. Its name in the file is part of the released format."""
    earlier_storage_keys: tuple[Bytes32, ...] = Field(default=(), repr=False)
    """They encrypt nothing new, and are kept to restore the backups from their time."""
    keyholder_public_key: Bytes32

    @property
    def storage_keys(self) -> list[Key]:
        return [Key(each) for each in (self.storage_key, *self.earlier_storage_keys)]

    @property
    def peer_keys(self) -> tuple[bytes, ...]:
        return self.keyholder_public_key, *self.other_peer_keys
