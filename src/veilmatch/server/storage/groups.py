"""One stored group: its settings, the rows of its representation, and its members.

A member at place p lies in lane p mod l, with l lanes in a row. Their ciphertext is the row at position p // l, unless
they were added since the group was last packed. Then it is kept apart, at the negative position in `apart_in`. A group
of enrolled people has no ciphertext, and its members are the pseudonyms of subjects.
"""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from veilmatch.server.storage.erasures import Erasable
from veilmatch.server.storage.rows import Rows, rows_of
from veilmatch.server.storage.tables import group_blocks, groups, members, subjects
from veilmatch.service.tables import credentials
from veilmatch.shared import limits
from veilmatch.shared.errors import AlreadyExistsError, NotFoundError, Reason
from veilmatch.shared.keys import Key
from veilmatch.v1.enrollment_pb2 import Aggregate, Group
from veilmatch.v1.storage_pb2 import Ciphertext


class StoredGroup(Rows):
    def __init__(self, connection: sa.Connection, storage_key: Key, collection_id: bytes, pseudonym: bytes) -> None:
        super().__init__(connection, storage_key)
        self.pseudonym = pseudonym
        self._row = (collection_id, pseudonym)
        self._columns = {"collection_id": collection_id, "pseudonym": pseudonym}

    def exists(self) -> bool:
        return self._execute(sa.select(groups.c.size).where(self._own(groups))).first() is not None

    def create(self, group: Group) -> None:
        if self.exists():
            raise AlreadyExistsError("the group exists; choose another name, or replace it")
        # The preprocessing, which the client has encrypted, is large and no query needs it.
        settings = Group.FromString(group.SerializeToString())
        settings.ClearField("encrypted_preprocessing")
        self._execute(
            groups.insert().values(
                **self._columns,
                encryption_key_id=group.encryption_key_id,
                version=os.urandom(limits.ID_BYTES),
                size=group.size,
                next_place=group.size,
                sealed=self._encrypt(settings, *self._row),
                sealed_preprocessing=group.encrypted_preprocessing,
            )
        )

    def read(self) -> Group:
        """Returns the group with its present size, and without its preprocessing."""
        encrypted, size = self._fields(groups.c.sealed, groups.c.size)
        group = self._decrypt(Group, encrypted, *self._row)
        group.size = size
        return group

    def encrypted_preprocessing(self) -> bytes:
        return bytes(self._fields(groups.c.sealed_preprocessing)[0])

    def next_place(self) -> int:
        return int(self._fields(groups.c.next_place)[0])

    def version(self) -> bytes:
        """Returns a random value that changes whenever the members get new places."""
        return bytes(self._fields(groups.c.version)[0])

    def resize(self, by: int) -> int:
        """Changes the size, and returns it. Newcomers take the next places, and the places of leavers stay empty."""
        changes = {"size": groups.c.size + by, "next_place": groups.c.next_place + max(by, 0)}
        self._execute(groups.update().where(self._own(groups)).values(changes))
        return int(self._fields(groups.c.size)[0])

    def repacked(self, group: Group, rows: Sequence[Ciphertext], listed: Sequence[bytes] | None) -> None:
        """Stores new settings and rows. For an exact group, `listed` has the member at each place of the rows, if any.

        Members who are not listed have come since the repacking began, and stay apart.
        """
        late: dict[bytes, Ciphertext] = {}
        linked = sa.select(members.c.member, members.c.subject).where(self._own(members))
        ending = {row.member: row.subject for row in self._execute(linked)}
        if listed is not None:
            apart = sa.select(members.c.member, members.c.apart_in).where(self._own(members), members.c.apart_in < 0)
            known = set(listed)
            late = {member: self.row(at) for member, at in self._execute(apart).all() if member not in known}
            self._execute(members.delete().where(self._own(members)))
            self.add_members({member: place for place, member in enumerate(listed) if member}, ending=ending)
        self._execute(group_blocks.delete().where(self._own(group_blocks)))
        for position, row in enumerate(rows):
            self.put_row(position, row)
        changes = {
            "encryption_key_id": group.encryption_key_id,
            "version": os.urandom(limits.ID_BYTES),
            "size": group.size - len(late),
            "next_place": group.size if listed is None else len(listed),
            "sealed": self._encrypt(group, *self._row),
        }
        self._execute(groups.update().where(self._own(groups)).values(changes))
        for member, ciphertext in late.items():
            self.add_apart(member, ciphertext, ending[member])

    def add_apart(self, member: bytes, ciphertext: Ciphertext, ending_subject: bytes | None) -> int:
        """Adds a member whose template fills every lane of a ciphertext of its own. Returns the new size."""
        place = self.next_place()
        self.put_row(-1 - place, ciphertext)
        self.add_members({member: place}, apart_in=-1 - place, ending={member: ending_subject})
        return self.resize(1)

    def delete(self) -> None:
        self._fields(groups.c.size)
        self._execute(groups.delete().where(self._own(groups)))

    def aggregate(self) -> Aggregate:
        return self._decrypt(Aggregate, self._encrypted_rows()[0], *self._row, 0)

    def rows(self, *where: sa.ColumnElement[bool]) -> dict[int, Ciphertext]:
        """Returns the ciphertexts by their position, in order."""
        found = self._encrypted_rows(*where).items()
        return {position: self._decrypt(Ciphertext, encrypted, *self._row, position) for position, encrypted in found}

    def row(self, position: int) -> Ciphertext:
        return self.rows(group_blocks.c.position == position)[position]

    def put_row(self, position: int, row: Ciphertext | Aggregate) -> None:
        encrypted = self._encrypt(row, *self._row, position)
        self._execute(group_blocks.insert().values(**self._columns, position=position, sealed=encrypted))

    def places(self, lanes: int) -> dict[int, list[int]]:
        """Returns the members' places in order, by the position of the ciphertext that holds them."""
        found = defaultdict(list)
        query = sa.select(members.c.place, members.c.apart_in).where(self._own(members)).order_by(members.c.place)
        for place, apart_in in self._execute(query):
            found[apart_in or place // lanes].append(place)
        return dict(found)

    def members_by_place(self) -> dict[int, bytes]:
        query = sa.select(members.c.place, members.c.member).where(self._own(members)).order_by(members.c.place)
        return {row.place: row.member for row in self._execute(query)}

    def templates_of_members(self) -> int:
        """Counts the templates of the members of a group of enrolled people."""
        theirs = (subjects.c.collection_id == members.c.collection_id) & (subjects.c.pseudonym == members.c.member)
        query = sa.select(sa.func.sum(subjects.c.template_count)).where(self._own(members), theirs)
        return int(self._execute(query).scalar() or 0)

    def among_members(self, asked: Sequence[bytes]) -> list[bytes]:
        query = sa.select(members.c.member).where(self._own(members), members.c.member.in_(asked))
        return list(self._execute(query).scalars())

    def place_of(self, member: bytes) -> int | None:
        return self._execute(sa.select(members.c.place).where(self._own(members), members.c.member == member)).scalar()

    def members(self, after: bytes, count: int) -> list[bytes]:
        query = sa.select(members.c.member).where(self._own(members), members.c.member > after)
        return list(self._execute(query.order_by(members.c.member).limit(count)).scalars())

    def add_members(
        self, places: Mapping[bytes, int], apart_in: int | None = None, ending: Mapping[bytes, bytes | None] = {}
    ) -> None:
        """Adds members at these places. `ending` maps a member who has an end date as a subject to that subject."""
        if rows := [{"member": each, "place": at, "subject": ending.get(each) or None} for each, at in places.items()]:
            self._execute(members.insert().values(**self._columns, apart_in=apart_in), rows)

    def stop(self) -> None:
        """Empties an aggregate, which cannot lose just one member. Its name and its settings stay."""
        group = self.read()
        group.size, group.stopped = 0, True
        group.ClearField("set_aside")
        self.repacked(group, [], [])

    def is_named_by_a_credential(self) -> bool:
        query = sa.select(credentials.c.name).where(credentials.c.groups.contains(self.pseudonym.hex()))
        return self._execute(query.where(~credentials.c.revoked)).first() is not None

    def remove_member(self, member: bytes) -> int:
        """Removes a member, and returns the number that are left.

        A ciphertext that holds only this member is deleted at once, and so are all those of a group that is now empty.
        """
        if not self._execute(members.delete().where(self._own(members), members.c.member == member)).rowcount:
            raise NotFoundError("the group has no such member", Reason.UNKNOWN_MEMBER)
        in_use = sa.select(members.c.apart_in).where(self._own(members), members.c.apart_in < 0)
        unused = (group_blocks.c.position < 0) & group_blocks.c.position.not_in(in_use)
        size = self.resize(-1)
        self._execute(group_blocks.delete().where(self._own(group_blocks), unused if size else sa.true()))
        return size

    def erasable(self) -> Erasable:
        return "group", *self._row, self.read().key_id

    def write_settings(self, group: Group) -> None:
        self._execute(groups.update().where(self._own(groups)).values(sealed=self._encrypt(group, *self._row)))

    def _own(self, table: sa.TableClause) -> sa.ColumnElement[bool]:
        return rows_of(table, *self._row)

    def _fields(self, *columns: sa.ColumnElement[Any]) -> tuple[Any, ...]:
        row = self._execute(sa.select(*columns).where(self._own(groups))).first()
        if row is None:
            raise NotFoundError("there is no such group", Reason.UNKNOWN_GROUP)
        return tuple(row)

    def _encrypted_rows(self, *where: sa.ColumnElement[bool]) -> dict[int, bytes]:
        query = sa.select(group_blocks.c.position, group_blocks.c.sealed).where(self._own(group_blocks), *where)
        return {row.position: row.sealed for row in self._execute(query.order_by(group_blocks.c.position))}
