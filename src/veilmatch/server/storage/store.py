"""Collections, subjects and templates in the server's database, and writes that count once."""

import hashlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import chain
from typing import Any, TypeVar, cast

import sqlalchemy as sa
from google.protobuf.message import Message

from veilmatch.server.storage.blocks import Blocks
from veilmatch.server.storage.erasures import Erasures
from veilmatch.server.storage.groups import StoredGroup
from veilmatch.server.storage.hashed import HashedTemplates
from veilmatch.server.storage.keyring import Keyring
from veilmatch.server.storage.people import People
from veilmatch.server.storage.reencrypting import check_current
from veilmatch.server.storage.renaming import Renaming
from veilmatch.server.storage.rows import Rows, rows_after, rows_of
from veilmatch.server.storage.tables import blocks, collections, groups, members, requests, shards, subjects
from veilmatch.service.database import Database
from veilmatch.shared import limits
from veilmatch.shared.access import Credential
from veilmatch.shared.errors import AlreadyExistsError, InvalidInputError, NotFoundError, Reason
from veilmatch.shared.groups.design import AGGREGATES, ENROLLED
from veilmatch.shared.keys import Key, frame
from veilmatch.shared.tags import tag_of
from veilmatch.v1.enrollment_pb2 import Collection, Subject
from veilmatch.v1.people_pb2 import Leaver
from veilmatch.v1.storage_pb2 import Change

M = TypeVar("M", bound=Message)
_RETRY_SECONDS = 24 * 3600
# Building a statement takes longer than running it, so those of a verification are built once.
_COLLECTION = sa.select(collections.c.sealed).where(collections.c.name == sa.bindparam("name"))
_SUBJECT = sa.select(subjects.c.key_id, subjects.c.template_count).where(
    subjects.c.collection_id == sa.bindparam("collection_id"), subjects.c.pseudonym == sa.bindparam("pseudonym")
)
_OVERDUE = (
    sa.select(subjects.c.collection_id, subjects.c.pseudonym, subjects.c.until)
    .where(subjects.c.until <= sa.bindparam("now"))
    .limit(100)
)


class Transaction(Rows):
    around: ExitStack
    """Within `Store.write_once`, a context that is entered here ends only once the change is committed, or has failed.
    """

    @cached_property
    def keyring(self) -> Keyring:
        return Keyring(self._connection, self._key)

    @cached_property
    def erasures(self) -> Erasures:
        return Erasures(self._connection, self._key)

    def blocks(self, collection_id: bytes) -> Blocks:
        return Blocks(self._connection, self._key, collection_id)

    def hashed(self, collection_id: bytes) -> HashedTemplates:
        return HashedTemplates(self._connection, self._key, collection_id)

    def people(self, collection_id: bytes) -> People:
        return People(self._connection, self._key, collection_id)

    def renaming(self, collection: Collection) -> Renaming:
        return Renaming(self._connection, self._key, collection)

    def gallery_states(self) -> dict[tuple[bytes, str], set[object]]:
        """Returns, by each collection's id and name, a value that changes whenever a packed block or a shard does."""
        states: dict[bytes, set[object]] = defaultdict(set)
        packed = sa.select(blocks.c.collection_id, blocks.c.id, blocks.c.version).where(blocks.c.packed)
        for row in chain(self._execute(packed).all(), self._execute(sa.select(shards)).all()):
            states[row.collection_id].add(tuple(row))
        named = self._execute(sa.select(collections.c.id, collections.c.name))
        return {(row.id, row.name): states[row.id] for row in named}

    def collections_to_pack(self, singles: int | None, *, leavers: bool) -> list[str]:
        """Returns the collections that have at least `singles` single templates.

        With `leavers`, it also returns those that may still hold a leaver.
        """
        due = (
            [
                sa.select(blocks.c.collection_id)
                .where(~blocks.c.packed)
                .group_by(blocks.c.collection_id)
                .having(sa.func.count() >= singles)
            ]
            if singles
            else []
        )
        if leavers:
            due.append(sa.select(blocks.c.collection_id).where(blocks.c.live < blocks.c.filled))
            due.append(sa.select(groups.c.collection_id).where(groups.c.next_place > groups.c.size))
        query = sa.select(collections.c.name).where(sa.or_(*map(collections.c.id.in_, due)))
        return list(self._execute(query).scalars())

    def has_blocks_under(self, key_id: bytes) -> bool:
        return self._execute(sa.select(blocks.c.id).where(blocks.c.encryption_key_id == key_id)).first() is not None

    def all_groups(self, *where: sa.ColumnElement[bool]) -> list[StoredGroup]:
        query = sa.select(groups.c.collection_id, groups.c.pseudonym).where(*where)
        return [self.group(*row) for row in self._execute(query).all()]

    def groups_of(self, collection_id: bytes) -> list[StoredGroup]:
        return self.all_groups(groups.c.collection_id == collection_id)

    def groups_under(self, key_id: bytes) -> list[StoredGroup]:
        return self.all_groups(groups.c.encryption_key_id == key_id)

    def groups_to_repack(self, collection_id: bytes, newest_key_id: bytes) -> list[bytes]:
        """Returns the groups whose ciphertexts are under an earlier key, have empty places, or keep a member apart."""
        own = (members.c.collection_id == groups.c.collection_id) & (members.c.pseudonym == groups.c.pseudonym)
        due = (groups.c.encryption_key_id != newest_key_id) | (groups.c.next_place > groups.c.size)
        due |= sa.exists().where(own, members.c.apart_in.is_not(None))
        stores = (groups.c.collection_id == collection_id) & (groups.c.encryption_key_id != b"") & (groups.c.size > 0)
        return list(self._execute(sa.select(groups.c.pseudonym).where(stores, due)).scalars())

    def group(self, collection_id: bytes, pseudonym: bytes) -> StoredGroup:
        return StoredGroup(self._connection, self._key, collection_id, pseudonym)

    def erase_group(self, stored: StoredGroup) -> None:
        """Deletes a group, and records that.

        It may hold someone to be forgotten, so a restore must not bring it back.
        """
        self.erasures.record(stored.erasable())
        stored.delete()

    def groups_among(self, collection_id: bytes, pseudonyms: Sequence[bytes]) -> list[bytes]:
        among = (groups.c.collection_id == collection_id) & groups.c.pseudonym.in_(pseudonyms)
        return list(self._execute(sa.select(groups.c.pseudonym).where(among)).scalars())

    def group_pseudonyms(self, collection_id: bytes, after: bytes, count: int) -> list[bytes]:
        query = sa.select(groups.c.pseudonym).where(rows_after(groups, collection_id, after))
        return list(self._execute(query.order_by(groups.c.pseudonym).limit(count)).scalars())

    def add_collection(self, collection: Collection) -> None:
        same = (collections.c.name == collection.name) | (collections.c.id == collection.id)
        if self._execute(sa.select(collections.c.id).where(same)).first():
            raise AlreadyExistsError(f"collection '{collection.name}' exists; choose another name or delete it")
        encrypted = self._encrypt(collection, collection.name)
        self._execute(collections.insert().values(id=collection.id, name=collection.name, sealed=encrypted))

    def update_collection(self, collection: Collection) -> None:
        encrypted = self._encrypt(collection, collection.name)
        self._execute(collections.update().where(collections.c.id == collection.id).values(sealed=encrypted))

    def names_by_id(self) -> dict[bytes, str]:
        return {row.id: row.name for row in self._execute(sa.select(collections.c.id, collections.c.name))}

    def collection(self, name: str) -> Collection:
        limits.check_collection_name(name)
        encrypted = self._execute(_COLLECTION, {"name": name}).scalar()
        if encrypted is None:
            raise NotFoundError(f"there is no collection '{name}'", Reason.UNKNOWN_COLLECTION)
        return self._decrypt(Collection, encrypted, name)

    def collection_names(self, after: str, count: int, among: Sequence[str] = ()) -> list[str]:
        name = collections.c.name
        query = sa.select(name).where(name > after, name.in_(among) if among else sa.true())
        return list(self._execute(query.order_by(name).limit(count)).scalars())

    def delete_collection(self, name: str) -> None:
        self._execute(collections.delete().where(collections.c.id == self.collection(name).id))

    def find_subject(self, collection_id: bytes, pseudonym: bytes) -> Subject | None:
        row = self._execute(_SUBJECT, {"collection_id": collection_id, "pseudonym": pseudonym}).first()
        return Subject(pseudonym=pseudonym, key_id=row.key_id, template_count=row.template_count) if row else None

    def subject(self, collection_id: bytes, pseudonym: bytes) -> Subject:
        subject = self.find_subject(collection_id, pseudonym)
        if subject is None:
            raise NotFoundError("the subject is not enrolled", Reason.UNKNOWN_SUBJECT)
        return subject

    def subjects(self, collection_id: bytes, after: bytes, count: int) -> list[Subject]:
        return self._subjects(rows_after(subjects, collection_id, after), count)

    def enrolled(self, collection_id: bytes, pseudonyms: Sequence[bytes]) -> list[bytes]:
        """Returns those of `pseudonyms` who are enrolled."""
        among = (subjects.c.collection_id == collection_id) & subjects.c.pseudonym.in_(pseudonyms)
        return [subject.pseudonym for subject in self._subjects(among, len(pseudonyms))]

    def add_subjects(self, collection_id: bytes, new: Sequence[Subject]) -> None:
        fields = ("pseudonym", "key_id", "template_count")
        rows = [
            {name: getattr(each, name) for name in fields}
            | {"until": each.record.until or None, "details": each.record.encrypted_details or None}
            | {"likeness": each.record.likeness or None}
            for each in new
        ]
        if rows:
            self._execute(subjects.insert().values(collection_id=collection_id), rows)
        for each in (each for each in new if each.record.member_tags):
            self.people(collection_id).link_members(each.pseudonym, each.record)

    def update_subject(self, collection_id: bytes, subject: Subject) -> None:
        changes = {"key_id": subject.key_id, "template_count": subject.template_count}
        self._execute(subjects.update().where(rows_of(subjects, collection_id, subject.pseudonym)).values(changes))
        self.people(collection_id).write(subject.pseudonym, subject.record)

    def delete_templates(self, collection_id: bytes, pseudonym: bytes) -> None:
        self.hashed(collection_id).delete(pseudonym)
        encrypted = self.blocks(collection_id)
        for block_id, roster, places in encrypted.holding(pseudonym):
            encrypted.vacate(block_id, roster, places)

    def revoke_subject(self, collection_id: bytes, pseudonym: bytes) -> None:
        """Deletes a subject's templates and record, and takes them out of the groups of enrolled people."""
        self.delete_templates(collection_id, pseudonym)
        self._execute(subjects.delete().where(rows_of(subjects, collection_id, pseudonym)))
        theirs = (members.c.collection_id == collection_id) & (members.c.member == pseudonym)
        for each in self._execute(sa.select(members.c.pseudonym).where(theirs)).scalars().all():
            if (group := self.group(collection_id, each)).read().method == ENROLLED:
                group.remove_member(pseudonym)

    def leave(
        self, collection_id: bytes, pseudonym: bytes, member_tags: Sequence[bytes], leaver: Leaver | None
    ) -> list[bytes]:
        """Removes a person so that they pass nowhere, as every way of leaving must.

        Returns the aggregates it stopped.
        """
        people, stopped = self.people(collection_id), []
        found, earlier = self.find_subject(collection_id, pseudonym), people.leavers([pseudonym]).get(tag_of(pseudonym))
        self.revoke_subject(collection_id, pseudonym)
        for group, member in (memberships := people.memberships(pseudonym, member_tags)):
            if (stored := self.group(collection_id, group)).read().method in AGGREGATES:
                self.erasures.record(stored.erasable())
                stored.stop()
                stopped.append(group)
            else:
                self.erasures.record(("member", collection_id, group, member))
                stored.remove_member(member)
        if not (found or memberships):
            if not (earlier and leaver and leaver.forgotten):
                raise NotFoundError("the subject is not enrolled", Reason.UNKNOWN_SUBJECT)
            leaver.at, leaver.credential = earlier.at, earlier.credential
        if leaver:
            leaver.collection_id, leaver.tag = collection_id, tag_of(pseudonym)
            leaver.forgotten |= bool(earlier and earlier.forgotten)
            people.note_leaver(leaver, None if leaver.forgotten else pseudonym)
        digest = self.erasures.digest(("subject", collection_id, pseudonym, b""))
        self.erasures.append(Change(digest=digest, leaver=leaver))
        return stopped

    def repeat_leavings(self, changes: Iterable[Change]) -> None:
        """Lists those who have left since a backup as leavers.

        The record has no pseudonyms, so they count as forgotten.
        """
        present = self.names_by_id()
        for leaver in (each.leaver for each in changes if each.leaver.collection_id in present):
            self.people(leaver.collection_id).note_leaver(leaver, None)

    def _subjects(self, where: sa.ColumnElement[bool], count: int) -> list[Subject]:
        query = sa.select(subjects.c.pseudonym, subjects.c.key_id, subjects.c.template_count).where(where)
        rows = self._execute(query.order_by(subjects.c.pseudonym).limit(count))
        return [Subject(**row) for row in rows.mappings()]


class Store:
    def __init__(self, database: Database, storage_key: Key) -> None:
        self.database = database
        self._key = storage_key

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        with self.database.read() as connection:
            yield Transaction(connection, self._key)

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        with self.database.write() as connection:
            check_current(connection, self._key)
            yield Transaction(connection, self._key)

    def end_overdue(self) -> None:
        """Forgets whoever has reached their end date. Every query waits for this, so none can find them."""
        while self.database.lookup(_OVERDUE, now=int(time.time())):
            with self.database.write() as connection:
                transaction = Transaction(connection, self._key)
                for collection_id, pseudonym, until in connection.execute(_OVERDUE, {"now": int(time.time())}).all():
                    transaction.leave(collection_id, pseudonym, (), Leaver(at=until, forgotten=True))

    def write_once(
        self,
        caller: Credential,
        request: Message,
        answer: type[M],
        change: Callable[[Transaction], M | None],
        rest: Iterable[Message] = (),
    ) -> M:
        """Makes a change and records its answer in one transaction, or repeats the answer of an earlier try.

        `request` has a `request_id`, and `rest` is whatever else its stream brought. If `change` returns nothing, the
        answer is an empty message.
        """
        request_id, now = limits.check_id("request_id", cast(Any, request).request_id), int(time.time())
        bodies = (each.SerializeToString() for each in (request, *rest))
        digest = hashlib.sha256(frame(request.DESCRIPTOR.full_name, *bodies)).digest()
        with ExitStack() as around, self.database.write() as connection:
            check_current(connection, self._key)
            connection.execute(requests.delete().where(requests.c.expires_at < now))
            same = (requests.c.credential == caller.name) & (requests.c.request_id == request_id)
            if earlier := connection.execute(sa.select(requests).where(same)).first():
                if earlier.digest != digest:
                    raise InvalidInputError("this request_id was used for another request; draw a new one")
                return answer.FromString(earlier.response)
            (transaction := Transaction(connection, self._key)).around = around
            response = change(transaction) or answer()
            row = {"digest": digest, "response": response.SerializeToString(), "expires_at": now + _RETRY_SECONDS}
            connection.execute(requests.insert().values(credential=caller.name, request_id=request_id, **row))
        return response
