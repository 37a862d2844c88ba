"""Masks and pads do not depend on a query, so a stock of them is made ahead while the other parties work."""

import os
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar, cast

T = TypeVar("T")
Take = Callable[..., Any]
"""A `Take` is called as `take(make, *arguments)`, and returns what `make` does. `operator.call` keeps no stock."""
_MOST_OF_A_KIND, _MOST_KINDS = 4, 8
_PAUSE_SECONDS = 0.005
"""The next item is made after this pause, so that it does not hold up the query that has taken the last."""


class Stock:
    """Hands out each item once, from any thread. It keeps a few of each of the kinds that were taken last."""

    def __init__(self) -> None:
        self._lock, self._thread, self._process = threading.Lock(), ThreadPoolExecutor(1), os.getpid()
        self._coming: OrderedDict[Hashable, list[Future[Any]]] = OrderedDict()

    def take(self, make: Callable[..., T], *arguments: Hashable) -> T:
        if self._process != os.getpid():  # After a fork, two uses of one item would give away their difference.
            return make(*arguments)
        with self._lock:
            coming = self._coming[make, arguments] = self._coming.pop((make, arguments), [])
            ready = coming.pop(0) if coming and coming[0].done() else None
            if len(coming) < _MOST_OF_A_KIND:
                coming.append(self._thread.submit(_make_at, time.monotonic() + _PAUSE_SECONDS, make, arguments))
            if len(self._coming) > _MOST_KINDS:
                self._coming.popitem(last=False)
        return cast(T, ready.result()) if ready else make(*arguments)


def _make_at(start: float, make: Callable[..., T], arguments: tuple[Hashable, ...]) -> T:
    time.sleep(max(start - time.monotonic(), 0))
    return make(*arguments)
