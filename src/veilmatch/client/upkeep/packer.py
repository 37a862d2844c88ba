"""Packs newcomers and erases leavers in the background, so that nobody has to compact."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from veilmatch.client.session import Session
from veilmatch.client.upkeep import erasures, maintenance
from veilmatch.shared.errors import Reason, VeilmatchError

_IDLE_SECONDS, _AFTER_A_FAILURE_SECONDS = 2, 15
_ERASING_SECONDS = 60
"""Erasing one leaver rewrites a whole block, so the leavers of so many seconds are erased together."""
_log = logging.getLogger(__name__)


@contextmanager
def packing(session: Session) -> Iterator[None]:
    """Packs in the background until the `with` statement ends.

    A step that is cut off changes nothing, so the end does not wait for one.
    """
    stop = threading.Event()
    threading.Thread(target=_keep_packing, args=(session, stop), daemon=True).start()
    try:
        yield
    finally:
        stop.set()


def _keep_packing(session: Session, stop: threading.Event) -> None:
    pause, erase_at = 0, 0.0
    while not stop.wait(pause):
        pause, leavers = _IDLE_SECONDS, time.monotonic() >= erase_at
        try:
            due = maintenance.packing_plans(session, leavers=leavers)
            if leavers:
                erasures.hand_over(session)
        except VeilmatchError as error:
            if error.reason is Reason.NOT_ALLOWED:
                _log.warning("newcomers will not be packed here, so searches slow down as people enrol: %s", error)
                return
            pause = _after_a_failure(error, stop)
            continue
        for plan in due.plans:
            try:  # One collection that cannot be packed does not hold up the others.
                maintenance.carry_out(session, plan)
                _log.info("packed '%s'", plan.collection)
            except VeilmatchError as error:
                pause = _after_a_failure(error, stop)
        if due.scrub_due:
            try:
                maintenance.scrub(session, if_quick=True)
            except VeilmatchError as error:
                pause = _after_a_failure(error, stop)
        if leavers:
            erase_at = time.monotonic() + _ERASING_SECONDS


def _after_a_failure(error: VeilmatchError, stop: threading.Event) -> int:
    if not stop.is_set():
        _log.warning("could not pack, and will try again: %s", error)
    return _AFTER_A_FAILURE_SECONDS
