"""The key holder's own tables. Only columns are named here: the migrations define keys and constraints."""

from pathlib import Path

from veilmatch.service.database import Schema, table

KEYHOLDER = Schema("keyholder", Path(__file__).with_name("migrations"))
opened_results = table("opened_results", "result_id expires_at")
generations = table("generations", "number sealed")
erasures = table("erasures", "id sealed")
erasures_state = table("erasures_state", "last_id whole")
history_settings = table("history_settings", "collection days")
history = table("history", "collection at credential tag signature")
