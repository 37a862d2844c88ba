"""Repacking and the rotation of keys, and that nothing reaches the key holder unconcealed."""

import dataclasses

import numpy as np
import pytest

from tests.shared.encryption import reference
from tests.shared.encryption.reference import decrypted, is_uniform, keys, random_codes, rotation_keys
from tests.shared.protocol.parties import CODES, LAYOUT, MEMBER, SEARCH, SUBJECT, World, later, refusal
from tests.shared.protocol.test_splitting import CRAFTED, craft, opened_by_seed, refused_unopened
from veilmatch import Key, RefusedError, UnavailableError
from veilmatch.shared import wire
from veilmatch.shared.encryption import library
from veilmatch.shared.encryption.formats import PRIMES, SLOTS, SUITES, Ciphertext, Suite
from veilmatch.shared.encryption.lanes import Layout, centred
from veilmatch.shared.keys import Draws
from veilmatch.shared.protocol import approval, repacking, rotation, splitting
from veilmatch.v1.common_pb2 import FAULT_MALFORMED, FAULT_TOO_LONG
from veilmatch.v1.keyholder_pb2 import RepackRequest
from veilmatch.v1.maintenance_pb2 import FinishRepackRequest
from veilmatch.v1.sealed_pb2 import Split


def begin(world, rows, lanes, layout=LAYOUT):
    """From the world's earliest key to its newest."""
    sources = [
        repacking.Source(world.keys[-1], some, lambda row=row: row) for row, some in zip(rows, lanes, strict=True)
    ]
    arrangement = layout.packed(sum(map(len, lanes)))
    begun, parcels = repacking.begin(world.server, "door", "staff", world.keys[0], arrangement, sources)
    return begun, list(parcels)


def finish(world, begun, requests, staying=True):
    repacked = repacking.read_repacked(requests[0].repacked, world.server.peer_keys)
    assert repacked.repack_id == begun.id
    ciphertexts = begun.without_pads(repacking.receive(begun, repacked, requests), staying)
    return splitting.Joined(begun.arrangement, {begun.key: ciphertexts})


def repacked(world, rows, lanes, layout=LAYOUT, staying=True):
    begun, parcels = begin(world, rows, lanes, layout)
    return finish(world, begun, repacking.carry(world.client, iter(parcels)), staying)


def slots_of(world, templates):
    secret = world.keyholder.keys.pairs[world.keys[0].key_id][1]
    return np.array([centred(decrypted(secret, each.words)) for each in templates.ciphertexts[world.keys[0]]])


@pytest.mark.parametrize("suite", SUITES)
def test_a_repacking_moves_the_lanes_under_the_new_key_and_shows_the_others_only_noise(suite):
    world, lanes = World(keys(suite), keys(suite, 1)), [[15, 0], range(16), [3]]
    rows, moved = world.block(CODES, key=1).ciphertexts, CODES[[15, 0, *range(16, 32), 35]]
    begun, parcels = begin(world, rows, lanes)
    response = world.client.repack(RepackRequest(parcel=each) for each in parcels)
    seen = np.array([each.slots for each in world.decrypted])
    assert all(map(is_uniform, (*seen, np.diff(seen, axis=0), wire.read_numbers(response.disclosure.pads))))
    templates = repacked(world, rows, lanes)
    assert is_uniform(seen - [each.slots for each in world.decrypted[3:]])
    assert begun.arrangement.diagonals
    assert np.array_equal(slots_of(world, templates), list(begun.arrangement.slots(moved)))
    assert [each.pseudonym for each in world.decide(CODES[35], [world.stored(templates)], SEARCH).candidates] == [b"18"]


@pytest.mark.parametrize("suite", SUITES)
def test_a_kept_seed_does_not_open_a_repacked_block(suite):
    """The control is what the server would store without randomness of its own."""
    world, responses = World(keys(suite)), []
    begun, parcels = begin(world, world.block(CODES[:20]).ciphertexts, [range(16), range(4)])
    client = dataclasses.replace(
        world.client, repack=lambda requests: responses.append(world.client.repack(requests)) or responses[0]
    )
    requests = repacking.carry(client, iter(parcels))
    bare = begun.without_pads([one for each in requests for one in each.ciphertexts], True)
    for stored, opens in ((bare, True), (finish(world, begun, requests).ciphertexts[begun.key], False)):
        found = opened_by_seed(begun.key, begun.arrangement, responses[0].disclosure, stored, CODES[:20])
        assert set(found) == {opens}


def test_whoever_leaves_during_a_repacking_is_erased_and_costs_nobody_else(world):
    staying = np.arange(20) != 7
    templates = repacked(world, world.block(CODES[:20]).ciphertexts, [range(16), range(4)], staying=staying)
    erased = np.array(list(templates.arrangement.slots(~staying[:, None] + 0 * CODES[:20]))) == 1
    slots, expected = slots_of(world, templates), np.array(list(templates.arrangement.slots(CODES[:20])))
    assert np.array_equal(slots[~erased], expected[~erased])
    assert is_uniform(slots[:2][erased[:2]])


@pytest.mark.parametrize("how", CRAFTED)
def test_the_client_refuses_a_row_that_the_key_holder_has_crafted(world, how):
    def crafting(requests, honest=world.client.repack):
        response = honest(requests)
        split = Split(ciphertexts=splitting.encryptions(world.keys, begun.arrangement, response.disclosure))
        craft(split, 0, how)
        signed = repacking.read_repacked(response.repacked, world.server.peer_keys)
        signed.ciphertexts_digest = splitting.digest(split.ciphertexts)
        response.repacked.CopyFrom(world.keyholder.signer.sign(signed))
        return response

    begun, parcels = begin(world, world.block(CODES[:2]).ciphertexts, [[1]])
    with pytest.raises(RefusedError, match="not the encryption"):
        repacking.carry(dataclasses.replace(world.client, repack=crafting), iter(parcels))


@pytest.mark.parametrize("how", CRAFTED)
def test_the_server_refuses_a_row_or_a_diagonal_that_the_client_has_crafted(world, how):
    begun, parcels = begin(world, world.block(CODES[:20]).ciphertexts, [range(16), range(4)])
    head, honest = repacking.carry(world.client, iter(parcels))
    for position in (0, -1):
        craft(crafted := FinishRepackRequest(ciphertexts=honest.ciphertexts), position, how)
        assert refusal(finish, world, begun, [head, crafted]) == "RESULT_INVALID"
    signed = repacking.read_repacked(head.repacked, world.server.peer_keys)
    signed.ciphertexts_digest = splitting.digest(crafted.ciphertexts)
    head.repacked.body = signed.SerializeToString()
    assert refusal(finish, world, begun, [head, crafted]) == "RESULT_INVALID"


def test_an_order_is_carried_out_once_in_time_and_for_its_credential(world):
    _, parcels = begin(world, world.block(CODES[:2]).ciphertexts, [[1]])
    assert refused_unopened(world, repacking.carry, world.client_of("another"), iter(parcels)) == "RESULT_INVALID"
    assert refusal(repacking.carry, World().client, iter(parcels)) == "RESULT_INVALID"
    with later(602):
        assert refused_unopened(world, repacking.carry, world.client, iter(parcels)) == "RESULT_EXPIRED"
    repacking.carry(world.client, iter(parcels))
    assert refused_unopened(world, repacking.carry, world.client, iter(parcels)) == "RESULT_REPLAYED"


@pytest.mark.parametrize("fault", ["missing", "swapped", "another order's", "altered"])
def test_the_key_holder_decrypts_only_the_rows_that_the_server_signed_for_this_order(world, fault):
    (order, *rows), (_, *others) = (begin(world, world.block(CODES[:20]).ciphertexts, [[1], [2]])[1] for _ in range(2))
    altered = type(order)(body=rows[0].body[:-8] + bytes(8), signature=rows[0].signature)
    sent = {"missing": [], "swapped": rows[::-1], "another order's": others, "altered": [altered, rows[1]]}[fault]
    assert refused_unopened(world, repacking.carry, world.client, iter([order, *sent])) == "RESULT_INVALID"


@pytest.mark.parametrize(("old", "new"), [(Suite.OLD_BGV, Suite.BGV), (Suite.OLD_BFV, Suite.BFV)])
def test_an_upgrade_moves_what_seal_encrypted_and_names_what_is_malformed(old, new):
    """The old suites' lanes are not padded."""
    world, (public, secret), codes = World(keys(new), keys(old)), keys(old), CODES[:20].copy()
    codes[3], codes[19] = 2 * codes[3], Key.generate().draws().integers(old.plain_modulus, LAYOUT.width)
    native = reference.encrypted_by_seal(secret, np.pad(codes.ravel(), (0, SLOTS - codes.size)))
    begun, parcels = begin(world, [Ciphertext(old, public.key_id, library.engine(old).dump(native))], [range(20)])
    templates = finish(world, begun, repacking.carry(world.client, iter(parcels)))
    (seen,) = world.decrypted
    assert is_uniform(seen.slots, old.plain_modulus)
    assert is_concealed(world, seen)
    assert np.array_equal(slots_of(world, templates)[:2].reshape(32, -1)[:19, : LAYOUT.width], codes[:19])
    signed = approval.carry(world.client, approval.begin(world.server, "staff", "door", templates)[1])
    faults = approval.read_receipt(signed, world.server.peer_keys).faults
    assert (begun.upgrades, dict(faults)) == (True, {3: FAULT_TOO_LONG, 19: FAULT_MALFORMED})


@pytest.mark.parametrize("end", [0, -1])
def test_no_pad_of_an_old_suite_lets_an_honest_value_wrap(world, end, monkeypatch):
    monkeypatch.setattr(Draws, "integers", lambda draws, bound, count: np.full(count, end % bound))
    (pad,) = repacking.Repacking(world.keys[0], LAYOUT.packed(1), [(Suite.OLD_BGV, [0])]).pads()
    assert 255 <= pad[0] < Suite.OLD_BGV.plain_modulus - 255


def is_concealed(world, decryption):
    """Whether its noise fills all but 2 bits of the budget, and evenly."""
    secret = world.keyholder.keys.pairs[decryption.key_id][1]
    noise = reference.noise(secret, decryption.shape.view(decryption.coefficients))
    return 116.9 < reference.bits(noise) < 117.1 and is_uniform(noise, 2**116)


@pytest.mark.parametrize("suite", SUITES)
@pytest.mark.parametrize("exchange", ["subject", "member", "search", "signs", "approval", "repacking"])
def test_all_that_reaches_the_key_holder_is_flooded_and_new_in_every_polynomial(suite, exchange):
    """The server works twice on the same ciphertexts. Whatever it left as it was would come out the same."""
    world, layout = World(keys(suite)), Layout(400, signs=exchange == "signs")
    block, runs = world.block(codes := random_codes(layout, 20), layout.packed(20)), []
    query = world.ask(codes[0], {"member": MEMBER, "search": SEARCH}.get(exchange, SUBJECT), layout)
    split, disclosure = splitting.Shares.of(codes[:1]).encrypt(world.keys, layout.singly())
    for _ in range(2):
        if exchange == "repacking":
            repacked(world, block.ciphertexts[:1], [[0]])
        elif exchange == "approval":
            approval.carry(world.client, world.submit(layout.singly(), split)[2], disclosure)
        else:
            world.conclude(query, [block])
        runs.append(world.decrypted.copy())
        world.decrypted.clear()
        world.keyholder.spend_result.clear()
    assert runs[0]
    for first, second in zip(*runs, strict=True):
        assert is_concealed(world, first)
        assert is_uniform(first.slots - second.slots)
        ours, theirs = (each.shape.view(each.coefficients).astype(np.int64) for each in (first, second))
        for difference in (ours - theirs) % PRIMES[0]:
            assert is_uniform(reference.integers(difference), PRIMES[0])


def test_a_rotation_takes_each_list_of_keys_from_the_right_service(world):
    old, (new, secret) = world.keys[0], keys(Suite.BGV, 1)
    in_use, added = rotation.sign_keys(world.server, [(4, old)]), [(new, rotation_keys(secret))]
    assert rotation.generations_in_use(world.keyholder, in_use) == range(4, 5)
    made = rotation.sign_generation(world.keyholder.signer, 5, added)
    assert rotation.read_generation(world.server, made, [(4, old)]) == (5, added)
    assert rotation.read_generation(world.server, made, [(5, new), (4, old)]) == (5, [])
    for had in ([(4, old), (3, old)], [(6, old)]):
        with pytest.raises(UnavailableError, match="cannot follow"):
            rotation.read_generation(world.server, made, had)
    assert refusal(rotation.read_generation, World().server, made, [(4, old)]) == "RESULT_INVALID"
    assert refusal(rotation.generations_in_use, World().keyholder, in_use) == "RESULT_INVALID"


def test_a_client_of_another_release_is_told_to_upgrade():
    rotation.check_protocol(rotation.PROTOCOL)
    assert refusal(rotation.check_protocol, 0) == "UPGRADE_NEEDED"
