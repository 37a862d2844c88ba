"""Encrypting records to their rows.

A stored template is itself a valid probe. So every record is encrypted, bound to its row, under a key that is kept
outside the database: a stolen copy gives no probe, and a template moved to another subject does not open.
"""

from typing import TypeVar

import sqlalchemy as sa
from cryptography.exceptions import InvalidTag
from google.protobuf.message import Message

from veilmatch.shared.errors import ServiceError
from veilmatch.shared.keys import Key, frame

M = TypeVar("M", bound=Message)


class Rows:
    """Access to the database within one transaction."""

    def __init__(self, connection: sa.Connection, storage_key: Key) -> None:
        self._connection = connection
        self._execute = connection.execute
        self._key = storage_key

    def _encrypt(self, message: Message, *row: bytes | str | int) -> bytes:
        return self._encrypt_bytes(message.SerializeToString(), message.DESCRIPTOR.full_name, *row)

    def _decrypt(self, kind: type[M], encrypted: bytes, *row: bytes | str | int) -> M:
        return kind.FromString(self._decrypt_bytes(encrypted, kind.DESCRIPTOR.full_name, *row))

    def _encrypt_bytes(self, content: bytes, *row: bytes | str | int) -> bytes:
        return self._key.encrypt(content, frame(*row))

    def _decrypt_bytes(self, encrypted: bytes, *row: bytes | str | int) -> bytes:
        try:
            return self._key.decrypt(encrypted, frame(*row))
        except InvalidTag:
            raise ServiceError(
                "a stored record does not open: the database was altered, or belongs with another keys.json"
            ) from None


def rows_of(table: sa.TableClause, collection_id: bytes, pseudonym: bytes) -> sa.ColumnElement[bool]:
    return (table.c.collection_id == collection_id) & (table.c.pseudonym == pseudonym)


def rows_after(table: sa.TableClause, collection_id: bytes, pseudonym: bytes) -> sa.ColumnElement[bool]:
    return (table.c.collection_id == collection_id) & (table.c.pseudonym > pseudonym)
