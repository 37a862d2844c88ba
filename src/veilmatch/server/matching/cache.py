"""What searches keep loaded, for all threads, within one budget of bytes."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

T = TypeVar("T")


class GalleryCache:
    """An entry's name must change whenever its value does, so that nothing here is stale, whichever replica wrote."""

    def __init__(self, budget: int) -> None:
        self.free = budget
        self._lock = threading.Lock()
        self._held: dict[bytes, dict[Hashable, tuple[Any, int]]] = {}
        """Each collection's entries, starting with the collection that was searched longest ago."""

    def get(
        self,
        collection_id: bytes,
        name: Hashable,
        load: Callable[[], tuple[T, int]],
        usable: Callable[[T], bool] = lambda _: True,
    ) -> T:
        """Returns an entry, and calls `load` for its value and size if it is missing.

        Only other collections make room for it, since what this one gave up would be the very thing that its next
        search needs first.
        """
        if (found := self._held.get(collection_id, {}).get(name)) and usable(found[0]):
            return cast(T, found[0])
        value, size = load()
        with self._lock:
            own = self._held.setdefault(collection_id, {})
            self.free += own.pop(name, (None, 0))[1]
            for other in (each for each in self._held.values() if each is not own):
                while other and self.free < size:
                    self.free += other.popitem()[1][1]
            if size <= self.free:
                own[name], self.free = (value, size), self.free - size
        return value

    def keep_only(self, collection_id: bytes, wanted: Callable[[Hashable], bool]) -> None:
        with self._lock:
            own = self._held.pop(collection_id, {})
            self.free += sum(own.pop(name)[1] for name in list(own) if not wanted(name))
            if own:
                self._held[collection_id] = own
