"""A member who is added to an exact group gets a ciphertext of their own, until the group is repacked."""

import sqlalchemy as sa
from alembic import op

revision = "server_2"
down_revision = "server_1"


def upgrade() -> None:
    op.add_column("members", sa.Column("apart_in", sa.BigInteger))
