"""Rosters and shards have versions by which a search keeps them loaded, and a subject's groups can be looked up.

From this format on, a database can hold keys and ciphertexts of the suites with a plain modulus of 26 bits.
A credential can expire, and not every credential may be a gateway. The key to which devices seal has a salt.
The database names its storage key, which can be replaced.
A subject has a record, those who have left are noted, and a credential can be limited to groups.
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
    op.add_column("credentials", sa.Column("groups", sa.Text, nullable=False, server_default=""))
    op.add_column("credentials", sa.Column("api_key", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("blocks", sa.Column("version", sa.LargeBinary))
    op.create_index("ix_members_member", "members", ["collection_id", "member"])
    op.create_table("storage_key", sa.Column("key_id", sa.LargeBinary, nullable=False))
    share_salt = op.create_table("share_salt", sa.Column("salt", sa.LargeBinary, nullable=False))
    op.bulk_insert(share_salt, [{"salt": os.urandom(16)}])
    _add_records()
    # A shard without a version would look the same in any two backups, whatever it held.
    missing = sa.text(
        "INSERT INTO shards (collection_id, number, version) SELECT id, :number, :version FROM collections "
        "WHERE true ON CONFLICT DO NOTHING"
    )
    op.get_bind().execute(missing, [{"number": number, "version": os.urandom(16)} for number in range(64)])


def _add_records() -> None:
    op.add_column("subjects", sa.Column("until", sa.BigInteger))
    op.add_column("subjects", sa.Column("details", sa.LargeBinary))
    op.add_column("subjects", sa.Column("likeness", sa.LargeBinary))
    op.create_index("ix_subjects_until", "subjects", ["until"])
    op.create_index("ix_subjects_likeness", "subjects", ["collection_id", "likeness"])
    op.add_column("members", sa.Column("subject", sa.LargeBinary))
    op.create_index("ix_members_subject", "members", ["collection_id", "subject"])
    key = ("collection_id", "pseudonym")
    op.create_table(
        "enrolments",
        *(sa.Column(column, sa.LargeBinary, primary_key=True) for column in key),
        sa.Column("at", sa.BigInteger, primary_key=True),
        sa.Column("credential", sa.Text, nullable=False),
        sa.Column("templates", sa.Integer, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("forced", sa.Boolean, nullable=False),
        sa.ForeignKeyConstraint(key, [f"subjects.{column}" for column in key], ondelete="CASCADE"),
        sa.Index("ix_enrolments_at", "collection_id", "at"),
    )
    op.create_table(
        "leavers",
        sa.Column(
            "collection_id", sa.LargeBinary, sa.ForeignKey("collections.id", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("tag", sa.LargeBinary, primary_key=True),
        sa.Column("pseudonym", sa.LargeBinary),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Column("credential", sa.Text, nullable=False),
    )
