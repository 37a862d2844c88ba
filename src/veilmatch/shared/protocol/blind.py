"""Blind decisions, in which nobody sees a score. Verifications, group queries and searches all end in this way.

1. For each comparison with a template, the server draws a uniform offset r, and takes it off the mask's sum. The key
   holder will get x = score + r, which is uniform whatever the score. The server also makes locks for the values of x
   that mean a match (`encryption.locks`). The locks go to the client, and never to the key holder.
2. The key holder opens the result as `results` says, and counts the attempt as failed. Only then, and only if the probe
   has the right length, does it send the openers for each x. They go to the client, and never to the server.
3. The client opens the locks that its openers fit. It sends the key holder one more message, whose size does
   not depend on what it found. `verification` and `search` say what their locks hold.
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
from veilmatch.shared.encryption import labels, locks
from veilmatch.shared.encryption.formats import PLAIN_MODULUS, Product
from veilmatch.shared.encryption.lanes import Layout, centred
from veilmatch.shared.errors import Reason, RefusedError
from veilmatch.shared.keys import Key
from veilmatch.shared.protocol import results
from veilmatch.shared.protocol.parties import Compare, KeyHolder, Server, Service
from veilmatch.shared.protocol.splitting import Joined
from veilmatch.v1 import keyholder_pb2 as pb
from veilmatch.v1.common_pb2 import PURPOSE_IDENTIFY, Signed
from veilmatch.v1.query_pb2 import Outcome
from veilmatch.v1.sealed_pb2 import Disclosure

Contents = Callable[[Integers, Integers], tuple[Words, bytes]]
"""Makes what the locks hold, from the order of the lists and each comparison's offset.

It returns two words for each position, and any table that the client needs with them.
"""
Hit = tuple[int, bytes]
"""A position in the lists, and what its lock held."""


def answer(
    server: Server,
    header: pb.ResultHeader,
    probe: Joined,
    threshold: float,
    scores: Iterable[Product],
    contents: Contents,
    part_size: int = results.PRODUCTS_A_PART,
) -> Iterator[Outcome]:
    """Yields the parts of the result, with an offset on each score, and then the locks (step 1)."""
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
    held, outcome.table = contents(lists.order, offsets)
    if server.reveal_scores:
        outcome.encrypted_offsets = results.key_of(server, header, "offsets").encrypt(wire.write_numbers(offsets), b"")
    for some in lists.locks(labels.range_starts(starts, _ranges(header)), held.__getitem__):
        outcome.locks = some
        yield outcome
        outcome = Outcome()


def least_match(layout: Layout, threshold: float) -> int:
    """Returns the least inner product whose score reaches the threshold. No pair of checked codes reaches 2^16."""
    limits.check_encrypted_threshold(threshold)
    return bisect_left(range(2**locks.LEVELS), threshold, key=lambda each: each / layout.squared_length)


def lists_of(service: Service, header: pb.ResultHeader, comparisons: int) -> locks.Lists:
    return locks.Lists(results.key_of(service, header, "locks"), comparisons * _ranges(header))


def _ranges(header: pb.ResultHeader) -> int:
    """Returns the number of ranges that are locked for each comparison.

    A search locks only the range that matches, since its client is to learn which templates did.
    """
    return 1 if header.claim.purpose == PURPOSE_IDENTIFY else labels.RANGES


@dataclasses.dataclass(frozen=True, eq=False)
class Shown:
    """What the key holder has after step 3."""

    opened: results.Opened
    order: Integers
    """The comparison at each position of the lists."""
    passes: bytes
    scores: Floats | None
    """The score of each comparison, or None unless both services reveal scores."""


def compare(
    keyholder: KeyHolder, requests: Iterable[pb.CompareRequest], credential: str, purposes: Collection[int]
) -> Generator[pb.CompareResponse, None, Shown]:
    """Opens the result and yields the openers (step 2). It returns when the client has sent what it found."""
    opened = results.open_result(keyholder, coming := iter(requests), credential, purposes)
    header = opened.header
    keyholder.failures.spend(header.claim, credential)
    if opened.faults:
        raise RefusedError("the probe is not a well-formed sample: its length is wrong", Reason.PROBE_REFUSED)
    lists = lists_of(keyholder, header, len(opened.values))
    messages = max(math.ceil(len(lists.order) / locks.AT_ONCE), 1)
    for number, some in enumerate(lists.openers(np.tile(opened.values, _ranges(header))), 1):
        yield pb.CompareResponse(openers=some, last=number == messages, reveals_scores=keyholder.reveal_scores)
    found, scores = next(coming, pb.CompareRequest()), None
    if keyholder.reveal_scores and found.encrypted_offsets:
        try:
            offsets = wire.read_numbers(
                results.key_of(keyholder, header, "offsets").decrypt(found.encrypted_offsets, b"")
            )
        except InvalidTag:
            raise RefusedError("the offsets were altered", Reason.RESULT_INVALID) from None
        scores = centred(opened.values - offsets) / wire.parse_arrangement(header.arrangement).layout.squared_length
    return Shown(opened, lists.order, found.passes, scores)


class Unlocking:
    """The client's view of the two lists, which come a message at a time. Its fields are set once `hits` has ended."""

    def __init__(self, messages: Iterator[tuple[Outcome, pb.CompareResponse]]) -> None:
        self._messages = messages
        self.table, self.encrypted_offsets = b"", b""

    def hits(self, zeros: int) -> Iterator[Hit]:
        """Yields the entries that end in `zeros` zero bits."""
        for number, (outcome, response) in enumerate(self._messages):
            for at, each in locks.unlock(outcome.locks, response.openers, zeros):
                yield number * locks.AT_ONCE + at, each
            self.table += outcome.table
            self.encrypted_offsets += outcome.encrypted_offsets * response.reveals_scores


def carry(
    call: Compare,
    outcomes: Iterator[Outcome],
    disclosure: Disclosure,
    show: Callable[[Unlocking], bytes],
) -> Signed:
    """Runs the client's part, and returns the decision. Messages pass through as they come, so it never holds them all.

    `show` reads all of the lists, and returns what to tell the key holder.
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

    def messages() -> Iterator[tuple[Outcome, pb.CompareResponse]]:
        for number, response in enumerate(responses):
            if not with_locks:  # The openers have come before the last part has gone.
                break
            outcome = next(outcomes, Outcome()) if number else with_locks[0]
            if len(outcome.locks) != len(response.openers) or (response.last and next(outcomes, None)):
                break
            yield outcome, response
            if response.last:
                return
        raise RefusedError("the key holder's answer does not fit the server's", Reason.RESULT_INVALID)

    first = next(outcomes, Outcome())  # If the server refuses, the key holder is not called.
    responses, lists = call(requests()), Unlocking(messages())
    try:
        found.put(pb.CompareRequest(passes=show(lists), encrypted_offsets=lists.encrypted_offsets))
        return next(iter(list(responses)), pb.CompareResponse()).decision
    finally:
        found.put(None)
