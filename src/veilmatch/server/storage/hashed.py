"""One collection's hashed templates, a row each.

The first byte of a pseudonym is random, and puts its templates into one of 64 shards. Each change draws a new version
for its shard, so a search reads again only the shards that have changed.
"""

import os
from collections.abc import Iterable, Iterator, Sequence

import sqlalchemy as sa

from veilmatch.server.storage.rows import Rows
from veilmatch.server.storage.tables import shards, subjects, templates
from veilmatch.shared import limits
from veilmatch.shared.keys import Key
from veilmatch.v1.common_pb2 import ProtectedCode

Shard = tuple[int, bytes]
"""A shard is given by its number and its version, which is empty until its first change."""
_BYTES_A_SHARD = 4
_ROWS_AT_ONCE = 1_024
_NEW_VERSION = sa.text(
    "INSERT INTO shards (collection_id, number, version) VALUES (:id, :number, :version) "
    "ON CONFLICT (collection_id, number) DO UPDATE SET version = excluded.version"
)


class HashedTemplates(Rows):
    def __init__(self, connection: sa.Connection, storage_key: Key, collection_id: bytes) -> None:
        super().__init__(connection, storage_key)
        self.collection_id = collection_id

    def add(self, codes: Sequence[tuple[bytes, int, ProtectedCode]]) -> None:
        """Stores templates, each of which is given as (subject, position, code)."""
        rows = [
            {"pseudonym": whose, "position": at, "sealed": self._encrypt(code, self.collection_id, whose, at)}
            for whose, at, code in codes
        ]
        self._execute(templates.insert().values(collection_id=self.collection_id), rows)
        self._changed(whose for whose, _, _ in codes)

    def delete(self, pseudonym: bytes) -> None:
        own = templates.c.collection_id == self.collection_id
        if self._execute(templates.delete().where(own, templates.c.pseudonym == pseudonym)).rowcount:
            self._changed([pseudonym])

    def of(self, pseudonym: bytes) -> list[bytes]:
        return [symbols for _, symbols in self._read(templates.c.pseudonym == pseudonym)]

    def count(self) -> int:
        own = subjects.c.collection_id == self.collection_id
        return int(self._execute(sa.select(sa.func.sum(subjects.c.template_count)).where(own)).scalar() or 0)

    def shards(self) -> list[Shard]:
        query = sa.select(shards.c.number, shards.c.version).where(shards.c.collection_id == self.collection_id)
        versions = {row.number: row.version for row in self._execute(query)}
        return [(number, versions.get(number, b"")) for number in range(256 // _BYTES_A_SHARD)]

    def in_shard(self, number: int) -> Iterator[tuple[bytes, bytes]]:
        """Yields the pseudonym and the packed symbols of each template."""
        start, stop = number * _BYTES_A_SHARD, (number + 1) * _BYTES_A_SHARD
        before_next = templates.c.pseudonym < bytes([stop]) if stop < 256 else sa.true()
        return self._read(templates.c.pseudonym >= bytes([start]), before_next, yield_per=_ROWS_AT_ONCE)

    def _read(self, *where: sa.ColumnElement[bool], **options: int) -> Iterator[tuple[bytes, bytes]]:
        query = sa.select(templates.c.pseudonym, templates.c.position, templates.c.sealed)
        query = query.where(templates.c.collection_id == self.collection_id, *where)
        for whose, at, encrypted in self._execute(query, execution_options=options):
            yield whose, self._decrypt(ProtectedCode, encrypted, self.collection_id, whose, at).symbols

    def _changed(self, pseudonyms: Iterable[bytes]) -> None:
        change = {"id": self.collection_id, "version": os.urandom(limits.ID_BYTES)}
        numbers = {each[0] // _BYTES_A_SHARD for each in pseudonyms}
        self._execute(_NEW_VERSION, [{**change, "number": number} for number in numbers])
