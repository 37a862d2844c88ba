"""Each shard of a collection's hashed templates has a version, so that a search can keep it loaded."""

import sqlalchemy as sa
from alembic import op

revision = "server_5"
down_revision = "server_4"


def upgrade() -> None:
    owner = sa.ForeignKey("collections.id", ondelete="CASCADE")
    op.create_table(
        "shards",
        sa.Column("collection_id", sa.LargeBinary, owner, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("version", sa.LargeBinary, nullable=False),
    )
