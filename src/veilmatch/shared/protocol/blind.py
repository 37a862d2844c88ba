"""Blind decisions, in which nobody sees a score. Verifications, group queries and searches all end in this way.

1. For each comparison with a template, the server draws a uniform offset r, and takes it off the mask's sum. The key
   holder will get x = score + r, which is uniform whatever the score. The server also locks a pass to the values of x
   that mean a match (`encryption.locks`). The locks go to the client, and never to the key holder.
2. The key holder opens the result as `results` says, and counts the attempt as failed. Only then, and only if the probe
   has the right length, does it send the openers for each x. They go to the client, and never to the server.
3. The client finds a pass for each comparison that matched. It sends the key holder one more message, whose size does
   not depend on what it found. `verification` and `search` say what their passes are.
4. With a right pass, the key holder takes the failure back and signs a match. Without, it signs a non-match.

Where both services are set to reveal scores, the client also hands the offsets on, under a key that it lacks.
"""

import dataclasses
import math
from bisect import bisect_left
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from itertools import chain
from queue import SimpleQueue

import numpy as np
from cryptography.exceptions import InvalidTag

from veilmatch.shared import limits, wire
from veilmatch.shared.arrays import Floats, Integers, Words
from veilmatch.shared.encryption import locks
from veilmatch.shared.encryption.formats import PLAIN_MODULUS, Product
from veilmatch.shared.encryption.lanes import Layout, centred
from veilmatch.shared.errors import Reason, RefusedError
from veilmatch.shared.keys import Key
from veilmatch.shared.protocol import results
from veilmatch.shared.protocol.parties import Compare, KeyHolder, Server, Service
from veilmatch.shared.protocol.splitting import Joined
from veilmatch.v1 import keyholder_pb2 as pb
from veilmatch.v1.common_pb2 import Signed
from veilmatch.v1.query_pb2 import Outcome
from veilmatch.v1.sealed_pb2 import Disclosure

Passes = Callable[[Integers, Integers], Words]
"""From some positions in the lists and the offsets there, it makes the two words of each one's pass."""
Hit = tuple[int, bytes]
"""A position in the lists, and the pass that was found there."""


def answer(
    server: Server,
    header: pb.ResultHeader,
    probe: Joined,
    threshold: float,
    scores: Iterable[Product],
    passes: Passes,
    part_size: int = results.PRODUCTS_A_PART,
) -> Iterator[Outcome]:
    """Step 1."""
    below = least_match(probe.arrangement.layout, threshold) - 1
    draws, drawn = Key.generate().draws(), [np.empty(0, np.int64)]

    def with_offsets(product: Product) -> Product:
        drawn.append(draws.integers(locks.MODULUS, len(product.lanes)))
        return dataclasses.replace(product, mask_sums=(product.mask_sums - (drawn[-1] - below)) % PLAIN_MODULUS)

    products = chain(results.checks(server, header, probe), map(with_offsets, scores))
    for part in results.write(server, header, products, part_size):
        if not (outcome := Outcome(result=part)).result.last:
            yield outcome
    starts = np.concatenate(drawn)
    offsets, lists = (starts - below) % PLAIN_MODULUS, lists_of(server, header, len(starts))
    if server.reveal_scores:
        outcome.sealed_offsets = results.key_of(server, header, "offsets").seal(wire.write_numbers(offsets), b"")
    for some in lists.locks(starts, lambda positions: passes(positions, offsets[lists.order[positions]])):
        outcome.locks = some
        yield outcome
        outcome = Outcome()


def least_match(layout: Layout, threshold: float) -> int:
    """Returns the least inner product whose score reaches the threshold. No pair of checked codes reaches 2^16."""
    limits.check_encrypted_threshold(threshold)
    return bisect_left(range(2**locks.LEVELS), threshold, key=lambda each: each / layout.squared_length)


def lists_of(service: Service, header: pb.ResultHeader, comparisons: int) -> locks.Lists:
    return locks.Lists(results.key_of(service, header, "locks"), comparisons)


@dataclasses.dataclass(frozen=True, eq=False)
class Shown:
    """What the key holder has after step 3."""

    opened: results.Opened
    order: Integers
    """The comparison at each position of the lists."""
    passes: bytes
    scores: Floats | None
    """It is None unless both services reveal scores."""


def compare(
    keyholder: KeyHolder, requests: Iterable[pb.CompareRequest], credential: str, purposes: Collection[int]
) -> Generator[pb.CompareResponse, None, Shown]:
    """Step 2. It returns when the client has sent what it found."""
    opened = results.open_result(keyholder, coming := iter(requests), credential, purposes)
    header, count = opened.header, len(opened.values)
    keyholder.failures.spend(header.claim, credential)
    if opened.faults:
        raise RefusedError("the probe is not a well-formed sample: its length is wrong", Reason.PROBE_REFUSED)
    lists, messages = lists_of(keyholder, header, count), max(math.ceil(count / locks.AT_ONCE), 1)
    for number, some in enumerate(lists.openers(opened.values), 1):
        yield pb.CompareResponse(openers=some, last=number == messages, reveals_scores=keyholder.reveal_scores)
    found, scores = next(coming, pb.CompareRequest()), None
    if keyholder.reveal_scores and found.sealed_offsets:
        try:
            offsets = wire.read_numbers(results.key_of(keyholder, header, "offsets").unseal(found.sealed_offsets, b""))
        except InvalidTag:
            raise RefusedError("the offsets were altered", Reason.RESULT_INVALID) from None
        scores = centred(opened.values - offsets) / wire.parse_arrangement(header.arrangement).layout.squared_length
    return Shown(opened, lists.order, found.passes, scores)


def carry(
    call: Compare,
    outcomes: Iterator[Outcome],
    disclosure: Disclosure,
    zeros: int,
    show: Callable[[Iterator[Hit]], bytes],
) -> Signed:
    """The client's part. Parts and lists pass through as they come, so its memory does not grow with the gallery.

    `show` takes the entries that end in `zeros` zero bits, and returns what to tell the key holder.
    """
    with_locks: list[Outcome] = []
    found: SimpleQueue[pb.CompareRequest | None] = SimpleQueue()

    def requests() -> Iterator[pb.CompareRequest]:  # gRPC reads them in a thread of its own.
        for number, outcome in enumerate(chain([first], outcomes)):
            with_locks[:] = [outcome] * outcome.result.last
            yield pb.CompareRequest(result=outcome.result, disclosure=None if number else disclosure)
            if with_locks:
                yield from filter(None, [found.get()])
                return

    def hits() -> Iterator[Hit]:
        for number, response in enumerate(responses):
            if not with_locks:  # The openers have come before the last part has gone.
                break
            locked = (next(outcomes, Outcome()) if number else with_locks[0]).locks
            if len(locked) != len(response.openers) or (response.last and next(outcomes, None)):
                break
            yield from (
                (number * locks.AT_ONCE + at, each) for at, each in locks.unlock(locked, response.openers, zeros)
            )
            if response.last:
                last.sealed_offsets = with_locks[0].sealed_offsets * response.reveals_scores
                return
        raise RefusedError("the key holder's answer does not fit the server's", Reason.RESULT_INVALID)

    first = next(outcomes, Outcome())  # If the server refuses, the key holder is not called.
    responses, last = call(requests()), pb.CompareRequest()
    try:
        last.passes = show(hits())
        found.put(last)
        return next(iter(list(responses)), pb.CompareResponse()).decision
    finally:
        found.put(None)
