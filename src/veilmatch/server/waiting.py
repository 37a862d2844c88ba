"""What the server keeps in memory between two calls of one exchange, while the client visits the key holder."""

import threading
import time
from collections import defaultdict
from typing import Generic, TypeVar

from veilmatch.shared import limits
from veilmatch.shared.errors import Reason, UnavailableError

T = TypeVar("T")
_MOST_CIPHERTEXTS = 2_048
"""For each credential, so that none can push out another's. That is eight of the largest blocks."""


class Waiting(Generic[T]):
    def __init__(self, what: str) -> None:
        self._what = what
        self._lock = threading.Lock()
        self._held: dict[str, dict[bytes, tuple[T, int, float]]] = defaultdict(dict)

    def put(self, credential: str, name: bytes, item: T, ciphertexts: int) -> None:
        with self._lock:
            own = self._held[credential]
            own[name] = item, ciphertexts, time.monotonic() + limits.STREAM_SECONDS
            while sum(size for _, size, _ in own.values()) > _MOST_CIPHERTEXTS:
                del own[next(iter(own))]

    def take(self, credential: str, name: bytes) -> T:
        """Only the credential that put it there gets it, and only once."""
        with self._lock:
            if found := self._held.get(credential, {}).pop(name, None):
                return found[0]
        raise UnavailableError(f"this {self._what} is finished or forgotten; begin again", Reason.CONFLICT)

    def forget_overdue(self) -> None:
        with self._lock:
            for own in self._held.values():
                for name in [name for name, (_, _, deadline) in own.items() if deadline < time.monotonic()]:
                    del own[name]
