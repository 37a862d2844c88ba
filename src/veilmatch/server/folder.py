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
        default=2_000,
        ge=1,
        description="The number of queries that one credential may make an hour for one claimed subject, whatever "
        "their outcome.",
    )
    attempts_per_group: int = Field(
        default=20_000,
        ge=1,
        description="The number of queries that one credential may make an hour for one group, whatever their outcome.",
    )
    attempts_per_credential: int = Field(
        default=200_000,
        ge=1,
        description="The number of queries that one credential may make an hour in all, whatever their outcome.",
    )
    searches_per_credential: int = Field(
        default=3_600,
        ge=1,
        description="The number of searches that one credential may make an hour. A search tries every subject, but "
        "does not count against attempts_per_subject.",
    )
    workers: int = Field(
        default=0,
        ge=0,
        le=256,
        description="The number of threads that search, and of processes that multiply for the scheme he-bfv. With 0, "
        "there is one for each core, up to 8.",
    )
    search_memory: int = Field(
        default=4_608,
        ge=0,
        description="The megabytes of templates that are kept loaded for searches. 1,000 encrypted templates of 512 "
        "dimensions take about 17. A search reads the rest from the database each time.",
    )
    scheduler: str = Field(
        default="",
        description="The address of a Dask scheduler, whose workers then run the encrypted searches. If it is empty, "
        "the server runs them itself.",
    )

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
    """The key that encrypts the database's rows. Its name in the file is part of the released format."""
    earlier_storage_keys: tuple[Bytes32, ...] = Field(default=(), repr=False)
    """Earlier storage keys encrypt nothing new, and are kept to restore the backups from their time."""
    keyholder_public_key: Bytes32

    @property
    def storage_keys(self) -> list[Key]:
        return [Key(each) for each in (self.storage_key, *self.earlier_storage_keys)]

    @property
    def peer_keys(self) -> tuple[bytes, ...]:
        return self.keyholder_public_key, *self.other_peer_keys
