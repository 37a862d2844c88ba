"""One collection's encrypted templates. Each has a place in a block.

A block's ciphertexts never change, and a place is never filled again, so a worker can keep a block by its id. What
changes is the block's roster: a place that it no longer lists is masked out of every result. Each change
draws a new version, so no two rosters share one, even across a restore.
"""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import sqlalchemy as sa

from veilmatch.server.storage.rows import Rows
from veilmatch.server.storage.tables import block_parts, blocks, members, places
from veilmatch.shared import limits
from veilmatch.shared.arrays import Integers
from veilmatch.shared.encryption.formats import Ciphertext, PublicKey
from veilmatch.shared.encryption.lanes import Arrangement, Layout
from veilmatch.shared.errors import ServiceError
from veilmatch.shared.keys import Key
from veilmatch.v1.storage_pb2 import Roster

_ROSTER = sa.select(blocks.c.sealed).where(blocks.c.id == sa.bindparam("id"))
_PLACES = sa.select(places.c.block_id, places.c.place).where(
    places.c.collection_id == sa.bindparam("collection_id"), places.c.pseudonym == sa.bindparam("pseudonym")
)
_PART = sa.select(block_parts.c.sealed).where(
    block_parts.c.block_id == sa.bindparam("id"), block_parts.c.position == sa.bindparam("position")
)


@dataclass(frozen=True)
class Summary:
    id: bytes
    encryption_key_id: bytes
    packed: bool
    filled: int
    """The number of templates that the block was stored with. It holds those of leavers until it is repacked."""
    live: int
    version: bytes | None


def arrangement_of(roster: Roster, layout: Layout) -> Arrangement:
    return Arrangement(layout, len(roster.pseudonyms), max(roster.rotations, int(roster.packed)))


def usable(roster: Roster) -> Integers:
    """Returns the places whose templates have neither left nor been set aside."""
    listed = np.fromiter(map(bool, roster.pseudonyms), bool, len(roster.pseudonyms))
    listed[list(roster.set_aside)] = False
    return np.flatnonzero(listed)


class Blocks(Rows):
    def __init__(self, connection: sa.Connection, storage_key: Key, collection_id: bytes) -> None:
        super().__init__(connection, storage_key)
        self.collection_id = collection_id

    def add(self, roster: Roster, parts: Sequence[Ciphertext]) -> None:
        """Stores a new block. `parts` are its rows, and then any diagonals."""
        block_id, owner = os.urandom(limits.ID_BYTES), {"collection_id": self.collection_id}
        roster.encryption_key_id = parts[0].key_id
        live = [(place, pseudonym) for place, pseudonym in enumerate(roster.pseudonyms) if pseudonym]
        summary = Summary(block_id, roster.encryption_key_id, roster.packed, len(live), len(live), block_id)
        encrypted = self._encrypt(roster, self.collection_id, block_id)
        self._execute(blocks.insert().values(**owner, **vars(summary), sealed=encrypted))
        for position, part in enumerate(parts):
            encrypted = self._encrypt_bytes(part.coefficients, "part", block_id, position)
            self._execute(block_parts.insert(), {"block_id": block_id, "position": position, "sealed": encrypted})
        rows = [{**owner, "block_id": block_id, "place": place, "pseudonym": pseudonym} for place, pseudonym in live]
        self._execute(places.insert(), rows)

    def summaries(self) -> list[Summary]:
        query = sa.select(*(blocks.c[name] for name in Summary.__dataclass_fields__))
        query = query.where(blocks.c.collection_id == self.collection_id).order_by(blocks.c.id)
        return [Summary(*row) for row in self._execute(query)]

    def id_after(self, block_id: bytes) -> bytes | None:
        query = sa.select(blocks.c.id).where(blocks.c.collection_id == self.collection_id, blocks.c.id > block_id)
        return self._execute(query.order_by(blocks.c.id).limit(1)).scalar()

    def roster(self, block_id: bytes) -> Roster:
        """Returns an empty roster if the block is gone."""
        encrypted = self._execute(_ROSTER, {"id": block_id}).scalar()
        return Roster() if encrypted is None else self._decrypt(Roster, encrypted, self.collection_id, block_id)

    def part(self, block_id: bytes, key: PublicKey, position: int) -> Ciphertext:
        encrypted = self._execute(_PART, {"id": block_id, "position": position}).scalar_one()
        return Ciphertext(key.suite, key.key_id, self._decrypt_bytes(encrypted, "part", block_id, position))

    def holding(self, pseudonym: bytes) -> list[tuple[bytes, Roster, list[int]]]:
        """Returns the id and roster of each block that has templates of this subject, with their places."""
        found: dict[bytes, list[int]] = defaultdict(list)
        for block_id, place in self._execute(_PLACES, {"collection_id": self.collection_id, "pseudonym": pseudonym}):
            found[block_id].append(place)
        held = [(block_id, self.roster(block_id), taken) for block_id, taken in found.items()]
        if any(roster.pseudonyms[at : at + 1] != [pseudonym] for _, roster, taken in held for at in taken):
            raise ServiceError("a stored record does not open: the database was altered")
        return held

    def places_of_members(self, group: bytes) -> dict[bytes, Integers]:
        """For a group of enrolled people, returns the places of its members' templates, by block."""
        query = sa.select(places.c.block_id, places.c.place).where(
            members.c.collection_id == self.collection_id,
            members.c.pseudonym == group,
            places.c.collection_id == members.c.collection_id,
            places.c.pseudonym == members.c.member,
        )
        found: dict[bytes, list[int]] = defaultdict(list)
        for block_id, place in self._execute(query):
            found[block_id].append(place)
        return {block_id: np.array(taken) for block_id, taken in found.items()}

    def vacate(self, block_id: bytes, roster: Roster, leaving: Sequence[int]) -> None:
        """Takes these places off the roster. A block is deleted when its last template leaves."""
        for place in leaving:
            roster.pseudonyms[place] = b""
            roster.set_aside.pop(place, None)
        if not (live := [place for place, pseudonym in enumerate(roster.pseudonyms) if pseudonym]):
            self._execute(blocks.delete().where(blocks.c.id == block_id))
            return
        changes = {
            "version": os.urandom(limits.ID_BYTES),
            "sealed": self._encrypt(roster, self.collection_id, block_id),
        }
        self._execute(blocks.update().where(blocks.c.id == block_id).values(live=len(live), **changes))
        self._execute(places.delete().where(places.c.block_id == block_id, places.c.place.in_(leaving)))
