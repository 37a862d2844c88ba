"""What a thief of the server's folder gets, read with nothing but that folder."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import polars as pl

from veilmatch.server.folder import ServerKeys, ServerSettings
from veilmatch.server.galleries import EncryptedGallery, gallery_of
from veilmatch.server.records import CollectionRecord
from veilmatch.server.storage.store import Store, Transaction
from veilmatch.server.storage.tables import SERVER
from veilmatch.shared import packing
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.keys import Key

CIPHERTEXT_BYTES = 1_024
"""So much of a ciphertext is exported. It is all that the tuned attacks look at, and a whole one has 262 kB."""


@contextmanager
def stolen_store(folder: Path, passphrase: str | None = None) -> Iterator[Store]:
    """Opens the server's database, which may be in use."""
    settings, keys = ServerSettings.load(folder), ServerKeys.load(folder, passphrase)
    with closing(SERVER.open(SERVER.file(folder), settings.database)) as database:
        yield Store(database, Key(keys.storage_key))


def record_of(database: Transaction, collection: str) -> CollectionRecord:
    return CollectionRecord.parse(database.collection(collection), database.keyring)


def templates_of(database: Transaction, record: CollectionRecord, pseudonym: bytes) -> list[bytes]:
    """Returns a subject's packed codes, or the ciphertexts that hold theirs. Others may lie in the same ciphertext."""
    if not isinstance(gallery := gallery_of(database, record), EncryptedGallery):
        return database.hashed(record.id).of(pseudonym)
    return [each.coefficients for rows in gallery.reference(pseudonym).rows.values() for each, _ in rows]


def export(database: Transaction, record: CollectionRecord, labels: Mapping[bytes, str]) -> pl.DataFrame:
    """Returns a row for each template of these pseudonyms, in a layout that `audit --leaked` reads."""

    def spelled(stored: bytes) -> str:
        if scheme.suite:
            return stored[:CIPHERTEXT_BYTES].hex()
        symbols = packing.unpack(stored, scheme.alphabet, scheme.length)
        return np.packbits(symbols).tobytes().hex() if scheme.alphabet == 2 else str(symbols.tolist())

    scheme, rows = record.scheme, []
    for pseudonym, label in labels.items():
        try:
            rows += [(label, spelled(each)) for each in templates_of(database, record, pseudonym)]
        except InvalidInputError:  # Every template of this subject is set aside.
            continue
    return pl.DataFrame(rows, {"subject": pl.String, "template": pl.String}, orient="row")
