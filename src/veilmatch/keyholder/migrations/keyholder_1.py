"""The key holder's first format."""

import sqlalchemy as sa
from alembic import op

revision = "keyholder_1"
down_revision = None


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
        "opened_results",
        sa.Column("result_id", sa.LargeBinary, primary_key=True),
        sa.Column("expires_at", sa.BigInteger, nullable=False, index=True),
    )
    op.create_table(
        "forgeries",
        sa.Column("result_id", sa.LargeBinary, primary_key=True),
        sa.Column("credential", sa.Text, nullable=False, index=True),
    )
