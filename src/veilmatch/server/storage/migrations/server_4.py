"""The server remembers which shares of sealed samples have been spent."""

import sqlalchemy as sa
from alembic import op

revision = "server_4"
down_revision = "server_3"


def upgrade() -> None:
    op.create_table(
        "spent_shares",
        sa.Column("digest", sa.LargeBinary, primary_key=True),
        sa.Column("expires_at", sa.BigInteger, nullable=False, index=True),
    )
