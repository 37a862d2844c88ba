"""What a client's collections and groups share: both connections, the keys, and the hops of a query."""

import os
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any, TypeVar

import grpc

from veilmatch.client.connection import Connection
from veilmatch.client.decisions import Decision, decision_of, open_decision
from veilmatch.client.profile import Profile
from veilmatch.shared import limits, wire
from veilmatch.shared.encryption.encrypting import Encryptor
from veilmatch.shared.encryption.formats import Suite
from veilmatch.shared.errors import InvalidDecisionError, Reason, RefusedError, ServiceError
from veilmatch.shared.signing import open_signed
from veilmatch.v1 import (
    common_pb2,
    enrollment_pb2_grpc,
    keyholder_pb2,
    keyholder_pb2_grpc,
    maintenance_pb2,
    maintenance_pb2_grpc,
    query_pb2,
    query_pb2_grpc,
)

T = TypeVar("T")
KeyIds = Callable[[bytes], bytes]
"""Gives the id of a new key, told whose it is. Only an evaluation, which must be repeatable, looks at that."""
OnProgress = Callable[[int, int], object]
"""Is told how many steps are done, and of how many."""
_Claim = query_pb2.VerifySubjectRequest | query_pb2.VerifyMemberRequest
_TRIES = {Reason.CONFLICT: 20, Reason.KEY_MISMATCH: 4}


def new_id() -> bytes:
    return os.urandom(limits.ID_BYTES)


def nonce_or_new(nonce: bytes | None) -> bytes:
    return new_id() if nonce is None else limits.check_nonce(nonce)


def unwatched(done: int, total: int) -> None:
    pass


def all_pages(fetch: Callable[[bytes], tuple[Sequence[T], bytes]]) -> Iterator[T]:
    items, token = fetch(b"")
    yield from items
    while token:
        items, token = fetch(token)
        yield from items


def retrying(attempt: Callable[[], T], reason: Reason, refresh: Callable[[], object] = lambda: None) -> T:
    """For the failures that mean that another device, or a rotation, has changed something since it was read."""
    for _ in range(_TRIES[reason] - 1):
        try:
            return attempt()
        except ServiceError as error:
            if error.reason is not reason:
                raise
        refresh()
    return attempt()


class Session:
    def __init__(self, profile: Profile, key_ids: KeyIds) -> None:
        self.new_key_id = key_ids
        self.profile = profile
        self._services = profile.services
        self.server = Connection("server", profile.services.server, profile.timeout)
        self.keyholder = Connection("key holder", profile.services.keyholder, profile.timeout)
        self.enrollment = enrollment_pb2_grpc.EnrollmentServiceStub(self.server.channel)
        self.query = query_pb2_grpc.QueryServiceStub(self.server.channel)
        self.maintenance = maintenance_pb2_grpc.MaintenanceServiceStub(self.server.channel)
        self._encryptors = {key.key_id: Encryptor(key) for key in profile.services.encryption_keys}
        self._in_use: dict[Suite, list[Encryptor]] = {}
        self.opening = keyholder_pb2_grpc.KeyHolderServiceStub(self.keyholder.channel)

    def close(self) -> None:
        self.server.close()
        self.keyholder.close()

    def ping(self) -> None:
        request = keyholder_pb2.GetPublicKeyRequest(key_id=self.keys_in_use()[1].keys[0].key_id)
        self.keyholder.call(self.opening.GetPublicKey, request)

    def keys_in_use(self) -> tuple[common_pb2.Signed, maintenance_pb2.KeysInUse]:
        signed = self.server.call(self.maintenance.GetKeys, maintenance_pb2.GetKeysRequest()).keys
        in_use = open_signed(signed, maintenance_pb2.KeysInUse, [self._services.server.signing_key])
        if in_use is None:
            raise RefusedError("the server does not sign with this profile's key for it", Reason.RESULT_INVALID)
        return signed, in_use

    def encryptors(self, suite: Suite) -> list[Encryptor]:
        """For the keys in use when the server was last asked, newest first."""
        if (found := self._in_use.get(suite)) is None:
            keys = self.keys_in_use()[1].keys
            found = [self.encryptor(key.key_id) for key in keys if wire.parse_suite(key.suite) == suite]
            self._in_use[suite] = found
        return found

    def encryptor(self, key_id: bytes) -> Encryptor:
        """The key is the profile's or the key holder's. One that the server offered could be the server's own."""
        if key_id not in self._encryptors:
            answer = self.keyholder.call(self.opening.GetPublicKey, keyholder_pb2.GetPublicKeyRequest(key_id=key_id))
            self._encryptors[key_id] = Encryptor(wire.parse_public_key(answer.key))
        return self._encryptors[key_id]

    def with_current_keys(self, attempt: Callable[[], T]) -> T:
        return retrying(attempt, Reason.KEY_MISMATCH, self._in_use.clear)

    def verify(self, method: "grpc.UnaryUnaryMultiCallable[Any, Any]", request: _Claim) -> Decision:
        """Take an encrypted probe's result to the key holder, and check who signed the decision, and for what."""
        encrypted = request.probe.HasField("ciphertext")
        outcome = self.server.call(method, request).outcome
        signed = outcome.decision
        if encrypted:
            carried = keyholder_pb2.DecideRequest(result=outcome.result)
            signed = self.keyholder.call(self.opening.Decide, carried, once=True, meanwhile=self._prepare_one).decision
        return decision_of(self._checked(signed, encrypted, request, request.pseudonym), signed)

    def search(self, request: query_pb2.IdentifyRequest) -> tuple[common_pb2.Decision, common_pb2.Signed]:
        """The parts of an encrypted result go on to the key holder as they come."""
        responses, encrypted = self.server.receive(self.query.Identify, request), bool(request.encrypted_probes)
        first = next(responses, query_pb2.IdentifyResponse())
        signed = first.outcome.decision
        if encrypted:
            parts = (keyholder_pb2.RankRequest(result=each.outcome.result) for each in chain([first], responses))
            signed = self.keyholder.send(self.opening.Rank, parts, once=True, meanwhile=self._prepare_one).decision
        return self._checked(signed, encrypted, request, b""), signed

    def _prepare_one(self) -> bool:
        """While a service works, make an encryption of zero for the next query."""
        return any(each.prepare_one() for each in list(self._encryptors.values()))

    def _checked(
        self, signed: common_pb2.Signed, encrypted: bool, request: _Claim | query_pb2.IdentifyRequest, pseudonym: bytes
    ) -> common_pb2.Decision:
        signer = self._services.keyholder if encrypted else self._services.server
        try:
            return open_decision(signed, [signer.signing_key], request.collection.name, pseudonym.hex(), request.nonce)
        except InvalidDecisionError as error:
            raise RefusedError(str(error), error.reason) from None
