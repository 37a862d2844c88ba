"""MaintenanceService's call that has stored templates checked. Each call covers one block or one group."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from veilmatch.server.matching.matcher import Matcher
from veilmatch.server.records import CollectionRecord, GroupRecord
from veilmatch.server.storage.store import Store, Transaction
from veilmatch.service.authorisation import its_collection, rpc
from veilmatch.shared.access import ADMINISTER, Credential
from veilmatch.shared.arrays import Integers
from veilmatch.shared.encryption.formats import Ciphertext
from veilmatch.shared.encryption.lanes import Layout
from veilmatch.shared.protocol import inspection
from veilmatch.shared.protocol.parties import Server
from veilmatch.shared.protocol.protection import Encrypted
from veilmatch.v1 import maintenance_pb2 as pb

_BLOCK, _GROUP = b"b", b"g"
"""A page token is one of these, and then the id of the block or the pseudonym of the group that was checked last."""


@dataclass(frozen=True, eq=False)
class _Stored:
    """One row, or one block's pieces. `lanes` is None if one template fills all lanes."""

    token: bytes
    layout: Layout
    ciphertexts: Sequence[Ciphertext]
    lanes: Integers | None
    owners: list[pb.Owner]


class Inspection:
    def __init__(self, server: Server, store: Store, matcher: Matcher) -> None:
        self._server = server
        self._store = store
        self._matcher = matcher

    @rpc(ADMINISTER, target=its_collection)
    def check_templates(
        self, request: pb.CheckTemplatesRequest, caller: Credential
    ) -> Iterator[pb.CheckTemplatesResponse]:
        with self._store.read() as transaction:
            collection, token = CollectionRecord.load(transaction, request.collection), request.page_token
            found = [] if token.startswith(_GROUP) else _next_block(transaction, collection, token[1:])
            found = found or _next_group(transaction, collection, token[1:] if token.startswith(_GROUP) else b"")
            keys = [transaction.keyring.find(each.ciphertexts[0].key_id) for each in found]
        for key, each in zip(keys, found, strict=True):
            products = self._matcher.check(key, each.layout, each.ciphertexts, each.lanes)
            response = inspection.answer(self._server, collection.name, caller.name, each.layout, products, each.owners)
            response.next_page_token = each.token
            yield response


def _next_block(transaction: Transaction, collection: CollectionRecord, after: bytes) -> list[_Stored]:
    """A block's rows and its pieces were sent apart, so either can be malformed without the other."""
    blocks, protection = transaction.blocks(collection.id), collection.protection
    if not isinstance(protection, Encrypted) or (block_id := blocks.id_after(after)) is None:
        return []
    roster, layout = blocks.roster(block_id), protection.layout
    live, key = np.flatnonzero(list(map(len, roster.pseudonyms))), protection.key(roster.encryption_key_id)

    def stored(positions: Sequence[int], lanes: Integers, first_place: int) -> _Stored:
        owners = [pb.Owner(pseudonym=roster.pseudonyms[place]) for place in first_place + lanes]
        parts = [blocks.part(block_id, key, position) for position in positions]
        return _Stored(_BLOCK + block_id, layout, parts, lanes if roster.packed else None, owners)

    found = [stored([row], lanes, row * layout.lanes) for row, lanes in layout.lanes_by_row(live).items()]
    if roster.packed and not collection.keyed:
        found.append(stored(layout.piece_positions(len(roster.pseudonyms)), live, 0))
    return found


def _next_group(transaction: Transaction, collection: CollectionRecord, after: bytes) -> list[_Stored]:
    """Groups in the clear were checked when they were made, and an empty one has nothing to check."""
    found: list[_Stored] = []
    while not found and (following := transaction.group_pseudonyms(collection.id, after, 1)):
        stored = transaction.group(collection.id, after := following[0])
        group = GroupRecord.parse(stored.read(), transaction.keyring)
        if isinstance(group.protection, Encrypted):
            members = iter(stored.members_in_order() if group.exact else [b""])
            for row, lanes in group.rows(stored):
                owners = [pb.Owner(pseudonym=next(members), group=after) for _ in ([0] if lanes is None else lanes)]
                found.append(_Stored(_GROUP + after, group.layout, [row], lanes, owners))
    return found
