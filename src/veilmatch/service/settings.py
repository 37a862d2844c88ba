"""The settings that the server and the key holder both have."""

from typing import Literal

from pydantic import Field

from veilmatch.service.rate_limits import Rates
from veilmatch.shared.folders import Address, SettingsFile


class ServiceSettings(SettingsFile):
    listen: Address = Field(description="Where to listen, as HOST:PORT. Port 0 takes any free one.")
    certificate: str = Field(default="tls.crt", description="The TLS certificate, with any chain, in PEM.")
    private_key: str = Field(default="tls.key", description="Its key. Paths start from this folder.")
    audit_log: str = Field(default="audit.log", description="Who did what to which pseudonym, one JSON object a line.")
    metrics: Address | Literal[""] = Field(
        default="", description="Where to serve Prometheus metrics, as HOST:PORT, over plain HTTP. Empty for nowhere."
    )
    reflection: bool = Field(default=False, description="Describe the services to any credential, as grpcurl needs.")
    max_calls: int = Field(default=32, ge=1, le=1_024, description="Calls at once. More are refused.")
    max_streams: int = Field(
        default=8, ge=1, le=256, description="Beside those: searches, bulk enrolments and repackings at once."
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
        description="Put the score in each decision. For evaluation only: 50 to 200 scores are enough for a "
        "client to rebuild someone's template.",
    )

    @property
    def failures(self) -> Rates:
        return Rates(self.failures_per_subject, self.failures_per_group, self.failures_per_credential)
