"""What a client's collections and groups share: both connections, and the public encryption keys."""

import copy
import os
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Self, TypeVar, cast

import grpc
from google.protobuf.message import Message
from tenacity import Retrying, retry_if_exception, stop_after_attempt

from veilmatch.client.connection import Connection
from veilmatch.client.profile import Profile
from veilmatch.shared import limits, wire
from veilmatch.shared.access import Endpoints
from veilmatch.shared.encryption.formats import PublicKey, Suite
from veilmatch.shared.encryption.stock import Stock
from veilmatch.shared.errors import Reason, RefusedError, ServiceError, UnavailableError
from veilmatch.shared.protocol import parties, rotation
from veilmatch.v1 import common_pb2, enrollment_pb2, keyholder_pb2, maintenance_pb2
from veilmatch.v1.enrollment_pb2_grpc import EnrollmentServiceStub
from veilmatch.v1.keyholder_pb2_grpc import KeyHolderServiceStub
from veilmatch.v1.maintenance_pb2_grpc import MaintenanceServiceStub
from veilmatch.v1.people_pb2_grpc import HistoryServiceStub, PeopleServiceStub
from veilmatch.v1.query_pb2_grpc import QueryServiceStub

T = TypeVar("T")
M = TypeVar("M", bound=Message)
KeyIds = Callable[[bytes], bytes]
"""Draws the id of a new key. It is told the key's owner, so that an evaluation can make the ids repeatable."""
OnProgress = Callable[[int, int], object]
"""A callback that is told how many steps are done, and how many there are."""
_TRIES = {Reason.CONFLICT: 20, Reason.KEY_MISMATCH: 4, Reason.UPGRADE_NEEDED: 2}


def new_id() -> bytes:
    return os.urandom(limits.ID_BYTES)


def nonce_or_new(nonce: bytes | None) -> bytes:
    return new_id() if nonce is None else limits.check_nonce(nonce)


def unwatched(done: int, total: int) -> None:
    pass


def retrying(
    attempt: Callable[[], T], reason: Reason, refresh: Callable[[], object] = lambda: None, tries: int = 0
) -> T:
    """Tries again after a failure which means that another device, or a rotation, has changed what was read."""
    stale = retry_if_exception(lambda error: isinstance(error, ServiceError) and error.reason is reason)
    stop = stop_after_attempt(tries or _TRIES[reason])
    return Retrying(stop=stop, retry=stale, before_sleep=lambda _: cast(None, refresh()), reraise=True)(attempt)


class Session:
    def __init__(self, profile: Profile, key_ids: KeyIds) -> None:
        self.new_key_id = key_ids
        self.profile = profile
        self.server = Connection("server", profile.services.server, profile.timeout)
        self.keyholder = Connection("key holder", profile.services.keyholder, profile.timeout)
        self.enrollment = EnrollmentServiceStub(self.server.channel)
        self.query = QueryServiceStub(self.server.channel)
        self.maintenance = MaintenanceServiceStub(self.server.channel)
        self.opening = KeyHolderServiceStub(self.keyholder.channel)
        self.people = PeopleServiceStub(self.server.channel)
        self.history = HistoryServiceStub(self.keyholder.channel)
        self.party = self._party()
        self.carried = False
        """Whether this is an API key's session, whose calls a gateway carries."""
        self.new_faces: dict[str, threading.Lock] = {}
        """A collection's new faces take turns, since each that is stored voids the checks of the others."""
        self.pads = Stock()
        self._fetched: dict[bytes, PublicKey] = {}
        self._in_use: dict[Suite, list[PublicKey]] = {}

    def with_tokens(self, services: Endpoints) -> Self:
        """Returns a session for an API key, with this one as its gateway. The two share channels and public keys."""
        other = copy.copy(self)
        other.server = self.server.with_token(services.server.token)
        other.keyholder = self.keyholder.with_token(services.keyholder.token)
        other.party, other.carried = other._party(), True
        return other

    def close(self) -> None:
        self.server.close()
        self.keyholder.close()

    def ping(self) -> None:
        self._fetch(self.keys_in_use()[1].keys[0].key_id)

    def pages(self, method: "grpc.UnaryUnaryMultiCallable[Any, M]", request: Any) -> Iterator[M]:
        """Yields each page that one of the server's List calls answers with."""
        request.page_size, response = limits.PAGE_SIZE, None
        while response is None or request.page_token:
            yield (response := self.server.call(method, request))
            request.page_token = cast(Any, response).next_page_token

    def collection(self, name: str) -> enrollment_pb2.Collection:
        return self.server.call(
            self.enrollment.GetCollection, enrollment_pb2.GetCollectionRequest(name=name)
        ).collection

    def collection_names(self) -> list[str]:
        pages = self.pages(self.enrollment.ListCollections, enrollment_pb2.ListCollectionsRequest())
        return [name for page in pages for name in page.names]

    def keys_in_use(self) -> tuple[common_pb2.Signed, maintenance_pb2.KeysInUse]:
        signed = self.server.call(
            self.maintenance.GetKeys, maintenance_pb2.GetKeysRequest(protocol=rotation.PROTOCOL)
        ).keys
        return signed, rotation.read_keys(signed, self.party.server_keys)

    def public_keys(self, suite: Suite) -> list[PublicKey]:
        """Returns the keys that were in use when the server was last asked, newest first."""
        if not (found := self._in_use.get(suite)):
            ids = [key.key_id for key in self.keys_in_use()[1].keys if wire.parse_suite(key.suite) == suite]
            found = self._in_use[suite] = list(map(self.public_key, ids))
        return found

    def public_key(self, key_id: bytes) -> PublicKey:
        """Returns an encryption key.

        It comes from the key holder, since a key that the server offered could be its own.
        """
        return self._fetched.get(key_id) or self._fetch(key_id)

    def has_key(self, key_id: bytes) -> bool | None:
        """Asks the key holder. Returns None if it gives no answer."""
        try:
            return bool(self._fetch(key_id))
        except ServiceError as error:
            return False if error.reason is Reason.KEY_MISMATCH else None

    def forget_keys(self) -> None:
        self._in_use.clear()

    def with_current_keys(self, attempt: Callable[[], T]) -> T:
        return retrying(attempt, Reason.KEY_MISMATCH, self.forget_keys)

    def _fetch(self, key_id: bytes) -> PublicKey:
        request = keyholder_pb2.GetPublicKeyRequest(key_id=key_id, protocol=rotation.PROTOCOL)
        key = wire.parse_public_key(self.keyholder.call(self.opening.GetPublicKey, request).key)
        # Under a crafted key, an honest encryption is any ciphertext that the key holder likes.
        if key.key_id != key_id:
            raise RefusedError(
                "the key holder sent another key than the one asked for; tell its operator", Reason.RESULT_INVALID
            )
        self._fetched[key_id] = key
        return key

    def _endorse(self, request: keyholder_pb2.EndorseRequest) -> keyholder_pb2.EndorseResponse:
        try:
            return self.keyholder.call(self.opening.Endorse, request)
        except UnavailableError as error:
            raise UnavailableError(
                f"a hashed decision needs `veilmatch keyholder` too, which signs it: {error}", error.reason
            ) from None

    def _party(self) -> parties.Client:
        return parties.Client(
            self.profile.services.server.signing_keys,
            self.profile.services.keyholder.signing_keys,
            partial(self.keyholder.exchange, self.opening.Compare, long=False, once=True),
            partial(self.keyholder.exchange, self.opening.Rank, once=True),
            partial(self.keyholder.send, self.opening.Approve, once=True),
            partial(self.keyholder.send, self.opening.Repack, once=True),
            self.public_key,
            self._endorse,
        )
