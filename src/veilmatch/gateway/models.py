"""Loads the model of each collection that the gateway serves, before its first photo comes."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from veilmatch.client.client import Client
from veilmatch.client.health import Fault
from veilmatch.shared.errors import ModelError, NotFoundError, RefusedError, VeilmatchError

_PAUSE_SECONDS, _ROUNDS_KEPT = 3, 20
_NOT_KNOWN_YET = Fault("gateway", "MODEL", "the gateway has not yet read which models its collections need")


class Models:
    def __init__(self, client: Client) -> None:
        self.faults = [_NOT_KNOWN_YET]
        self._client = client
        self._served: set[str] = set()

    @contextmanager
    def following(self) -> Iterator[None]:
        """Keeps loading models in the background: those of new collections, and any that could not be loaded before."""
        stop = threading.Event()

        def follow() -> None:
            rounds = 0
            while not stop.wait(_PAUSE_SECONDS):
                if not (rounds := rounds + 1) % _ROUNDS_KEPT:
                    self._served.clear()  # A name may have gone to a new collection.
                self._load_all()

        self._load_all()
        threading.Thread(target=follow, daemon=True).start()
        try:
            yield
        finally:
            stop.set()

    def _load_all(self) -> None:
        with suppress(VeilmatchError):  # Health finds out by itself that the server is down.
            names = set(self._client.collections())
            found = {name: self._load(name) for name in sorted(names - self._served)}
            self._served = names - {name for name, fault in found.items() if fault}
            self.faults = list({fault.detail: fault for fault in found.values() if fault}.values())

    def _load(self, name: str) -> Fault | None:
        try:
            collection = self._client.collection(name)
        except (NotFoundError, RefusedError):  # It has just gone, or this profile cannot open it at all.
            return None
        try:
            collection.load_model()
        except ModelError as error:
            detail = (
                f"the gateway cannot load {collection.extractor}, which a collection needs for photos, and its log "
                "says why; give --model-dir, or --no-photos if devices send none"
            )
            return Fault("gateway", "MODEL", detail, error)
        return None
