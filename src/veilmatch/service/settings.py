"""The settings and keys that the server and the key holder both have."""

from typing import Literal

from pydantic import Field

from veilmatch.service.rate_limits import Rates
from veilmatch.shared.folders import Address, Bytes32, KeysFile, PublicBytes32, SettingsFile


class ServiceSettings(SettingsFile):
    listen: Address = Field(description="Where to listen, as HOST:PORT. Port 0 takes any free one.")
    certificate: str = Field(default="tls.crt", description="The TLS certificate, with any chain, in PEM.")
    private_key: str = Field(default="tls.key", description="Its key. Paths start from this folder.")
    audit_log: str = Field(default="audit.log", description="Who did what to which pseudonym, one JSON object a line.")
    metrics: Address | Literal[""] = Field(
        default="", description="Where to serve Prometheus metrics, as HOST:PORT, over plain HTTP. Empty for nowhere."
    )
    reflection: bool = Field(default=False, description="Describe the services to any credential, as grpcurl needs.")
    max_calls: int = Field(
        default=32,
        ge=1,
        le=1_024,
        description="Calls at once, of which one credential runs at most half. More are refused.",
    )
    max_streams: int = Field(
        default=8, ge=1, le=256, description="Beside those: searches, bulk enrolments and repackings at once."
    )
    idle_seconds: float = Field(
        default=30.0, gt=0, description="A call is cancelled when one message to or from its client takes longer."
    )
    database: str = Field(
        default="",
        repr=False,
        description="postgresql://USER:PASSWORD@HOST/NAME, or empty for a SQLite file in this folder. The server and "
        "the key holder each need a database of their own.",
    )
    drain_seconds: float = Field(default=30.0, ge=0, le=3_600, description="How long running calls get after SIGTERM.")
    failures_per_subject: int = Field(
        default=60,
        ge=1,
        description="Non-matches an hour, after which every query is refused for a while. The key holder counts those "
        "of encrypted probes, and the server those of hashed ones.",
    )
    failures_per_group: int = Field(default=1_000, ge=1)
    failures_per_credential: int = Field(default=5_000, ge=1)
    reveal_scores: bool = Field(
        default=False,
        description="Put the score in each decision. That takes this setting at both services. "
        "For evaluation only: 50 to 200 scores are enough for a client to rebuild someone's template.",
    )

    @property
    def failures(self) -> Rates:
        return Rates(self.failures_per_subject, self.failures_per_group, self.failures_per_credential)


class ServiceKeys(KeysFile):
    signing_key: Bytes32
    link_key: Bytes32
    """Both services have it. It hides from clients the mask sums of a result, and whose each score is."""
    next_signing_key: bytes | None = Field(default=None, min_length=32, max_length=32, repr=False)
    other_peer_keys: tuple[PublicBytes32, ...] = ()
    """These two are set only while this service's signing key, or the other's, is being changed."""
