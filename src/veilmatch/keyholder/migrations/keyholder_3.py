"""A probe of the wrong length counts as a failed attempt, so the key holder keeps no list of forgeries.

A credential can expire, and not every credential may be a gateway.
"""

import sqlalchemy as sa
from alembic import op

revision = "keyholder_3"
down_revision = "keyholder_2"


def upgrade() -> None:
    op.drop_table("forgeries")
    op.add_column("credentials", sa.Column("until", sa.BigInteger))
    # A gateway could have any right before, and nothing says which credentials are those of gateways.
    op.add_column("credentials", sa.Column("carries_keys", sa.Boolean, nullable=False, server_default=sa.true()))
