"""Alembic's entry point. It runs inside the transaction that `Database` has opened."""

from alembic import context

context.configure(**context.config.attributes, transactional_ddl=True)
context.run_migrations()
