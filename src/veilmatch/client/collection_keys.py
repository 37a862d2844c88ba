"""One collection's keys and names, shared by its subjects and its groups."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from veilmatch.client import stored_preprocessing
from veilmatch.client.session import Session
from veilmatch.inputs.extractors.base import Origin
from veilmatch.shared.errors import AlreadyExistsError, NotFoundError
from veilmatch.shared.keys import Key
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
