"""The settings and keys that the server and the key holder both have."""

import re
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field

from veilmatch.service.rate_limits import FailureRates
from veilmatch.shared.folders import Address, Bytes32, KeysFile, Secret32, SettingsFile
from veilmatch.shared.keys import Key
from veilmatch.shared.protocol import link


def _budgets(text: str) -> dict[str, int]:
    entries = [re.fullmatch(r"\s*([^\s=]+)\s*=\s*([1-9][0-9]{0,8})\s*", each) for each in text.split(",") if text]
    if not all(entries):
        raise ValueError("write it as CREDENTIAL=NUMBER, with commas between several, such as 'web=5000, lobby=300'")
    return {each[1]: int(each[2]) for each in entries if each}


def _check_budgets(text: str) -> str:
    _budgets(text)
    return text


class ServiceSettings(SettingsFile):
    dropped: ClassVar[tuple[str, ...]] = ("failures_per_subject", "failures_per_group", "failures_per_credential")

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
    daily_failures_per_credential: int = Field(
        default=100,
        ge=1,
        description="The non-matches that a credential may have at once, and that come back in a day. Without any, it "
        "is refused every query. The key holder counts those of encrypted probes, and the server those of hashed ones.",
    )
    larger_budgets: Annotated[str, AfterValidator(_check_budgets)] = Field(
        default="",
        description="Another such number for single credentials that serve many people, as in 'web=5000, lobby=300'. "
        "A thief of one gets that many guesses.",
    )
    daily_failures_per_subject: int = Field(default=20, ge=1, description="Of those, the most for one claimed subject.")
    daily_forgiven_per_subject: int = Field(
        default=10,
        ge=1,
        description="A match forgives up to three failures just before it, and at most this many a day at one "
        "credential.",
    )
    daily_forgiven_per_group: int = Field(default=300, ge=1)
    daily_finds_per_subject: int = Field(
        default=30,
        ge=1,
        description="How often a credential's searches may find one subject. Further finds count as failures.",
    )
    reveal_scores: bool = Field(
        default=False,
        description="Put the score in each decision. That takes this setting at both services. "
        "For evaluation only: 50 to 200 scores are enough for a client to rebuild someone's template.",
    )

    @property
    def failures(self) -> FailureRates:
        return FailureRates(
            self.daily_failures_per_credential,
            self.daily_failures_per_subject,
            self.daily_forgiven_per_subject,
            self.daily_forgiven_per_group,
            self.daily_finds_per_subject,
            _budgets(self.larger_budgets),
        )


class ServiceKeys(KeysFile):
    dropped = ("link_key",)

    signing_key: Secret32
    next_signing_key: Bytes32 | None = Field(default=None, repr=False)
    other_peer_keys: tuple[Bytes32, ...] = ()
    """These two are set only while this service's signing key, or the other's, is being changed."""
    previous_signing_key: Bytes32 | None = Field(default=None, repr=False)
    """It signs nothing. The other service agrees on the link key with it, until that is told of the change."""

    @property
    def peer_keys(self) -> tuple[bytes, ...]:
        """The other service's public keys, of which the first is in use."""
        raise NotImplementedError

    @property
    def own_keys(self) -> list[bytes]:
        return [each for each in (self.signing_key, self.next_signing_key, self.previous_signing_key) if each]

    @property
    def link_keys(self) -> dict[bytes, Key]:
        return link.link_keys(self.own_keys, self.peer_keys)

    def changed(self, **fields: object) -> Self:
        return self.model_copy(update={"format": 2, **fields})
