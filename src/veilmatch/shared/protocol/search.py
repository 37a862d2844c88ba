"""Search: which of a collection's subjects is this probe?

1. The client sends the probe that it would send for a verification, and the server counts the attempt.
2. If the probe is hashed, the server ranks the subjects and signs the decision. It learns every score.
   If the probe is encrypted, the server multiplies it with every block, and the three parties go on as `blind` says.
   Each template has a pass of its own: its offset less one secret R of this search, and a MAC on that and on its
   position. Whose each template is travels to the key holder under the link key.
3. The client shows each pass that it has found, with its position. One wrong pass voids the search.
4. The key holder subtracts the passes from its values, which leaves each match's score plus R. It ranks them, and signs
   the decision. It learns who matched, and the differences between their scores.
5. The client checks the decision, as `decisions` says, and that it counts as many matches as the client found.
"""

import hmac
import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np

from veilmatch.shared import limits
from veilmatch.shared.arrays import Floats, Integers, Words
from veilmatch.shared.encryption import locks
from veilmatch.shared.encryption.formats import PLAIN_MODULUS, Product
from veilmatch.shared.encryption.lanes import centred
from veilmatch.shared.errors import Reason, RefusedError
from veilmatch.shared.keys import Key
from veilmatch.shared.protocol import blind, decisions, results
from veilmatch.shared.protocol.parties import Client, KeyHolder, Server
from veilmatch.shared.protocol.splitting import Joined
from veilmatch.shared.protocol.verification import claim_of, servers_decision
from veilmatch.shared.ranking import Ranking
from veilmatch.v1 import query_pb2 as pb
from veilmatch.v1.common_pb2 import PURPOSE_IDENTIFY, Candidate, Claim, Decision
from veilmatch.v1.keyholder_pb2 import CompareRequest, CompareResponse
from veilmatch.v1.sealed_pb2 import Disclosure
from veilmatch.v1.storage_pb2 import Roster

_ZEROS = 64 - PLAIN_MODULUS.bit_length()
_SHOWN_PASS = np.dtype([("position", "<u4"), ("pass", "<u8", 2)])
_FILLER = b"\xff" * _SHOWN_PASS.itemsize
_MANY_SUBJECTS = 3


def roster(pseudonyms: Iterable[bytes]) -> bytes:
    """Serialises the owners of a product's revealed lanes, in a form that can be kept from one search to the next."""
    return Roster(pseudonyms=pseudonyms).SerializeToString()


def answer_hashed(
    server: Server,
    request: pb.IdentifyRequest,
    credential: str,
    threshold: float,
    scores: Iterable[tuple[Sequence[bytes], Floats]],
) -> Iterator[pb.Outcome]:
    """Ranks the subjects for a hashed probe, and signs the decision (step 2)."""
    ranking = Ranking(threshold, request.limit)
    for pseudonyms, some in scores:
        ranking.add(pseudonyms, some)
    found = [Candidate(pseudonym=pseudonym, score=score) for pseudonym, score in ranking.best]
    decision = Decision(claim=claim_of(request), accepted=bool(found), candidates=found)
    yield pb.Outcome(decision=decisions.count_and_sign(server, decision, credential, request.limit))


def answer_encrypted(
    server: Server,
    request: pb.IdentifyRequest,
    credential: str,
    probe: Joined,
    threshold: float,
    scores: Iterable[Product],
) -> Iterator[pb.Outcome]:
    """Yields the result and the locks for an encrypted probe (step 2). Each product must have its `roster`."""
    header, secret = (
        results.new_header(server, claim_of(request), credential, probe),
        Key.generate().draws().integers(PLAIN_MODULUS, 1),
    )
    header.limit, key = request.limit, results.key_of(server, header, "search passes")

    def passes(order: Integers, offsets: Integers) -> tuple[Words, bytes]:
        return _passes(key, np.arange(len(order)), (offsets[order] - secret) % PLAIN_MODULUS), b""

    return blind.answer(server, header, probe, threshold, scores, passes)


def rank(keyholder: KeyHolder, requests: Iterable[CompareRequest], credential: str) -> Iterator[CompareResponse]:
    """Runs the key holder's part of steps 2 to 4."""
    shown = yield from blind.compare(keyholder, requests, credential, [PURPOSE_IDENTIFY])
    header, ranking = shown.opened.header, Ranking(-np.inf, shown.opened.header.limit)
    positions, shifts = _read_passes(results.key_of(keyholder, header, "search passes"), shown.passes)
    matched = shown.order[positions]
    shifted = shown.opened.values[matched] - shifts
    differences = centred(shifted - shifted[:1]).astype(np.float64)
    ranking.add(_owners(shown.opened.rosters, matched), differences if shown.scores is None else shown.scores[matched])
    decision = Decision(claim=header.claim, accepted=bool(ranking.best), matches=len(matched))
    for pseudonym, score in ranking.best:
        decision.candidates.add(pseudonym=pseudonym, score=None if shown.scores is None else score)
    keyholder.failures.refund(header.claim, credential, count=decision.accepted, found=decisions.best_of(decision))
    yield CompareResponse(decision=decisions.sign(keyholder, decision, header.limit, token=not header.approved))


def carry(
    client: Client, request: pb.IdentifyRequest, disclosure: Disclosure, outcomes: Iterator[pb.Outcome]
) -> Decision:
    """Runs the client's part of steps 2 to 5."""
    if not disclosure.seed:
        return servers_decision(client, request, outcomes)
    return carry_blind(client, claim_of(request), disclosure, outcomes)


def carry_blind(client: Client, claim: Claim, disclosure: Disclosure, outcomes: Iterator[pb.Outcome]) -> Decision:
    found: list[bytes] = []

    def show(lists: blind.Unlocking) -> bytes:
        hits = lists.hits(_ZEROS)
        found.extend(at.to_bytes(4, "little") + each for at, each in islice(hits, limits.MATCHES_A_SEARCH))
        if sum(1 for _ in hits):
            raise RefusedError(
                f"over {limits.MATCHES_A_SEARCH} templates match at once, so nobody is named: the threshold is far too "
                "low, the sample is poor, or the key holder is cheating",
                Reason.RESULT_INVALID,
            )
        return b"".join(found) + _FILLER * (limits.MATCHES_A_SEARCH - len(found))

    signed = blind.carry(client.rank, outcomes, disclosure, show)
    decision = decisions.read_as_client(signed, client.keyholder_keys, claim)
    named = len(decision.candidates)
    if decision.matches != len(found) or not decision.accepted == bool(found) == bool(named) or named > len(found):
        raise RefusedError("the key holder miscounted the matches; tell its operator", Reason.RESULT_INVALID)
    if named >= _MANY_SUBJECTS or len(found) > limits.TEMPLATES_PER_SUBJECT:
        warnings.warn(
            f"one search matched {len(found)} templates, of several subjects. If that goes on, the "
            "threshold is too low, or the key holder is forcing matches in order to learn scores",
            stacklevel=1,
        )
    return decision


def _passes(key: Key, positions: Integers, shifts: Integers) -> Words:
    """Returns each position's pass, as two words: the MAC, and the shifted offset, whose high bits are the zeros."""
    return np.stack([locks.prf(key, positions, shifts)[:, 0], shifts.astype(np.uint64)], axis=1)


def _read_passes(key: Key, shown: bytes) -> tuple[Integers, Integers]:
    """Returns the position and the shifted offset of each match."""
    if len(shown) == limits.MATCHES_A_SEARCH * _SHOWN_PASS.itemsize:
        entries = np.frombuffer(shown, _SHOWN_PASS)
        entries = entries[entries != np.frombuffer(_FILLER, _SHOWN_PASS)]
        positions, shifts = (
            entries["position"].astype(np.int64),
            (entries["pass"][:, 1] % PLAIN_MODULUS).astype(np.int64),
        )
        right = hmac.compare_digest(_passes(key, positions, shifts).tobytes(), entries["pass"].tobytes())
        if right and len(set(positions.tolist())) == len(positions):
            return positions, shifts
    raise RefusedError("a pass is wrong, so the search is void; search again", Reason.RESULT_INVALID)


def _owners(rosters: Sequence[tuple[int, bytes]], comparisons: Integers) -> list[bytes]:
    starts = np.cumsum([0, *(count for count, _ in rosters)])
    products = (np.searchsorted(starts, comparisons, side="right") - 1).tolist()
    listed = {at: Roster.FromString(rosters[at][1]).pseudonyms for at in set(products)}
    return [listed[at][each - starts[at]] for at, each in zip(products, comparisons, strict=True)]
