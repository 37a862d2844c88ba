"""What a service says about its calls: a log and metrics for its operator, and an audit log of who did what.

None of them holds a code, a score or the outcome of a comparison. The audit log has the tags of pseudonyms, from
which no name can be read once that person is forgotten.
"""

import logging
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from logging.handlers import WatchedFileHandler
from pathlib import Path

import prometheus_client
from pythonjsonlogger.json import JsonFormatter

from veilmatch.service.authorisation import Target
from veilmatch.shared.errors import Reason
from veilmatch.shared.folders import private
from veilmatch.shared.tags import TAG_BYTES, tag_of

_CALLS = prometheus_client.Counter("veilmatch_calls", "Calls that have ended.", ["method", "outcome"])
_SECONDS = prometheus_client.Histogram("veilmatch_call_seconds", "The time of calls that succeeded.", ["method"])
RUNNING = prometheus_client.Gauge("veilmatch_calls_running", "Calls that are being answered.")
_LONGEST_FIELD = 272
_NEWCOMER = "GetSubject", Reason.UNKNOWN_SUBJECT
"""Every first enrolment begins with this answer, so it is not logged as a failure."""
_PSEUDONYMS = re.compile(rb'(?<="pseudonyms": )\[[^]]*]')
_PAST_THE_TAG = re.compile(rb"([0-9a-f]{%d})[0-9a-f]+" % (2 * TAG_BYTES))
_log = logging.getLogger(__name__)
_audit = logging.Logger("audit")


def _as_json(handler: logging.Handler, *fields: str) -> logging.Handler:
    names = {"levelname": "level", "timestamp": "time"}
    handler.setFormatter(JsonFormatter(fields, rename_fields=names, timestamp=True))
    return handler


def log_to_standard_error() -> None:
    logging.basicConfig(handlers=[_as_json(logging.StreamHandler(), "levelname", "message")])
    logging.getLogger("veilmatch").setLevel(logging.INFO)
    logging.captureWarnings(True)


class _AuditFile(WatchedFileHandler):
    """The file is opened again after it has been renamed, so that it can be rotated."""

    def _open(self) -> TextIOWrapper:
        return open(self.baseFilename, "a", encoding="ascii", opener=private)

    def handleError(self, record: logging.LogRecord) -> None:  # noqa: N802
        """Reports a lost entry. Python's own handler would print the entry, with its tags, to the service's log."""
        _log.error("the audit log could not be written, so an entry is lost")


@contextmanager
def recording(audit_log: Path) -> Iterator[None]:
    """Appends the audit log, one JSON object a line, to a file that its owner alone can read."""
    _cut_to_tags(audit_log)
    _audit.addHandler(handler := _as_json(_AuditFile(audit_log)))
    try:
        yield
    finally:
        _audit.removeHandler(handler)
        handler.close()


def _cut_to_tags(audit_log: Path) -> None:
    """Cuts the whole pseudonyms that earlier releases logged down to tags, so that forgotten people keep no name."""

    def cut(line: bytes) -> bytes:
        return _PSEUDONYMS.sub(lambda listed: _PAST_THE_TAG.sub(rb"\1", listed[0]), line)

    if not audit_log.is_file():
        return
    path = audit_log.resolve()
    shorter = path.with_name(f"{path.name}.{os.getpid()}")
    try:
        with path.open("rb") as lines:
            if (first := next(filter(_PSEUDONYMS.search, lines), b"")) == cut(first):
                return
            lines.seek(0)
            with open(shorter, "wb", opener=private) as copy:
                copy.writelines(map(cut, lines))
                copy.flush()
                os.fsync(copy.fileno())
        shutil.copymode(path, shorter)
        shorter.replace(path)
    except OSError as error:
        shorter.unlink(missing_ok=True)
        _log.warning("%s may keep whole pseudonyms of an earlier release, so delete it: %s", path, error.strerror)


def count(method: str, caller: str | None, outcome: str, seconds: float) -> None:
    """Counts a call in the metrics, and logs a failure. `outcome` is 'OK', or the reason why the call failed."""
    _CALLS.labels(method, outcome).inc()
    if outcome == "OK":
        _SECONDS.labels(method).observe(seconds)
    elif outcome != Reason.OVERLOADED and (method, outcome) != _NEWCOMER:
        _log.info("%s failed", method, extra={"method": method, "credential": caller, "outcome": outcome})


def audit(method: str, caller: str, gateway: str | None, target: Target | None, outcome: str) -> None:
    """Writes an entry of the audit log. There is no `target` if the call was refused before its request was read."""
    entry: dict[str, object] = {"credential": caller, "gateway": gateway, "method": method}
    if target:
        entry["collection"] = isinstance(target.collection, str) and target.collection[:_LONGEST_FIELD]
        entry["pseudonyms"] = [tag_of(each).hex() for each in target.pseudonyms if each]
        entry["other_credential"] = target.credential and target.credential[:_LONGEST_FIELD]
    _audit.info({name: value for name, value in entry.items() if value} | {"outcome": outcome})
