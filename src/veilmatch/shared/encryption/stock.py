"""Fresh encryptions made while there is nothing else to do. Making one is most of the cost of a query."""

import os
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Stock(Generic[T]):
    """Hands out each item once, from any thread. It grows by one, up to `most`, whenever it runs out."""

    def __init__(self, make: Callable[[], T], most: int) -> None:
        self._make = make
        self._most = most
        self._wanted = 0
        self._items: deque[T] = deque()
        self._process = os.getpid()

    def take(self) -> T:
        if self._process != os.getpid():  # After a fork, two uses of one item would give away their difference.
            self._items, self._process = deque(), os.getpid()
        try:
            return self._items.popleft()
        except IndexError:
            self._wanted = min(self._wanted + 1, self._most)
            return self._make()

    def add_one(self) -> bool:
        """Returns False, and makes nothing, if the stock is full."""
        if len(self._items) >= self._wanted:
            return False
        self._items.append(self._make())
        return True
