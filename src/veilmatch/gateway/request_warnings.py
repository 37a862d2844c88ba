"""Sends what the SDK warns of during a request to that request's answer, where its sender can act on it."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_collected = ContextVar[list[str] | None]("the request's warnings", default=None)


@contextmanager
def diverting() -> Iterator[None]:
    """Sends each warning to the request that caused it.

    Python's handling of warnings is the whole process's, so this is entered once, for as long as a gateway runs.
    """

    def show(message: Warning | str, category: type[Warning], *place: Any) -> None:
        if category is not UserWarning or (collected := _collected.get()) is None:
            shown_before(message, category, *place)
        elif str(message) not in collected:
            collected.append(str(message))

    with warnings.catch_warnings():
        # Otherwise only the first request would be told. Pillow's remarks on a photo's metadata stay ignored.
        warnings.filterwarnings("always", category=UserWarning, module=r"(?!PIL\.)")
        shown_before, warnings.showwarning = warnings.showwarning, show  # type: ignore[assignment]
        yield


@contextmanager
def collecting() -> Iterator[None]:
    """Collects one request's warnings. The threads that the request runs on inherit its context."""
    token = _collected.set([])
    try:
        yield
    finally:
        _collected.reset(token)


def so_far() -> list[str]:
    return list(_collected.get() or ())
