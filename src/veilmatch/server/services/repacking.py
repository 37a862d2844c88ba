"""MaintenanceService's calls that repack and scrub. A repacking that has begun is remembered in memory only."""

import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Iterator

from veilmatch.server import repack_plans
from veilmatch.server.records import CollectionRecord
from veilmatch.server.storage.store import Store
from veilmatch.service.authorisation import Target, its_pseudonym, no_collection, rpc
from veilmatch.shared.access import ADMINISTER, ENROLL, Credential, covers
from veilmatch.shared.encryption.formats import Suite
from veilmatch.shared.errors import Reason, UnavailableError
from veilmatch.shared.protocol import repacking
from veilmatch.shared.protocol.parties import Server
from veilmatch.v1 import maintenance_pb2 as pb
from veilmatch.v1.common_pb2 import Signed

_QUICKLY_SCRUBBED_BYTES = 100_000_000
_LONGEST_REST_SECONDS = 30
_MOST_UNFINISHED = 16
"""For each credential, so that none can push out another's."""


def _named(request: pb.BeginRepackRequest | pb.FinishRepackRequest | pb.ScrubRequest) -> Target:
    return Target(request.collection)


class Repacking:
    def __init__(self, server: Server, store: Store) -> None:
        self._server = server
        self._store = store
        self._lock, self._scrubbing = threading.Lock(), threading.Lock()
        self._rested_at = 0.0
        self._unfinished: dict[str, dict[bytes, tuple[repacking.Pending, repack_plans.Keep]]] = defaultdict(dict)

    @rpc(ADMINISTER, target=_named)
    def begin_repack(self, request: pb.BeginRepackRequest, caller: Credential) -> Iterator[pb.BeginRepackResponse]:
        with self._store.read() as transaction:
            collection = CollectionRecord.parse(transaction.collection(request.collection), transaction.keyring)
            if step := repack_plans.next_step(transaction, collection):
                yield from (pb.BeginRepackResponse(parcel=each, left=step.left) for each in self._begin(step, caller))

    @rpc(ENROLL, target=its_pseudonym)
    def begin_group_repack(
        self, request: pb.BeginGroupRepackRequest, caller: Credential
    ) -> Iterator[pb.BeginGroupRepackResponse]:
        with self._store.read() as transaction:
            collection, newest = (
                CollectionRecord.load(transaction, request.collection),
                transaction.keyring.of(Suite.BGV)[0],
            )
            if request.pseudonym in transaction.groups_to_repack(collection.id, newest.key_id):
                step = repack_plans.group_step(transaction, collection, request.pseudonym, newest, left=0)
                yield from (pb.BeginGroupRepackResponse(parcel=each) for each in self._begin(step, caller))

    @rpc(ENROLL, ADMINISTER, target=no_collection, audited=False)
    def begin_packing(self, request: pb.BeginPackingRequest, caller: Credential) -> Iterator[pb.BeginPackingResponse]:
        """The collection is drawn at random, so that one which cannot be packed does not hold up the others."""
        with self._store.read() as transaction:
            due = transaction.collections_with_singles(repack_plans.WORTH_PACKING)
            if names := [name for name in due if covers(caller, name)]:
                collection = CollectionRecord.parse(transaction.collection(secrets.choice(names)), transaction.keyring)
                for parcel in self._begin(repack_plans.newcomers_step(transaction, collection), caller):
                    yield pb.BeginPackingResponse(parcel=parcel, collection=collection.name)

    def _begin(self, step: repack_plans.Step, caller: Credential) -> Iterator[Signed]:
        pending, parcels = repacking.begin(self._server, caller.name, step.order, step.key, step.sources)
        with self._lock:
            unfinished = self._unfinished[caller.name]
            unfinished[pending.order.repack_id] = pending, step.keep
            if len(unfinished) > _MOST_UNFINISHED:
                del unfinished[next(iter(unfinished))]
        return parcels

    @rpc(ENROLL, ADMINISTER, target=_named)
    def finish_repack(self, requests: Iterator[pb.FinishRepackRequest], caller: Credential) -> pb.FinishRepackResponse:
        repack_id, parcels = repacking.read_id(self._server, (request.parcel for request in requests))
        with self._lock:
            unfinished = self._unfinished[caller.name].pop(repack_id, None)
        if unfinished is None:
            raise UnavailableError("this repacking is finished or forgotten; begin again", Reason.CONFLICT)
        pending, keep = unfinished
        parts = repacking.finish(self._server, pending, parcels, caller.name)
        with self._store.write() as transaction:
            if transaction.keyring.of(pending.key.suite)[0] != pending.key:
                raise UnavailableError("the keys were rotated meanwhile; begin again", Reason.CONFLICT)
            keep(transaction, parts)
        return pb.FinishRepackResponse()

    @rpc(ADMINISTER, target=_named)
    def scrub(self, request: pb.ScrubRequest, caller: Credential) -> pb.ScrubResponse:
        """Writes to every collection wait meanwhile. So an administrator of only some collections may have a small
        file scrubbed, for at most a tenth of the time."""
        if caller.collections:
            if self._store.database.file_bytes() > _QUICKLY_SCRUBBED_BYTES:
                return pb.ScrubResponse(skipped=True)
            with self._scrubbing:
                time.sleep(max(self._rested_at - time.monotonic(), 0))
                start = time.monotonic()
                self._store.database.scrub()
                self._rested_at = time.monotonic() + min(9 * (time.monotonic() - start), _LONGEST_REST_SECONDS)
        else:
            self._store.database.scrub()
        return pb.ScrubResponse()
