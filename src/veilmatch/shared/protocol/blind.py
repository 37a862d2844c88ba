"""Blind decisions: steps 3 and 4 of an encrypted verification, done so that nobody sees a score.

1. For each comparison with a template, the server draws an offset r, uniform modulo the plain modulus, and subtracts
   it from the mask's sum. The key holder will get x = score + r, which is uniform whatever the score.
2. The server draws one random pass, and puts its hash into the signed header. It locks the pass, for each comparison,
   to the values of x that mean a match (`encryption.locks`). The locks go to the client, and never to the key holder.
3. The key holder opens the result as `results` says, and counts the attempt as failed, before it releases anything.
   It answers with the pads for each x, and a ticket. The pads go to the client, and never to the server.
4. The client can unlock the pass exactly if some comparison matched, and learns how many did. It shows the pass only if
   its hash is right, since a key holder could mark its pads to learn which template matched.
5. The key holder takes a ticket once, from the same credential, before the result expires. With the pass it takes the
   failure back and signs a match. Without, it signs a non-match. It learns that outcome, and nothing of the scores.
"""

import dataclasses
import hashlib
import hmac
import os
from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from veilmatch.shared.arrays import Floats
from veilmatch.shared.encryption import locks
from veilmatch.shared.encryption.formats import PLAIN_MODULUS, Product, Reading
from veilmatch.shared.encryption.lanes import centred
from veilmatch.shared.errors import Reason, RefusedError
from veilmatch.shared.keys import DOMAIN, SYSTEM_DRAWS, Key, frame
from veilmatch.shared.protocol import decisions, results
from veilmatch.shared.protocol.parties import Client, KeyHolder, Service
from veilmatch.shared.signing import open_signed
from veilmatch.v1 import keyholder_pb2 as pb
from veilmatch.v1.common_pb2 import Decision, Signed
from veilmatch.v1.query_pb2 import Outcome


def answer(server: Service, header: pb.ResultHeader, products: Sequence[Product]) -> Outcome:
    """Steps 1 and 2. Copies of one template share an offset, so that they can still be held against each other."""
    counts = [{Reading.SCORES: len(each.lanes), Reading.COPIES: 1}.get(each.reading, 0) for each in products]
    offsets = SYSTEM_DRAWS.integers(PLAIN_MODULUS, sum(counts))
    shifted = [
        dataclasses.replace(product, mask_sums=centred(product.mask_sums - own)) if len(own) else product
        for product, own in zip(products, np.split(offsets, np.cumsum(counts, dtype=int)), strict=False)
    ]
    layout, secret = results.layout_of(header), os.urandom(locks.PASS_BYTES)
    possible = range(-layout.largest_product, layout.largest_product + 1)
    matching = possible[bisect_left(possible, header.threshold, key=lambda each: each / layout.squared_length) :]
    header.pass_digest = _digest(secret)
    locked = locks.lock(_key(server, header), offsets + matching.start, len(matching), secret)
    return Outcome(result=results.sign(server, header, shifted), locks=locked)


def compare(keyholder: KeyHolder, request: pb.CompareRequest, credential: str) -> pb.CompareResponse:
    """Step 3. A template whose copies differ is malformed, and gets random pads."""
    seen: list[Floats] = [np.empty(0)]
    header = results.open_parts(keyholder, [request.result], credential, "Compare", lambda _, x: seen.append(x))
    keyholder.failures.spend(header.claim, credential)
    values = np.concatenate(seen)
    pads = locks.pads_of(
        _key(keyholder, header), np.nan_to_num(values).astype(np.int64), np.flatnonzero(np.isfinite(values))
    )
    ticket = pb.Ticket(**{name: getattr(header, name) for name in pb.Ticket.DESCRIPTOR.fields_by_name})
    return pb.CompareResponse(pads=pads, ticket=keyholder.signer.sign(ticket))


def carry(client: Client, outcome: Outcome, digest: bytes) -> Signed:
    """Step 4, with the hash from the signed header. A marked pad is complained of only after the key holder has been
    sent what a non-match would send it."""
    compared = client.compare(pb.CompareRequest(result=outcome.result))
    if len(compared.pads) * locks.LOCKS_A_COMPARISON != len(outcome.locks) * locks.LEVELS:
        raise RefusedError("the key holder's answer does not fit the server's", Reason.RESULT_INVALID)
    unlocked = locks.unlock(outcome.locks, compared.pads)
    found = next((each for each in unlocked if _digest(each) == digest), b"")
    signed = client.conclude(pb.ConcludeRequest(ticket=compared.ticket, found_pass=found)).decision
    decision = open_signed(signed, Decision, client.keyholder_keys)
    if (unlocked and not found) or (decision and decision.accepted != bool(found)):
        raise RefusedError("the key holder did not follow the protocol; tell its operator", Reason.RESULT_INVALID)
    return signed


def conclude(keyholder: KeyHolder, request: pb.ConcludeRequest, credential: str) -> pb.ConcludeResponse:
    """Step 5."""
    if (ticket := open_signed(request.ticket, pb.Ticket, [keyholder.signer.public_key])) is None:
        raise RefusedError("the ticket was altered, or comes from another key holder", Reason.RESULT_INVALID)
    results.spend(keyholder, ticket.result_id + b" concluded", ticket, credential)
    if accepted := hmac.compare_digest(_digest(request.found_pass), ticket.pass_digest):
        keyholder.failures.refund(ticket.claim, credential)
    return pb.ConcludeResponse(decision=decisions.sign(keyholder, Decision(claim=ticket.claim, accepted=accepted)))


def _key(service: Service, header: pb.ResultHeader) -> Key:
    return service.link_key.derive("blind decision", header.result_id)


def _digest(secret: bytes) -> bytes:
    return hashlib.sha256(frame(DOMAIN, "pass", secret)).digest()
