"""Compaction and key rotation. This side only carries signed messages between the two services."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain

from veilmatch.client.session import OnProgress, Session, retrying
from veilmatch.shared.errors import InvalidInputError, NotFoundError, Reason
from veilmatch.shared.protocol import repacking
from veilmatch.v1 import keyholder_pb2
from veilmatch.v1 import maintenance_pb2 as pb


def compact(session: Session, collection: str, progress: OnProgress) -> None:
    _repack(session, collection, progress)
    session.server.call(session.maintenance.Scrub, pb.ScrubRequest(collection=collection), long=True)


def rotate(session: Session, collections: Callable[[], Sequence[str]], progress: OnProgress) -> int:
    """Takes up a rotation that was cut off, or else begins one. Returns the new generation."""
    signed, in_use = session.keys_in_use()
    generation = in_use.keys[0].generation
    if in_use.keys[-1].generation == generation:
        created = session.keyholder.call(
            session.opening.CreateKeys, keyholder_pb2.CreateKeysRequest(keys_in_use=signed)
        )
        session.server.call(session.maintenance.InstallKeys, pb.InstallKeysRequest(generation=created.generation))
        generation += 1

    def move_all() -> None:
        finished = 0
        for name in collections():
            with suppress(NotFoundError):  # It was deleted meanwhile.
                finished = _repack(session, name, progress, finished)
        session.server.call(session.maintenance.Scrub, pb.ScrubRequest(), long=True)
        session.server.call(session.maintenance.RetireKeys, pb.RetireKeysRequest())

    retrying(move_all, Reason.CONFLICT)
    return generation


def destroy_old_keys(session: Session) -> list[int]:
    signed, in_use = session.keys_in_use()
    if in_use.keys[0].generation != in_use.keys[-1].generation:
        raise InvalidInputError("a rotation is unfinished, so the old key is still needed; rotate again to finish it")
    request = keyholder_pb2.DestroyKeysRequest(keys_in_use=signed)
    return list(session.keyholder.call(session.opening.DestroyKeys, request).generations)


def _repack(session: Session, collection: str, progress: OnProgress, done: int = 0) -> int:
    while (left := retrying(lambda: _repack_once(session, collection), Reason.CONFLICT)) is not None:
        progress(done := done + 1, done + left)
        if not left:
            break
    return done


def _repack_once(session: Session, collection: str) -> int | None:
    """Returns an estimate of the steps left, or None if there was nothing to repack."""
    request = pb.BeginRepackRequest(collection=collection)
    padded = session.server.receive(session.maintenance.BeginRepack, request)
    if (first := next(padded, None)) is None:
        return None
    requests = repacking.carry(session.party, collection, (each.parcel for each in chain([first], padded)))
    session.server.send(session.maintenance.FinishRepack, requests)
    return first.left
