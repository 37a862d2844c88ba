"""The tables that both services have. Only columns are named here: the migrations define keys and constraints."""

from pathlib import Path

from veilmatch.service.database import Schema, table

ALLOWANCES = Schema("allowances", Path(__file__).with_name("migrations") / "allowances", durable=False)
"""Every query writes to the allowances, so they are kept apart from a role's tables and never wait for its writers."""
allowances = table("allowances", "key whole_at")
credentials = table("credentials", "name token_digest rights collections revoked until carries_keys groups api_key")
