"""Decisions equal NumPy's on the quantised vectors, and whoever is handed one checks it."""

import dataclasses
from collections import Counter

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.shared.encryption.reference import extremes, keys, random_codes
from tests.shared.protocol.parties import (
    CODES,
    KINDS,
    MEMBER,
    SEARCH,
    STAFF,
    SUBJECT,
    World,
    later,
    refusal,
    starting_at,
)
from veilmatch import InvalidDecisionError, InvalidInputError, NoMatchError, RateLimitedError
from veilmatch.shared import limits
from veilmatch.shared.encryption import locks
from veilmatch.shared.encryption.formats import Suite
from veilmatch.shared.encryption.lanes import Arrangement, Layout
from veilmatch.shared.protocol import blind, decisions, search, tokens, verification
from veilmatch.shared.protocol.protection import Encrypted, Hashed
from veilmatch.shared.ranking import Ranking
from veilmatch.v1.common_pb2 import (
    PURPOSE_ENROLL,
    PURPOSE_VERIFY_MEMBER,
    PURPOSE_VERIFY_SUBJECT,
    Claim,
    Decision,
    Signed,
)

BGV, BFV = Suite.BGV, Suite.BFV
SHAPES = ("singly", "rows", "diagonals", "more diagonals")


def gallery(world, layout, shapes, rng):
    """Returns blocks under the keys in turn, and the code and the name of each template that has not left.

    Subjects have several templates each. The first template has left, and is returned last.
    """
    blocks, codes, names = [], [], []
    for number, shape in enumerate(shapes):
        few = [each for each in layout.rotations if each <= 16]
        rotations = {"singly": 0, "rows": 1, "diagonals": few[:2][-1], "more diagonals": few[-1]}[shape]
        count = 2 if shape == "singly" else min(max(rotations, 2) * layout.lanes - 1, 60)
        own, whose = random_codes(layout, count, rng.integers(2**32)), [b"%d" % n for n in rng.integers(9, size=count)]
        places = [place for place in range(count) if place == count - 1 or (place and rng.random() < 0.7)]
        arrangement, key = Arrangement(layout, count, rotations), number % len(world.keys)
        blocks.append(world.block(own, arrangement, key=key, places=places, names=whose))
        codes, names, leaver = [*codes, *own[places]], [*names, *(whose[place] for place in places)], own[0]
    return blocks, np.array(codes), names, leaver


@KINDS
@settings(max_examples=10)
@given(
    suite=st.sampled_from([BGV, BGV, BFV]),
    dimension=st.sampled_from([2, 17, 100, 128, 511, 1_025]),
    signs=st.booleans(),
    rotating=st.booleans(),
    shapes=st.lists(st.sampled_from(SHAPES), min_size=1, max_size=3),
    rank=st.integers(0, 4),
    wraps=st.none() | st.integers(-2, 2) | st.integers(0, 2**16),
    seed=st.integers(0, 99),
)
@example(suite=BGV, dimension=511, signs=False, rotating=True, shapes=SHAPES, rank=3, wraps=1, seed=0)
@example(suite=BFV, dimension=100, signs=False, rotating=True, shapes=SHAPES[:3], rank=0, wraps=0, seed=1)
@example(suite=BGV, dimension=1_025, signs=True, rotating=True, shapes=SHAPES, rank=0, wraps=2, seed=2)
@example(suite=BGV, dimension=4_097, signs=False, rotating=False, shapes=SHAPES[:2], rank=0, wraps=None, seed=3)
@pytest.mark.filterwarnings("ignore:one search matched")
def test_decisions_are_numpys(kind, suite, dimension, signs, rotating, shapes, rank, wraps, seed):
    """The probe is a template that has left. The threshold is the score of some rank, and then one step more.

    With `wraps`, each range starts that far below the modulus.
    """
    world, layout = World(*(keys(suite, each) for each in range(1 + rotating))), Layout(dimension, signs)
    blocks, codes, names, probe = gallery(world, layout, shapes, np.random.default_rng(seed))
    scores = codes @ probe
    edge = max(np.sort(scores)[::-1][: rank + 1 if kind is SEARCH else 1][-1], 0)
    for least in (edge, edge + 1):
        world.failures.used, best = 0, {}
        with starting_at(None if wraps is None else -wraps):
            limit = {"limit": 3} if kind is SEARCH else {}
            decision = world.decide(probe, blocks, kind, least / layout.squared_length, **limit)
        assert decision.accepted == (scores >= least).any() == (not world.failures.used)
        if kind is SEARCH:
            for name, score in zip(names, scores, strict=True):
                best[name] = max(score, best.get(name, score))
            ranked = sorted((name for name in best if best[name] >= least), key=lambda name: (-best[name], name))
            assert [each.pseudonym for each in decision.candidates] == ranked[:3]
            assert decision.matches == (scores >= least).sum()


@pytest.mark.parametrize("start", [0, -1, -(2**16)])
def test_the_highest_and_the_lowest_score_are_decided_at_both_ends_of_the_thresholds(world, start, rng):
    """The spike is as long as the check lets a code be, if it is to pass every time."""
    layout, (ones, opposite, spike, _) = Layout(16, signs=False), extremes(16, rng)
    spike[-1] = 254
    for probe, template, threshold, accepted in [
        (spike, spike, 0, True),
        (spike, spike, 1, True),
        (ones, opposite, 0, False),
        (spike, -spike, 1, False),
        (spike, np.roll(spike, 1), 0, True),
    ]:
        with starting_at(start):
            assert (
                world.decide(probe, [world.block(template[None], layout.singly())], SUBJECT, threshold).accepted
                == accepted
            )


@given(st.floats(0, 1), st.booleans())
def test_the_least_match_is_the_first_inner_product_whose_score_reaches_the_threshold(threshold, signs):
    layout = Layout(777, signs)
    scores = np.arange(layout.squared_length + 1) / layout.squared_length
    assert blind.least_match(layout, threshold) == np.argmax(scores >= threshold)


def test_a_threshold_below_zero_is_refused(world):
    with pytest.raises(InvalidInputError, match="0 or more"):
        world.decide(CODES[0], [world.block(CODES[:1])], SUBJECT, -0.01)


@pytest.mark.parametrize("place", [0, 699])
def test_a_group_with_more_locks_than_one_message_takes_is_answered_in_several(world, place):
    codes = random_codes(layout := Layout(64, signs=False), 700)
    reference = world.reference(layout, [world.block(codes, layout.packed(700, diagonals=False))], 0.9)
    query = world.ask(codes[place], MEMBER, layout)
    outcomes = list(reference.answer(world.server, query.request, "door"))
    assert [len(each.locks) // 256 for each in outcomes] == [locks.AT_ONCE, 3 * 700 - locks.AT_ONCE]
    assert world.carry(query, outcomes).accepted


@KINDS
def test_nobody_matches_where_no_template_is(world, kind):
    assert not world.decide(CODES[0], [], kind, 0).accepted


def test_bits_are_sent_as_signs(world):
    layout = Layout(100, signs=True)
    signs, query = random_codes(layout, 1), world.ask(np.zeros(100, int), SUBJECT, layout)
    query.disclosure = verification.ask(query.request, query.protection, (signs[0] > 0).astype(int))
    assert world.conclude(query, [world.block(signs, layout.singly())], 1).accepted


@pytest.mark.parametrize("kind", [MEMBER, SEARCH], ids=["member", "search"])
def test_more_comparisons_than_one_message_of_openers_holds(world, kind):
    """Each probe's hit can be in any message."""
    layout = Layout(32, signs=False)
    codes = random_codes(layout, limits.GROUP_SIZES[-1])
    block = world.block(codes, layout.packed(len(codes), diagonals=False), places=range(1, len(codes)))
    assert len(block.places) > locks.AT_ONCE
    for place in (0, 1, 2_047, 2_048, 4_095):
        decision = world.decide(codes[place], [block], kind, 0.99)
        assert decision.accepted == (place > 0)
        assert [int(each.pseudonym) for each in decision.candidates] == [place] * (kind is SEARCH and place > 0)


@given(st.lists(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)))), st.integers(1, 4))
def test_a_ranking_in_parts_is_the_ranking_of_the_whole(parts, limit):
    ranking, best = Ranking(3, limit), Counter()
    for part in parts:
        ranking.add([bytes([who]) for who, _ in part], np.array([score for _, score in part]))
        for who, score in part:
            best[bytes([who])] = max(score, best[bytes([who])])
    in_order = sorted(best.items(), key=lambda each: (-each[1], each[0]))
    assert ranking.best == [each for each in in_order if each[1] >= 3][:limit]


@pytest.mark.parametrize("server", [False, True])
@pytest.mark.parametrize("keyholder", [False, True])
def test_a_hashed_query_is_decided_by_the_server_and_has_a_score_if_both_reveal_it(server, keyholder):
    world, bits, protection = (
        World(server_reveals=server, keyholder_reveals=keyholder),
        np.arange(64) % 2,
        Hashed(2, 64),
    )
    reference = verification.HashedReference(protection, 1, lambda probe: (probe == bits).mean())

    def verify(probe):
        disclosure = verification.ask(request := SUBJECT(collection=STAFF, nonce=bytes(16)), protection, probe)
        outcomes = reference.answer(world.server, request, "door")
        return verification.carry(world.client, request, disclosure, outcomes)

    disclosure = verification.ask(request := SEARCH(collection=STAFF, nonce=bytes(16), limit=5), protection, bits)
    scores = [([b"ann", b"bob"], np.array([0.6, 0.2])), ([b"cy"], np.array([0.7]))]
    outcomes = search.answer_hashed(world.server, request, "door", 0.5, scores)
    found, yes, no = search.carry(world.client, request, disclosure, outcomes), verify(bits), verify(1 - bits)
    assert [each.pseudonym for each in found.candidates] == [b"cy", b"ann"]
    assert (yes.accepted, no.accepted, world.server.failures.used, world.received) == (True, False, 1, [])
    assert {each.HasField("score") for each in (yes, no, *found.candidates)} == {server and keyholder}
    world.server.failures.limit = 1
    with pytest.raises(RateLimitedError):
        verify(bits)


@pytest.mark.parametrize("field", ["collection", "pseudonym", "nonce", "purpose", "signer"])
def test_a_client_takes_only_the_decision_that_it_asked_for(world, field):
    outcomes = world.answer(query := world.ask(CODES[0]), [world.block(CODES[:1])])
    if field == "signer":
        world.client = dataclasses.replace(world.client, keyholder_keys=world.client.server_keys)
    elif field == "purpose":
        query.request = MEMBER(collection=STAFF, pseudonym=b"ann", nonce=query.request.nonce)
    else:
        query.request.MergeFrom(SUBJECT(**{field: {"name": "other"} if field == "collection" else bytes(16)}))
    assert refusal(world.carry, query, outcomes) == "RESULT_INVALID"


def hashed_decision(world, purpose=PURPOSE_VERIFY_SUBJECT):
    claim = Claim(purpose=purpose, collection="staff", pseudonym=b"ann", nonce=bytes(16))
    return decisions.count_and_sign(world.server, Decision(claim=claim, accepted=True), "door")


def test_the_key_holder_endorses_only_the_servers_recent_decision_for_its_bearer(world):
    signed, keyholder = hashed_decision(world), world.keyholder
    endorsed = decisions.endorse(keyholder, signed, "door")
    for wrong in (hashed_decision(World()), endorsed, Signed(), hashed_decision(world, PURPOSE_ENROLL)):
        assert refusal(decisions.endorse, keyholder, wrong, "door") == "RESULT_INVALID"
    assert refusal(decisions.endorse, keyholder, signed, "another door") == "RESULT_INVALID"
    with later(120):
        assert refusal(decisions.endorse, keyholder, signed, "door") == "RESULT_EXPIRED"
        ahead = hashed_decision(world)
    assert refusal(decisions.endorse, keyholder, ahead, "door") == "RESULT_EXPIRED"
    with later(30):
        assert decisions.endorse(keyholder, signed, "door") == endorsed


def test_a_relying_party_takes_only_a_genuine_and_recent_match(world):
    claim = Claim(purpose=PURPOSE_VERIFY_MEMBER, collection="staff", nonce=bytes(16))
    public = world.client.keyholder_keys
    signed = (decisions.sign(world.keyholder, Decision(claim=claim, accepted=each)) for each in (True, False))
    yes, no = (Decision.FromString(each.body).token for each in signed)
    assert decisions.require_match(yes, public, claim, 60).accepted
    with pytest.raises(NoMatchError):
        decisions.require_match(no, public, claim, 60)
    for seconds in (62, -62):
        with later(seconds), pytest.raises(InvalidDecisionError, match="seconds old"):
            decisions.require_match(yes, public, claim, 60)
    with later(1_000):
        assert decisions.require_match(yes, public, claim, 2_000).accepted
    with pytest.raises(InvalidDecisionError, match="signature"):
        decisions.require_match(f"{yes.rpartition('.')[0]}.{no.rpartition('.')[2]}", public, claim, 60)
    claim.purpose = PURPOSE_VERIFY_SUBJECT
    with pytest.raises(InvalidDecisionError, match="another purpose"):
        decisions.require_match(yes, public, claim, 60)


@given(
    st.sampled_from(list(tokens.PURPOSES)),
    st.integers(1, 100),
    st.lists(st.sampled_from(limits.PSEUDONYM_BYTES), max_size=100),
    st.none() | st.floats(allow_nan=False, allow_infinity=False),
)
def test_the_size_of_a_decision_and_its_token_depends_on_its_claim_and_its_limit_alone(purpose, limit, lengths, score):
    world, limit = World(server_reveals=True), limit * (purpose == "search")
    claim, found = (
        {"purpose": tokens.PURPOSES[purpose]},
        [{"pseudonym": bytes(each), "score": score} for each in lengths],
    )

    def sizes(**outcome):
        servers = decisions.count_and_sign(world.server, Decision(claim=claim, **outcome), "door", limit)
        endorsed = decisions.endorse(world.keyholder, servers, "door")
        own = decisions.sign(world.keyholder, Decision(claim=claim, **outcome), limit)
        return servers.ByteSize(), endorsed.ByteSize(), own.ByteSize(), len(Decision.FromString(own.body).token)

    assert sizes(accepted=True, score=score, candidates=found[:limit], matches=limits.MATCHES_A_SEARCH) == sizes()


def test_what_is_stored_under_no_key_in_use_awaits_the_upgrade(world):
    assert refusal(lambda: Encrypted(Layout(16, False), []).keys) == "UPGRADE_NEEDED"
    assert refusal(Encrypted(Layout(16, False), world.keys).key, bytes(16)) == "UPGRADE_NEEDED"
