"""A record of who was revoked or removed, so that restoring a backup does not bring them back.

It holds keyed digests and no pseudonyms. A restore repeats the erasures that the live database has and the backup
has not, which are exactly those made since. So someone who was revoked and then enrolled again is kept by a later
backup.
"""

import hmac
import os
from collections.abc import Iterator
from functools import cached_property

import sqlalchemy as sa

from veilmatch.server.storage.rows import Rows
from veilmatch.server.storage.tables import erasures, members, subjects
from veilmatch.shared import limits
from veilmatch.shared.keys import frame

Erasable = tuple[str, bytes, bytes, bytes]
"""'subject', 'member' or 'group'; the collection's id; a subject's or group's pseudonym; and for a member their own
pseudonym, or for a group its key id."""


class Erasures(Rows):
    def record(self, what: Erasable) -> None:
        self.add({os.urandom(limits.ID_BYTES): self.digest(what)})

    def add(self, digests: dict[bytes, bytes]) -> None:
        if digests:
            self._execute(erasures.insert(), [{"id": id_, "digest": digest} for id_, digest in digests.items()])

    def all(self) -> dict[bytes, bytes]:
        return {row.id: row.digest for row in self._execute(sa.select(erasures))}

    def digest(self, what: Erasable) -> bytes:
        return hmac.digest(self._digest_key, frame(*what), "sha256")

    def people(self) -> Iterator[Erasable]:
        """Yields every subject and every member."""
        for row in self._execute(sa.select(subjects.c.collection_id, subjects.c.pseudonym)).all():
            yield "subject", row.collection_id, row.pseudonym, b""
        for each in self._execute(sa.select(members.c.collection_id, members.c.pseudonym, members.c.member)).all():
            yield "member", each.collection_id, each.pseudonym, each.member

    @cached_property
    def _digest_key(self) -> bytes:
        return self._key.derive("erasures").secret
