"""Loads galleries before a search asks for them: at start, and again after any replica has changed them."""

import logging
import time

from veilmatch.server.galleries import Searcher, gallery_of
from veilmatch.server.records import CollectionRecord
from veilmatch.server.storage.store import Store, Transaction
from veilmatch.shared.errors import VeilmatchError

_ROOM_FOR_A_BLOCK = 35_000_000
"""Loading ahead stops short of a full memory, so that it pushes out nothing that is being searched."""
_log = logging.getLogger(__name__)


class Preloader:
    def __init__(self, store: Store, searcher: Searcher) -> None:
        self._store = store
        self._searcher = searcher
        self._states: dict[tuple[bytes, str], set[object]] = {}
        self._rested_at = 0.0

    def follow(self) -> None:
        """Loads the galleries that have changed.

        A bulk enrolment changes every shard again and again, so this then rests for as long as it has worked.
        """
        if (start := time.monotonic()) < self._rested_at:
            return
        with self._store.read() as transaction:
            states = transaction.gallery_states()
            for collection_id, _ in self._states.keys() - states.keys():
                self._searcher.cache.keep_only(collection_id, lambda _: False)
            for (collection_id, name), state in states.items():
                if state != self._states.get((collection_id, name)):
                    self._load(transaction, name)
        self._states, self._rested_at = states, 2 * time.monotonic() - start

    def _load(self, transaction: Transaction, name: str) -> None:
        try:
            collection = CollectionRecord.parse(transaction.collection(name), transaction.keyring)
            steps = iter(()) if collection.keyed else gallery_of(transaction, collection).loading(self._searcher)
            while self._searcher.cache.free >= _ROOM_FOR_A_BLOCK:
                if next(steps, None) is None:
                    return
            _log.warning("search_memory is full, so searches of '%s' may have to read from the database", name)
        except VeilmatchError as error:
            _log.error("collection '%s' could not be loaded: %s", name, error)
