"""Nothing is decrypted that a client was free to choose, and no code of a wrong length gets any further."""

import dataclasses
import os

import numpy as np
import pytest

from tests.shared.encryption.reference import MODULI, decrypted, is_uniform, keys, random_codes, with_noise
from tests.shared.encryption.reference import integers as coefficients_of
from tests.shared.encryption.test_checks import WRAPPING
from tests.shared.protocol.parties import CODES, KINDS, LAYOUT, SUBJECT, World, refusal
from veilmatch import InvalidInputError, Key, RateLimitedError, RefusedError
from veilmatch.shared import wire
from veilmatch.shared.encryption import ring
from veilmatch.shared.encryption.formats import FRESH, PLAIN_MODULUS, PRIMES, SLOTS, SUITES, Reading, Suite
from veilmatch.shared.encryption.lanes import Layout, centred
from veilmatch.shared.encryption.matching import Multiplier
from veilmatch.shared.protocol import approval, results, splitting
from veilmatch.shared.protocol.splitting import Joined, Shares
from veilmatch.v1.common_pb2 import FAULT_MALFORMED, FAULT_TOO_LONG
from veilmatch.v1.keyholder_pb2 import ResultHeader
from veilmatch.v1.sealed_pb2 import Disclosure, Terms

SIGNS = Layout(400, signs=True)
FORMS = {
    "one template": LAYOUT.singly(),
    "several templates": LAYOUT.singly(3),
    "rows of a batch or a group": LAYOUT.packed(20, diagonals=False),
    "rows and diagonals": LAYOUT.packed(20),
    "a group's aggregate": Layout(3_200, signs=False).singly(),
}
CRAFTED = {
    "a large noise term": lambda suite, words: with_noise(suite, words, 2**44),
    "the least noise term": lambda suite, words: with_noise(suite, words, 1),
    "another value in one lane": lambda suite, words: ring.add_slots(suite, words, np.eye(1, SLOTS, 700, int)[0]),
    "the secret key as its message": lambda suite, words: np.stack([0 * words[0], 0 * words[1] + 1]),
}


def craft(split, position, how, suite=Suite.BGV):
    split.ciphertexts[position] = CRAFTED[how](suite, FRESH.view(split.ciphertexts[position])).tobytes()


def refused_unopened(world, call, *arguments):
    """Returns the reason, if the key holder neither decrypted nor answered anything."""
    del world.decrypted[:], world.sent[:]
    reason = refusal(call, *arguments)
    assert (world.decrypted, world.sent) == ([], [])
    return reason


@KINDS
@pytest.mark.parametrize("suite", SUITES)
def test_a_crafted_probe_is_refused_before_any_decryption_under_either_key(kind, suite):
    world = World(keys(suite), keys(suite, 1))
    blocks = [world.block(CODES[:1])]
    for number, how in enumerate(CRAFTED):
        craft((query := world.ask(CODES[0], kind)).request.encrypted_probe, number % 2, how, suite)
        assert refused_unopened(world, world.conclude, query, blocks) == "RESULT_INVALID", how


@pytest.mark.parametrize("shown", ["another pad", "another seed", "another query's"])
def test_a_probe_that_is_not_the_encryption_of_the_pad_shown_is_refused_before_any_decryption(world, shown):
    query, other = world.ask(CODES[0]), world.ask(CODES[0])
    pads = wire.read_numbers(query.disclosure.pads)
    pads[-1] = (pads[-1] + 1) % PLAIN_MODULUS
    changes = {"another pad": {"pads": wire.write_numbers(pads)}, "another seed": {"seed": os.urandom(32)}}
    query.disclosure.MergeFrom(Disclosure(**changes[shown]) if shown in changes else other.disclosure)
    assert refused_unopened(world, world.conclude, query, [world.block(CODES[:1])]) == "RESULT_INVALID"


@KINDS
def test_a_stored_template_sent_as_a_probe_is_refused_before_any_decryption(world, kind):
    block, query = world.enrol(CODES[:1], LAYOUT.singly()), world.ask(CODES[1], kind)
    query.request.encrypted_probe.ciphertexts[0] = block.ciphertexts[0].coefficients
    query.request.encrypted_probe.rest = bytes(4 * LAYOUT.width)
    for disclosure in (query.disclosure, world.received[0].disclosure):
        query.disclosure = disclosure
        assert refused_unopened(world, world.conclude, query, [block]) == "RESULT_INVALID"


@KINDS
def test_a_recorded_probe_with_a_new_nonce_is_refused_before_any_decryption(world, kind):
    blocks, query = [world.block(CODES[:1])], world.ask(CODES[0])
    assert world.conclude(query, blocks).accepted
    again = world.ask(CODES[1], kind)
    again.request.encrypted_probe.CopyFrom(query.request.encrypted_probe)
    assert refused_unopened(world, world.conclude, again, blocks) == "RESULT_INVALID"
    again.disclosure = query.disclosure
    assert refused_unopened(world, world.conclude, again, blocks) == "RESULT_REPLAYED"


def test_a_recorded_enrolment_is_no_probe(world):
    split, disclosure = Shares.of(CODES[:1]).encrypt(world.keys, LAYOUT.singly())
    templates, _, parts = world.submit(LAYOUT.singly(), split)
    approval.carry(world.client, parts, disclosure)
    query = dataclasses.replace(world.ask(CODES[1]), disclosure=disclosure)
    query.request.encrypted_probe.CopyFrom(split)
    assert refused_unopened(world, world.conclude, query, [world.stored(templates)]) == "RESULT_REPLAYED"


@pytest.mark.parametrize("form", FORMS)
def test_a_crafted_template_is_refused_before_any_decryption(world, form):
    arrangement = FORMS[form]
    shares = Shares.of(random_codes(arrangement.layout, arrangement.count))
    for number, how in enumerate(CRAFTED):
        split, disclosure = shares.encrypt(world.keys, arrangement)
        craft(split, number % len(arrangement), how)
        parts = world.submit(arrangement, split)[2]
        assert refused_unopened(world, approval.carry, world.client, parts, disclosure) == "RESULT_INVALID", how
    with pytest.raises(InvalidInputError, match="a share needs"):
        approval.carry(world.client, parts)
    assert world.decrypted == []


def test_ciphertexts_in_another_order_are_refused_before_any_decryption(world):
    split, disclosure = Shares.of(CODES[:20]).encrypt(world.keys, arrangement := LAYOUT.packed(20))
    split.ciphertexts.reverse()
    parts = world.submit(arrangement, split)[2]
    assert refused_unopened(world, approval.carry, world.client, parts, disclosure) == "RESULT_INVALID"


@pytest.mark.parametrize("form", FORMS)
def test_an_approved_template_holds_its_code_in_every_ciphertext(world, form):
    arrangement = FORMS[form]
    block = world.enrol(codes := random_codes(arrangement.layout, arrangement.count), arrangement)
    slots = [centred(decrypted(keys(Suite.BGV)[1], each.words)) for each in block.ciphertexts]
    assert np.array_equal(slots, list(arrangement.slots(codes)))
    assert world.failures.used == 0


def slots_by_seed(key, arrangement, disclosure, stored):
    """Takes what the seed and the pads encrypt to off each stored ciphertext, and reads the remainder with no key."""
    for ours, theirs in zip(splitting.encryptions([key], arrangement, disclosure), stored, strict=True):
        remainder = (theirs.words.astype(object) - FRESH.view(ours)) % MODULI
        plain = coefficients_of(remainder[0])
        if not key.suite.is_bgv:
            plain = (2 * plain * PLAIN_MODULUS + (modulus := PRIMES[0] * PRIMES[1])) // (2 * modulus)
        yield remainder[1], (plain % PLAIN_MODULUS).astype(int)


def opened_by_seed(key, arrangement, disclosure, stored, codes):
    """Returns for each ciphertext whether the seed and the pads show its codes. If not, they must show only noise."""
    rests, opened = arrangement.slots((codes - wire.parse_shares(disclosure.pads, arrangement)) % PLAIN_MODULUS), []
    for (mask, plain), rest in zip(slots_by_seed(key, arrangement, disclosure, stored), rests, strict=True):
        gaps = (plain - ring.encode(key.suite, rest)) % PLAIN_MODULUS
        opened.append(not gaps.any())
        assert opened[-1] or (is_uniform(gaps) and is_uniform(coefficients_of(mask), PRIMES[0] * PRIMES[1]))
    return opened


@pytest.mark.parametrize("suite", SUITES)
@pytest.mark.parametrize("form", ["several templates", "rows and diagonals"])
def test_a_kept_seed_does_not_open_an_enrolled_template(suite, form):
    """The control is joined as a probe is, which is never stored and gets no fresh randomness."""
    world, arrangement = World(keys(suite)), FORMS[form]
    split, disclosure = Shares.of(codes := CODES[: arrangement.count]).encrypt(world.keys, arrangement)
    for terms, opens in ((Terms(), True), (None, False)):
        stored = world.submit(arrangement, split, terms)[0].ciphertexts[world.keys[0]]
        assert set(opened_by_seed(world.keys[0], arrangement, disclosure, stored, codes)) == {opens}
    again = world.submit(arrangement, split)[0].ciphertexts[world.keys[0]]
    assert not {each.coefficients for each in stored} & {each.coefficients for each in again}


def test_each_share_is_uniform_and_no_two_ciphertexts_share_their_randomness(world):
    """With one seed, the difference of two ciphertexts would be small, and would show the difference of their slots."""
    both = [Shares.of(CODES[:2]) for _ in range(2)]
    pads, rests = np.array([each.pads for each in both]), np.array([wire.read_numbers(each.rest) for each in both])
    assert all(map(is_uniform, (pads, rests, pads[0] - pads[1], pads[:, 0] - pads[:, 1])))
    splits = [both[0].encrypt(world.keys, LAYOUT.singly(2))[0] for _ in range(2)]
    first, *others = (FRESH.view(each)[1].astype(object) for split in splits for each in split.ciphertexts)
    for other in others:
        assert is_uniform(coefficients_of((first - other) % MODULI), PRIMES[0] * PRIMES[1])


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        (lambda split: split.Clear(), InvalidInputError, "none was sent"),
        (lambda split: split.key_ids.reverse(), RefusedError, "keys that are in use"),
        (lambda split: (split.key_ids.pop(), split.ciphertexts.pop()), RefusedError, "keys that are in use"),
        (lambda split: split.ciphertexts.pop(), InvalidInputError, "exactly 2 ciphertexts"),
        (lambda split: split.ciphertexts.append(split.ciphertexts[0]), InvalidInputError, "exactly 2 ciphertexts"),
        (lambda split: split.ciphertexts.insert(0, split.ciphertexts.pop()[8:]), InvalidInputError, "truncated"),
        (lambda split: setattr(split, "rest", split.rest[4:]), InvalidInputError, "400 values"),
        (lambda split: setattr(split, "rest", b"\xff" * 1_600), InvalidInputError, "below the plain modulus"),
    ],
)
def test_the_server_refuses_a_probe_of_the_wrong_form(change, error, words):
    world = World(keys(Suite.BGV), keys(Suite.BGV, 1))
    change((query := world.ask(CODES[0])).request.encrypted_probe)
    with pytest.raises(error, match=words):
        world.answer(query, [])


def wrong_lengths():
    scaled = {f"scaled by {each}": np.rint(each * CODES[0]).astype(int) for each in (0, 0.97, 1.03, 2.38)}
    others = {
        "wrapping": np.pad(WRAPPING, (0, LAYOUT.width - len(WRAPPING))),
        "random": Key(bytes(32)).draws().integers(PLAIN_MODULUS, LAYOUT.width),
    }
    signs = {f"{each} among signs": np.append(random_codes(SIGNS, 1)[0, 1:], each) for each in (0, 2, -3, 2**20)}
    return [(LAYOUT, *each) for each in (scaled | others).items()] + [(SIGNS, *each) for each in signs.items()]


@KINDS
def test_a_probe_of_a_wrong_length_is_a_failed_attempt_and_gets_no_opener(world, kind):
    for number, (layout, how, probe) in enumerate(wrong_lengths(), 1):
        blocks = [world.block(random_codes(layout, 1), layout.singly())]
        assert refusal(world.decide, probe, blocks, kind) == "PROBE_REFUSED", how
        assert (world.failures.used, world.sent) == (number, [])


def test_a_template_of_a_wrong_length_is_a_failed_attempt_and_gets_no_receipt(world):
    for number, (layout, how, code) in enumerate(wrong_lengths(), 1):
        assert refusal(world.enrol, code[None], layout.singly()) == "PROBE_REFUSED", how
        assert world.failures.used == number
    world.failures.limit = world.failures.used
    with pytest.raises(RateLimitedError):
        world.enrol(CODES[:1], LAYOUT.singly())


@pytest.mark.parametrize("diagonals", [False, True])
@pytest.mark.parametrize(("signs", "place"), [(False, 0), (False, 19), (True, 19)])
def test_one_bad_template_refuses_its_batch(world, diagonals, signs, place):
    codes = random_codes(layout := Layout(400, signs), 20)
    codes[place] = np.append(codes[place, 1:], 0) if signs else np.pad(WRAPPING, (397, 0))
    assert refusal(world.enrol, codes, layout.packed(20, diagonals=diagonals)) == "PROBE_REFUSED"


def checks_made(world, parts):
    """Returns the numbers of checks that the codes get, under each key."""
    checks = list(results.read(world.keyholder, ResultHeader.FromString(parts[0].header.body), parts))
    return [
        set(np.bincount(np.concatenate([each.codes for each in checks if each.key_id == key.key_id])))
        for key in world.keys
        if any(each.key_id == key.key_id and each.reading is Reading.LENGTHS for each in checks)
    ]


@pytest.mark.parametrize(("dimension", "of_a_probe"), [(20, 64), (200, 32), (512, 16), (1_000, 16)])
def test_a_probe_gets_16_checks_or_more_under_each_key_a_single_template_64_and_one_in_bulk_16(dimension, of_a_probe):
    world, layout = World(keys(Suite.BGV), keys(Suite.BGV, 1)), Layout(dimension, signs=False)
    (outcome,) = world.answer(world.ask(random_codes(layout, 1)[0], SUBJECT, layout), [])
    assert checks_made(world, [outcome.result]) == [{of_a_probe}] * 2
    for arrangement, checks in ((layout.singly(2), 64), (layout.packed(17), 16)):
        split, _ = Shares.of(random_codes(layout, arrangement.count)).encrypt(world.keys[:1], arrangement)
        assert checks_made(world, world.submit(arrangement, split)[2]) == [{checks}]


@pytest.mark.parametrize("signs", [False, True])
@pytest.mark.parametrize("fault", ["none", "one too few", "none under the earlier key"])
def test_a_result_that_lacks_some_checks_gets_no_opener(signs, fault):
    class Careless(Multiplier):
        def checks(self, *arguments):
            for each in super().checks(*arguments):
                if fault == "one too few":
                    yield dataclasses.replace(
                        each, lanes=each.lanes[1:], mask_sums=each.mask_sums[1:], codes=each.codes[1:]
                    )
                elif fault != "none" and each.key_id == world.keys[0].key_id:
                    yield each

    world, layout = World(keys(Suite.BGV), keys(Suite.BGV, 1)), Layout(400, signs)
    world.server, codes = dataclasses.replace(world.server, multiplier=Careless), random_codes(layout, 1)
    with pytest.raises(RefusedError, match="lacks some checks"):
        world.decide(codes[0], [world.block(codes, layout.singly())])
    assert world.sent == []


def test_a_check_of_stored_templates_names_each_fault_and_is_no_failed_attempt(world):
    block = world.block(np.array([CODES[0], np.rint(1.04 * CODES[1]), CODES[2] // 2, 0 * CODES[3], 20 * CODES[4]], int))
    name, parts = approval.begin(
        world.server, "staff", "door", Joined(block.arrangement, {block.key: block.ciphertexts})
    )
    signed = approval.carry(world.client, parts := list(parts))
    receipt = approval.read_receipt(signed, world.server.peer_keys)
    assert dict(receipt.faults) == {1: FAULT_TOO_LONG} | dict.fromkeys([2, 3, 4], FAULT_MALFORMED)
    assert (receipt.result_id, world.failures.used) == (name, 0)
    assert refused_unopened(world, approval.carry, world.client, parts) == "RESULT_REPLAYED"
    for forged in (
        world.server.signer.sign(receipt),
        parts[0].header,
        type(signed)(body=name, signature=signed.signature),
    ):
        assert refusal(approval.read_receipt, forged, world.server.peer_keys) == "RESULT_INVALID"
