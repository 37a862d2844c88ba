"""Moving every row to a new storage key.

The database names the key that its rows are under. A replica that still has an earlier one then writes nothing.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from itertools import product

import sqlalchemy as sa
from cryptography.exceptions import InvalidTag

from veilmatch.server.storage import tables
from veilmatch.shared.errors import InvalidInputError, UnavailableError
from veilmatch.shared.keys import Key, frame
from veilmatch.v1.common_pb2 import ProtectedCode, PublicKey
from veilmatch.v1.enrollment_pb2 import Aggregate, Collection, Group
from veilmatch.v1.storage_pb2 import Ciphertext, Roster

ENCRYPTED_ROWS = (
    (tables.encryption_keys, [PublicKey.DESCRIPTOR.full_name], "key_id"),
    (tables.collections, [Collection.DESCRIPTOR.full_name], "name"),
    (tables.templates, [ProtectedCode.DESCRIPTOR.full_name], "collection_id pseudonym position"),
    (tables.blocks, [Roster.DESCRIPTOR.full_name], "collection_id id"),
    (tables.block_parts, ["part"], "block_id position"),
    (tables.groups, [Group.DESCRIPTOR.full_name], "collection_id pseudonym"),
    (
        tables.group_blocks,
        [Ciphertext.DESCRIPTOR.full_name, Aggregate.DESCRIPTOR.full_name],
        "collection_id pseudonym position",
    ),
)
"""Each table with a `sealed` column, the kinds of record in it, and the columns that a record is bound to."""
_ROWS_AT_ONCE = 64
_KEY_ID = sa.select(tables.storage_key.c.key_id)
_log = logging.getLogger(__name__)


def check_current(connection: sa.Connection, key: Key) -> None:
    if connection.execute(_KEY_ID).scalar() not in (None, _id_of(key)):
        raise UnavailableError(
            "this server has an earlier storage key than its database; copy keys.json and restart it"
        )


def reencrypt(connection: sa.Connection, keys: Sequence[Key]) -> bool:
    """Moves the rows from any of `keys` to the first, and returns False if they were under that one already."""
    if connection.execute(_KEY_ID).scalar() == _id_of(keys[0]):
        return False
    # The public keys tell a wrong keys.json from a single damaged row, which must not stop everything else.
    if _reencrypt_table(connection, keys, *ENCRYPTED_ROWS[0]):
        raise InvalidInputError(
            "the database does not open with this keys.json: it is another deployment's, or from before `veilmatch "
            "keys replace`"
        )
    for each in ENCRYPTED_ROWS[1:] if keys[1:] else ():
        if damaged := _reencrypt_table(connection, keys, *each):
            _log.error("%d rows of the table %s are damaged, and were left as they are", damaged, each[0].name)
    connection.execute(tables.storage_key.delete())
    connection.execute(tables.storage_key.insert().values(key_id=_id_of(keys[0])))
    return bool(keys[1:])


def _id_of(key: Key) -> bytes:
    return key.derive("id").secret[:16]


def _reencrypt_table(
    connection: sa.Connection, keys: Sequence[Key], table: sa.TableClause, kinds: Sequence[str], bound_to: str
) -> int:
    """Moves one table's rows to the first key, and returns the number of rows that no key opens."""
    columns = [table.c[name] for name in bound_to.split()]
    page = sa.select(*columns, table.c.sealed).order_by(*columns).limit(_ROWS_AT_ONCE)
    update = table.update().where(*(each == sa.bindparam(f"its_{each.name}") for each in columns))
    damaged, after = 0, page
    while rows := connection.execute(after).all():
        moved = []
        for *row, encrypted in rows:
            if (reencrypted := _reencrypted(encrypted, keys, [frame(kind, *row) for kind in kinds])) is None:
                damaged += 1
            elif reencrypted != encrypted:
                its = {f"its_{each.name}": value for each, value in zip(columns, row, strict=True)}
                moved.append({"sealed": reencrypted, **its})
        if moved:
            connection.execute(update, moved)
        after = page.where(sa.tuple_(*columns) > sa.tuple_(*rows[-1][:-1]))
    return damaged


def _reencrypted(encrypted: bytes, keys: Sequence[Key], contexts: Sequence[bytes]) -> bytes | None:
    for key, context in product(keys, contexts):
        with suppress(InvalidTag):
            content = key.decrypt(encrypted, context)
            return encrypted if key == keys[0] else keys[0].encrypt(content, context)
    return None
