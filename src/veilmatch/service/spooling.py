"""Makes a stream's responses at the service's own pace, whatever the pace at which the client reads them."""

import os
import tempfile
import threading
from collections.abc import Generator
from contextlib import closing
from queue import SimpleQueue

_IN_MEMORY = 32


def spooled(bodies: Generator[bytes]) -> Generator[bytes]:
    """Yields the bodies, which another thread makes ahead and, past a backlog, writes to a file.

    So a client that stops reading holds no snapshot of the database, and no turn.
    """
    ready: SimpleQueue[bytes | range | Exception | None] = SimpleQueue()
    abandoned = threading.Event()

    def fill() -> None:
        try:
            with closing(bodies):
                for body in bodies:
                    if abandoned.is_set():
                        break
                    on_disk = ready.qsize() >= _IN_MEMORY
                    ready.put(range(start := backlog.tell(), start + backlog.write(body)) if on_disk else body)
            ready.put(None)
        except Exception as failure:
            ready.put(failure)

    with tempfile.TemporaryFile(buffering=0) as backlog:
        (filling := threading.Thread(target=fill, daemon=True)).start()
        try:
            while (item := ready.get()) is not None:
                if isinstance(item, Exception):
                    raise item
                yield item if isinstance(item, bytes) else os.pread(backlog.fileno(), len(item), item.start)
        finally:
            abandoned.set()
            filling.join()
