"""One collection's records of people: end dates, encrypted details, who enrolled whom, and who has left."""

import time
from collections.abc import Iterator, Sequence

import sqlalchemy as sa

from veilmatch.server.storage.rows import Rows, rows_of
from veilmatch.server.storage.tables import enrolments, groups, leavers, members, subjects
from veilmatch.shared import limits
from veilmatch.shared.keys import Key
from veilmatch.shared.tags import tag_of
from veilmatch.v1.enrollment_pb2 import Record
from veilmatch.v1.people_pb2 import Enrolment, Leaver, Person

_ROWS_AT_ONCE = 4_096
_ENROLMENT = sa.select(*(column for column in enrolments.c if column.name != "collection_id")).order_by(enrolments.c.at)


class People(Rows):
    def __init__(self, connection: sa.Connection, storage_key: Key, collection_id: bytes) -> None:
        super().__init__(connection, storage_key)
        self.collection_id = collection_id

    def write(self, pseudonym: bytes, record: Record) -> None:
        """Changes those fields of a subject's record that are set."""
        changes: dict[str, object] = {"until": record.until or None} if record.HasField("until") else {}
        if record.HasField("encrypted_details"):
            changes["details"] = record.encrypted_details or None
        if changes:
            self._execute(subjects.update().where(rows_of(subjects, self.collection_id, pseudonym)).values(changes))
        self.link_members(pseudonym, record)

    def link_members(self, pseudonym: bytes, record: Record) -> None:
        """Notes which members are this subject, so that they leave together at the subject's end."""
        for tag in record.member_tags if record.until else ():
            linked = members.update().where(self._own(members), _has_tag(members.c.member, tag))
            self._execute(linked.values(subject=pseudonym))

    def memberships(self, pseudonym: bytes, member_tags: Sequence[bytes]) -> set[tuple[bytes, bytes]]:
        """Returns each group that has this person, with their pseudonym in it."""
        theirs = [members.c.member == pseudonym, members.c.subject == pseudonym]
        theirs += [_has_tag(members.c.member, tag) for tag in member_tags]
        query = sa.select(members.c.pseudonym, members.c.member).where(self._own(members))
        return {(group, member) for each in theirs for group, member in self._execute(query.where(each))}

    def set_likeness(self, pseudonym: bytes, likeness: bytes) -> None:
        self._execute(
            subjects.update().where(rows_of(subjects, self.collection_id, pseudonym)).values(likeness=likeness)
        )

    def alike(self, likenesses: Sequence[bytes]) -> list[bytes]:
        query = sa.select(subjects.c.pseudonym).where(self._own(subjects), subjects.c.likeness.in_(likenesses))
        return list(self._execute(query).scalars())

    def note_enrolments(self, made: Sequence[Enrolment]) -> None:
        """Records these enrolments with the present time, and takes their subjects off the list of leavers."""
        at = max(time.time_ns() // 1_000, self.last_enrolment() + 1)
        fields = ("pseudonym", "credential", "templates", "kind", "forced")
        rows = [{name: getattr(each, name) for name in fields} for each in made]
        self._execute(enrolments.insert().values(collection_id=self.collection_id, at=at), rows)
        back = leavers.c.tag.in_([tag_of(each.pseudonym) for each in made])
        self._execute(leavers.delete().where(self._own(leavers), back))

    def last_enrolment(self, pseudonym: bytes = b"") -> int:
        """Returns the time of this subject's last enrolment or, without a pseudonym, of anyone's.

        It changes whenever they get new templates.
        """
        whose = rows_of(enrolments, self.collection_id, pseudonym) if pseudonym else self._own(enrolments)
        return int(self._execute(sa.select(sa.func.max(enrolments.c.at)).where(whose)).scalar() or 0)

    def enrolments_by(self, credential: str, since: int) -> Iterator[list[Enrolment]]:
        query = _ENROLMENT.where(self._own(enrolments), enrolments.c.credential == credential, enrolments.c.at >= since)
        for rows in self._execute(query).mappings().partitions(_ROWS_AT_ONCE):
            yield [Enrolment(**row) for row in rows]

    def note_leaver(self, leaver: Leaver, pseudonym: bytes | None) -> None:
        self._execute(leavers.delete().where(self._own(leavers), leavers.c.tag == leaver.tag))
        row = {"tag": leaver.tag, "pseudonym": pseudonym, "at": leaver.at, "credential": leaver.credential}
        self._execute(leavers.insert().values(collection_id=self.collection_id, **row))

    def leavers(self, pseudonyms: Sequence[bytes]) -> dict[bytes, Leaver]:
        """Returns those of these people who have left, by their tags."""
        query = sa.select(leavers).where(self._own(leavers), leavers.c.tag.in_(list(map(tag_of, pseudonyms))))
        return {
            row.tag: Leaver(tag=row.tag, at=row.at, credential=row.credential, forgotten=row.pseudonym is None)
            for row in self._execute(query)
        }

    def tags_of_leavers(self) -> Iterator[Sequence[bytes]]:
        return self._execute(sa.select(leavers.c.tag).where(self._own(leavers))).scalars().partitions(_ROWS_AT_ONCE)

    def with_an_end(self) -> Iterator[Sequence[bytes]]:
        query = sa.select(subjects.c.pseudonym).where(self._own(subjects), subjects.c.until.is_not(None))
        return self._execute(query).scalars().partitions(_ROWS_AT_ONCE)

    def names(self, *, with_details: bool, without_likeness: bool) -> Iterator[Sequence[Sequence[bytes]]]:
        """Yields some pseudonyms at a time, each with its encrypted details."""
        details = sa.func.coalesce(subjects.c.details, b"") if with_details else sa.literal(b"")
        query = sa.select(subjects.c.pseudonym, details).where(self._own(subjects))
        query = query.where(subjects.c.likeness.is_(None)) if without_likeness else query
        return self._execute(query).partitions(_ROWS_AT_ONCE)

    def records(self, pseudonyms: Sequence[bytes]) -> list[Person]:
        left = self.leavers(pseudonyms)
        found = {each: Person(pseudonym=each, left=left[tag_of(each)]) for each in pseudonyms if tag_of(each) in left}
        for row in self._execute(sa.select(subjects).where(self._own(subjects), subjects.c.pseudonym.in_(pseudonyms))):
            found[row.pseudonym] = Person(
                pseudonym=row.pseudonym,
                template_count=row.template_count,
                until=row.until,
                encrypted_details=row.details,
            )
        for row in self._execute(_ENROLMENT.where(self._own(enrolments), enrolments.c.pseudonym.in_(list(found)))):
            found[row.pseudonym].enrolments.add(**row._mapping)
        joined = sa.select(members.c.member, members.c.pseudonym).where(self._own(members))
        for member, group in self._execute(joined.where(members.c.member.in_(list(found)))):
            found[member].groups.append(group)
        return [found[each] for each in pseudonyms if each in found]

    def pseudonym_of(self, tag: bytes) -> bytes | None:
        for table, column, has_it in (
            (subjects, subjects.c.pseudonym, _has_tag(subjects.c.pseudonym, tag)),
            (groups, groups.c.pseudonym, _has_tag(groups.c.pseudonym, tag)),
            (leavers, leavers.c.pseudonym, leavers.c.tag == tag),
            (members, members.c.member, _has_tag(members.c.member, tag)),
        ):
            if found := self._execute(sa.select(column).where(self._own(table), has_it).limit(1)).scalar():
                return bytes(found)
        return None

    def _own(self, table: sa.TableClause) -> sa.ColumnElement[bool]:
        return table.c.collection_id == self.collection_id


def _has_tag(column: sa.ColumnElement[bytes], tag: bytes) -> sa.ColumnElement[bool]:
    return column.between(limits.check_id("a tag", tag), tag + b"\xff" * limits.PSEUDONYM_BYTES[-1])
