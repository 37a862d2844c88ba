"""RenamingService. It needs an administrator of all collections, since it locks out every other profile."""

from collections.abc import Iterator, Sequence
from itertools import islice

from veilmatch.server.records import CollectionRecord
from veilmatch.server.storage.erasures import named
from veilmatch.server.storage.store import Store, Transaction
from veilmatch.service.authorisation import every_collection, rpc
from veilmatch.shared import limits
from veilmatch.shared.access import ADMINISTER, Credential
from veilmatch.shared.errors import InvalidInputError, Reason, UnavailableError
from veilmatch.shared.protocol.renaming import digest_of, in_pages
from veilmatch.v1 import renaming_pb2 as pb
from veilmatch.v1.common_pb2 import CollectionRef

DESCRIPTOR = pb.DESCRIPTOR.services_by_name["RenamingService"]
_CHANGED = "the collection has changed since it was listed; try again"


class RenamingService:
    def __init__(self, store: Store) -> None:
        self._store = store

    @rpc(ADMINISTER, target=every_collection, long=True)
    def list_entries(self, request: pb.ListEntriesRequest, caller: Credential) -> Iterator[pb.ListEntriesResponse]:
        with self._store.read() as transaction:
            for page in in_pages(_entries(transaction, request.collection)):
                yield pb.ListEntriesResponse(entries=page)

    @rpc(ADMINISTER, target=every_collection, long=True)
    def rename(self, requests: Iterator[pb.RenameRequest], caller: Credential) -> pb.RenameResponse:
        first = next(requests, pb.RenameRequest())
        with self._store.read() as transaction:
            old = _entries(transaction, first.collection)
        sent = list(islice((entry for request in requests for entry in request.entries), len(old) + 1))

        def change(transaction: Transaction) -> None:
            if digest_of(old) != first.digest or old != _entries(transaction, first.collection):
                raise UnavailableError(_CHANGED, Reason.CONFLICT)
            if limits.check_id("the collection's id", first.id) in transaction.names_by_id():
                raise InvalidInputError("that id is in use; draw a new one")
            before, after = (transaction.collection(first.collection.name) for _ in range(2))
            after.id, after.encrypted_preprocessing = first.id, first.encrypted_preprocessing
            transaction.renaming(before).move(after, _paired(old, sent))
            transaction.erasures.record(named(after.name))

        return self._store.write_once(caller, first, pb.RenameResponse, change)


def _entries(transaction: Transaction, reference: CollectionRef) -> list[pb.Entry]:
    collection = transaction.collection(CollectionRecord.load(transaction, reference).name)
    return list(transaction.renaming(collection).entries())


def _paired(old: Sequence[pb.Entry], new: Sequence[pb.Entry]) -> dict[bytes, pb.Entry]:
    def sizes(entries: Sequence[pb.Entry]) -> list[tuple[int, int]]:
        return [(len(each.pseudonym), len(each.encrypted)) for each in entries]

    if sizes(old) != sizes(new) or any(len(each.likeness) not in (0, limits.ID_BYTES) for each in new):
        raise InvalidInputError("each listed entry needs a new one of the same sizes")
    # A client can make up a pseudonym that an entry of another kind has. The true owner is the entry that is given a
    # new pseudonym, so it sorts last and wins.
    pairs = sorted(zip(old, new, strict=True), key=lambda pair: pair[0].pseudonym != pair[1].pseudonym)
    paired = {before.pseudonym: after for before, after in pairs if not before.lost}
    if len({each.pseudonym for each in paired.values()}) != len(paired):
        raise InvalidInputError("two entries cannot get the same pseudonym")
    return paired
