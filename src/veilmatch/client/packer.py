"""Packs newcomers in the background, so that searches stay fast without anyone compacting."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from veilmatch.client.maintenance import pack_newcomers
from veilmatch.client.session import Session
from veilmatch.shared.errors import Reason, VeilmatchError

_IDLE_SECONDS, _AFTER_A_FAILURE_SECONDS = 2, 15
_log = logging.getLogger(__name__)


@contextmanager
def packing(session: Session) -> Iterator[None]:
    """A step that is cut off changes nothing, so the end of the block does not wait for one."""
    stop = threading.Event()
    threading.Thread(target=_keep_packing, args=(session, stop), daemon=True).start()
    try:
        yield
    finally:
        stop.set()


def _keep_packing(session: Session, stop: threading.Event) -> None:
    pause = 0
    while not stop.wait(pause):
        try:
            pause = 0 if (name := pack_newcomers(session)) else _IDLE_SECONDS
            if name:
                _log.info("packed the newcomers of '%s'", name)
        except VeilmatchError as error:
            if error.reason is Reason.NOT_ALLOWED:
                _log.warning("newcomers will not be packed here, so searches slow down as people enrol: %s", error)
                return
            # On a conflict, another packer was quicker, or someone has been revoked meanwhile.
            pause = _IDLE_SECONDS if error.reason is Reason.CONFLICT else _AFTER_A_FAILURE_SECONDS
            if error.reason is not Reason.CONFLICT and not stop.is_set():
                _log.warning("could not pack newcomers, and will try again: %s", error)
