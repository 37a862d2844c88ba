"""What a client makes with one collection's key: pseudonyms from names, and codes from embeddings."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from veilmatch.client import stored_preprocessing
from veilmatch.client.session import Session
from veilmatch.inputs.extractors.base import Origin
from veilmatch.shared import schemes
from veilmatch.shared.arrays import Floats, Integers
from veilmatch.shared.errors import AlreadyExistsError, NotFoundError
from veilmatch.shared.keys import Key
from veilmatch.shared.protocol.protection import Protection, protection_of
from veilmatch.shared.pseudonyms import Kind, Pseudonyms
from veilmatch.v1 import common_pb2, enrollment_pb2


class CollectionKeys:
    def __init__(self, session: Session, collection: enrollment_pb2.Collection, key: Key | None = None) -> None:
        self.session = session
        self.name = collection.name
        self.reference = common_pb2.CollectionRef(name=collection.name, id=collection.id)
        self.key = key or session.profile.collection_key(collection.name, collection.id)
        self.pseudonyms = Pseudonyms(self.key)
        self.scheme = collection.scheme
        self._collection = collection

    @cached_property
    def origin(self) -> Origin | None:
        return stored_preprocessing.decrypt_origin(self._collection, self.key)

    @cached_property
    def former_pseudonym_keys(self) -> list[bytes]:
        return stored_preprocessing.decrypt_former_keys(self._collection, self.key)

    @cached_property
    def details_cipher(self) -> AESGCM:
        """The cipher of people's details. It is cached, since a search of the list decrypts everyone's."""
        return AESGCM(self.key.derive("details").secret)

    @contextmanager
    def naming(self, kind: Kind, name: str, *within: bytes) -> Iterator[bytes]:
        """Yields the pseudonym, and puts the name into errors about it, which the server cannot."""
        owner = "the group" if within else f"collection '{self.name}'"
        try:
            yield self.pseudonyms.hide(kind, name, *within)
        except NotFoundError as error:
            if error.reason != f"UNKNOWN_{kind.upper()}":
                raise
            raise NotFoundError(f"{owner} has no {kind} {name!r}", error.reason) from None
        except AlreadyExistsError:
            way_out = "remove them first" if within else "choose another name, or replace it"
            raise AlreadyExistsError(f"{owner} has a {kind} {name!r} already; {way_out}") from None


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
