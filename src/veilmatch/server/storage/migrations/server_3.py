"""Each revocation leaves a keyed digest, by which a restore keeps that person from coming back."""

import sqlalchemy as sa
from alembic import op

revision = "server_3"
down_revision = "server_2"


def upgrade() -> None:
    op.create_table(
        "erasures",
        sa.Column("id", sa.LargeBinary, primary_key=True),
        sa.Column("digest", sa.LargeBinary, nullable=False),
    )
