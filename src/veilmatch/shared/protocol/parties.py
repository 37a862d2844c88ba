"""What each party holds. Whatever must outlive a restart, or needs a network, is handed in behind an interface."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from veilmatch.shared.arrays import Integers
from veilmatch.shared.encryption.formats import Ciphertext, Product, PublicKey, Row, Shape
from veilmatch.shared.encryption.lanes import Layout
from veilmatch.shared.keys import Key
from veilmatch.shared.signing import Signer
from veilmatch.v1 import common_pb2, keyholder_pb2


class Allowance(Protocol):
    def spend(self, claim: common_pb2.Claim, credential: str, *, count: bool = True) -> None:
        """Raises `RateLimitedError` if the subject, group or credential has none left, even without `count`."""

    def refund(self, claim: common_pb2.Claim, credential: str) -> None:
        """Takes back one `spend`."""


class Ledger(Protocol):
    """What the key holder remembers across restarts. A strike is a forged probe."""

    def spend(self, result_id: bytes, expires_at: int) -> bool:
        """Records that a result is being opened. Returns False if it was opened before."""

    def strikes(self, credential: str) -> int: ...

    def add_strike(self, result_id: bytes, credential: str, limit: int) -> bool:
        """Returns False, and adds nothing, if the credential has `limit` strikes already."""


class DecryptionKeys(Protocol):
    def public_key(self, key_id: bytes) -> PublicKey: ...

    def decrypt(self, key_id: bytes, coefficients: bytes, shape: Shape) -> Integers: ...


@dataclass(frozen=True)
class Service:
    """`peer_keys` check the other service's signatures. There are two while its signing key is being changed.

    Both services have `link_key`, and no client does.
    """

    signer: Signer
    peer_keys: Sequence[bytes]
    link_key: Key
    failures: Allowance
    reveal_scores: bool


@dataclass(frozen=True)
class Server(Service):
    attempts: Allowance
    match: Callable[[PublicKey, Layout, Ciphertext, Sequence[Row]], list[Product]]
    """Gives what `Multiplier.match` gives. It may use several threads, and masks that were made ahead."""
    require_blind: bool = False


@dataclass(frozen=True)
class KeyHolder(Service):
    keys: DecryptionKeys
    ledger: Ledger
    strike_limit: int


@dataclass(frozen=True)
class Client:
    """The keys that check the two services' signatures, and the calls that take messages to the key holder."""

    server_keys: Sequence[bytes]
    keyholder_keys: Sequence[bytes]
    decide: Callable[[keyholder_pb2.DecideRequest], keyholder_pb2.DecideResponse]
    compare: Callable[[keyholder_pb2.CompareRequest], keyholder_pb2.CompareResponse]
    conclude: Callable[[keyholder_pb2.ConcludeRequest], keyholder_pb2.ConcludeResponse]
    inspect: Callable[[keyholder_pb2.InspectRequest], keyholder_pb2.InspectResponse]
    rank: Callable[[Iterable[keyholder_pb2.RankRequest]], keyholder_pb2.RankResponse]
    repack: Callable[[Iterable[keyholder_pb2.RepackRequest]], Iterable[keyholder_pb2.RepackResponse]]
    blind: Callable[[], bool] = lambda: True
    """Whether to ask for blind decisions, which a client does unless the key holder is set to reveal scores."""
