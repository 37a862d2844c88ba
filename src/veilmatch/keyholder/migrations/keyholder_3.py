"""A probe of the wrong length counts as a failed attempt, so the key holder keeps no list of forgeries.

A credential can expire, and not every credential may be a gateway.
The key holder keeps a copy of the server's record of erasures.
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
    op.create_table(
        "erasures",
        sa.Column("id", sa.LargeBinary, primary_key=True),
        sa.Column("sealed", sa.LargeBinary, nullable=False),
    )
    state = op.create_table(
        "erasures_state",
        sa.Column("last_id", sa.LargeBinary, nullable=False),
        sa.Column("whole", sa.Boolean, nullable=False),
    )
    is_new = op.get_bind().exec_driver_sql("SELECT 1 FROM credentials").first() is None
    op.bulk_insert(state, [{"last_id": b"", "whole": is_new}])
