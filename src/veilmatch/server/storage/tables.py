"""The server's own tables. Only columns are named here: the migrations define keys and constraints.

A column named `sealed`, as the released formats call it, is encrypted with AES-GCM and bound to its row.
"""

from pathlib import Path

from veilmatch.service.database import Schema, table

SERVER = Schema("server", Path(__file__).with_name("migrations"))
requests = table("requests", "credential request_id digest response expires_at")
encryption_keys = table("encryption_keys", "key_id generation sealed")
collections = table("collections", "id name sealed")
subjects = table("subjects", "collection_id pseudonym key_id template_count until details likeness")
enrolments = table("enrolments", "collection_id pseudonym at credential templates kind forced")
leavers = table("leavers", "collection_id tag pseudonym at credential")
templates = table("templates", "collection_id pseudonym position sealed")
shards = table("shards", "collection_id number version")
blocks = table("blocks", "id collection_id encryption_key_id packed filled live version sealed")
block_parts = table("block_parts", "block_id position sealed")
places = table("places", "block_id place collection_id pseudonym")
groups = table(
    "groups", "collection_id pseudonym encryption_key_id version size next_place sealed sealed_preprocessing"
)
group_blocks = table("group_blocks", "collection_id pseudonym position sealed")
members = table("members", "collection_id pseudonym member place apart_in subject")
erasures = table("erasures", "id digest")
spent_shares = table("spent_shares", "digest expires_at")
storage_key = table("storage_key", "key_id")
share_salt = table("share_salt", "salt")
