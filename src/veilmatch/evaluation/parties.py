"""The three parties of an encrypted verification in one process, each running the code that a deployment runs."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NoReturn

from veilmatch.shared.arrays import Integers
from veilmatch.shared.encryption import opening
from veilmatch.shared.encryption.formats import Ciphertext, Product, PublicKey, Row, Shape, Suite
from veilmatch.shared.encryption.lanes import Arrangement, Layout
from veilmatch.shared.keys import Key
from veilmatch.shared.protocol import parties, splitting, verification
from veilmatch.shared.protocol.protection import Encrypted
from veilmatch.shared.signing import Signer
from veilmatch.v1.common_pb2 import PURPOSE_ENROLL, Claim, Decision
from veilmatch.v1.keyholder_pb2 import CompareRequest, CompareResponse
from veilmatch.v1.query_pb2 import Outcome, VerifySubjectRequest
from veilmatch.v1.sealed_pb2 import Disclosure, Split, Terms

_CREDENTIAL = "audit"


@dataclass(frozen=True)
class Query:
    """What a client sends to the server, and what it shows to the key holder."""

    request: VerifySubjectRequest
    disclosure: Disclosure

    @classmethod
    def of(cls, split: Split, disclosure: Disclosure) -> "Query":
        return cls(VerifySubjectRequest(encrypted_probe=split, nonce=os.urandom(16)), disclosure)


class Parties:
    """A client, a server and a key holder in one process.

    They have fresh keys, store nothing, and limit no attempts.
    """

    def __init__(self, suite: Suite, layout: Layout, *, reveal_scores: bool = False) -> None:
        from veilmatch.shared.encryption.matching import Multiplier  # It loads Numba, which takes a second.

        self.layout, (self.public, self.secret) = layout, opening.generate_keys(suite)
        self._protection = Encrypted(layout, [self.public])
        self.decisions_signed = 0
        """How many decisions the key holder has signed, even if an honest client then refused the result."""
        ours, theirs, link, free = Signer(os.urandom(32)), Signer(os.urandom(32)), {b"": Key.generate()}, _Unlimited()
        self.server = parties.Server(
            ours, [theirs.public_key], link, free, reveal_scores, free, Multiplier, Key.generate, _unspent
        )
        self.keyholder = parties.KeyHolder(theirs, [ours.public_key], link, free, reveal_scores, self, _unspent)
        self._client = parties.Client(
            [ours.public_key], [theirs.public_key], self.compare, _unused, _unused, _unused, self.public_key, _unused
        )

    def public_key(self, key_id: bytes) -> PublicKey:
        return self.public

    def decrypt(self, key_id: bytes, coefficients: bytes, shape: Shape) -> Integers:
        return self.secret.decrypt(coefficients, shape)

    def compare(self, requests: Iterable[CompareRequest]) -> Iterator[CompareResponse]:
        for response in verification.decide(self.keyholder, requests, _CREDENTIAL):
            self.decisions_signed += response.HasField("decision")
            yield response

    def stored(self, codes: Integers, arrangement: Arrangement) -> list[Ciphertext]:
        """Returns the ciphertexts that the server keeps when these codes are enrolled."""
        split, _ = splitting.Shares.of(self.layout.values(codes)).encrypt([self.public], arrangement)
        terms = Terms(purpose=PURPOSE_ENROLL)
        return splitting.join(self.server, split, [self.public], arrangement, terms).ciphertexts[self.public]

    def ask(self, values: Integers) -> Query:
        """Splits and encrypts any values as an honest client does its code."""
        return Query.of(*splitting.Shares.of(values[None]).encrypt([self.public], self.layout.singly()))

    def join(self, query: Query) -> splitting.Joined:
        return verification.read_probe(self.server, query.request, self._protection)

    def verify(self, query: Query, rows: list[Row], threshold: float) -> Decision:
        """Raises `RefusedError` if a check fails."""
        reference = verification.EncryptedReference(self._protection, _allowed(threshold), {self.public: rows})
        return self._carry(query, reference.answer(self.server, query.request, _CREDENTIAL))

    def verify_scores(self, query: Query, scores: Iterable[Product], threshold: float) -> Decision:
        """Has the server sign these scores in place of the probe's own, as a thief of its keys can."""
        probe, least = self.join(query), _allowed(threshold)
        return self._carry(query, verification.answer(self.server, query.request, _CREDENTIAL, probe, least, scores))

    def _carry(self, query: Query, outcomes: Iterator[Outcome]) -> Decision:
        return verification.carry(self._client, query.request, query.disclosure, outcomes)


def _allowed(threshold: float) -> float:
    """Raises a threshold to 0 at the least, since a deployment refuses a lower one."""
    return max(threshold, 0)


class _Unlimited:
    def spend(self, claim: Claim, credential: str, *, count: bool = True, found: bytes = b"") -> None:
        pass

    refund = spend


def _unspent(name: bytes, expires_at: int) -> bool:
    return True


def _unused(requests: object) -> NoReturn:
    raise NotImplementedError
