"""MaintenanceService's calls about templates that may be malformed. A check covers one block or one group."""

from collections.abc import Iterator
from dataclasses import dataclass

from veilmatch.server.records import CollectionRecord, GroupRecord
from veilmatch.server.storage.blocks import arrangement_of
from veilmatch.server.storage.store import Store, Transaction
from veilmatch.service.authorisation import its_collection, rpc
from veilmatch.shared import wire
from veilmatch.shared.access import ADMINISTER, Credential
from veilmatch.shared.groups.design import EXACT
from veilmatch.shared.protocol import approval
from veilmatch.shared.protocol.parties import Server
from veilmatch.shared.protocol.protection import Encrypted
from veilmatch.shared.protocol.splitting import Joined
from veilmatch.v1 import maintenance_pb2 as pb
from veilmatch.v1.common_pb2 import FAULT_UNSPECIFIED

_BLOCK, _GROUP = b"b", b"g"
"""A page token is one of these, and then the id of the block or the pseudonym of the group that was checked last."""


@dataclass(frozen=True, eq=False)
class _Page:
    token: bytes
    templates: Joined
    owners: dict[int, pb.Owner]


class Inspection:
    def __init__(self, server: Server, store: Store) -> None:
        self._server = server
        self._store = store

    @rpc(ADMINISTER, target=its_collection, long=True)
    def check_templates(
        self, request: pb.CheckTemplatesRequest, caller: Credential
    ) -> Iterator[pb.CheckTemplatesResponse]:
        with self._store.read() as transaction:
            collection, token = CollectionRecord.load(transaction, request.collection), request.page_token
            page = None if token.startswith(_GROUP) else _next_block(transaction, collection, token[1:])
            page = page or _next_group(transaction, collection, token[1:] if token.startswith(_GROUP) else b"")
        if page:
            _, parts = approval.begin(self._server, collection.name, caller.name, page.templates)
            yield pb.CheckTemplatesResponse(result=next(parts), owners=page.owners, next_page_token=page.token)
            yield from (pb.CheckTemplatesResponse(result=part) for part in parts)

    @rpc(ADMINISTER, target=its_collection)
    def list_set_aside(self, request: pb.ListSetAsideRequest, caller: Credential) -> pb.ListSetAsideResponse:
        response = pb.ListSetAsideResponse()
        with self._store.read() as transaction:
            blocks = transaction.blocks(CollectionRecord.load(transaction, request.collection).id)
            for roster in (blocks.roster(each.id) for each in blocks.summaries()):
                for place, fault in roster.set_aside.items():
                    response.owners.add(pseudonym=roster.pseudonyms[place], fault=fault)
            for stored in transaction.groups_of(blocks.collection_id):
                if (group := stored.read()).set_aside:
                    members = stored.members_by_place() if group.method == EXACT else {0: b""}
                    for place in members.keys() & group.set_aside:
                        response.owners.add(
                            pseudonym=members[place], group=group.pseudonym, fault=group.set_aside[place]
                        )
        return response


def _next_block(transaction: Transaction, collection: CollectionRecord, after: bytes) -> _Page | None:
    blocks, protection = transaction.blocks(collection.id), collection.protection
    if not isinstance(protection, Encrypted) or (block_id := blocks.id_after(after)) is None:
        return None
    roster = blocks.roster(block_id)
    arrangement, key = arrangement_of(roster, protection.layout), protection.key(roster.encryption_key_id)
    parts = [blocks.part(block_id, key, position) for position in range(len(arrangement))]
    owners = {
        place: pb.Owner(pseudonym=each, fault=roster.set_aside.get(place, FAULT_UNSPECIFIED))
        for place, each in enumerate(roster.pseudonyms)
        if each
    }
    return _Page(_BLOCK + block_id, Joined(arrangement, {key: parts}), owners)


def _next_group(transaction: Transaction, collection: CollectionRecord, after: bytes) -> _Page | None:
    """Returns the next group that stores ciphertexts, since no other has any to check.

    Each is checked as a whole row.
    """
    while following := transaction.group_pseudonyms(collection.id, after, 1):
        stored = transaction.group(collection.id, after := following[0])
        if not ((message := stored.read()).encryption_key_id and message.size):
            continue
        group = GroupRecord.parse(message, transaction.keyring)
        assert isinstance(group.protection, Encrypted)
        layout, held, members = (
            group.layout,
            group.places(stored),
            stored.members_by_place() if group.exact else {0: b""},
        )
        owners = {
            row * layout.lanes + place % layout.lanes: pb.Owner(
                pseudonym=members[place], group=after, fault=message.set_aside.get(place, FAULT_UNSPECIFIED)
            )
            for row, places in enumerate(held.values())
            for place in places.tolist()
        }
        arrangement = layout.packed(max(owners) + 1, diagonals=False) if group.exact else layout.singly()
        rows = [wire.parse_ciphertext(stored.row(position)) for position in held]
        return _Page(_GROUP + after, Joined(arrangement, {group.protection.keys[0]: rows}), owners)
    return None
