"""What the services' operator hands to a client, from which the client makes its profile."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Endpoint:
    """An endpoint has what a client needs to reach one service, to recognise it, and to authenticate to it."""

    address: str
    """The service's HOST:PORT. The addresses of several replicas are separated by commas."""
    certificate: bytes
    signing_key: bytes
    token: str = field(repr=False)
    other_signing_keys: tuple[bytes, ...] = ()

    @property
    def signing_keys(self) -> tuple[bytes, ...]:
        return self.signing_key, *self.other_signing_keys


@dataclass(frozen=True)
class Endpoints:
    server: Endpoint
    keyholder: Endpoint
