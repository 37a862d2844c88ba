"""What each party holds. Whatever must outlive a restart, or needs a network, is handed in behind an interface."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from veilmatch.shared.arrays import Integers
from veilmatch.shared.encryption.formats import PublicKey, Shape
from veilmatch.shared.keys import Key
from veilmatch.shared.signing import Signer
from veilmatch.v1 import common_pb2, keyholder_pb2

if TYPE_CHECKING:
    from veilmatch.shared.encryption.matching import Multiplier

Compare = Callable[[Iterable[keyholder_pb2.CompareRequest]], Iterator[keyholder_pb2.CompareResponse]]


class Allowance(Protocol):
    def spend(self, claim: common_pb2.Claim, credential: str, *, count: bool = True) -> None:
        """Counts one attempt at this claim. If none is left, it raises `RateLimitedError`, even without `count`."""


class FailureAllowance(Allowance, Protocol):
    def refund(self, claim: common_pb2.Claim, credential: str, *, count: bool = True, found: bytes = b"") -> None:
        """Takes back the `spend` of a match. Without `count` it takes back nothing, and takes as long.

        `found` is the best subject of a search.
        """


class SpendOnce(Protocol):
    def __call__(self, name: bytes, expires_at: int, /) -> bool:
        """Records, for longer than a restart, that something is being used. Returns False if it was used before."""


class DecryptionKeys(Protocol):
    def public_key(self, key_id: bytes) -> PublicKey: ...

    def decrypt(self, key_id: bytes, coefficients: bytes, shape: Shape) -> Integers: ...


@dataclass(frozen=True)
class Service:
    """What both services hold.

    `peer_keys` check the other service's signatures, and there are two while its signing key is being changed.

    `link_keys` are those that `link` agrees on, by their ids.
    """

    signer: Signer
    peer_keys: Sequence[bytes]
    link_keys: Mapping[bytes, Key]
    failures: FailureAllowance
    reveal_scores: bool


@dataclass(frozen=True)
class Server(Service):
    attempts: Allowance
    multiplier: Callable[[PublicKey], "Multiplier"]
    share_secret: Callable[[], Key]
    """Returns the server's secret from which the key that devices seal to is derived. A restore can change it."""
    spend_share: SpendOnce


@dataclass(frozen=True)
class KeyHolder(Service):
    keys: DecryptionKeys
    spend_result: SpendOnce


@dataclass(frozen=True)
class Client:
    """The keys that check the two services' signatures, and the calls that take messages to the key holder."""

    server_keys: Sequence[bytes]
    keyholder_keys: Sequence[bytes]
    compare: Compare
    rank: Compare
    approve: Callable[[Iterable[keyholder_pb2.ApproveRequest]], keyholder_pb2.ApproveResponse]
    repack: Callable[[Iterable[keyholder_pb2.RepackRequest]], keyholder_pb2.RepackResponse]
    public_key: Callable[[bytes], PublicKey]
    endorse: Callable[[keyholder_pb2.EndorseRequest], keyholder_pb2.EndorseResponse]
