"""The first format of the limits on guessing."""

import sqlalchemy as sa
from alembic import op

revision = "allowances_1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "allowances",
        sa.Column("key", sa.LargeBinary, primary_key=True),
        sa.Column("whole_at", sa.Double, nullable=False),
    )
