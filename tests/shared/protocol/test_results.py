"""A result opens once, in time, whole, for its own credential and at its own call."""

import dataclasses

import pytest

from tests.shared.protocol.parties import CODES, KINDS, LAYOUT, MEMBER, SEARCH, SUBJECT, World, later, refusal
from tests.shared.protocol.test_splitting import refused_unopened
from veilmatch import RateLimitedError
from veilmatch.shared.encryption.formats import Reading
from veilmatch.shared.protocol import approval, results
from veilmatch.shared.protocol.splitting import Shares
from veilmatch.v1.keyholder_pb2 import CompareRequest, ResultHeader


def requests_of(parts, disclosure):
    return [CompareRequest(result=part, disclosure=None if at else disclosure) for at, part in enumerate(parts)]


def answers(call, parts, disclosure):
    return list(call(requests_of(parts, disclosure)))


def call_for(world, kind):
    return world.client.rank if kind is SEARCH else world.client.compare


@KINDS
def test_a_result_opens_only_for_its_credential(world, kind):
    outcomes = world.answer(query := world.ask(CODES[0], kind), [world.block(CODES[:1])])
    own, world.client = world.client, world.client_of("another")
    assert refused_unopened(world, world.carry, query, outcomes) == "RESULT_INVALID"
    world.client = own
    assert world.carry(query, outcomes).accepted


@KINDS
def test_a_result_opens_once_and_within_a_minute(world, kind):
    outcomes = world.answer(query := world.ask(CODES[0], kind), [world.block(CODES[:1])])
    with later(62):
        assert refused_unopened(world, world.carry, query, outcomes) == "RESULT_EXPIRED"
    with later(30):
        assert world.carry(query, outcomes).accepted
    assert refused_unopened(world, world.carry, query, outcomes) == "RESULT_REPLAYED"


def test_a_header_counts_only_as_this_server_signed_it(world):
    (outcome,) = world.answer(query := world.ask(CODES[0]), [world.block(CODES[:1])])
    signature, header = outcome.result.header.signature, ResultHeader.FromString(outcome.result.header.body)
    header.claim.pseudonym = b"bob"
    altered = type(outcome.result.header)(body=header.SerializeToString(), signature=signature)
    for forged in (altered, World().server.signer.sign(header), world.keyholder.signer.sign(header)):
        outcome.result.header.CopyFrom(forged)
        assert refused_unopened(world, world.carry, query, [outcome]) == "RESULT_INVALID"


def test_each_kind_of_result_goes_to_its_own_call(world):
    """An approval counts no failure, and a search needs a right that a verification does not."""
    client, blocks = world.client, [world.block(CODES[:1])]
    split, disclosure = Shares.of(CODES[:1]).encrypt(world.keys, LAYOUT.singly())
    carried = [(client.approve, world.submit(LAYOUT.singly(), split)[2], disclosure)]
    for kind in (SUBJECT, MEMBER, SEARCH):
        query = world.ask(CODES[0], kind)
        carried.append((call_for(world, kind), [each.result for each in world.answer(query, blocks)], query.disclosure))
    for own, parts, disclosure in carried:
        for call in {client.compare, client.rank} - {own}:
            assert refused_unopened(world, answers, call, parts, disclosure) == "RESULT_INVALID"
        if own is not client.approve:
            assert refused_unopened(world, approval.carry, client, parts, disclosure) == "RESULT_INVALID"


def marked_last(parts, _):
    parts[0].last = True
    return parts[:1]


def with_another_product(parts, _):
    parts[2].products[0] = parts[1].products[0]
    return parts


@pytest.mark.parametrize(
    ("change", "opened"),
    [
        (lambda parts, other: [parts[0], parts[2]], 1),
        (lambda parts, other: [parts[0], parts[1], parts[1], parts[2]], 2),
        (lambda parts, other: parts[:2], 2),
        (lambda parts, other: [parts[0], other[1], parts[2]], 1),
        (marked_last, 0),
        (with_another_product, 2),
    ],
    ids=["missing", "twice", "cut short", "another result's", "marked last", "another product"],
)
def test_parts_count_only_whole_and_in_order_and_no_other_is_decrypted(world, change, opened):
    query, blocks = world.ask(CODES[0], SEARCH), [world.block(CODES[:1])] * 2 * results.PRODUCTS_A_PART
    parts, other = ([each.result for each in world.answer(query, blocks)] for _ in range(2))
    assert refusal(answers, world.client.rank, change(parts, other), query.disclosure) == "RESULT_INVALID"
    assert (len(world.decrypted), world.sent) == (opened * results.PRODUCTS_A_PART, [])


@pytest.mark.parametrize("kind", [MEMBER, SEARCH], ids=["member", "search"])
def test_a_forged_probe_whose_check_comes_in_a_later_part_gets_no_opener(world, kind, monkeypatch):
    def checks_last(server, header, products, _):
        return write(server, header, sorted(products, key=lambda each: each.reading is not Reading.SCORES), 1)

    write, blocks, reasons = results.write, [world.block(CODES[:1])], []
    monkeypatch.setattr(results, "write", checks_last)
    assert world.decide(CODES[0], blocks, kind).accepted
    world.sent.clear()
    for carried in (1, 2):
        query = world.ask(2 * CODES[0], kind)
        parts = [each.result for each in world.answer(query, blocks)]
        reasons.append(refusal(answers, call_for(world, kind), parts[:carried], query.disclosure))
    assert (reasons, world.sent) == (["RESULT_INVALID", "PROBE_REFUSED"], [])


@KINDS
def test_an_attempt_counts_as_failed_before_any_opener_and_only_a_match_takes_that_back(world, kind):
    blocks = [world.block(CODES[:1])]
    assert [world.decide(probe, blocks, kind).accepted for probe in CODES[:2]] == [True, False]
    assert (world.failures.used, world.server.attempts.used, world.server.failures.used) == (1, 2, 0)
    (outcome,) = world.answer(query := world.ask(CODES[0], kind), blocks)
    assert next(call_for(world, kind)(requests_of([outcome.result], query.disclosure))).openers
    assert world.failures.used == 2


@KINDS
def test_past_the_limit_a_match_a_non_match_and_a_forgery_are_refused_alike(world, kind):
    blocks, world.failures.limit = [world.block(CODES[:1])], 0
    for probe in (CODES[0], CODES[1], 2 * CODES[0]):
        with pytest.raises(RateLimitedError):
            world.decide(probe, blocks, kind)
    assert world.sent == []


def test_the_key_holder_is_not_called_if_the_server_refuses(world):
    def refusing():
        raise RateLimitedError("too many")
        yield

    world.client = dataclasses.replace(world.client, rank=pytest.fail)
    assert refusal(world.carry, world.ask(CODES[0], SEARCH), refusing()) == RateLimitedError.reason
