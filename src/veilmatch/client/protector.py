"""Turns a collection's embeddings into its codes."""

from veilmatch.client import stored_preprocessing
from veilmatch.client.collection_keys import CollectionKeys
from veilmatch.shared import schemes
from veilmatch.shared.arrays import Floats, Integers
from veilmatch.shared.protocol.protection import Protection, protection_of
from veilmatch.v1 import enrollment_pb2


class Protector:
    def __init__(self, keys: CollectionKeys, collection: enrollment_pb2.Collection) -> None:
        self._keys = keys
        self.preprocessing, _ = stored_preprocessing.decrypt_preprocessing(collection, keys.key)
        self.scheme = schemes.named(collection.scheme)(collection.dimension, collection.code_length)
        self.keyed = self.scheme.keyed and not collection.shared_key
        """Whether each subject has a key of their own."""

    def new_key_id(self, pseudonym: bytes) -> bytes:
        return self._keys.session.new_key_id(pseudonym) if self.keyed else b""

    def codes(self, rows: Floats, pseudonym: bytes = b"", key_id: bytes = b"") -> Integers:
        owner = (pseudonym, key_id) if self.keyed else ()
        return self.scheme.encode(self.preprocessing.apply(rows), self._keys.key.derive("subject", *owner))

    def scores(self, rows: Floats) -> Floats:
        """Compares each embedding with each, in this process."""
        codes = self.codes(rows)
        return self.scheme.compare(codes, codes)

    def protection(self) -> Protection:
        """Returns how the codes travel, under the encryption keys that are now in use."""
        return protection_of(self.scheme, self._keys.session.public_keys)
