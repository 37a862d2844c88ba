"""The server's first format."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "server_1"
down_revision = None


def _owned_by(column: str) -> sa.ForeignKey:
    return sa.ForeignKey(column, ondelete="CASCADE")


def _collection() -> sa.Column[bytes]:
    return sa.Column("collection_id", sa.LargeBinary, _owned_by("collections.id"), primary_key=True)


def _create_part(name: str, owner: str, *columns: sa.Column[Any]) -> None:
    """A table whose rows belong to a subject or a group, and go with it."""
    key = ("collection_id", "pseudonym")
    op.create_table(
        name,
        *(sa.Column(column, sa.LargeBinary, primary_key=True) for column in key),
        *columns,
        sa.ForeignKeyConstraint(key, [f"{owner}.{column}" for column in key], ondelete="CASCADE"),
    )


def upgrade() -> None:
    op.create_table(
        "credentials",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("token_digest", sa.LargeBinary, nullable=False, unique=True),
        sa.Column("rights", sa.Text, nullable=False),
        sa.Column("collections", sa.Text, nullable=False),
        sa.Column("revoked", sa.Boolean, nullable=False),
    )
    op.create_table(
        "requests",
        sa.Column("credential", sa.Text, primary_key=True),
        sa.Column("request_id", sa.LargeBinary, primary_key=True),
        sa.Column("digest", sa.LargeBinary, nullable=False),
        sa.Column("response", sa.LargeBinary, nullable=False),
        sa.Column("expires_at", sa.BigInteger, nullable=False, index=True),
    )
    op.create_table(
        "encryption_keys",
        sa.Column("key_id", sa.LargeBinary, primary_key=True),
        sa.Column("generation", sa.Integer, nullable=False),
        sa.Column("sealed", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "collections",
        sa.Column("id", sa.LargeBinary, primary_key=True),
        sa.Column("name", sa.Text, nullable=False, unique=True),
        sa.Column("sealed", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "subjects",
        _collection(),
        sa.Column("pseudonym", sa.LargeBinary, primary_key=True),
        sa.Column("key_id", sa.LargeBinary, nullable=False),
        sa.Column("template_count", sa.Integer, nullable=False),
    )
    _create_part(
        "templates",
        "subjects",
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("sealed", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "blocks",
        sa.Column("id", sa.LargeBinary, primary_key=True),
        sa.Column("collection_id", sa.LargeBinary, _owned_by("collections.id"), nullable=False, index=True),
        sa.Column("encryption_key_id", sa.LargeBinary, nullable=False),
        sa.Column("packed", sa.Boolean, nullable=False),
        sa.Column("filled", sa.Integer, nullable=False),
        sa.Column("live", sa.Integer, nullable=False),
        sa.Column("sealed", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "block_parts",
        sa.Column("block_id", sa.LargeBinary, _owned_by("blocks.id"), primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("sealed", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "places",
        sa.Column("block_id", sa.LargeBinary, _owned_by("blocks.id"), primary_key=True),
        sa.Column("place", sa.Integer, primary_key=True),
        sa.Column("collection_id", sa.LargeBinary, nullable=False),
        sa.Column("pseudonym", sa.LargeBinary, nullable=False),
        sa.Index("ix_places_subject", "collection_id", "pseudonym"),
    )
    op.create_table(
        "groups",
        _collection(),
        sa.Column("pseudonym", sa.LargeBinary, primary_key=True),
        sa.Column("encryption_key_id", sa.LargeBinary, nullable=False),
        sa.Column("version", sa.LargeBinary, nullable=False),
        sa.Column("size", sa.Integer, nullable=False),
        sa.Column("next_place", sa.BigInteger, nullable=False),
        sa.Column("sealed", sa.LargeBinary, nullable=False),
        sa.Column("sealed_preprocessing", sa.LargeBinary, nullable=False),
    )
    _create_part(
        "group_blocks",
        "groups",
        sa.Column("position", sa.BigInteger, primary_key=True),
        sa.Column("sealed", sa.LargeBinary, nullable=False),
    )
    _create_part(
        "members",
        "groups",
        sa.Column("member", sa.LargeBinary, primary_key=True),
        sa.Column("place", sa.BigInteger, nullable=False),
    )
