"""Rosters and shards have versions by which a search keeps them loaded, and a subject's groups can be looked up.

From this format on, a database can hold keys and ciphertexts of the suites with a plain modulus of 26 bits.
A credential can expire, and not every credential may be a gateway. The key to which devices seal has a salt.
The database names its sealing key, which can be replaced.
"""

import os

import sqlalchemy as sa
from alembic import op

revision = "server_6"
down_revision = "server_5"


def upgrade() -> None:
    op.add_column("credentials", sa.Column("until", sa.BigInteger))
    # A gateway could have any right before, and nothing says which credentials are those of gateways.
    op.add_column("credentials", sa.Column("carries_keys", sa.Boolean, nullable=False, server_default=sa.true()))
    op.add_column("blocks", sa.Column("version", sa.LargeBinary))
    op.create_index("ix_members_member", "members", ["collection_id", "member"])
    op.create_table("sealing", sa.Column("key_id", sa.LargeBinary, nullable=False))
    share_salt = op.create_table("share_salt", sa.Column("salt", sa.LargeBinary, nullable=False))
    op.bulk_insert(share_salt, [{"salt": os.urandom(16)}])
    # A shard without a version would look the same in any two backups, whatever it held.
    missing = sa.text(
        "INSERT INTO shards (collection_id, number, version) SELECT id, :number, :version FROM collections "
        "WHERE true ON CONFLICT DO NOTHING"
    )
    op.get_bind().execute(missing, [{"number": number, "version": os.urandom(16)} for number in range(64)])
