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

    listen: Address = Field(
        description="The address that the service listens on, as HOST:PORT. Port 0 takes any free port."
    )
    certificate: str = Field(
        default="tls.crt",
        description="The PEM file with the service's TLS certificate and any chain. A relative path starts from the "
        "service's folder.",
    )
    private_key: str = Field(
        default="tls.key",
        description="The PEM file with the TLS certificate's private key. A relative path starts from the service's "
        "folder.",
    )
    audit_log: str = Field(
        default="audit.log",
        description="The file that records who did what to which pseudonym, as one JSON object a line.",
    )
    metrics: Address | Literal[""] = Field(
        default="",
        description="The address at which Prometheus metrics are served over plain HTTP, as HOST:PORT. If it is empty, "
        "none are served.",
    )
    reflection: bool = Field(
        default=False,
        description="If true, gRPC reflection describes the service's calls to any credential, as grpcurl needs.",
    )
    max_calls: int = Field(
        default=32,
        ge=1,
        le=1_024,
        description="The most ordinary calls that run at once. One credential can run at most half of them. Further "
        "calls are refused.",
    )
    max_streams: int = Field(
        default=8,
        ge=1,
        le=256,
        description="The most long calls (searches, bulk enrolments and repackings) that run at once, in addition to "
        "max_calls.",
    )
    idle_seconds: float = Field(
        default=30.0,
        gt=0,
        description="A call is cancelled when one message to or from its client takes longer than this many seconds.",
    )
    database: str = Field(
        default="",
        repr=False,
        description="The PostgreSQL address, as postgresql://USER:PASSWORD@HOST/NAME. If it is empty, the service uses "
        "a SQLite file in its folder. The server and the key holder each need a database of their own.",
    )
    drain_seconds: float = Field(
        default=30.0,
        ge=0,
        le=3_600,
        description="The number of seconds that running calls get to finish after SIGTERM.",
    )
    daily_failures_per_credential: int = Field(
        default=100,
        ge=1,
        description="The number of non-matches that a credential may have a day. It can use them all at once, and they "
        "come back evenly. With none left, it is refused every query. The key holder counts those of "
        "encrypted probes, and the server those of hashed ones.",
    )
    larger_budgets: Annotated[str, AfterValidator(_check_budgets)] = Field(
        default="",
        description="This replaces daily_failures_per_credential for named credentials that serve many people, as in "
        "'web=5000, lobby=300'. A thief of such a credential gets that many guesses a day.",
    )
    daily_failures_per_subject: int = Field(
        default=20,
        ge=1,
        description="The number of non-matches that one credential may have a day for one claimed subject.",
    )
    daily_forgiven_per_subject: int = Field(
        default=10,
        ge=1,
        description="A match forgives up to three failures just before it. This is the most that are forgiven a day "
        "for one subject at one credential.",
    )
    daily_forgiven_per_group: int = Field(
        default=300,
        ge=1,
        description="A match forgives up to three failures just before it. This is the most that are forgiven a day "
        "for one group at one credential. It grows in proportion for a credential in larger_budgets.",
    )
    daily_finds_per_subject: int = Field(
        default=30,
        ge=1,
        description="The number of times a day that one credential's searches may find the same subject. Further finds "
        "count as failures.",
    )
    reveal_scores: bool = Field(
        default=False,
        description="If true at both services, each decision has its score. Use it for evaluation only: 50 to 200 "
        "scores are enough for a client to rebuild someone's template.",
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
    """The other service's further public keys.

    They are set only while its signing key is being changed, as `next_signing_key` is while this service's is.
    """
    previous_signing_key: Bytes32 | None = Field(default=None, repr=False)
    """The signing key before the last change, which signs nothing.

    The other service agrees on the link key with it until that service is told of the change.
    """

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
