"""What a collection's next repacking takes, and how its outcome is stored."""

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

from veilmatch.server.records import CollectionRecord, GroupRecord
from veilmatch.server.storage.blocks import Blocks, Summary
from veilmatch.server.storage.store import Transaction
from veilmatch.shared import wire
from veilmatch.shared.encryption.formats import Ciphertext, PublicKey, Suite
from veilmatch.shared.errors import Reason, UnavailableError
from veilmatch.shared.protocol.protection import Encrypted
from veilmatch.shared.protocol.repacking import Source
from veilmatch.v1.maintenance_pb2 import RepackOrder

_NEARLY_FULL = 0.9
WORTH_PACKING = 8
"""Fewer single templates than this cost a search too little to rewrite a block for them."""
Keep = Callable[[Transaction, Sequence[Ciphertext]], None]
"""Stores the ciphertexts that a repacking has made, in place of the old ones."""


@dataclass(frozen=True)
class Step:
    order: RepackOrder
    key: PublicKey
    sources: list[Source]
    keep: Keep
    left: int
    """An estimate of the steps that are needed after this one."""


def next_step(transaction: Transaction, collection: CollectionRecord) -> Step | None:
    """Returns None if nothing needs repacking. Templates come before groups."""
    protection, newest = collection.protection, transaction.keyring.of(Suite.BGV)[0]
    groups = transaction.groups_to_repack(collection.id, newest.key_id)
    if isinstance(protection, Encrypted) and (due := _worth_repacking(transaction.blocks(collection.id), protection)):
        steps = math.ceil(sum(block.live for block in due) / protection.layout.block_size)
        return _templates(transaction.blocks(collection.id), collection, protection, due, steps - 1 + len(groups))
    return group_step(transaction, collection, groups[0], newest, len(groups) - 1) if groups else None


def newcomers_step(transaction: Transaction, collection: CollectionRecord) -> Step:
    """Packs single templates into one block, together with the smallest blocks that still fit into it whole."""
    blocks, protection = transaction.blocks(collection.id), collection.protection
    assert isinstance(protection, Encrypted)
    ordered = sorted(blocks.summaries(), key=lambda block: (block.packed, block.live))
    fitting = bisect_right(list(accumulate(block.live for block in ordered)), protection.layout.block_size)
    return _templates(blocks, collection, protection, ordered[:fitting], left=0)


def _worth_repacking(blocks: Blocks, protection: Encrypted) -> list[Summary]:
    """Blocks that hold erased templates or are under the earlier key, single templates, and then blocks with room
    to spare if merging them leaves fewer."""
    size, newest = protection.layout.block_size, protection.keys[0].key_id
    due, roomy = [], []
    for block in blocks.summaries():
        if not block.packed or block.live < block.filled or block.encryption_key_id != newest:
            due.append(block)
        elif block.live < _NEARLY_FULL * size:
            roomy.append(block)
    due.sort(key=lambda block: (block.live == block.filled, not block.packed))
    apart, merged = (math.ceil(sum(block.live for block in each) / size) for each in (due, due + roomy))
    return due + roomy if merged < apart + len(roomy) else due


def _templates(
    blocks: Blocks, collection: CollectionRecord, protection: Encrypted, due: list[Summary], left: int
) -> Step:
    sources, taken, room = [], {}, protection.layout.block_size
    for block in due:
        roster = blocks.roster(block.id)
        key = protection.key(roster.encryption_key_id)
        taken[block.id] = [place for place, pseudonym in enumerate(roster.pseudonyms) if pseudonym][:room]
        for position, lanes in protection.layout.lanes_by_row(taken[block.id]).items():
            sources.append(Source(key, lanes.tolist(), partial(blocks.part, block.id, key, position)))
        if not (room := room - len(taken[block.id])):
            break
    order = RepackOrder(
        collection=collection.name, code_length=protection.layout.width, with_pieces=not collection.keyed
    )
    return Step(order, protection.keys[0], sources, partial(_store_templates, collection.id, taken), left)


def _store_templates(
    collection_id: bytes, taken: dict[bytes, list[int]], transaction: Transaction, parts: Sequence[Ciphertext]
) -> None:
    """If a template was revoked meanwhile, its copy is not stored, since that could outlast the subject's erasure."""
    blocks, pseudonyms = transaction.blocks(collection_id), []
    for block_id, places in taken.items():
        roster = blocks.roster(block_id)
        if not (roster.pseudonyms and all(moved := [roster.pseudonyms[place] for place in places])):
            raise UnavailableError("a template left while it was being repacked; begin again", Reason.CONFLICT)
        blocks.vacate(block_id, roster, places)
        pseudonyms += moved
    blocks.add(pseudonyms, parts, packed=True)


def group_step(
    transaction: Transaction, collection: CollectionRecord, pseudonym: bytes, newest: PublicKey, left: int
) -> Step:
    stored = transaction.group(collection.id, pseudonym)
    group = GroupRecord.parse(stored.read(), transaction.keyring)
    assert isinstance(group.protection, Encrypted)
    key, every_lane = group.protection.keys[0], range(group.layout.lanes)
    sources = [
        Source(key, every_lane if lanes is None else lanes.tolist(), partial(copy, row))
        for row, lanes in group.rows(stored)
    ]
    order = RepackOrder(collection=collection.name, code_length=group.layout.width)
    return Step(order, newest, sources, partial(_store_group, collection.id, pseudonym, stored.version()), left)


def _store_group(
    collection_id: bytes, pseudonym: bytes, version: bytes, transaction: Transaction, parts: Sequence[Ciphertext]
) -> None:
    stored = transaction.group(collection_id, pseudonym)
    if not stored.exists() or stored.version() != version:
        raise UnavailableError("the group changed while it was being repacked; begin again", Reason.CONFLICT)
    stored.repacked(parts[0].key_id, list(map(wire.ciphertext_message, parts)))
