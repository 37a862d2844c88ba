"""One gRPC channel for each of a service's addresses, which together look like a single one."""

import random
from functools import partial
from typing import Any

import grpc

from veilmatch.shared import limits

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
