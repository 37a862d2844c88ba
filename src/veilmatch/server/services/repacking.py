"""MaintenanceService's calls that repack and scrub. A pad lives only here, in memory, until it is used."""

import os
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

from veilmatch.server import repack_plans
from veilmatch.server.records import CollectionRecord
from veilmatch.server.storage.store import Store
from veilmatch.shared import limits
from veilmatch.shared.access import Credential
from veilmatch.shared.encryption import repacking
from veilmatch.shared.encryption.formats import Ciphertext
from veilmatch.shared.errors import Reason, RefusedError, UnavailableError
from veilmatch.shared.keys import Key
from veilmatch.shared.protocol import repacking as parcels
from veilmatch.shared.signing import Signer
from veilmatch.v1 import maintenance_pb2 as pb

_MOST_UNFINISHED = 16


@dataclass(frozen=True)
class _Unfinished:
    outcome: repack_plans.Outcome
    seed: Key
    credential: str


class Repacking:
    def __init__(self, store: Store, signer: Signer, keyholder_key: bytes) -> None:
        self._store = store
        self._signer = signer
        self._keyholder_key = keyholder_key
        self._lock = threading.Lock()
        self._unfinished: dict[bytes, _Unfinished] = {}

    def begin_repack(self, request: pb.BeginRepackRequest, caller: Credential) -> Iterator[pb.BeginRepackResponse]:
        with self._store.read() as transaction:
            collection = CollectionRecord.parse(transaction.collection(request.collection), transaction.keyring)
            if (planned := repack_plans.plan(transaction, collection)) is None:
                return
            sources, outcome, left = planned
            order = pb.RepackOrder(
                repack_id=os.urandom(limits.ID_BYTES),
                credential=caller.name,
                collection=collection.name,
                expires_at=int(time.time()) + limits.STREAM_SECONDS,
                key_id=outcome.key.key_id,
                code_length=outcome.move.width,
                with_pieces=outcome.move.with_pieces,
            )
            for source, lanes in zip(sources, outcome.move.lanes, strict=True):
                order.sources.add(key_id=source.key.key_id, lanes=lanes)
            seed = Key.generate()
            with self._lock:
                self._unfinished[order.repack_id] = _Unfinished(outcome, seed, caller.name)
                if len(self._unfinished) > _MOST_UNFINISHED:
                    del self._unfinished[next(iter(self._unfinished))]
            yield pb.BeginRepackResponse(parcel=self._signer.sign(order), left=left)
            padded = (
                repacking.padded(source.key, source.fetch(), repacking.pad(seed, index))
                for index, source in enumerate(sources)
            )
            for parcel in parcels.wrap(self._signer, order.repack_id, padded):
                yield pb.BeginRepackResponse(parcel=parcel)

    def finish_repack(self, requests: Iterator[pb.FinishRepackRequest], caller: Credential) -> pb.FinishRepackResponse:
        items = parcels.unwrap((request.parcel for request in requests), self._keyholder_key)
        if (first := next(items, None)) is None:
            raise RefusedError(parcels.INCOMPLETE, Reason.RESULT_INVALID)
        with self._lock:
            unfinished = self._unfinished.pop(first.repack_id, None)
        if unfinished is None or unfinished.credential != caller.name:
            raise UnavailableError("this repacking is finished or forgotten; begin again", Reason.CONFLICT)
        key, move = unfinished.outcome.key, unfinished.outcome.move
        pads = move.apply(repacking.pad(unfinished.seed, index) for index in range(len(move.lanes)))
        parts = [
            repacking.unpadded(Ciphertext(key.suite, key.key_id, item.coefficients), pads[item.index])
            for item in islice(chain([first], items), len(pads))
        ]
        if len(parts) < len(pads):
            raise RefusedError(parcels.INCOMPLETE, Reason.RESULT_INVALID)
        with self._store.write() as transaction:
            if transaction.keyring.of(key.suite)[0] != key:
                raise UnavailableError("the keys were rotated meanwhile; begin again", Reason.CONFLICT)
            unfinished.outcome.store(transaction, parts)
        return pb.FinishRepackResponse()

    def scrub(self, request: pb.ScrubRequest, caller: Credential) -> pb.ScrubResponse:
        self._store.scrub()
        return pb.ScrubResponse()
