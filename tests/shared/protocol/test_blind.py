import dataclasses
import os
import time
from functools import cache

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import stats

from tests.shared.encryption.test_encryption import keys
from tests.shared.protocol.parties import World
from tests.shared.protocol.test_exchanges import CODES, LAYOUT, refusal
from veilmatch import RateLimitedError, RefusedError
from veilmatch.shared.encryption import locks, opening
from veilmatch.shared.encryption.checks import sums_of
from veilmatch.shared.encryption.formats import PLAIN_MODULUS, Reading, Suite
from veilmatch.shared.encryption.lanes import Layout
from veilmatch.shared.keys import SYSTEM_DRAWS, frame
from veilmatch.shared.protocol import blind, results, verification
from veilmatch.shared.schemes.quantised import quantise
from veilmatch.shared.vectors import unit
from veilmatch.v1 import keyholder_pb2 as pb
from veilmatch.v1.common_pb2 import Decision

earlier_keys = cache(lambda: opening.generate_keys(Suite.BGV))


@pytest.fixture
def world():
    return World()


@settings(max_examples=30)
@given(
    signs=st.booleans(),
    singles=st.integers(0, 2),
    members=st.sets(st.integers(0, 19), max_size=5),
    above=st.sampled_from([0, 1, -1, 10**6, -(10**6)]),
    wraps=st.none() | st.integers(-2, 2),
    rotating=st.booleans(),
    seed=st.integers(0, 99),
)
@example(signs=False, singles=0, members=set(), above=-(10**6), wraps=None, rotating=False, seed=0)
@example(signs=False, singles=2, members={1, 17}, above=0, wraps=0, rotating=True, seed=1)
@example(signs=False, singles=2, members={1, 17}, above=1, wraps=1, rotating=True, seed=1)
@example(signs=True, singles=1, members={3}, above=0, wraps=-1, rotating=False, seed=2)
@example(signs=True, singles=1, members={3}, above=1, wraps=0, rotating=False, seed=2)
def test_blind_decisions_are_numpys(signs, singles, members, above, wraps, rotating, seed):
    """The threshold is `above` the best score by so many whole steps. Of 20 members, those not drawn were removed, and
    one of those is the probe. With `wraps`, the best score plus its offset is that far from the plain modulus."""
    layout, vectors = Layout(512, signs), unit(np.random.default_rng(seed).normal(size=(22, 512)))
    codes = (vectors > 0).astype(int) if signs else quantise(vectors)
    probe = codes[min({*range(20)} - members)]
    products = layout.values(codes[[*members, *range(20, 20 + singles)]]) @ layout.values(probe)
    best = products.max(initial=-layout.largest_product)
    threshold = (best + above) / layout.squared_length
    world = World(keys(Suite.BGV), *[earlier_keys()] * rotating)
    reference = world.reference(layout, threshold, singles=codes[20 : 20 + singles], packed=codes[:20], lanes=members)

    class Offsets:
        def integers(self, bound, count):
            return SYSTEM_DRAWS.integers(bound, count) if wraps is None else np.full(count, (wraps - best) % bound)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blind, "SYSTEM_DRAWS", Offsets())
        decision = world.verify(reference, probe)
    assert decision.accepted == bool((products / layout.squared_length >= threshold).any())
    assert (decision.HasField("score"), world.keyholder.failures.used) == (False, not decision.accepted)


@given(st.integers(-(2**17), 2**17) | st.integers(0, PLAIN_MODULUS), st.integers(0, 2 * LAYOUT.largest_product + 1))
def test_the_blocks_cover_the_range_exactly_and_fit_the_locks(start, length):
    _, levels, blocks = locks.blocks_of(np.array([start]), length)
    covered = [np.arange(block << level, block + 1 << level) for level, block in zip(levels, blocks, strict=True)]
    assert np.array_equal(np.sort(np.concatenate([[], *covered])), np.sort((start + np.arange(length)) % PLAIN_MODULUS))
    assert len(blocks) <= locks.LOCKS_A_COMPARISON


def test_no_start_near_the_modulus_needs_more_locks_than_there_are():
    for length in (2**16 + 2**15 - 2, 2 * LAYOUT.largest_product + 1):
        assert np.bincount(locks.blocks_of(-np.arange(2**17), length)[0]).max() <= locks.LOCKS_A_COMPARISON


def overheard(world, reference, code):
    """Returns the server's answer, and every message that the key holder got."""
    received = []

    def recording(call):
        return lambda request: (received.append(request), call(request))[1]

    client = dataclasses.replace(
        world.client, compare=recording(world.client.compare), conclude=recording(world.client.conclude)
    )
    outcome = world.answer(reference, request := world.ask(reference, code))
    verification.conclude(client, request, reference.protection, outcome)
    return outcome, received


def test_the_key_holder_gets_no_lock_and_nothing_that_depends_on_the_score(world):
    """Two members come ten times each. Neither a value, nor its gap to the next one, tells them apart."""
    reference, seen, sizes = world.reference(LAYOUT, 0.9, packed=CODES[:64]), {3: [], 40: []}, set()
    for member in [*seen] * 10:
        outcome, received = overheard(world, reference, CODES[member])
        header, products = results.read(world.keyholder, received[0].result, "Compare")
        everything = b"".join(each.SerializeToString() for each in received)
        everything += world.keyholder.link_key.unseal(
            header.sealed_openings, frame(header.result_id, *received[0].result.products)
        )
        halves = {outcome.locks[at : at + 16] for at in range(0, len(outcome.locks), 16)}
        assert not halves & {everything[at : at + 16] for at in range(6_000)}
        assert not halves & {everything[-at - 16 : -at] for at in range(1, 6_000)}
        assert [each for each in sorted(halves)[::100] if each in everything] == []
        sizes.add((len(everything), len(outcome.locks)))
        (scores,) = [each for each, _ in products if each.reading is Reading.SCORES]
        seen[member].append(sums_of(scores, keys(Suite.BGV)[1].decrypt(scores.coefficients)))
    assert len(sizes) == 1
    for member, values in seen.items():
        scores = CODES[:64] @ CODES[member]
        for computed in (np.array(values), np.diff(values), np.array(values) - scores, np.diff(values, axis=0)):
            assert stats.kstest(computed.ravel() % PLAIN_MODULUS / PLAIN_MODULUS, "uniform").pvalue > 1e-6


def compared(world, code):
    """Stops before the last step. Returns the ticket and what the pads unlock."""
    reference = world.reference(LAYOUT, 0.9, packed=CODES[:3])
    outcome = world.answer(reference, world.ask(reference, code))
    answer = world.client.compare(pb.CompareRequest(result=outcome.result))
    return answer.ticket, locks.unlock(outcome.locks, answer.pads)


def accepted(client, ticket, found):
    return Decision.FromString(
        client.conclude(pb.ConcludeRequest(ticket=ticket, found_pass=found)).decision.body
    ).accepted


def test_nothing_is_accepted_without_this_results_pass(world, monkeypatch):
    ticket, (found,) = compared(world, CODES[0])
    for guess in (b"", os.urandom(16), found, pb.Ticket.FromString(ticket.body).pass_digest):
        strangers, unlocked = compared(world, CODES[9])
        assert (unlocked, accepted(world.client, strangers, guess)) == ([], False)
        assert refusal(accepted, world.client, strangers, guess) == "RESULT_REPLAYED"
    assert refusal(accepted, world.client_of("another"), ticket, found) == "RESULT_INVALID"
    altered = type(ticket)(
        body=strangers.body + pb.Ticket(result_id=b"new").SerializeToString(), signature=ticket.signature
    )
    by_server = world.server.signer.sign(pb.Ticket.FromString(ticket.body))
    assert [refusal(accepted, world.client, each, found) for each in (altered, by_server)] == ["RESULT_INVALID"] * 2
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda later=time.time() + 62: later)  # noqa: B008
        assert refusal(accepted, world.client, ticket, found) == "RESULT_EXPIRED"
    assert (world.keyholder.failures.used, accepted(world.client, ticket, found)) == (5, True)
    assert (refusal(accepted, world.client, ticket, found), world.keyholder.failures.used) == ("RESULT_REPLAYED", 4)


def test_a_wrong_pass_uses_the_ticket_up(world):
    ticket, (found,) = compared(world, CODES[0])
    assert not accepted(world.client, ticket, bytes(16))
    assert refusal(accepted, world.client, ticket, found) == "RESULT_REPLAYED"


def test_no_pad_is_released_for_a_forged_probe_past_the_limit_or_on_the_other_path(world):
    assert refusal(compared, world, 2 * CODES[0]) == "PROBE_REFUSED"
    reference = world.reference(LAYOUT, 0.9, packed=CODES[:3])
    request = world.ask(reference, CODES[0])
    assert (
        refusal(world.client.decide, pb.DecideRequest(result=world.answer(reference, request).result))
        == "RESULT_INVALID"
    )
    request.blind = False
    assert (
        refusal(world.client.compare, pb.CompareRequest(result=world.answer(reference, request).result))
        == "RESULT_INVALID"
    )
    world.keyholder.failures.limit = 1
    compared(world, CODES[9])  # Walking away without a decision still counts as a failure.
    with pytest.raises(RateLimitedError):
        compared(world, CODES[0])


def test_a_marked_pad_never_comes_back_to_the_key_holder(world):
    def marking(request, honest=world.client.compare):
        answer = honest(request)
        entries = np.frombuffer(answer.pads, ">u2").reshape(-1, 16).copy()
        entries[:, -1] ^= np.arange(1, len(entries) + 1, dtype=np.uint16)
        return pb.CompareResponse(pads=entries.tobytes(), ticket=answer.ticket)

    def conclude(request, honest=world.client.conclude):
        shown.append(request.found_pass)
        return honest(request)

    shown, reference = [], world.reference(LAYOUT, 0.9, packed=CODES[:3])
    world.client = dataclasses.replace(world.client, compare=marking, conclude=conclude)
    assert not world.verify(reference, CODES[9]).accepted
    with pytest.raises(RefusedError, match="did not follow the protocol"):
        world.verify(reference, CODES[1])
    assert shown == [b"", b""]


def test_a_key_holder_that_accepts_without_the_pass_is_not_believed(world):
    def lenient(request):
        claim = pb.Ticket.FromString(request.ticket.body).claim
        return pb.ConcludeResponse(decision=world.keyholder.signer.sign(Decision(claim=claim, accepted=True)))

    world.client = dataclasses.replace(world.client, conclude=lenient)
    assert refusal(world.verify, world.reference(LAYOUT, 0.9, packed=CODES[:3]), CODES[9]) == "RESULT_INVALID"


def test_a_key_holder_cannot_get_scores_unnoticed_and_the_server_can_forbid_it(world):
    world.client = dataclasses.replace(world.client, blind=lambda: False)
    reference = world.reference(LAYOUT, 0.9, singles=CODES[:1])
    with pytest.warns(UserWarning, match="not blind"):
        assert world.verify(reference, CODES[0]).accepted
    world.server = dataclasses.replace(world.server, require_blind=True)
    assert refusal(world.verify, reference, CODES[0]) == "NOT_ALLOWED"
