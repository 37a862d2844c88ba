"""Signed decisions: from whichever service sees the outcome, through the client, to a relying party.

1. The service counts a non-match against the limits on failed attempts, and signs the outcome with the claim (purpose,
   collection, pseudonym and nonce) and the time. It leaves the score out, unless the deployment reveals scores. It pads
   the decision, so that its size does not show the outcome to someone on the network.
2. The client checks that the right service signed it, and for the claim that it made. It learns the outcome.
3. A relying party checks the same with public keys alone, and that the decision is recent and says yes.
"""

import time
from collections.abc import Iterable

from veilmatch.shared import limits
from veilmatch.shared.errors import InvalidDecisionError, NoMatchError, RefusedError
from veilmatch.shared.protocol.parties import Service
from veilmatch.shared.signing import open_signed
from veilmatch.v1.common_pb2 import PURPOSE_UNSPECIFIED, Claim, Decision, Signed

_CLOCK_SKEW_SECONDS = 60
_OUTCOME_BYTES, _CANDIDATE_BYTES = 16, 16 + limits.PSEUDONYM_BYTES[-1]


def count_and_sign(server: Service, decision: Decision, credential: str, candidates: int = 0) -> Signed:
    """Step 1, for a hashed probe, whose scores the server has put into the decision."""
    # Past the limit, matches are refused too, so that a rate-limit error does not reveal a non-match.
    server.failures.spend(decision.claim, credential, count=not decision.accepted)
    for each in () if server.reveal_scores else (decision, *decision.candidates):
        each.ClearField("score")
    return sign(server, decision, candidates)


def sign(service: Service, decision: Decision, candidates: int = 0) -> Signed:
    """`candidates` is the most that the query has asked for."""
    decision.issued_at = int(time.time())
    bare = Decision(claim=decision.claim, issued_at=decision.issued_at)
    missing = bare.ByteSize() + _OUTCOME_BYTES + candidates * _CANDIDATE_BYTES - decision.ByteSize()
    while missing:  # An entry of under 128 bytes takes two more.
        decision.padding.append(bytes(missing - 2 if missing < 130 else 120))
        missing -= len(decision.padding[-1]) + 2
    return service.signer.sign(decision)


def read_as_client(signed: Signed, public_keys: Iterable[bytes], claim: Claim) -> tuple[Decision, Signed]:
    try:
        return _read(signed, public_keys, claim), signed
    except InvalidDecisionError as error:
        raise RefusedError(str(error), error.reason) from None


def require_match(signed: Signed, public_keys: Iterable[bytes], claim: Claim, max_age: float) -> Decision:
    """The relying party's step. It returns only for a genuine, recent match. It may leave the purpose open."""
    decision = _read(signed, public_keys, claim)
    age = time.time() - decision.issued_at
    if not -_CLOCK_SKEW_SECONDS <= age <= max_age:
        raise InvalidDecisionError(
            f"the decision is {age:,.0f} seconds old by this clock, and the limit is {max_age:g}"
        )
    if not decision.accepted:
        raise NoMatchError("the decision is genuine, and it is not a match")
    return decision


def _read(signed: Signed, public_keys: Iterable[bytes], claim: Claim) -> Decision:
    decision = open_signed(signed, Decision, public_keys)
    if decision is None:
        raise InvalidDecisionError("the decision's signature does not hold: it was altered, or is another deployment's")
    for field, what in (("collection", "collection"), ("pseudonym", "subject or group"), ("nonce", "nonce")):
        if getattr(decision.claim, field) != getattr(claim, field):
            raise InvalidDecisionError(f"the decision was made for another {what}")
    if claim.purpose not in (PURPOSE_UNSPECIFIED, decision.claim.purpose):
        raise InvalidDecisionError("the decision was made for another purpose: a subject's is not a group's")
    return decision
