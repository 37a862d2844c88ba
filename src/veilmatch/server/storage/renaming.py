"""Moving one collection's rows to a new id and to new pseudonyms."""

import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import sqlalchemy as sa

from veilmatch.server.storage import tables
from veilmatch.server.storage.rows import Rows
from veilmatch.shared import limits, schemes
from veilmatch.shared.groups.design import AGGREGATES, EXACT
from veilmatch.shared.keys import Key
from veilmatch.shared.tags import tag_of
from veilmatch.v1.enrollment_pb2 import Collection, Group
from veilmatch.v1.renaming_pb2 import Entry
from veilmatch.v1.storage_pb2 import Ciphertext, Roster

Row = dict[str, Any]
_PSEUDONYM_COLUMNS = ("pseudonym", "member", "subject")


class Renaming(Rows):
    def __init__(self, connection: sa.Connection, storage_key: Key, collection: Collection) -> None:
        super().__init__(connection, storage_key)
        self._old = collection
        self._keyed = schemes.named(collection.scheme).keyed

    def entries(self) -> Iterator[Entry]:
        for row in self._rows(tables.subjects):
            yield Entry(pseudonym=row["pseudonym"], encrypted=row["details"], lost=self._keyed)
        for row in self._rows(tables.leavers, tables.leavers.c.pseudonym.is_not(None)):
            yield Entry(pseudonym=row["pseudonym"], left=True)
        for row in self._rows(tables.groups):
            group = self._decrypt(Group, row["sealed"], self._old.id, within := row["pseudonym"])
            lost = self._keyed or group.method in AGGREGATES
            yield Entry(pseudonym=within, encrypted=row["sealed_preprocessing"], group=group, lost=lost)
            if group.method == EXACT and not lost:
                members = self._rows(tables.members, tables.members.c.pseudonym == within)
                yield from (Entry(pseudonym=each["member"], within=within) for each in members)

    def move(self, new: Collection, entries: Mapping[bytes, Entry]) -> None:
        """Moves the collection.

        `entries` has a new entry for each old pseudonym that is kept, and the rest are deleted.
        """
        old, collections = self._old, tables.collections
        self._execute(collections.update().where(collections.c.id == old.id).values(name=""))
        self._execute(collections.insert().values(id=new.id, name=new.name, sealed=self._encrypt(new, new.name)))

        def renamed(pseudonym: bytes) -> bytes:
            return entries[pseudonym].pseudonym if pseudonym in entries else pseudonym

        def copy(table: sa.TableClause, changes: Callable[[Row, bytes], Row] = lambda row, pseudonym: {}) -> None:
            kept = (row for row in self._rows(table) if row["pseudonym"] is None or row["pseudonym"] in entries)
            if rows := [
                row
                | {name: renamed(row[name]) for name in _PSEUDONYM_COLUMNS if name in row}
                | changes(row, renamed(row["pseudonym"]))
                | {"collection_id": new.id}
                for row in kept
            ]:
                self._execute(table.insert(), rows)

        def subject(row: Row, pseudonym: bytes) -> Row:
            entry = entries[row["pseudonym"]]
            return {"details": entry.encrypted or None, "likeness": entry.likeness or None}

        def group(row: Row, pseudonym: bytes) -> Row:
            settings = self._decrypt(Group, row["sealed"], old.id, row["pseudonym"])
            settings.pseudonym = pseudonym
            encrypted = self._encrypt(settings, new.id, pseudonym)
            return {"sealed": encrypted, "sealed_preprocessing": entries[row["pseudonym"]].encrypted}

        def group_row(row: Row, pseudonym: bytes) -> Row:
            ciphertext = self._decrypt(Ciphertext, row["sealed"], old.id, row["pseudonym"], row["position"])
            return {"sealed": self._encrypt(ciphertext, new.id, pseudonym, row["position"])}

        copy(tables.subjects, subject)
        copy(tables.enrolments)
        copy(tables.leavers, lambda row, pseudonym: {"tag": tag_of(pseudonym or row["tag"])})
        copy(tables.groups, group)
        copy(tables.group_blocks, group_row)
        copy(tables.members)
        if not self._keyed:
            self._move_blocks(new.id, renamed)
        self._execute(collections.delete().where(collections.c.id == old.id))

    def _move_blocks(self, new_id: bytes, renamed: Callable[[bytes], bytes]) -> None:
        """Moves the blocks. A block's ciphertexts are bound to its own id, so only its roster changes."""
        blocks, places = tables.blocks, tables.places
        for row in self._rows(blocks):
            roster = self._decrypt(Roster, row["sealed"], self._old.id, block_id := row["id"])
            roster.pseudonyms[:] = list(map(renamed, roster.pseudonyms))
            changes = {"version": os.urandom(limits.ID_BYTES), "sealed": self._encrypt(roster, new_id, block_id)}
            self._execute(blocks.update().where(blocks.c.id == block_id).values(collection_id=new_id, **changes))
            self._execute(places.delete().where(places.c.block_id == block_id))
            taken = [{"place": at, "pseudonym": each} for at, each in enumerate(roster.pseudonyms) if each]
            self._execute(places.insert().values(collection_id=new_id, block_id=block_id), taken)

    def _rows(self, table: sa.TableClause, *where: sa.ColumnElement[bool]) -> list[Row]:
        order = [table.c[name] for name in _PSEUDONYM_COLUMNS if name in table.c]
        query = sa.select(table).where(table.c.collection_id == self._old.id, *where).order_by(*order)
        return list(map(dict, self._execute(query).mappings()))
