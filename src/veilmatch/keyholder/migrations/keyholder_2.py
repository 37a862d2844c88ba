"""Replicas pass new generations of keys to each other through the database."""

import sqlalchemy as sa
from alembic import op

revision = "keyholder_2"
down_revision = "keyholder_1"


def upgrade() -> None:
    op.create_table(
        "generations",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("sealed", sa.LargeBinary, nullable=False),
    )
