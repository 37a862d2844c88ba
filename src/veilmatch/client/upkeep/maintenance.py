"""Compaction, key rotation, upgrades and checks of templates. This side carries messages between the two services."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain

from veilmatch.client import carrying
from veilmatch.client.session import OnProgress, Session, retrying, unwatched
from veilmatch.shared import wire
from veilmatch.shared.errors import InvalidInputError, NotFoundError, Reason
from veilmatch.shared.protocol import approval, repacking
from veilmatch.v1 import keyholder_pb2
from veilmatch.v1 import maintenance_pb2 as pb
from veilmatch.v1.common_pb2 import CollectionRef


def compact(session: Session, collection: str, progress: OnProgress) -> None:
    carry_out(session, _plan(session, collection), progress)
    if not scrub(session, collection):
        warnings.warn(
            "the collection is compacted, but traces of what was erased may remain in the database's file until an "
            "administrator of all collections compacts too",
            stacklevel=3,
        )


def rotate(session: Session, collections: Callable[[], Sequence[str]], progress: OnProgress) -> int:
    """Takes up a rotation or an upgrade that was cut off, or else begins one. Returns the new generation."""
    signed, in_use = session.keys_in_use()
    if in_use.keys[-1].generation == in_use.keys[0].generation or wire.parse_suite(in_use.keys[0].suite).old:
        created = session.keyholder.call(
            session.opening.CreateKeys, keyholder_pb2.CreateKeysRequest(keys_in_use=signed)
        )
        session.server.call(session.maintenance.InstallKeys, pb.InstallKeysRequest(generation=created.generation))
        _, in_use = session.keys_in_use()

    def move_all() -> None:
        plans, done = [], 0
        for name in collections():
            with suppress(NotFoundError):  # It was deleted meanwhile.
                plans.append(_plan(session, name))
        for at, plan in enumerate(plans, 1):
            with suppress(NotFoundError):
                done = carry_out(session, plan, progress, done, sum(each.steps for each in plans[at:]))
        scrub(session)
        session.server.call(session.maintenance.RetireKeys, pb.RetireKeysRequest())

    retrying(move_all, Reason.CONFLICT)
    return in_use.keys[0].generation


def has_old_keys(session: Session) -> bool:
    return any(wire.parse_suite(key.suite).old for key in session.keys_in_use()[1].keys)


def destroy_old_keys(session: Session) -> list[int]:
    signed, in_use = session.keys_in_use()
    if in_use.keys[0].generation != in_use.keys[-1].generation:
        raise InvalidInputError("a rotation is unfinished, so the old key is still needed; rotate again to finish it")
    request = keyholder_pb2.DestroyKeysRequest(keys_in_use=signed)
    return list(session.keyholder.call(session.opening.DestroyKeys, request).generations)


def carry_out(session: Session, plan: pb.Plan, progress: OnProgress = unwatched, done: int = 0, later: int = 0) -> int:
    """Carries out a plan, and returns the steps done in all.

    `done` and `later` count the steps of other plans, for `progress`.
    """
    while plan.blocks or plan.groups:
        plan = retrying(partial(_step, session, plan), Reason.CONFLICT)
        progress(done := done + 1, done + plan.steps + later)
    return done


def packing_plans(session: Session, *, leavers: bool = False) -> pb.PlanPackingResponse:
    """Returns what a packer should carry out, in all of the credential's collections."""
    return session.server.call(session.maintenance.PlanPacking, pb.PlanPackingRequest(leavers=leavers))


def scrub(session: Session, collection: str = "", *, if_quick: bool = False) -> bool:
    """Has what was erased overwritten in the database's files. Returns False if the file is too large for that."""
    request = pb.ScrubRequest(collection=collection, if_quick=if_quick)
    return not session.server.call(session.maintenance.Scrub, request, long=True).skipped


def _plan(session: Session, collection: str) -> pb.Plan:
    return session.server.call(session.maintenance.PlanCompaction, pb.PlanCompactionRequest(collection=collection)).plan


def _step(session: Session, plan: pb.Plan) -> pb.Plan:
    """Returns what is left of the plan."""
    padded = session.server.receive(session.maintenance.BeginRepack, pb.BeginRepackRequest(plan=plan))
    if (first := next(padded, None)) is None:
        return pb.Plan()
    requests = repacking.carry(session.party, (each.parcel for each in chain([first], padded)))
    checks = session.server.exchange(session.maintenance.FinishRepack, requests)
    if receipt := carrying.approve(session, (each.result for each in checks)):
        session.server.call(
            session.maintenance.FinishUpgrade, pb.FinishUpgradeRequest(collection=plan.collection, receipt=receipt)
        )
    return first.remaining


def set_aside(session: Session, collection: CollectionRef) -> Sequence[pb.Owner]:
    return session.server.call(
        session.maintenance.ListSetAside, pb.ListSetAsideRequest(collection=collection), long=True
    ).owners


def faulty_templates(session: Session, collection: CollectionRef) -> Iterator[pb.Owner]:
    request = pb.CheckTemplatesRequest(collection=collection)
    while first := next(page := session.server.receive(session.maintenance.CheckTemplates, request), None):
        signed = approval.carry(session.party, (each.result for each in chain([first], page)))
        faults = approval.read_receipt(signed, session.party.keyholder_keys).faults
        for number, owner in sorted(first.owners.items()):
            owner.fault = owner.fault or faults.get(number, owner.fault)
            if owner.fault:
                yield owner
        request.page_token = first.next_page_token
