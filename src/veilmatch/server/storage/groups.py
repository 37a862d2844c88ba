"""One group's rows: its settings, the blocks of its representation and its members.

A member at place p lies in lane p mod l, with l lanes in a row. Their ciphertext is the row at position p // l, unless
they were added since the group was last packed. Then it is kept apart, at the negative position in `apart_in`.
"""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from veilmatch.server.storage.erasures import Erasable
from veilmatch.server.storage.rows import Rows, rows_of
from veilmatch.server.storage.tables import group_blocks, groups, members
from veilmatch.shared import limits
from veilmatch.shared.errors import AlreadyExistsError, NotFoundError, Reason
from veilmatch.shared.keys import Key
from veilmatch.v1.common_pb2 import Ciphertext
from veilmatch.v1.enrollment_pb2 import Aggregate, Group


class StoredGroup(Rows):
    def __init__(self, connection: sa.Connection, sealing_key: Key, collection_id: bytes, pseudonym: bytes) -> None:
        super().__init__(connection, sealing_key)
        self._row = (collection_id, pseudonym)
        self._columns = {"collection_id": collection_id, "pseudonym": pseudonym}

    def exists(self) -> bool:
        return self._execute(sa.select(groups.c.size).where(self._own(groups))).first() is not None

    def create(self, group: Group) -> None:
        if self.exists():
            raise AlreadyExistsError("the group exists; choose another name, or replace it")
        # The preprocessing, which the client has sealed, is large and no query needs it.
        settings = Group.FromString(group.SerializeToString())
        settings.ClearField("sealed_preprocessing")
        self._execute(
            groups.insert().values(
                **self._columns,
                encryption_key_id=group.encryption_key_id,
                version=os.urandom(limits.ID_BYTES),
                size=group.size,
                next_place=group.size,
                sealed=self._seal(settings, *self._row),
                sealed_preprocessing=group.sealed_preprocessing,
            )
        )

    def read(self) -> Group:
        """Returns the group with its present size, and without its preprocessing."""
        sealed, size = self._fields(groups.c.sealed, groups.c.size)
        group = self._unseal(Group, sealed, *self._row)
        group.size = size
        return group

    def sealed_preprocessing(self) -> bytes:
        return bytes(self._fields(groups.c.sealed_preprocessing)[0])

    def next_place(self) -> int:
        return int(self._fields(groups.c.next_place)[0])

    def version(self) -> bytes:
        """A random value that changes whenever the group does."""
        return bytes(self._fields(groups.c.version)[0])

    def update(self, size: int, next_place: int, **others: bytes) -> None:
        changes = {"size": size, "next_place": next_place, "version": os.urandom(limits.ID_BYTES), **others}
        self._execute(groups.update().where(self._own(groups)).values(changes))

    def repacked(self, encryption_key_id: bytes, blocks: Sequence[Ciphertext]) -> None:
        """Take new blocks, in which the members have moved up to close the gaps."""
        places = {member: place for place, member in enumerate(self.members_in_order())}
        for table in (members, group_blocks):
            self._execute(table.delete().where(self._own(table)))
        self.add_members(places)
        for position, block in enumerate(blocks):
            self.put_block(position, block)
        group = self.read()
        group.encryption_key_id = encryption_key_id
        self.update(group.size, group.size, encryption_key_id=encryption_key_id, sealed=self._seal(group, *self._row))

    def delete(self) -> None:
        self._fields(groups.c.size)
        self._execute(groups.delete().where(self._own(groups)))

    def aggregate(self) -> Aggregate:
        return self._unseal(Aggregate, self._sealed_blocks()[0], *self._row, 0)

    def blocks(self, *where: sa.ColumnElement[bool]) -> dict[int, Ciphertext]:
        """Returns the ciphertexts by their position, in order."""
        found = self._sealed_blocks(*where).items()
        return {position: self._unseal(Ciphertext, sealed, *self._row, position) for position, sealed in found}

    def block(self, position: int) -> Ciphertext:
        return self.blocks(group_blocks.c.position == position)[position]

    def put_block(self, position: int, block: Ciphertext | Aggregate) -> None:
        self.delete_block(position)
        sealed = self._seal(block, *self._row, position)
        self._execute(group_blocks.insert().values(**self._columns, position=position, sealed=sealed))

    def delete_block(self, position: int) -> None:
        self._execute(group_blocks.delete().where(self._own(group_blocks), group_blocks.c.position == position))

    def places(self, lanes: int) -> dict[int, list[int]]:
        """Returns the members' places in order, by the position of the ciphertext that holds them."""
        found = defaultdict(list)
        query = sa.select(members.c.place, members.c.apart_in).where(self._own(members)).order_by(members.c.place)
        for place, apart_in in self._execute(query):
            found[apart_in or place // lanes].append(place)
        return dict(found)

    def members_in_order(self) -> list[bytes]:
        query = sa.select(members.c.member).where(self._own(members)).order_by(members.c.place)
        return list(self._execute(query).scalars())

    def place_of(self, member: bytes) -> int | None:
        return self._execute(sa.select(members.c.place).where(self._own(members), members.c.member == member)).scalar()

    def members(self, after: bytes, count: int) -> list[bytes]:
        query = sa.select(members.c.member).where(self._own(members), members.c.member > after)
        return list(self._execute(query.order_by(members.c.member).limit(count)).scalars())

    def add_members(self, places: Mapping[bytes, int], apart_in: int | None = None) -> None:
        for member, place in places.items():
            self._execute(members.insert().values(**self._columns, member=member, place=place, apart_in=apart_in))

    def remove_member(self, member: bytes, lanes: int) -> int:
        """Returns the number of members left. A ciphertext is deleted with the last of its members."""
        if (place := self.place_of(member)) is None:
            raise NotFoundError("the group has no such member", Reason.UNKNOWN_MEMBER)
        held = self.places(lanes)
        self._execute(members.delete().where(self._own(members), members.c.member == member))
        for position in [position for position, places in held.items() if places == [place]]:
            self.delete_block(position)
        self.update(size := sum(map(len, held.values())) - 1, self.next_place())
        return size

    def erasable(self) -> Erasable:
        return "group", *self._row, self.read().key_id

    def write_settings(self, group: Group) -> None:
        self._execute(groups.update().where(self._own(groups)).values(sealed=self._seal(group, *self._row)))

    def _own(self, table: sa.TableClause) -> sa.ColumnElement[bool]:
        return rows_of(table, *self._row)

    def _fields(self, *columns: sa.ColumnElement[Any]) -> tuple[Any, ...]:
        row = self._execute(sa.select(*columns).where(self._own(groups))).first()
        if row is None:
            raise NotFoundError("there is no such group", Reason.UNKNOWN_GROUP)
        return tuple(row)

    def _sealed_blocks(self, *where: sa.ColumnElement[bool]) -> dict[int, bytes]:
        query = sa.select(group_blocks.c.position, group_blocks.c.sealed).where(self._own(group_blocks), *where)
        return {row.position: row.sealed for row in self._execute(query.order_by(group_blocks.c.position))}
