"""Every exchange among all three parties, with no gRPC and no database."""

import dataclasses
import hashlib
import time

import numpy as np
import pytest
from scipy import stats

from tests.shared.encryption.test_encryption import extremes, keys
from tests.shared.protocol.parties import World
from veilmatch import InvalidDecisionError, NoMatchError, RateLimitedError, RefusedError, UnavailableError
from veilmatch.shared.encryption import opening, seal
from veilmatch.shared.encryption.encrypting import encrypt
from veilmatch.shared.encryption.formats import FRESH, PLAIN_MODULUS, Reading, Suite
from veilmatch.shared.encryption.lanes import SCALE, Layout, centred
from veilmatch.shared.encryption.matching import Multiplier, arrange
from veilmatch.shared.keys import frame
from veilmatch.shared.protocol import decisions, inspection, repacking, results, rotation, search, verification
from veilmatch.shared.protocol.protection import Encrypted, Hashed
from veilmatch.shared.schemes.quantised import quantise
from veilmatch.shared.vectors import unit
from veilmatch.v1 import common_pb2, keyholder_pb2, maintenance_pb2, query_pb2

LAYOUT = Layout(100, signs=False)
CODES = quantise(unit(np.random.default_rng(0).normal(size=(90, 100))))
STAFF = common_pb2.CollectionRef(name="staff")


@pytest.fixture
def world():
    return World(reveal_scores=True)


def refusal(call, *arguments):
    with pytest.raises(RefusedError) as refused:
        call(*arguments)
    return refused.value.reason


@pytest.mark.parametrize("kind", [query_pb2.VerifySubjectRequest, query_pb2.VerifyMemberRequest])
def test_an_encrypted_verification_takes_the_best_template(world, kind):
    reference = world.reference(LAYOUT, 0.9, singles=CODES[:1], packed=CODES[1:3])
    for probe, accepted in ((0, True), (2, True), (5, False)):
        decision = world.verify(reference, CODES[probe], kind)
        assert (decision.accepted, decision.score) == (accepted, (CODES[:3] @ CODES[probe]).max() / SCALE**2)
    assert (world.server.attempts.used, world.keyholder.failures.used, world.server.failures.used) == (3, 1, 0)


def test_a_hashed_verification_never_reaches_the_key_holder(world):
    bits = np.arange(64) % 2
    reference = verification.HashedReference(Hashed(2, 64), 0.9, lambda probe: (probe == bits).mean())
    assert [world.verify(reference, probe).accepted for probe in (bits, 1 - bits)] == [True, False]
    assert (world.server.failures.used, world.keyholder.ledger.opened) == (1, set())


def test_past_the_limit_a_match_is_refused_like_a_non_match(world):
    reference, world.keyholder.failures.limit = world.reference(LAYOUT, 0.9, singles=CODES[:1]), 1
    assert not world.verify(reference, CODES[1]).accepted
    for probe in CODES[:2]:
        with pytest.raises(RateLimitedError):
            world.verify(reference, probe)


def test_a_result_is_bound_to_its_credential_and_its_time_and_opens_once(world, monkeypatch):
    reference = world.reference(LAYOUT, 0.9, singles=CODES[:1])
    carried = keyholder_pb2.DecideRequest(result=world.answer(reference, world.ask(reference, CODES[0])).result)
    assert refusal(world.client_of("another").decide, carried) == "RESULT_INVALID"
    assert refusal(World().client.decide, carried) == "RESULT_INVALID"
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda later=time.time() + 62: later)  # noqa: B008
        assert refusal(world.client.decide, carried) == "RESULT_EXPIRED"
    assert world.keyholder.keys.seen == []
    world.client.decide(carried)
    assert refusal(world.client.decide, carried) == "RESULT_REPLAYED"


def test_three_forged_probes_suspend_their_credential_and_no_other(world):
    reference = world.reference(LAYOUT, 0.9, singles=CODES[:1])
    reasons = [refusal(world.verify, reference, scale * CODES[0]) for scale in (2, 2, 2, 2, 1)]
    assert reasons == ["PROBE_REFUSED"] * 3 + ["SUSPENDED"] * 2
    assert (world.keyholder.ledger.struck, world.keyholder.failures.used) == ({"door": 3}, 0)


@pytest.mark.parametrize("signs", [False, True])
@pytest.mark.parametrize("fault", ["none", "no equal lanes", "some lanes", "another key"])
def test_a_result_that_lacks_its_checks_is_an_error(world, signs, fault):
    def careless(*arguments):
        for each in match(*arguments):
            if each.reading is Reading.COPIES or (fault == "no equal lanes" and each.reading is not Reading.LANES):
                yield each
            elif fault == "some lanes":
                yield dataclasses.replace(each, lanes=each.lanes[:1], mask_sums=each.mask_sums[:1])
            elif fault == "another key":
                yield dataclasses.replace(each, key_id=bytes(16))

    code, match = CODES[0] > 0 if signs else CODES[0], world.server.match
    world.server = dataclasses.replace(world.server, match=careless)
    world.keyholder.keys.pairs[bytes(16)] = keys(Suite.BGV)
    with pytest.raises(RefusedError, match="lacks the checks"):
        world.verify(world.reference(Layout(100, signs), 0.9, singles=[code]), code)


@pytest.mark.parametrize("field", ["collection", "pseudonym", "nonce", "signer"])
def test_a_client_takes_only_the_decision_that_it_asked_for(world, field):
    reference = world.reference(LAYOUT, 0.9, singles=CODES[:1])
    outcome = world.answer(reference, request := world.ask(reference, CODES[0]))
    client = dataclasses.replace(world.client, keyholder_keys=world.client.server_keys)
    if field != "signer":
        client = world.client
        request.MergeFrom(type(request)(**{field: {"name": "other"} if field == "collection" else bytes(16)}))
    assert refusal(verification.conclude, client, request, reference.protection, outcome) == "RESULT_INVALID"


def test_a_relying_party_takes_only_a_recent_match(world):
    claim, public = common_pb2.Claim(collection="staff", nonce=bytes(16)), world.client.server_keys
    yes, no = (decisions.sign_verification(world.server, claim, "door", score, 0.5) for score in (0.5, 0.4))
    assert decisions.require_match(yes, public, claim, 60).accepted
    with pytest.raises(NoMatchError):
        decisions.require_match(no, public, claim, 60)
    with pytest.raises(InvalidDecisionError, match="seconds old"):
        decisions.require_match(yes, public, claim, -1)
    with pytest.raises(InvalidDecisionError, match="signature"):
        decisions.require_match(common_pb2.Signed(body=yes.body, signature=no.signature), public, claim, 60)


def test_a_key_holder_opens_what_a_server_of_the_first_release_signs_unless_it_is_altered(world):
    header = results.new_header(common_pb2.Claim(), "door", LAYOUT, 0.5)
    products = Multiplier(world.keys[0]).checks(LAYOUT, [encrypt(world.keys[0], LAYOUT.spread(CODES[0]))])
    today, link = results.sign(world.server, header, products), world.server.link_key
    sealed_over = frame(header.result_id, *today.products)
    openings = keyholder_pb2.Openings.FromString(link.unseal(header.sealed_openings, sealed_over))
    for each, body in zip(openings.openings, today.products, strict=True):
        each.digest = hashlib.sha256(body).digest()
    header.sealed_openings = link.seal(openings.SerializeToString(), header.result_id)
    released = keyholder_pb2.MaskedResult(header=world.server.signer.sign(header), products=today.products)
    for result in (today, released):
        read = results.read(world.keyholder, result, "Decide")[1]
        assert [each.coefficients for each, _ in read] == [each.coefficients for each in products]
        result.products[-1] = bytes(8) + result.products[-1][8:]
        assert refusal(results.read, world.keyholder, result, "Decide") == "RESULT_INVALID"


def encrypted_search(world, code, cheat=list):
    protection, multiplier = Encrypted(LAYOUT, world.keys), Multiplier(world.keys[0])
    request = search.ask(protection, code, STAFF, bytes(16), limit=2)
    search.admit(world.server, request, "door")
    probe = search.read_probes(request, protection)[world.keys[0], True]
    block = arrange(world.keys[0], [encrypt(world.keys[0], slots) for slots in LAYOUT.pieces(CODES)])
    names = [b"%d" % each for each in range(90)]
    scores = multiplier.scores(LAYOUT, arrange(world.keys[0], probe), [(block, np.arange(90))])
    parts = [(multiplier.checks(LAYOUT, probe), ()), (scores, [results.roster(names)])]
    outcomes = search.answer_encrypted(world.server, request, "door", 0.1, LAYOUT, parts)
    return search.conclude(world.client, request, protection, iter(cheat(list(outcomes))))[0]


def test_an_encrypted_search_ranks_as_numpy_does(world):
    best = np.argsort(-(CODES @ CODES[7]))[:2]
    assert [int(each.pseudonym) for each in encrypted_search(world, CODES[7]).candidates] == best.tolist()


def test_a_forged_search_gets_no_decision_wherever_its_carrier_stops(world):
    reasons = [refusal(encrypted_search, world, 2 * CODES[7], lambda parts, n=n: parts[:n]) for n in (2, 3)]
    assert reasons == ["RESULT_INVALID", "PROBE_REFUSED"]


def test_a_hashed_search(world):
    request = search.ask(protection := Hashed(2, 64), np.zeros(64, int), STAFF, bytes(16), limit=5)
    scores = [([b"ann", b"bob"], np.array([0.6, 0.2])), ([b"cy"], np.array([0.7]))]
    outcomes = search.answer_hashed(world.server, request, "door", 0.5, scores)
    found = search.conclude(world.client, request, protection, outcomes)[0].candidates
    assert [each.pseudonym for each in found] == [b"cy", b"ann"]


def repacked(world, layout, codes, lanes, *, with_pieces):
    """From the world's earliest key to its newest."""
    old, order = world.keys[-1], maintenance_pb2.RepackOrder(code_length=layout.width, with_pieces=with_pieces)
    rows = zip(layout.rows(codes), lanes, strict=True)
    sources = [repacking.Source(old, some, lambda slots=slots: encrypt(old, slots)) for slots, some in rows]
    pending, parcels = repacking.begin(world.server, "door", order, world.keys[0], sources)
    carried = (each.parcel for each in repacking.carry(world.client, "staff", parcels))
    repack_id, parcels = repacking.read_id(world.server, carried)
    assert repack_id == pending.order.repack_id
    assert refusal(repacking.finish, world.server, pending, parcels, "another") == "RESULT_INVALID"
    return repacking.finish(world.server, pending, parcels, "door")


def test_repacking_shows_the_key_holder_noise_and_drops_the_lanes_left_behind(world):
    (row,) = repacked(world, LAYOUT, CODES, [[0, 80], [3]], with_pieces=False)
    slots = keys(Suite.BGV)[1].decrypt(row.coefficients, FRESH)
    assert centred(slots).tolist() == LAYOUT.place(CODES[[0, 80, 84]]).tolist()
    assert [stats.kstest(each / PLAIN_MODULUS, "uniform").pvalue > 1e-6 for each in world.keyholder.keys.seen] == [1, 1]


@pytest.mark.parametrize("suite", Suite)
def test_the_noise_budget_of_a_repacked_block_has_a_margin_at_the_worst_inputs(suite, rng):
    layout, (public, secret) = Layout(8192, signs=False), opening.generate_keys(suite)
    codes, multiplier = np.tile(extremes(8192, rng), (layout.block_size // 4, 1)), Multiplier(public)
    parts = repacked(World((public, secret), keys(suite)), layout, codes, [[0]] * len(codes), with_pieces=True)
    probe = [encrypt(public, slots) for slots in layout.spread_pieces(codes[0])]
    block = arrange(public, parts[len(codes) :]), np.arange(len(codes))
    products = [*multiplier.checks(layout, probe), *multiplier.scores(layout, arrange(public, probe), [block])]
    assert opening.open_products(secret, layout, products).tolist() == (codes @ codes[0]).tolist()
    for product in products:
        assert (
            secret._decryptor.invariant_noise_budget(seal.engine(suite).load(product.coefficients, product.shape)) >= 3
        )


def test_a_rotation_takes_each_list_of_keys_from_the_right_service(world):
    old, new = world.keys[0], opening.generate_keys(Suite.BGV)[0]
    in_use = rotation.sign_keys(world.server, [(4, old)])
    assert rotation.generations_in_use(world.keyholder, in_use) == range(4, 5)
    made = rotation.sign_generation(world.keyholder, 5, [new])
    assert [rotation.read_generation(world.server, made, had) for had in ([4], [5, 4])] == [(5, [new]), (5, [])]
    with pytest.raises(UnavailableError, match="cannot follow 4 and 3"):
        rotation.read_generation(world.server, made, [4, 3])
    assert refusal(rotation.read_generation, World().server, made, [4]) == "RESULT_INVALID"
    assert refusal(rotation.generations_in_use, World().keyholder, in_use) == "RESULT_INVALID"


@pytest.mark.parametrize("reveal_scores", [False, True])
def test_a_malformed_template_matches_nobody_spoils_no_other_and_is_no_strike(reveal_scores):
    world = World(reveal_scores=reveal_scores)
    reference = world.reference(LAYOUT, 0.9, singles=[3 * CODES[0]], packed=[CODES[1], 3 * CODES[2]])
    uneven = LAYOUT.spread(CODES[3])
    LAYOUT.cut(uneven)[-1] = CODES[4]
    reference.rows[world.keys[0]].append((encrypt(world.keys[0], uneven), None))
    assert [world.verify(reference, code).accepted for code in CODES[:4]] == [False, True, False, False]
    assert not world.keyholder.ledger.struck


def test_an_inspection_tells_the_faults_apart(world):
    codes = np.array([CODES[0], np.rint(1.04 * CODES[1]), CODES[2] // 2, 0 * CODES[3], 10**6 * CODES[4]], int)
    multiplier, owners = Multiplier(world.keys[0]), [maintenance_pb2.Owner(pseudonym=b"%d" % n) for n in range(5)]
    checks = multiplier.checks(LAYOUT, [encrypt(world.keys[0], LAYOUT.place(codes))], np.arange(5))
    response = inspection.answer(world.server, "staff", "door", LAYOUT, checks, owners)
    found = {int(owner.pseudonym): fault for owner, fault in inspection.conclude(world.client, response)}
    assert found == {1: "too long", 2: "malformed", 3: "malformed", 4: "malformed"}
    assert refusal(inspection.conclude, world.client, response) == "RESULT_REPLAYED"
    assert not world.keyholder.ledger.struck
