"""Compaction, key rotation and checks of templates. This side only carries signed messages between the two services."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain

from veilmatch.client.session import OnProgress, Session, retrying
from veilmatch.shared.errors import InvalidInputError, NotFoundError, Reason
from veilmatch.shared.protocol import inspection, repacking
from veilmatch.v1 import keyholder_pb2
from veilmatch.v1 import maintenance_pb2 as pb
from veilmatch.v1.common_pb2 import CollectionRef, Signed


def compact(session: Session, collection: str, progress: OnProgress) -> None:
    _repack(session, collection, progress)
    if session.server.call(session.maintenance.Scrub, pb.ScrubRequest(collection=collection), long=True).skipped:
        warnings.warn(
            "the collection is compacted, but traces of what was erased may remain in the database's file until an "
            "administrator of all collections compacts too",
            stacklevel=3,
        )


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
    padded = session.server.receive(session.maintenance.BeginRepack, pb.BeginRepackRequest(collection=collection))
    if (first := next(padded, None)) is None:
        return None
    _carry(session, collection, (each.parcel for each in chain([first], padded)))
    return first.left


def repack_group(session: Session, collection: CollectionRef, pseudonym: bytes) -> None:
    request = pb.BeginGroupRepackRequest(collection=collection, pseudonym=pseudonym)
    if padded := [each.parcel for each in session.server.receive(session.maintenance.BeginGroupRepack, request)]:
        _carry(session, collection.name, padded)


def pack_newcomers(session: Session) -> str | None:
    """Packs up to one block's worth of single templates. Returns whose they were, or None if there are too few."""
    padded = session.server.receive(session.maintenance.BeginPacking, pb.BeginPackingRequest())
    if (first := next(padded, None)) is None:
        return None
    _carry(session, first.collection, (each.parcel for each in chain([first], padded)))
    return first.collection


def _carry(session: Session, collection: str, parcels: Iterable[Signed]) -> None:
    session.server.send(session.maintenance.FinishRepack, repacking.carry(session.party, collection, parcels))


def faulty_templates(session: Session, collection: CollectionRef) -> Iterator[tuple[pb.Owner, str]]:
    request, token = pb.CheckTemplatesRequest(collection=collection), None
    while token != request.page_token:
        token = request.page_token
        for response in session.server.receive(session.maintenance.CheckTemplates, request):
            yield from inspection.conclude(session.party, response)
            request.page_token = response.next_page_token
