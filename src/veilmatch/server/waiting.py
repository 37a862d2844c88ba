"""What the server keeps in memory between two calls of one exchange, while the client visits the key holder."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Generic, NamedTuple, TypeVar

from veilmatch.shared import limits
from veilmatch.shared.errors import Reason, UnavailableError

T = TypeVar("T")
_MOST_OF_A_CREDENTIAL, _MOST_IN_ALL = 2_048, 4_096
"""These limits count ciphertexts, of which the largest block has 256.

The credential that holds the most loses its oldest entry to make room.
"""


class _Entry(NamedTuple, Generic[T]):
    item: T
    ciphertexts: int
    deadline: float


class Waiting(Generic[T]):
    def __init__(self, what: str) -> None:
        self._what = what
        self._lock = threading.Lock()
        self._held: dict[str, dict[bytes, _Entry[T]]] = defaultdict(dict)

    def put(self, credential: str, name: bytes, item: T, ciphertexts: int) -> None:
        self._hold(credential, name, _Entry(item, ciphertexts, time.monotonic() + limits.STREAM_SECONDS))

    def peek(self, credential: str, name: bytes) -> T:
        with self._lock:
            return self._found(self._held[credential].get(name)).item

    @contextmanager
    def taking(self, credential: str, name: bytes) -> Iterator[T]:
        """Yields an item once, and only to the credential that put it there.

        It is put back if the database fails within the `with` body.
        """
        with self._lock:
            entry = self._found(self._held[credential].pop(name, None))
        try:
            yield entry.item
        except UnavailableError as error:
            if error.reason is Reason.UNAVAILABLE:
                self._hold(credential, name, entry)
            raise

    def forget_overdue(self) -> None:
        with self._lock:
            for own in self._held.values():
                for name in [name for name, entry in own.items() if entry.deadline < time.monotonic()]:
                    del own[name]

    def _found(self, entry: _Entry[T] | None) -> _Entry[T]:
        if entry is None:
            raise UnavailableError(f"this {self._what} is finished or forgotten; begin again", Reason.CONFLICT)
        return entry

    def _hold(self, credential: str, name: bytes, entry: _Entry[T]) -> None:
        with self._lock:
            self._held[credential][name] = entry
            sizes = {whose: sum(each.ciphertexts for each in own.values()) for whose, own in self._held.items()}
            while (
                sizes[largest := max(sizes, key=sizes.__getitem__)] > _MOST_OF_A_CREDENTIAL
                or sum(sizes.values()) > _MOST_IN_ALL
            ):
                sizes[largest] -= self._held[largest].pop(next(iter(self._held[largest]))).ciphertexts
