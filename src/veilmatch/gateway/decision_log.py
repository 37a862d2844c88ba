"""The record of who was let in. A decision that cannot be recorded is not given out."""

import json
import os
import shutil
import threading
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from veilmatch.client.health import Fault
from veilmatch.shared.errors import InvalidInputError, UnavailableError
from veilmatch.shared.folders import private

_ROOM = 2**18
_CANNOT_WRITE = "the gateway cannot write its decision log, and so gives out no decision"


class NotRecordedError(UnavailableError):
    """A decision could not be logged. The message names nobody, and may be shown to a device."""


class DecisionLog:
    """The file of decisions.

    It does not use Python's logging, which would carry on after a failed write, and print the entry with its name to
    standard error.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._failed = False
        try:
            open(path, "ab", opener=private).close()
        except OSError as error:
            raise InvalidInputError(f"cannot write the decision log {path}: {error.strerror}") from None

    def record(self, entry: Mapping[str, object]) -> None:
        try:
            self._append(json.dumps({**entry, "time": datetime.now(UTC).isoformat()}).encode() + b"\n")
        except OSError as error:
            self._failed = True
            raise NotRecordedError(f"{_CANNOT_WRITE}: {error.strerror}") from None

    def faults(self) -> list[Fault]:
        """Returns a fault if the log cannot be written.

        After a failed write, only a real one shows that all is well, so it appends a space, which JSON allows.
        """
        try:
            self._append(b" " * self._failed)
            why = "its disk is full" if self._path.is_file() and shutil.disk_usage(self._path).free < _ROOM else ""
        except OSError as error:
            why = error.strerror or "the write failed"
        self._failed = self._failed and bool(why)
        return [Fault("gateway", "CANNOT_WRITE", f"{_CANNOT_WRITE}: {why}")] if why else []

    def _append(self, line: bytes) -> None:
        """Appends one line. The file is opened each time, so that it can be rotated. Half a line is taken back."""
        with self._lock, open(self._path, "ab", buffering=0, opener=private) as file:
            written = file.write(line)
            try:
                while written < len(line):
                    written += file.write(line[written:])
            except OSError:
                with suppress(OSError):
                    file.truncate(file.seek(0, os.SEEK_END) - written)
                raise
