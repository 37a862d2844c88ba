"""A probe of the wrong length counts as a failed attempt, so the key holder keeps no list of forgeries.

A credential can expire, and not every credential may be a gateway.
The key holder keeps a copy of the server's record of erasures, and a history for the collections that ask for one.
A credential can be limited to groups.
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
    op.add_column("credentials", sa.Column("groups", sa.Text, nullable=False, server_default=""))
    op.add_column("credentials", sa.Column("api_key", sa.Boolean, nullable=False, server_default=sa.false()))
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
    op.create_table(
        "history_settings",
        sa.Column("collection", sa.Text, primary_key=True),
        sa.Column("days", sa.Integer, nullable=False),
    )
    op.create_table(
        "history",
        sa.Column("collection", sa.Text, primary_key=True),
        sa.Column("at", sa.BigInteger, primary_key=True),
        sa.Column("credential", sa.Text, nullable=False),
        sa.Column("tag", sa.LargeBinary, nullable=False, index=True),
        sa.Column("signature", sa.LargeBinary, nullable=False, unique=True),
    )
    is_new = op.get_bind().exec_driver_sql("SELECT 1 FROM credentials").first() is None
    op.bulk_insert(state, [{"last_id": b"", "whole": is_new}])
