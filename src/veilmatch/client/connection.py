"""Calls to one service: its replicas, TLS, the credential, deadlines, retries, and statuses turned into our errors."""

import copy
import random
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import chain, count, islice
from typing import Any, Self, TypeVar, cast

import grpc
from google.protobuf.message import Message
from google.rpc import error_details_pb2
from grpc_status import rpc_status
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential, wait_random

from veilmatch.shared import errors, limits
from veilmatch.shared.access import GATEWAY_METADATA, Endpoint
from veilmatch.shared.errors import InvalidInputError, Reason, ServiceError, UnavailableError, VeilmatchError

Request = TypeVar("Request", bound=Message)
Response = TypeVar("Response", bound=Message)
T = TypeVar("T")

_PAUSES = wait_exponential(multiplier=0.1, max=1, exp_base=2.5) + wait_random(0, 0.04)
_BYTES_KEPT = 12 * 2**20
_LONG = 20
"""Streams, and calls that rewrite a database, may take this many times the timeout."""
_OPTIONS = [
    # In grpcio 1.86, a call that gRPC itself retries after losing its connection can stall until its deadline, and a
    # stream for ever.
    ("grpc.enable_retries", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
    *limits.CHANNEL_OPTIONS,
]


class Connection:
    def __init__(self, role: str, endpoint: Endpoint, timeout: float) -> None:
        self._name = f"the {role} at {endpoint.address}"
        self._own_token = endpoint.token
        self._metadata = _bearing(endpoint.token)
        self._timeout = timeout
        self._closed = False
        self._replicas = Replicas(endpoint.address.split(","), endpoint.certificate)
        self.channel = cast(grpc.Channel, self._replicas)

    def call(
        self,
        method: "grpc.UnaryUnaryMultiCallable[Request, Response]",
        request: Request,
        *,
        long: bool = False,
        once: bool = False,
    ) -> Response:
        with self._calling(long) as timeout:
            return self._retrying(lambda: method(request, timeout, self._metadata), once)

    def send(
        self,
        method: "grpc.StreamUnaryMultiCallable[Request, Response]",
        requests: Iterable[Request],
        *,
        once: bool = False,
    ) -> Response:
        with _replayable(requests) as carried, self._calling(long=True) as timeout:
            return self._retrying(lambda: method.future(carried(), timeout, self._metadata).result(), once)

    def receive(
        self,
        method: "grpc.UnaryStreamMultiCallable[Request, Response]",
        request: Request,
        *,
        long: bool = True,
        once: bool = False,
    ) -> Iterator[Response]:
        with self._calling(long) as timeout:
            yield from self._responses(lambda: method(request, timeout, self._metadata), once)

    def exchange(
        self,
        method: "grpc.StreamStreamMultiCallable[Request, Response]",
        requests: Iterable[Request],
        *,
        long: bool = True,
        once: bool = False,
    ) -> Iterator[Response]:
        with _replayable(requests) as carried, self._calling(long) as timeout:
            yield from self._responses(lambda: method(carried(), timeout, self._metadata), once)

    def with_token(self, token: str) -> Self:
        """Returns a connection for another credential, over the same channel, with this one as its gateway."""
        other = copy.copy(self)
        other._metadata = _bearing(token) + _bearing(self._own_token, GATEWAY_METADATA)
        return other

    def within(self, seconds: float) -> Self:
        """Returns a connection over the same channel, whose calls wait no longer than this."""
        other = copy.copy(self)
        other._timeout = min(seconds, self._timeout)
        return other

    @property
    def replicas(self) -> int:
        return len(self._replicas)

    def change_replica(self) -> None:
        self._replicas.give_up(self._replicas.current)

    def close(self) -> None:
        self._closed = True
        self.channel.close()

    @contextmanager
    def _calling(self, long: bool) -> Iterator[float]:
        if self._closed:
            raise InvalidInputError("this client is closed; use it inside its `with` block")
        timeout = self._timeout * (_LONG if long else 1)
        try:
            yield timeout
        except grpc.RpcError as failure:
            raise self._explain(failure, timeout) from None

    def _responses(self, begin: Callable[[], Iterator[Response]], once: bool) -> Iterator[Response]:
        """Returns the responses of a stream. The call is tried again only as long as no response has come."""
        return chain(*self._retrying(lambda: (list(islice(responses := begin(), 1)), responses), once))

    def _retrying(self, attempt: Callable[[], T], once: bool) -> T:
        """Makes a call, and repeats it where that is harmless.

        A call that was refused for load has done nothing, so it can be repeated. So can one that lost its connection,
        since a write carries its request_id. What is carried out only `once`, like the opening of a result, is only
        offered to each other replica. If that finds it done already, the lost connection is reported.
        """
        lost: list[grpc.RpcError] = []

        def tried() -> T:
            replica = self._replicas.current
            try:
                return attempt()
            except grpc.RpcError as failure:
                if lost and _reason(failure) is Reason.RESULT_REPLAYED:
                    lost.extend(lost[:1] * len(self._replicas))
                    raise lost[0] from None
                if failure.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
                    self._replicas.give_up(replica)
                    lost.append(failure)
                raise

        def harmless(failure: BaseException) -> bool:
            if not isinstance(failure, grpc.RpcError):
                return False
            down = failure.code() == grpc.StatusCode.UNAVAILABLE and not (once and len(lost) >= len(self._replicas))
            return down or _reason(failure) is Reason.OVERLOADED

        tries = stop_after_attempt(4 + len(self._replicas))
        return Retrying(stop=tries, wait=_PAUSES, retry=retry_if_exception(harmless), reraise=True)(tried)

    def _explain(self, failure: grpc.RpcError, timeout: float) -> VeilmatchError:
        details, retry = failure.details() or "", error_details_pb2.RetryInfo()
        if reason := _reason(failure):
            if reason is Reason.RATE_LIMITED and _unpack(failure, retry):
                return errors.RateLimitedError(details, retry_after=retry.retry_delay.seconds)
            return errors.ON_THE_WIRE[reason][1](details, reason)
        match failure.code():
            case grpc.StatusCode.UNAVAILABLE if re.search("has expired|not yet valid", details):
                return ServiceError(
                    f"the certificate of {self._name} has expired, or is not valid yet; check this machine's clock, "
                    "or have the certificate renewed"
                )
            case grpc.StatusCode.UNAVAILABLE if re.search("certificate|hostname verif", details, re.IGNORECASE):
                return ServiceError(
                    f"{self._name} did not show the certificate that this profile trusts for that host; "
                    "check the address, and that the profile is this deployment's"
                )
            case grpc.StatusCode.UNAVAILABLE:
                return UnavailableError(f"cannot reach {self._name}; is it running?")
            case grpc.StatusCode.UNIMPLEMENTED:
                return ServiceError(
                    f"{self._name} does not know this call; check the address, and that it is of this release"
                )
            case grpc.StatusCode.CANCELLED:
                return UnavailableError(f"{self._name} broke off the call: it is stopping, or the call took too long")
            case grpc.StatusCode.DEADLINE_EXCEEDED:
                return UnavailableError(f"{self._name} did not answer within {timeout:g} seconds")
            case grpc.StatusCode.RESOURCE_EXHAUSTED if "larger than max" in details:
                return InvalidInputError(f"the message is oversized: the limit is {limits.MESSAGE_BYTES:,} bytes")
        return ServiceError(f"{self._name} failed with {failure.code().name}: {details}")


def _bearing(token: str, name: str = "authorization") -> tuple[tuple[str, str], ...]:
    return ((name, f"Bearer {token}"),)


def _unpack(failure: grpc.RpcError, into: Message) -> bool:
    status = rpc_status.from_call(failure)
    return bool(status) and any(detail.Unpack(into) for detail in status.details)


def _reason(failure: grpc.RpcError) -> Reason | None:
    info = error_details_pb2.ErrorInfo()
    return Reason.__members__.get(info.reason) if _unpack(failure, info) else None


@contextmanager
def _replayable(requests: Iterable[Request]) -> Iterator[Callable[[], Iterator[Request]]]:
    """Gives each attempt the requests from their start. An earlier attempt's thread may still be reading them.

    Of requests that stream in from a service only the first few are kept, since a refusal comes before more are sent.
    If that service fails, its failure is the one to raise. gRPC would only log it.
    """
    if isinstance(requests, Sequence):
        yield partial(iter, requests)
        return
    source, lock = iter(requests), threading.Lock()
    seen: list[Request | None] = []
    failures: list[VeilmatchError] = []
    room = _BYTES_KEPT

    def at(index: int) -> Request | None:
        nonlocal room
        if index < len(seen):
            if seen[index] is None:
                raise UnavailableError("a connection was lost part of the way through; try again")
            return seen[index]
        if (request := next(source, None)) is not None:
            seen.append(request if room > 0 and (room := room - request.ByteSize()) > 0 else None)
        return request

    def carried() -> Iterator[Request]:
        for index in count():
            try:
                with lock if index >= len(seen) else nullcontext():  # Its holder may wait for this attempt's answer.
                    request = at(index)
            except VeilmatchError as failure:
                return failures.append(failure)
            if request is None:
                return
            yield request

    try:
        yield carried
    finally:
        # gRPC's objects would hold the requests in a cycle until the collector next runs.
        failed, seen[:] = failures[:1], [None] * len(seen)
        if failed:
            raise failed[0] from None


class Replicas:
    """The channels to one service's replicas.

    Calls stay with one address until it fails, since a repacking has to end on the replica where it began.

    The first address is chosen at random, which spreads many clients over the replicas.
    """

    def __init__(self, addresses: list[str], certificate: bytes) -> None:
        trust = grpc.ssl_channel_credentials(certificate)
        self._channels = [grpc.secure_channel(address, trust, _OPTIONS) for address in addresses]
        self.current = random.randrange(len(addresses))
        for kind in ("unary_unary", "unary_stream", "stream_unary", "stream_stream"):
            setattr(self, kind, partial(_Method, self, kind))

    def __len__(self) -> int:
        return len(self._channels)

    def give_up(self, failed: int) -> None:
        """Moves on to the next address. If several threads fail on one address together, only the first moves on."""
        if self.current == failed:
            self.current = (failed + 1) % len(self)

    def close(self) -> None:
        for channel in self._channels:
            channel.close()


class _Method:
    def __init__(self, replicas: Replicas, kind: str, *arguments: Any, **options: Any) -> None:
        self._replicas = replicas
        self._each = [getattr(channel, kind)(*arguments, **options) for channel in replicas._channels]

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._each[self._replicas.current](*arguments, **options)

    def future(self, *arguments: Any, **options: Any) -> Any:
        return self._each[self._replicas.current].future(*arguments, **options)
