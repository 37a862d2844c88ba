"""How the API keys share the gateway's threads, its memory and its face models, so that no key holds up another."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TypeVar

import anyio

from veilmatch.shared.workers import default_workers

T = TypeVar("T")
BODY_BYTES = 16 * 2**20
"""The largest body, and also the most that one key's bodies can hold at once."""
_BYTES_IN_ALL = 4 * BODY_BYTES
_BYTES_A_SECOND = 32 * 2**20
_THREADS, _THREADS_A_KEY = 16, 4
_REST_AFTER_PARSING = 5


class Pace:
    """Spreads work out in time. Whoever has run up a debt of seconds waits until it is paid."""

    def __init__(self) -> None:
        self._paid_at = 0.0

    def charge(self, seconds: float) -> None:
        self._paid_at = max(self._paid_at, time.monotonic()) + seconds

    async def wait(self) -> None:
        if (debt := self._paid_at - time.monotonic()) > 0.005:
            await anyio.sleep(debt)


class Room:
    """A number of bytes, which are handed out in the order in which they are asked for."""

    def __init__(self, size: int) -> None:
        self._free = size
        self._queue = anyio.Lock()
        self._freed = anyio.Event()

    @asynccontextmanager
    async def taking(self, size: int) -> AsyncIterator[None]:
        async with self._queue:
            while self._free < size:
                self._freed = anyio.Event()
                await self._freed.wait()
            self._free -= size
        try:
            yield
        finally:
            self._free += size
            self._freed.set()


class Capacity:
    """What all keys have between them."""

    def __init__(self) -> None:
        self.threads = anyio.CapacityLimiter(_THREADS)
        self.photo_threads = anyio.CapacityLimiter(min(max(default_workers(), 2), 4))
        self.room = Room(_BYTES_IN_ALL)


class Turns:
    """One key's requests. Each waits for the key's own share first, so only that share ever queues before others."""

    def __init__(self, capacity: Capacity) -> None:
        self.requests = 0
        self.pace = Pace()
        self._capacity = capacity
        self._threads = anyio.Semaphore(_THREADS_A_KEY)
        self._parsing = anyio.Semaphore(1)
        self._photo = anyio.Semaphore(1)
        self._room = Room(BODY_BYTES)

    async def run(self, call: Callable[[], T]) -> T:
        async with self._threads:
            return await anyio.to_thread.run_sync(call, limiter=self._capacity.threads)

    async def parse(self, call: Callable[[], T]) -> T:
        """Runs a parser in this key's turn.

        Parsing holds Python's global lock, so a key parses one body at a time and rests for longer than it took.
        """

        def charged() -> T:
            start = time.thread_time()
            try:
                return call()
            finally:
                self.pace.charge(_REST_AFTER_PARSING * (time.thread_time() - start))

        async with self._parsing:
            await self.pace.wait()
            return await self.run(charged)

    async def run_on_a_photo(self, call: Callable[[], T]) -> T:
        async with self._photo:
            return await anyio.to_thread.run_sync(call, limiter=self._capacity.photo_threads)

    @asynccontextmanager
    async def holding(self, size: int) -> AsyncIterator[None]:
        """Waits for room for a body. Reading takes the event loop's time, so a key's bytes are also paced."""
        async with self._room.taking(size):
            await self.pace.wait()
            self.pace.charge(size / _BYTES_A_SECOND)
            async with self._capacity.room.taking(size):
                yield
