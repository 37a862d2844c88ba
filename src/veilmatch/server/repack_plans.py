"""What is worth repacking in a collection, what the next step of a plan takes, and how its outcome is stored.

A plan names the blocks and groups that were due when it was made. So it ends, however many people come and go.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from veilmatch.server.galleries import EncryptedGallery, gallery_of
from veilmatch.server.records import CollectionRecord, GroupRecord
from veilmatch.server.storage.blocks import Summary
from veilmatch.server.storage.groups import StoredGroup
from veilmatch.server.storage.store import Transaction
from veilmatch.shared import wire
from veilmatch.shared.arrays import Booleans
from veilmatch.shared.encryption.formats import Ciphertext, PublicKey, Suite
from veilmatch.shared.encryption.lanes import ROWS_A_BLOCK, Arrangement
from veilmatch.shared.errors import Reason, UnavailableError
from veilmatch.shared.protocol.protection import upgrade_needed
from veilmatch.shared.protocol.repacking import Source
from veilmatch.v1.common_pb2 import Fault
from veilmatch.v1.maintenance_pb2 import Plan
from veilmatch.v1.storage_pb2 import Roster

_NEARLY_FULL = 0.9
WORTH_PACKING = 8
"""With fewer single templates than this, searches are slowed too little to be worth rewriting a block."""
Faults = Mapping[int, Fault.ValueType]
Ciphertexts = Callable[[Booleans], Sequence[Ciphertext]]
"""Returns the new ciphertexts. It is told which of their templates are still wanted, and erases the others."""


@dataclass(frozen=True)
class Step:
    key: PublicKey
    arrangement: Arrangement
    sources: list[Source]
    store: Callable[[Transaction, Ciphertexts, Faults], None]
    """Puts the new ciphertexts in place of the old ones, and sets the faulty templates aside."""
    remaining: Plan


def compaction(transaction: Transaction, collection: CollectionRecord) -> Plan:
    """Returns a plan for all that is worth repacking.

    It lists the blocks that hold leavers or are under an earlier key, then single templates, and then blocks with room
    to spare if merging them leaves fewer. Groups come last.
    """
    newest = transaction.keyring.of(Suite.BGV)[:1]
    groups = transaction.groups_to_repack(collection.id, newest[0].key_id if newest else b"")
    if not isinstance(gallery := gallery_of(transaction, collection), EncryptedGallery):
        return Plan(collection=collection.name, groups=groups, steps=len(groups))
    size, key_id, due, roomy = gallery.block_size(), gallery.protection.keys[0].key_id, [], []
    for block in transaction.blocks(collection.id).summaries():
        if not block.packed or block.live < block.filled or block.encryption_key_id != key_id:
            due.append(block)
        elif block.live < _NEARLY_FULL * size:
            roomy.append(block)
    due.sort(key=lambda block: (block.live == block.filled, not block.packed))
    if _steps(due + roomy, size) < _steps(due, size) + len(roomy):
        due += roomy
    steps = _steps(due, size) + len(groups)
    return Plan(collection=collection.name, blocks=[each.id for each in due], groups=groups, steps=steps)


def packing(transaction: Transaction, collection: CollectionRecord, *, leavers: bool) -> Plan:
    """Returns a packer's plan: single templates, and the blocks that are cheap to merge them into.

    With `leavers`, the plan also has whatever holds a leaver.

    What is under an old suite is left to the upgrade, which names the templates that it sets aside.
    """
    plan, current = (
        Plan(collection=collection.name),
        {key.key_id for _, key in transaction.keyring.in_use if not key.suite.old},
    )
    if leavers and current:
        due = transaction.groups_to_repack(collection.id, transaction.keyring.of(Suite.BGV)[0].key_id)
        plan.groups.extend(
            each for each in due if transaction.group(collection.id, each).read().encryption_key_id in current
        )
    if isinstance(gallery := gallery_of(transaction, collection), EncryptedGallery):
        blocks = [each for each in transaction.blocks(collection.id).summaries() if each.encryption_key_id in current]
        chosen = _newcomers(blocks, gallery.block_size(), ROWS_A_BLOCK * gallery.protection.layout.lanes)
        chosen += [each for each in blocks if leavers and each.live < each.filled and each not in chosen]
        plan.blocks.extend(each.id for each in chosen)
    return plan


def next_step(transaction: Transaction, collection: CollectionRecord, plan: Plan) -> Step | None:
    """Returns the plan's next step, or None if nothing is left to do."""
    if isinstance(gallery := gallery_of(transaction, collection), EncryptedGallery):
        present = {each.id: each for each in transaction.blocks(collection.id).summaries()}
        if due := [present[each] for each in dict.fromkeys(plan.blocks) if each in present]:
            return _blocks_step(gallery, due, plan.groups)
    if not plan.groups:
        return None
    if not (newest := transaction.keyring.of(Suite.BGV)):
        raise upgrade_needed()
    still_due = set(transaction.groups_to_repack(collection.id, newest[0].key_id))
    if not (groups := [each for each in plan.groups if each in still_due]):
        return None
    remaining = Plan(collection=collection.name, groups=groups[1:], steps=len(groups) - 1)
    return _group_step(transaction, collection.id, groups[0], newest[0], remaining)


def _steps(blocks: Sequence[Summary], size: int) -> int:
    return math.ceil(sum(each.live for each in blocks) / size)


def _newcomers(blocks: Sequence[Summary], size: int, small: int) -> list[Summary]:
    """Returns the single templates, and the blocks to merge them with.

    Past a total of `small`, a block is merged only with at least half as many other templates, so that none is
    rewritten often.
    """
    chosen = [each for each in blocks if not each.packed]
    if (count := len(chosen)) < WORTH_PACKING:
        return []
    for block in sorted((each for each in blocks if each.packed), key=lambda each: each.live):
        if count + block.live > min(size, max(small, 3 * count)):
            break
        chosen.append(block)
        count += block.live
    return chosen


def _blocks_step(gallery: EncryptedGallery, due: list[Summary], groups: Sequence[bytes]) -> Step:
    blocks, layout, size = (
        gallery.transaction.blocks(gallery.collection.id),
        gallery.protection.layout,
        gallery.block_size(),
    )
    sources, taken, room, left = [], {}, size, list(due)
    while left and room:
        block, roster = left[0], blocks.roster(left[0].id)
        key = gallery.transaction.keyring.find(roster.encryption_key_id)
        taken[block.id] = [place for place, pseudonym in enumerate(roster.pseudonyms) if pseudonym][:room]
        for position, lanes in layout.under(key.suite).lanes_by_row(taken[block.id]).items():
            sources.append(Source(key, lanes.tolist(), partial(blocks.part, block.id, key, position)))
        room -= len(taken[block.id])
        if len(taken[block.id]) == block.live:
            del left[0]
    steps = _steps(due, size) - 1 + len(groups)
    remaining = Plan(collection=gallery.collection.name, blocks=[each.id for each in left], groups=groups, steps=steps)
    arrangement = gallery.packed(size - room)
    store = partial(_store_block, gallery.collection.id, taken, arrangement)
    return Step(gallery.protection.keys[0], arrangement, sources, store, remaining)


def _store_block(
    collection_id: bytes,
    taken: dict[bytes, list[int]],
    arrangement: Arrangement,
    transaction: Transaction,
    ciphertexts: Ciphertexts,
    faults: Faults,
) -> None:
    """Stores a repacked block. A template that was revoked or moved meanwhile only leaves its own place empty."""
    blocks, new = transaction.blocks(collection_id), Roster(packed=True, rotations=arrangement.rotations)
    for block_id, places in taken.items():
        roster = blocks.roster(block_id)
        for place in places:
            whose, at = roster.pseudonyms[place] if roster.pseudonyms else b"", len(new.pseudonyms)
            new.pseudonyms.append(whose)
            if whose and (fault := faults.get(at) or roster.set_aside.get(place)):
                new.set_aside[at] = fault
        if roster.pseudonyms:
            blocks.vacate(block_id, roster, places)
    if (staying := np.array([bool(each) for each in new.pseudonyms])).any():
        blocks.add(new, ciphertexts(staying))


def _group_step(
    transaction: Transaction, collection_id: bytes, pseudonym: bytes, newest: PublicKey, remaining: Plan
) -> Step:
    stored = transaction.group(collection_id, pseudonym)
    group = GroupRecord.parse(message := stored.read(), transaction.keyring)
    key, held, layout = (
        transaction.keyring.find(message.encryption_key_id),
        group.places(stored),
        group.layout.under(newest.suite),
    )
    sources = [
        Source(key, (places % group.layout.lanes).tolist(), partial(_row, stored, at)) for at, places in held.items()
    ]
    taken = [place for places in held.values() for place in places.tolist()]
    arrangement = layout.packed(len(taken), diagonals=False) if group.exact else layout.singly()
    store = partial(_store_group, collection_id, pseudonym, stored.version(), taken, newest)
    return Step(newest, arrangement, sources, store, remaining)


def _row(stored: StoredGroup, position: int) -> Ciphertext:
    return wire.parse_ciphertext(stored.row(position))


def _store_group(
    collection_id: bytes,
    pseudonym: bytes,
    version: bytes,
    taken: list[int],
    key: PublicKey,
    transaction: Transaction,
    ciphertexts: Ciphertexts,
    faults: Faults,
) -> None:
    """Stores a repacked group.

    Within one version no place is used twice, so a place that still has a member has the member whose template was
    taken.
    """
    stored = transaction.group(collection_id, pseudonym)
    if not stored.exists() or stored.version() != version:
        raise UnavailableError("the group changed while it was being repacked; begin again", Reason.CONFLICT)
    group, listed = stored.read(), None
    if GroupRecord.parse(group, transaction.keyring).exact:
        members = stored.members_by_place()
        listed = [members.pop(place, b"") for place in taken]
        if members and group.encryption_key_id != key.key_id:
            raise UnavailableError("a member joined under the earlier key meanwhile; begin again", Reason.CONFLICT)
    set_aside = {at: fault for at, place in enumerate(taken) if (fault := faults.get(at) or group.set_aside.get(place))}
    group.encryption_key_id = key.key_id
    group.ClearField("set_aside")
    group.set_aside.update(set_aside)
    rows = ciphertexts(np.array([True] if listed is None else [bool(each) for each in listed]))
    stored.repacked(group, list(map(wire.ciphertext_message, rows)), listed)
