"""A probe of the wrong length counts as a failed attempt, so the key holder keeps no list of forgeries."""

from alembic import op

revision = "keyholder_3"
down_revision = "keyholder_2"


def upgrade() -> None:
    op.drop_table("forgeries")
