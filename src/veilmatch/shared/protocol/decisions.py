"""Signed decisions: from whichever service sees the outcome, through the client, to a relying party.

1. The service counts a non-match against the limits on failed attempts, and signs the outcome with the claim (purpose,
   collection, pseudonym and nonce) and the time. It leaves the score out, unless the deployment reveals scores. It adds
   filler, so that its size does not show the outcome to someone on the network.
2. Only the key holder's decision has a token. So the client takes the server's to the key holder, which endorses it for
   the credential that asked. The key holder learns the claim and the outcome, and cannot check the comparison.
3. The client checks that the key holder signed it, and for the claim that it made. It learns the outcome.
4. A relying party checks the same of the token with public keys alone, and that it is recent and says yes.
"""

import time
from collections.abc import Iterable, Sequence

from veilmatch.shared import limits
from veilmatch.shared.errors import InvalidDecisionError, NoMatchError, Reason, RefusedError
from veilmatch.shared.protocol import tokens
from veilmatch.shared.protocol.parties import KeyHolder, Service
from veilmatch.shared.signing import open_signed
from veilmatch.v1.common_pb2 import Claim, Decision, Signed

_CLOCK_SKEW_SECONDS = 60
_OUTCOME_BYTES, _CANDIDATE_BYTES = 16, 16 + limits.PSEUDONYM_BYTES[-1]


def count_and_sign(server: Service, decision: Decision, credential: str, candidates: int = 0) -> Signed:
    """Counts and signs the outcome of a hashed probe, whose scores the server has put into the decision (step 1)."""
    # Past the limit, matches are refused too, so that a rate-limit error does not reveal a non-match.
    server.failures.spend(decision.claim, credential)
    server.failures.refund(decision.claim, credential, count=decision.accepted, found=best_of(decision))
    decision.issued_at, decision.credential, decision.limit = int(time.time()), credential, candidates
    return _sign_at_a_fixed_size(server, _as_revealed(server, decision))


def best_of(decision: Decision) -> bytes:
    """Returns the pseudonym that a search has ranked first, or nothing."""
    return decision.candidates[0].pseudonym if decision.candidates else b""


def endorse(keyholder: KeyHolder, signed: Signed, credential: str) -> Signed:
    """Signs the server's decision as the key holder's own, with a token (step 2).

    The time stays the server's, so endorsing a decision again makes it no fresher.
    """
    decision = open_signed(signed, Decision, keyholder.peer_keys)
    if decision is None:
        raise RefusedError("the decision was altered, or is another server's", Reason.RESULT_INVALID)
    if decision.credential != credential or decision.claim.purpose not in tokens.PURPOSES.values():
        raise RefusedError("the decision was made for another credential or purpose", Reason.RESULT_INVALID)
    if abs((now := int(time.time())) - decision.issued_at) > _CLOCK_SKEW_SECONDS:
        raise RefusedError(
            "the decision has expired; query again, or compare the two services' clocks", Reason.RESULT_EXPIRED
        )
    limits.check_range("the number of candidates", decision.limit, range(limits.CANDIDATES.stop))
    decision.issued_at, decision.credential = min(decision.issued_at, now), ""
    return _sign_with_token(keyholder, _as_revealed(keyholder, decision))


def sign(keyholder: KeyHolder, decision: Decision, candidates: int = 0, *, token: bool = True) -> Signed:
    """Signs the outcome of an encrypted probe (step 1). `candidates` is the most that the query has asked for.

    A check of an enrolment gets no `token`, so that it opens no door.
    """
    decision.issued_at, decision.limit = int(time.time()), candidates
    return _sign_with_token(keyholder, decision) if token else _sign_at_a_fixed_size(keyholder, decision)


def read_as_client(signed: Signed, keyholder_keys: Iterable[bytes], claim: Claim) -> Decision:
    """Returns the decision, or raises unless the key holder signed it for this claim (step 3)."""
    try:
        if (decision := open_signed(signed, Decision, keyholder_keys)) is None:
            raise InvalidDecisionError("the decision's signature does not hold: it is not this deployment's")
        return _check_claim(decision, claim)
    except InvalidDecisionError as error:
        raise RefusedError(str(error), error.reason) from None


def require_match(token: str, keyholder_keys: Sequence[bytes], claim: Claim, max_age: float) -> Decision:
    """Returns only for a genuine, recent match (step 4). `max_age` takes the place of the token's own expiry."""
    decision = _check_claim(tokens.read(token, keyholder_keys), claim)
    age = time.time() - decision.issued_at
    if not -_CLOCK_SKEW_SECONDS <= age <= max_age:
        raise InvalidDecisionError(
            f"the decision is {age:,.0f} seconds old by this clock, and the limit is {max_age:g}"
        )
    if not decision.accepted:
        raise NoMatchError("the decision is genuine, and it is not a match")
    return decision


def _as_revealed(service: Service, decision: Decision) -> Decision:
    for each in () if service.reveal_scores else (decision, *decision.candidates):
        each.ClearField("score")
    return decision


def _sign_with_token(keyholder: KeyHolder, decision: Decision) -> Signed:
    decision.token = tokens.issue(keyholder.signer, decision)
    return _sign_at_a_fixed_size(keyholder, decision)


def _sign_at_a_fixed_size(service: Service, decision: Decision) -> Signed:
    decision.ClearField("filler")
    same = ("claim", "issued_at", "token", "credential", "limit")
    bare = Decision(**{field: getattr(decision, field) for field in same})
    missing = bare.ByteSize() + _OUTCOME_BYTES + decision.limit * _CANDIDATE_BYTES - decision.ByteSize()
    while missing > 1:  # An entry of under 128 bytes takes two more.
        decision.filler.append(bytes(missing - 2 if missing < 130 else 120))
        missing -= len(decision.filler[-1]) + 2
    return service.signer.sign(decision)


def _check_claim(decision: Decision, claim: Claim) -> Decision:
    if decision.claim.pseudonym and not claim.pseudonym:
        raise InvalidDecisionError("the decision is about a subject or a group, and no search; give their pseudonym")
    for field, what in (("collection", "collection"), ("pseudonym", "subject or group"), ("nonce", "nonce")):
        if getattr(decision.claim, field) != getattr(claim, field):
            raise InvalidDecisionError(f"the decision was made for another {what}")
    if decision.claim.purpose != claim.purpose:
        raise InvalidDecisionError(
            "the decision was made for another purpose: a subject's is not a group's. To check a group's, give the "
            "purpose 'group'"
        )
    return decision
