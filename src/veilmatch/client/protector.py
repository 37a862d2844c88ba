"""From a collection's embeddings to its codes, and to the messages that carry them."""

from veilmatch.client import stored_preprocessing
from veilmatch.client.collection_keys import CollectionKeys
from veilmatch.shared import packing, schemes, wire
from veilmatch.shared.arrays import Floats, Integers
from veilmatch.shared.encryption.encrypting import Encryptor
from veilmatch.v1 import common_pb2, enrollment_pb2, query_pb2


class Protector:
    def __init__(self, keys: CollectionKeys, collection: enrollment_pb2.Collection) -> None:
        self._keys = keys
        self.preprocessing, _ = stored_preprocessing.unseal_preprocessing(collection, keys.key)
        self.scheme = schemes.named(collection.scheme)(collection.dimension, collection.code_length)
        self.keyed = self.scheme.keyed and not collection.shared_key
        """Whether each subject has a key of their own."""

    def new_key_id(self, pseudonym: bytes) -> bytes:
        return self._keys.session.new_key_id(pseudonym) if self.keyed else b""

    def codes(self, rows: Floats, pseudonym: bytes = b"", key_id: bytes = b"") -> Integers:
        owner = (pseudonym, key_id) if self.keyed else ()
        return self.scheme.encode(self.preprocessing.apply(rows), self._keys.key.derive("subject", *owner))

    def encryptors(self) -> list[Encryptor]:
        """For the keys in use, newest first. None for a hashed scheme."""
        return self._keys.session.encryptors(self.scheme.suite) if self.scheme.suite else []

    def message(self, code: Integers, key_id: bytes, encryptors: list[Encryptor]) -> common_pb2.ProtectedCode:
        if not encryptors:
            return common_pb2.ProtectedCode(key_id=key_id, symbols=packing.pack(code, self.scheme.alphabet))
        return common_pb2.ProtectedCode(key_id=key_id, ciphertext=self.whole(code, encryptors[0]))

    def whole(self, code: Integers, encryptor: Encryptor) -> common_pb2.Ciphertext:
        return encrypted(encryptor, self.scheme.layout.spread(code))

    def search_probe(self, code: Integers, encryptor: Encryptor) -> query_pb2.SearchProbe:
        pieces = [encrypted(encryptor, slots) for slots in self.scheme.layout.spread_pieces(code)]
        return query_pb2.SearchProbe(whole=self.whole(code, encryptor), pieces=pieces)


def encrypted(encryptor: Encryptor, slots: Integers) -> common_pb2.Ciphertext:
    return wire.ciphertext_message(encryptor.encrypt(slots))
