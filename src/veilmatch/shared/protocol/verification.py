"""Verification: is this probe the claimed subject, or a member of the claimed group?

1. The client sends the claim and a protected probe.
2. The server counts the attempt. It learns who is claimed, and when.
3. If the probe is hashed, the server scores it and signs the decision. It learns the score.
   If the probe is encrypted, the server multiplies it with the templates, and the three parties go on as `blind` says.
   The locks hold labels, which add up to one random pass if any comparison matched (`encryption.labels`). So the
   client learns neither which did, nor how many. The pass's hash is in the signed header.
4. The client shows the key holder a pass only if its hash is right, since a key holder could mark its openers to learn
   which template matched. The key holder learns the claim and the outcome, and neither probe nor template.
5. The client has the server's decision endorsed, and checks the key holder's, as `decisions` says.
"""

import hashlib
import hmac
import operator
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from veilmatch.shared import limits
from veilmatch.shared.arrays import Integers
from veilmatch.shared.encryption import labels
from veilmatch.shared.encryption.formats import Product, PublicKey, Row
from veilmatch.shared.encryption.stock import Take
from veilmatch.shared.errors import Reason, RefusedError
from veilmatch.shared.keys import DOMAIN, frame
from veilmatch.shared.protocol import blind, decisions, results, splitting
from veilmatch.shared.protocol.parties import Client, Compare, KeyHolder, Server
from veilmatch.shared.protocol.protection import Encrypted, Hashed, Protection
from veilmatch.shared.protocol.splitting import Joined, Shares
from veilmatch.v1 import query_pb2 as pb
from veilmatch.v1.common_pb2 import (
    PURPOSE_IDENTIFY,
    PURPOSE_NEW_FACE,
    PURPOSE_VERIFY_MEMBER,
    PURPOSE_VERIFY_SUBJECT,
    Claim,
    Decision,
    Signed,
)
from veilmatch.v1.keyholder_pb2 import CompareRequest, CompareResponse, EndorseRequest, ResultHeader
from veilmatch.v1.sealed_pb2 import Disclosure, Terms

Request = pb.VerifySubjectRequest | pb.VerifyMemberRequest
Query = Request | pb.IdentifyRequest
_ZERO_BYTES = labels.ZEROS // 8
_PASS_BYTES = 16 - _ZERO_BYTES
_PRODUCTS_A_MESSAGE = 100
"""No subject needs more products than this, so a subject's result has one part."""


def ask(request: Query, protection: Protection, probe: Integers | Shares, take: Take = operator.call) -> Disclosure:
    """Puts a code, or a sealed sample's shares, into a request that has the claim (step 1). Searches use it too."""
    if isinstance(protection, Hashed):
        assert not isinstance(probe, Shares)
        request.probe.symbols = protection.write(probe).symbols
        return Disclosure()
    if isinstance(probe, Shares):
        split, disclosure = probe.encrypt(protection.keys, protection.layout.singly())
    else:
        split, disclosure = splitting.split_probe(
            protection.keys, protection.layout, protection.layout.values(probe), take
        )
    request.encrypted_probe.CopyFrom(split)
    return disclosure


def claim_of(request: Query | Claim) -> Claim:
    if isinstance(request, Claim):  # A check of an enrolment has no query.
        return request
    claim = Claim(purpose=PURPOSE_IDENTIFY, collection=request.collection.name, nonce=limits.check_nonce(request.nonce))
    if not isinstance(request, pb.IdentifyRequest):
        claim.pseudonym = request.pseudonym
        claim.purpose = (
            PURPOSE_VERIFY_SUBJECT if isinstance(request, pb.VerifySubjectRequest) else PURPOSE_VERIFY_MEMBER
        )
    return claim


def admit(server: Server, request: Query, credential: str) -> None:
    """Counts the attempt (step 2). It comes before any lookup, so that asking for unknown subjects is limited too."""
    server.attempts.spend(claim_of(request), credential)


def read_probe(server: Server, request: Query, protection: Encrypted) -> Joined:
    claim = claim_of(request)
    terms = Terms(
        collection_id=request.collection.id,
        purpose=claim.purpose,
        pseudonym=claim.pseudonym,
        key_id=request.probe.key_id,
        nonce=claim.nonce,
    )
    return splitting.join(server, request.encrypted_probe, protection.keys, protection.layout.singly(), terms)


@dataclass(frozen=True)
class HashedReference:
    """What is stored of a subject or a group, as a function that scores a probe."""

    protection: Hashed
    threshold: float
    score: Callable[[Integers], float]

    def answer(self, server: Server, request: Request, credential: str) -> Iterator[pb.Outcome]:
        """Scores a hashed probe, and signs the decision (step 3)."""
        score = float(self.score(self.protection.read(request.probe)))
        decision = Decision(claim=claim_of(request), accepted=score >= self.threshold, score=score)
        return iter([pb.Outcome(decision=decisions.count_and_sign(server, decision, credential))])


@dataclass(frozen=True)
class EncryptedReference:
    """What is stored of a subject or a group, as the ciphertexts under each key."""

    protection: Encrypted
    threshold: float
    rows: Mapping[PublicKey, Sequence[Row]]

    def answer(self, server: Server, request: Request, credential: str) -> Iterator[pb.Outcome]:
        """Yields the result and locks for an encrypted probe (step 3).

        A subject needs one message, a large group more.
        """
        probe = read_probe(server, request, self.protection)
        return answer(server, request, credential, probe, self.threshold, self.scores(server, probe))

    def scores(self, server: Server, probe: Joined) -> Iterator[Product]:
        return chain.from_iterable(
            server.multiplier(key).row_scores(self.protection.layout, probe.ciphertexts[key][0], rows)
            for key, rows in self.rows.items()
        )


Reference = HashedReference | EncryptedReference


def answer(
    server: Server,
    request: Request | Claim,
    credential: str,
    probe: Joined,
    threshold: float,
    scores: Iterable[Product],
) -> Iterator[pb.Outcome]:
    """Draws the pass, and yields the result with locks that hold its labels (step 3)."""
    header, secret = (
        results.new_header(server, claim_of(request), credential, probe),
        os.urandom(_PASS_BYTES) + bytes(_ZERO_BYTES),
    )
    header.pass_digest = _digest(header, secret)
    return blind.answer(
        server,
        header,
        probe,
        threshold,
        scores,
        lambda order, _: labels.deal(order, secret, header.result_id, if_none=header.claim.purpose == PURPOSE_NEW_FACE),
        _PRODUCTS_A_MESSAGE if isinstance(request, pb.VerifySubjectRequest) else results.PRODUCTS_A_PART,
    )


def decide(
    keyholder: KeyHolder,
    requests: Iterable[CompareRequest],
    credential: str,
    purposes: Collection[int] = (PURPOSE_VERIFY_SUBJECT, PURPOSE_VERIFY_MEMBER),
) -> Iterator[CompareResponse]:
    """Runs the key holder's part of steps 3 and 4."""
    shown = yield from blind.compare(keyholder, requests, credential, purposes)
    header = shown.opened.header
    decision = Decision(
        claim=header.claim, accepted=hmac.compare_digest(_digest(header, shown.passes), header.pass_digest)
    )
    if shown.scores is not None and len(shown.scores):
        decision.score = shown.scores.max()
    keyholder.failures.refund(header.claim, credential, count=decision.accepted)
    yield CompareResponse(decision=decisions.sign(keyholder, decision, token=not header.approved))


def carry(client: Client, request: Request, disclosure: Disclosure, outcomes: Iterator[pb.Outcome]) -> Decision:
    """Runs the client's part of steps 3 to 5."""
    if not disclosure.seed:
        return servers_decision(client, request, outcomes)
    return Decision.FromString(carry_blind(client, client.compare, claim_of(request), disclosure, outcomes).body)


def carry_blind(
    client: Client, call: Compare, claim: Claim, disclosure: Disclosure, outcomes: Iterator[pb.Outcome]
) -> Signed:
    """Returns the key holder's decision on an encrypted probe, once it is checked."""
    first = next(outcomes, pb.Outcome())
    header, found, answered = ResultHeader.FromString(first.result.header.body), None, False

    def show(lists: blind.Unlocking) -> bytes:
        nonlocal found, answered
        total = labels.add_up(label for _, label in lists.hits(labels.ZEROS))
        candidates = list(labels.look_up(total, lists.table, header.result_id))
        found = next((each for each in candidates if _digest(header, each) == header.pass_digest), None)
        answered = bool(found) or labels.NO_MATCH in candidates
        return found or bytes(_PASS_BYTES + _ZERO_BYTES)

    signed = blind.carry(call, chain([first], outcomes), disclosure, show)
    decision = decisions.read_as_client(signed, client.keyholder_keys, claim)
    if decision.accepted != bool(found):
        raise RefusedError("the key holder did not follow the protocol; tell its operator", Reason.RESULT_INVALID)
    if not answered:  # By chance, that happens once in 90 million comparisons.
        raise RefusedError(
            "the key holder's openers do not fit the locks; query again. If that fails too, a template is spoiled, "
            f"over {labels.MOST_MATCHES:,} templates match, or the key holder is at fault",
            Reason.RESULT_INVALID,
        )
    return signed


def servers_decision(client: Client, request: Query, outcomes: Iterator[pb.Outcome]) -> Decision:
    """Has the server's decision on a hashed probe endorsed, and checks it (step 5).

    The stream is read to its end, or the server would log the call as cancelled.
    """
    first, *_ = *outcomes, pb.Outcome()
    endorsed = client.endorse(EndorseRequest(decision=first.decision)).decision
    return decisions.read_as_client(endorsed, client.keyholder_keys, claim_of(request))


def _digest(header: ResultHeader, secret: bytes) -> bytes:
    return hashlib.sha256(frame(DOMAIN, "pass", header.result_id, secret)).digest()
