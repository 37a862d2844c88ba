"""A record of what a restore must not undo: who was revoked, removed or replaced, and which thresholds were set.

It holds keyed digests and no pseudonyms. A restore repeats the entries that the backup lacks, which are exactly those
made since. So someone who was revoked and then enrolled again is kept by a later backup.

The key holder keeps a copy, for when this database is lost. So each entry is encrypted and bound to its id, and ids
rise with the time. Release 0.2 wrote bare digests under random ids, which sort before all others.
"""

import hmac
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import sqlalchemy as sa
from cryptography.exceptions import InvalidTag

from veilmatch.server.storage.rows import Rows
from veilmatch.server.storage.tables import erasures, members, subjects
from veilmatch.service.tables import credentials
from veilmatch.shared.keys import Key, frame
from veilmatch.v1.enrollment_pb2 import Collection, Group
from veilmatch.v1.storage_pb2 import Change

Erasable = tuple[str, bytes, bytes, bytes]
"""Names something that can be erased, in four parts.

The first is 'subject', 'member', 'group', 'collection' or 'credential', and the second is the collection's id. The
third is a subject's or group's pseudonym, a collection's name, or a token's digest. The last is a member's own
pseudonym, or a group's key id.
"""
_ENCRYPTED_PREFIX = b"\xff" * 8
"""An encrypted entry's id is this prefix, and then its time in nanoseconds."""
_FILLED_BYTES = 297
"""The size of an entry before the filler's own tag and length, which always take 3 bytes."""


def named(collection: str) -> Erasable:
    """Stands for every collection of this name, so that making a new one erases the earlier ones on a restore."""
    return "collection", b"", collection.encode(), b""


def thresholds_of(collection_id: bytes) -> Erasable:
    return "collection", collection_id, b"", b""


def token(digest: bytes) -> Erasable:
    return "credential", b"", digest, b""


def record_revocation(storage_key: Key, connection: sa.Connection, token_digest: bytes) -> None:
    Erasures(connection, storage_key).record(token(token_digest))


class Erasures(Rows):
    def record(self, *erased: Erasable) -> None:
        self.append(*(Change(digest=self.digest(each)) for each in erased))

    def append(self, *changes: Change) -> None:
        last = self.last_id()
        first = max(time.time_ns(), int.from_bytes(last[8:]) + 1 if last.startswith(_ENCRYPTED_PREFIX) else 0)
        numbered = ((_ENCRYPTED_PREFIX + at.to_bytes(8), change) for at, change in enumerate(changes, first))
        self.add({id_: self._entry_key.encrypt(_filled(change), id_) for id_, change in numbered})

    def last_id(self) -> bytes:
        return self._execute(sa.select(erasures.c.id).order_by(erasures.c.id.desc()).limit(1)).scalar() or b""

    def add(self, entries: Mapping[bytes, bytes]) -> None:
        if entries:
            self._execute(erasures.insert(), [{"id": id_, "digest": entry} for id_, entry in entries.items()])

    def all(self) -> dict[bytes, bytes]:
        return {row.id: row.digest for row in self._execute(sa.select(erasures))}

    def has(self, id_: bytes) -> bool:
        return self._execute(sa.select(erasures.c.id).where(erasures.c.id == id_)).first() is not None

    def after(self, id_: bytes, count: int) -> dict[bytes, bytes]:
        query = sa.select(erasures).where(erasures.c.id > id_).order_by(erasures.c.id).limit(count)
        return {row.id: row.digest for row in self._execute(query)}

    def read(self, id_: bytes, entry: bytes) -> Change | None:
        """Returns the entry's change, or None if the entry is not under this storage key."""
        if id_ < _ENCRYPTED_PREFIX:
            return Change(digest=entry)
        try:
            return Change.FromString(self._entry_key.decrypt(entry, id_))
        except InvalidTag:
            return None

    def revoked_earlier(self, collection_id: bytes, pseudonyms: Sequence[bytes]) -> list[bytes]:
        """Returns those of these subjects whom release 0.2 revoked, which left them in their groups."""
        whose = {self.digest(("subject", collection_id, each, b"")): each for each in pseudonyms}
        query = sa.select(erasures.c.digest).where(erasures.c.id < _ENCRYPTED_PREFIX, erasures.c.digest.in_(whose))
        return sorted({whose[each] for each in self._execute(query).scalars()})

    def under(self, storage_key: Key) -> "Erasures":
        """Returns the record under another storage key.

        Entries keep the key of their time, as the key holder has copies.
        """
        return Erasures(self._connection, storage_key)

    def digest(self, what: Erasable) -> bytes:
        return hmac.digest(self._digest_key.secret, frame(*what), "sha256")

    def thresholds_of_collection(self, collection: Collection) -> Change:
        digest = self.digest(thresholds_of(collection.id))
        thresholds = [collection.threshold, collection.size_at_fmr, *collection.search_thresholds]
        return Change(digest=digest, thresholds=thresholds, revision=collection.revision)

    def thresholds_of_group(self, collection_id: bytes, group: Group) -> Change:
        digest = self.digest(("group", collection_id, group.pseudonym, group.key_id))
        return Change(digest=digest, thresholds=group.thresholds, revision=group.revision)

    def people(self) -> Iterator[Erasable]:
        """Yields every subject and every member."""
        for row in self._execute(sa.select(subjects.c.collection_id, subjects.c.pseudonym)).all():
            yield "subject", row.collection_id, row.pseudonym, b""
        for each in self._execute(sa.select(members.c.collection_id, members.c.pseudonym, members.c.member)).all():
            yield "member", each.collection_id, each.pseudonym, each.member

    def live_tokens(self) -> dict[bytes, str]:
        """Returns the name of each credential that is not revoked, by its token's digest."""
        return {
            row.token_digest: row.name for row in self._execute(sa.select(credentials).where(~credentials.c.revoked))
        }

    def revoke(self, token_digest: bytes) -> None:
        self._execute(credentials.update().where(credentials.c.token_digest == token_digest).values(revoked=True))

    @cached_property
    def _digest_key(self) -> Key:
        return self._key.derive("erasures")

    @cached_property
    def _entry_key(self) -> Key:
        return self._digest_key.derive("entries")


def _filled(change: Change) -> bytes:
    filler = Change(filler=b"" if change.thresholds else bytes(_FILLED_BYTES - change.ByteSize()))
    return change.SerializeToString() + filler.SerializeToString()
