"""MaintenanceService's calls that repack and scrub. A repacking that has begun is remembered in memory only."""

import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from veilmatch.server import repack_plans
from veilmatch.server.records import CollectionRecord
from veilmatch.server.storage.store import Store, Transaction
from veilmatch.server.waiting import Waiting
from veilmatch.service.authorisation import Scope, Target, no_collection, rpc
from veilmatch.shared.access import ADMINISTER, ENROLL, MANAGE, TO_MANAGE, TO_PACK, Credential, covers
from veilmatch.shared.errors import Reason, RefusedError, UnavailableError
from veilmatch.shared.protocol import approval, repacking, rotation
from veilmatch.shared.protocol.parties import Server
from veilmatch.shared.protocol.splitting import Joined
from veilmatch.v1 import maintenance_pb2 as pb

_QUICKLY_SCRUBBED_BYTES = 100_000_000
_LONGEST_REST_SECONDS = 30


@dataclass(frozen=True, eq=False)
class _Unfinished:
    step: repack_plans.Step
    repacking: repacking.Repacking
    padded: list[bytes]


def _its_named_collection(
    request: pb.PlanCompactionRequest | pb.FinishRepackRequest | pb.FinishUpgradeRequest,
) -> Target:
    return Target(request.collection)


def _collection(transaction: Transaction, name: str) -> CollectionRecord:
    return CollectionRecord.parse(transaction.collection(name), transaction.keyring)


def _erasure_state(transaction: Transaction) -> tuple[bytes, set[str]]:
    """Returns something that changes when anyone leaves, and again when their templates are erased."""
    return transaction.erasures.last_id(), set(transaction.collections_to_pack(None, leavers=True))


class Repacking:
    def __init__(self, server: Server, store: Store) -> None:
        self._server = server
        self._store = store
        self._scrubbing = threading.Lock()
        self._rested_at = 0.0
        self._scrubbed: tuple[bytes, set[str]] = b"", set()
        self.begun, self.unapproved = Waiting[_Unfinished]("repacking"), Waiting[_Unfinished]("upgrade")

    @rpc(*TO_MANAGE, target=_its_named_collection)
    def plan_compaction(self, request: pb.PlanCompactionRequest, caller: Credential) -> pb.PlanCompactionResponse:
        with self._store.read() as transaction:
            return pb.PlanCompactionResponse(
                plan=repack_plans.compaction(transaction, _collection(transaction, request.collection))
            )

    @rpc(*TO_PACK, target=no_collection, audited=False)
    def plan_packing(self, request: pb.PlanPackingRequest, caller: Credential) -> pb.PlanPackingResponse:
        with self._store.read() as transaction:
            due = transaction.collections_to_pack(repack_plans.WORTH_PACKING, leavers=request.leavers)
            own = (_collection(transaction, name) for name in due if covers(caller, name))
            plans = [repack_plans.packing(transaction, each, leavers=request.leavers) for each in own]
            scrub_due = request.leavers and _erasure_state(transaction) != self._scrubbed
        return pb.PlanPackingResponse(plans=[plan for plan in plans if plan.blocks or plan.groups], scrub_due=scrub_due)

    @rpc(*TO_PACK, target=lambda request: Target(request.plan.collection), long=True)
    def begin_repack(self, request: pb.BeginRepackRequest, caller: Credential) -> Iterator[pb.BeginRepackResponse]:
        if not request.HasField("plan"):  # Clients of earlier releases send no plan.
            rotation.check_protocol(0)
        with self._store.read() as transaction:
            collection = _collection(transaction, request.plan.collection)
            if step := repack_plans.next_step(transaction, collection, request.plan):
                begun, parcels = repacking.begin(
                    self._server, caller.name, collection.name, step.key, step.arrangement, step.sources
                )
                if begun.upgrades and not {ENROLL, ADMINISTER} & set(caller.rights):
                    raise RefusedError(f"credential '{caller.name}' may pack, but not upgrade", Reason.NOT_ALLOWED)
                self.begun.put(caller.name, begun.id, _Unfinished(step, begun, []), len(step.arrangement))
                yield pb.BeginRepackResponse(parcel=next(parcels), remaining=step.remaining)
                yield from (pb.BeginRepackResponse(parcel=each) for each in parcels)

    @rpc(*TO_PACK, target=_its_named_collection, long=True)
    def finish_repack(
        self, requests: Iterator[pb.FinishRepackRequest], caller: Credential
    ) -> Iterator[pb.FinishRepackResponse]:
        repacked = repacking.read_repacked((first := next(requests)).repacked, self._server.peer_keys)
        with self.begun.taking(caller.name, repacked.repack_id) as unfinished:
            begun = unfinished.repacking
            unfinished = replace(unfinished, padded=repacking.receive(begun, repacked, chain([first], requests)))
            if not begun.upgrades:
                self._keep(unfinished, {})
                return
        templates = Joined(begun.arrangement, {begun.key: begun.without_pads(unfinished.padded)})
        name, parts = approval.begin(self._server, first.collection, caller.name, templates)
        self.unapproved.put(caller.name, name, unfinished, len(begun.arrangement))
        yield from (pb.FinishRepackResponse(result=part) for part in parts)

    @rpc(ENROLL, ADMINISTER, target=_its_named_collection)
    def finish_upgrade(self, request: pb.FinishUpgradeRequest, caller: Credential) -> pb.FinishUpgradeResponse:
        receipt = approval.read_receipt(request.receipt, self._server.peer_keys)
        with self.unapproved.taking(caller.name, receipt.result_id) as unfinished:
            self._keep(unfinished, receipt.faults)
        return pb.FinishUpgradeResponse()

    def _keep(self, unfinished: _Unfinished, faults: repack_plans.Faults) -> None:
        key = unfinished.step.key
        with self._store.write() as transaction:
            if transaction.keyring.of(key.suite)[:1] != [key]:
                raise UnavailableError("the keys were rotated meanwhile; begin again", Reason.CONFLICT)
            unfinished.step.store(transaction, partial(unfinished.repacking.without_pads, unfinished.padded), faults)

    @rpc(*TO_PACK, target=lambda request: Target(request.collection or Scope.NO_COLLECTION), long=True)
    def scrub(self, request: pb.ScrubRequest, caller: Credential) -> pb.ScrubResponse:
        """Rewrites the database's file.

        Writes to every collection wait meanwhile. So a packer, or whoever manages only some collections, may have only
        a small file scrubbed, and for at most a tenth of the time.
        """
        with self._store.read() as transaction:
            erased = _erasure_state(transaction)
        skipped = False
        if caller.may(MANAGE) and not (caller.collections or request.if_quick):
            self._store.database.scrub()
        elif not (skipped := self._store.database.file_bytes() > _QUICKLY_SCRUBBED_BYTES):
            with self._scrubbing:
                time.sleep(max(self._rested_at - time.monotonic(), 0))
                start = time.monotonic()
                self._store.database.scrub()
                self._rested_at = time.monotonic() + min(9 * (time.monotonic() - start), _LONGEST_REST_SECONDS)
        self._scrubbed = erased
        return pb.ScrubResponse(skipped=skipped)
