"""What the key holder and the client see of a comparison, and what either gains by cheating."""

import dataclasses
import os
import warnings
from itertools import combinations, product

import numpy as np
import pytest
from scipy import stats

from tests.shared.encryption.reference import UNLIKELY, is_even, is_uniform, random_codes
from tests.shared.protocol.parties import CODES, KINDS, LAYOUT, MEMBER, SEARCH, SUBJECT, World, refusal, starting_at
from tests.shared.protocol.test_results import call_for, requests_of
from veilmatch import RefusedError
from veilmatch.shared import limits, wire
from veilmatch.shared.encryption import labels, locks
from veilmatch.shared.encryption.checks import sums_of
from veilmatch.shared.encryption.formats import PLAIN_MODULUS, Reading
from veilmatch.shared.encryption.lanes import SCALE
from veilmatch.shared.protocol import decisions, results
from veilmatch.v1.common_pb2 import Decision
from veilmatch.v1.keyholder_pb2 import CompareRequest, CompareResponse, ResultHeader

NOTHING = b"\xff" * 20


@dataclasses.dataclass
class View:
    """All that the key holder has of one query, and what the client found."""

    fixed: tuple
    """What is not drawn at random."""
    pads: np.ndarray
    slots: np.ndarray
    values: np.ndarray
    lengths: np.ndarray
    passes: bytes
    hits: list[int]
    found: list[bytes]
    table: bytes
    result_id: bytes


def view_of(world, probe, blocks, kind, threshold=0.9):
    del world.received[:], world.sent[:], world.decrypted[:]
    query = world.ask(probe, kind, nonce=bytes(16))
    world.carry(query, outcomes := world.answer(query, blocks, threshold))
    *carried, last = world.received
    header = ResultHeader.FromString(carried[0].result.header.body)
    products = list(results.read(world.keyholder, header, (each.result for each in carried)))
    sums = {Reading.SCORES: [], Reading.LENGTHS: []}
    for each, decryption in zip(products, world.decrypted, strict=True):
        sums[each.reading].extend(sums_of(each, decryption.slots))
    assert [each.name for each, _ in last.ListFields()] == ["passes"]
    assert [[each.name for each, _ in one.ListFields()] for one in carried] == [["result", "disclosure"]]
    everything = b"".join(each.SerializeToString() for each in world.received)
    assert not any(outcomes[0].locks[at : at + 8] in everything for at in range(0, len(outcomes[0].locks), 1_000))
    result_id = header.result_id
    for field in ("result_id", "expires_at", "pass_digest", "ciphertexts_digest"):
        header.ClearField(field)
    openings = [(each.reading, each.lane_width, *each.lanes, *each.codes, each.roster) for each in products]
    ours, theirs = (np.frombuffer(each, "<u4")[3::4] for each in (outcomes[0].locks, world.sent[0].openers))
    return View(
        (header.SerializeToString(), *openings, len(everything)),
        wire.read_numbers(carried[0].disclosure.pads),
        np.concatenate([each.slots[::16] for each in world.decrypted]),
        np.array(sums[Reading.SCORES]),
        np.array(sums[Reading.LENGTHS]),
        last.passes,
        np.flatnonzero(ours == theirs).tolist(),
        [each for _, each in locks.unlock(outcomes[0].locks, world.sent[0].openers, labels.ZEROS)],
        outcomes[0].table,
        result_id,
    )


def assert_blind(views, scores):
    """Neither a value, nor its gap to the next template's or to the next query's, nor its offset, is predictable."""
    values = np.array([each.values for each in views])
    assert all(map(is_uniform, (values, values - scores, np.diff(values), np.diff(values, axis=0))))
    assert all(is_uniform(np.array([getattr(each, field) for each in views])) for field in ("pads", "slots"))


def assert_alike(first, second):
    assert len({each.fixed for each in first + second}) == 1
    lengths = (np.concatenate([each.lengths for each in views]) for views in (first, second))
    assert stats.ks_2samp(*lengths).pvalue > UNLIKELY


def test_in_a_search_with_one_match_or_none_nothing_that_the_key_holder_can_compute_depends_on_a_score(world):
    blocks, near = [world.block(CODES[:16])], CODES[3].copy()
    near[:20] *= -1
    exact, close, stranger = (
        [view_of(world, probe, blocks, SEARCH, 0.7) for _ in range(20)] for probe in (CODES[3], near, CODES[20])
    )
    for views, probe in ((exact, CODES[3]), (close, near), (stranger, CODES[20])):
        assert_blind(views, CODES[:16] @ probe)
        assert_alike(views, exact)
    assert {each.passes for each in stranger} == {NOTHING * limits.MATCHES_A_SEARCH}
    for views in (exact, close):
        assert {each.passes[20:] for each in views} == {NOTHING * (limits.MATCHES_A_SEARCH - 1)}
        shifts = np.array([int.from_bytes(each.passes[12:20], "little") for each in views])
        assert is_uniform(shifts)
        assert is_uniform(np.array([each.values[3] for each in views]) - shifts)


def test_in_a_group_query_nothing_depends_on_which_member_came_for_the_key_holder_or_the_client(world):
    """Each score is the least that matches, which would make a hit at the first level the likeliest by far."""
    spikes = SCALE * np.eye(4, LAYOUT.width, dtype=int)
    blocks = [world.block(spikes)]
    first, last = ([view_of(world, spikes[member], blocks, MEMBER, 1) for _ in range(60)] for member in (0, 3))
    assert_alike(first, last)
    for views, member in ((first, 0), (last, 3)):
        assert_blind(views, spikes @ spikes[member])
        positions, levels = np.divmod([hit for each in views for hit in each.hits], locks.LEVELS)
        assert {len(each.hits) for each in views} == {4}
        assert (is_even(positions, 4 * labels.RANGES), is_even(levels, locks.LEVELS)) == (True, True)
        assert is_even(np.frombuffer(b"".join(each.passes[:12] for each in views), np.uint8) // 16, 16)


@pytest.mark.parametrize("member", [0, 1, 2, 3], ids=["one template", "two", "three", "a stranger"])
def test_the_clients_view_is_the_same_however_many_templates_match(world, member):
    blocks = [world.block(CODES[[0, 1, 1, 2, 2, 2]])]
    views = [view_of(world, CODES[member], blocks, MEMBER) for _ in range(40)]
    assert {(len(each.hits), len(each.table), any(each.passes)) for each in views} == {(6, 16 * 7, member < 3)}
    positions, levels = np.divmod([each.hits for each in views], locks.LEVELS)
    assert (is_even(positions, 6 * labels.RANGES), is_even(levels, locks.LEVELS)) == (True, True)
    totals, places = [labels.add_up(each.found) for each in views], []
    for view, total in zip(views, totals, strict=True):
        entries = (view.table[at : at + 16] for at in range(0, len(view.table), 16))
        places += [at for at, each in enumerate(entries) if list(labels.look_up(total, each, view.result_id))]
    assert (len(places), is_even(places, 7), is_uniform(np.array(totals), 2**32 - 5)) == (40, True, True)


def test_a_non_match_shows_the_client_only_noise(world):
    """Each comparison has one hit, whose last 4 bytes are zero."""
    blocks, seen = [world.block(CODES[:16])], []
    for _ in range(3):
        world.carry(query := world.ask(CODES[20], MEMBER), outcomes := world.answer(query, blocks))
        ours, theirs = (np.frombuffer(each, "<u8") for each in (outcomes[0].locks, world.sent[-2].openers))
        ends = (np.arange(len(ours)) % 2 == 1) & (ours ^ theirs < 2**32)
        assert ends.sum() == 16
        seen += [ours, theirs, (ours ^ theirs)[~ends], np.frombuffer(outcomes[0].table, "<u8")]
    words = np.concatenate(seen)
    assert len(np.unique(words)) == len(words)
    assert is_even(words.view(np.uint8), 256)


@KINDS
@pytest.mark.parametrize("reveals", [False, True])
def test_a_match_and_a_non_match_send_messages_of_equal_sizes(kind, reveals):
    world, sizes, outcomes_seen = World(server_reveals=reveals, keyholder_reveals=reveals), set(), []
    blocks = [world.block(CODES[[0, 1, 1]], names=[bytes(80), bytes(272), b"x" * 16])]
    for probe in CODES[:3]:
        del world.received[:], world.sent[:]
        outcomes = world.answer(query := world.ask(probe, kind), blocks)
        outcomes_seen.append(world.carry(query, outcomes).accepted)
        sizes.add(tuple(each.ByteSize() for each in (query.request, *outcomes, *world.received, *world.sent)))
    assert (outcomes_seen, len(sizes)) == ([True, True, False], 1)


@KINDS
def test_scores_appear_only_if_both_services_reveal_them(kind):
    for server, keyholder in product([False, True], repeat=2):
        world = World(server_reveals=server, keyholder_reveals=keyholder)
        outcomes = world.answer(query := world.ask(CODES[1], kind), [world.block(CODES[:3])])
        decision = world.carry(query, outcomes)
        scored, both = decision.candidates[0] if kind is SEARCH else decision, server and keyholder
        assert (bool(outcomes[0].encrypted_offsets), bool(world.received[-1].encrypted_offsets)) == (server, both)
        assert (scored.HasField("score"), scored.score) == (both, both * CODES[1] @ CODES[1] / SCALE**2)


class Cheat:
    """A client that has carried a result and got its openers, and now shows what it likes."""

    def __init__(self, world, probe, blocks, kind):
        (self.outcome,) = world.answer(query := world.ask(probe, kind), blocks)
        self._requests = requests_of([self.outcome.result], query.disclosure)
        self._responses = call_for(world, kind)(self._requests)
        self.openers = next(self._responses).openers
        self.hits = list(locks.unlock(self.outcome.locks, self.openers, 32))

    def look_up(self, found):
        result_id = ResultHeader.FromString(self.outcome.result.header.body).result_id
        return list(labels.look_up(labels.add_up(each for _, each in found), self.outcome.table, result_id))

    def show(self, passes, **more):
        self._requests.append(CompareRequest(passes=passes, **more))
        return Decision.FromString(next(self._responses).decision.body)

    def show_all(self, hits):
        entries = b"".join(at.to_bytes(4, "little") + each for at, each in hits)
        return self.show(entries + NOTHING * (limits.MATCHES_A_SEARCH - len(hits)))


@pytest.mark.parametrize("kind", [SUBJECT, MEMBER], ids=["subject", "member"])
def test_no_verification_is_accepted_without_its_own_pass(world, kind):
    blocks = [world.block(CODES[:3])]
    honest = Cheat(world, CODES[0], blocks, kind)
    (old,) = honest.look_up(honest.hits)
    guesses = [
        lambda cheat: old,
        lambda cheat: b"",
        lambda cheat: bytes(16),
        lambda cheat: os.urandom(12) + bytes(4),
        lambda cheat: cheat.outcome.locks[:16],
        lambda cheat: cheat.hits[0][1],
        *(lambda cheat, at=at: cheat.outcome.table[16 * at :][:12] + bytes(4) for at in range(4)),
        lambda cheat: ResultHeader.FromString(cheat.outcome.result.header.body).pass_digest,
    ]
    for guess in guesses:
        stranger = Cheat(world, CODES[9], blocks, kind)
        subsets = (some for size in range(4) for some in combinations(stranger.hits, size))
        assert [each for some in subsets for each in stranger.look_up(some)] == [labels.NO_MATCH]
        assert not stranger.show(guess(stranger)).accepted
    assert (honest.show(old).accepted, world.failures.used) == (True, len(guesses))


def test_one_wrong_pass_voids_a_search(world):
    blocks = [world.block(CODES[:3])]
    honest = Cheat(world, CODES[0], blocks, SEARCH)
    old = honest.hits

    def changed(found, word, by):
        words = np.frombuffer(found, "<u8").copy()
        words[word] += by
        return words.tobytes()

    cheats = {
        "an old pass": lambda at, own: old,
        "another template's": lambda at, own: [((at + 1) % 3, own)],
        "another template's beside its own": lambda at, own: [(at, own), ((at + 1) % 3, own)],
        "no template's": lambda at, own: [(2**31, own)],
        "a guess": lambda at, own: [(at, os.urandom(8) + own[8:])],
        "zeros": lambda at, own: [(at, bytes(16))],
        "another offset": lambda at, own: [(at, changed(own, 1, 1))],
        "an offset that wraps": lambda at, own: [(at, changed(own, 1, PLAIN_MODULUS))],
        "its own twice": lambda at, own: [(at, own)] * 2,
    }
    for how, hits in cheats.items():
        cheat = Cheat(world, CODES[0], blocks, SEARCH)
        assert refusal(cheat.show_all, hits(*cheat.hits[0])) == "RESULT_INVALID", how
    assert refusal(Cheat(world, CODES[0], blocks, SEARCH).show, NOTHING) == "RESULT_INVALID"
    assert [each.pseudonym for each in honest.show_all(old).candidates] == [b"0"]
    assert world.failures.used == len(cheats) + 1


@KINDS
def test_the_openers_of_one_result_fit_the_locks_of_no_other(world, kind):
    """Even if all offsets are the same, and whichever entries are tried against each other."""
    blocks = [world.block(CODES[:3])]
    with starting_at(12_345):
        first, second = (Cheat(world, CODES[0], blocks, kind) for _ in range(2))
    ours, own, other = (
        set(np.frombuffer(each, "<u4")[3::4]) for each in (first.outcome.locks, first.openers, second.openers)
    )
    assert (len(ours & own), len(ours & other), len(own & other)) == (1 if kind is SEARCH else 3, 0, 0)


def test_a_client_cannot_get_scores_from_one_service_alone_or_with_other_offsets():
    world = World(server_reveals=True)
    cheat = Cheat(world, CODES[9], [world.block(CODES[:3])], SUBJECT)
    assert not cheat.show(bytes(16), encrypted_offsets=cheat.outcome.encrypted_offsets).HasField("score")
    world = World(server_reveals=True, keyholder_reveals=True)
    first, second = (Cheat(world, CODES[9], [world.block(CODES[:3])], SUBJECT) for _ in range(2))
    assert refusal(first.show, bytes(16), encrypted_offsets=second.outcome.encrypted_offsets) == "RESULT_INVALID"


def tampering(world, kind, change):
    """Makes the key holder pass each of its answers through `change`, which returns those to send."""
    honest = call_for(world, kind)

    def call(requests):
        return (each for response in honest(requests) for each in change(response))

    world.client = dataclasses.replace(world.client, compare=call, rank=call)


def signing(world, **fields):
    def change(response):
        if not response.HasField("decision"):
            return [response]
        claim = Decision.FromString(response.decision.body).claim
        return [CompareResponse(decision=decisions.sign(world.keyholder, Decision(claim=claim, **fields), 5))]

    return change


def test_a_marked_opener_never_comes_back_to_the_key_holder(world):
    def marking(response):
        entries = np.frombuffer(response.openers, "<u2").reshape(-1, 8).copy()
        entries[:, 0] ^= np.arange(1, len(entries) + 1, dtype=np.uint16)
        response.openers = entries.tobytes()
        return [response]

    tampering(world, MEMBER, marking)
    assert refusal(world.decide, CODES[1], [world.block(CODES[:3])], MEMBER) == "RESULT_INVALID"
    assert world.received[-1].passes == bytes(16)


@pytest.mark.parametrize("kind", [SUBJECT, MEMBER], ids=["subject", "member"])
@pytest.mark.parametrize("probe", [1, 9], ids=["match", "non-match"])
@pytest.mark.parametrize("fault", ["all openers", "a label", "a hit lost", "a stray hit", "the table"])
def test_garbled_lists_are_an_error_and_never_a_non_match(world, kind, probe, fault):
    def garbling(response):
        if response.openers:
            ours, theirs = (np.frombuffer(each, "<u4").reshape(-1, 4) for each in (outcome.locks, response.openers))
            theirs, hits = theirs.copy(), ours[:, 3] == theirs[:, 3]
            theirs[:] ^= np.frombuffer(os.urandom(theirs.nbytes), "<u4").reshape(-1, 4) * (fault == "all openers")
            theirs[hits.argmax()] ^= np.array([fault == "a label", 0, 0, fault == "a hit lost"], "<u4")
            if fault == "a stray hit":
                theirs[hits.argmin(), 3] = ours[hits.argmin(), 3]
            response.openers = theirs.tobytes()
        return [response]

    (outcome,) = world.answer(query := world.ask(CODES[probe], kind), [world.block(CODES[:3])])
    outcome.table = b"" if fault == "the table" else outcome.table
    tampering(world, kind, garbling)
    with pytest.raises(RefusedError, match="do not fit the locks"):
        world.carry(query, [outcome])
    assert (world.received[-1].passes, world.failures.used) == (bytes(16), 1)


def test_a_marked_table_gives_no_pass_to_show(world):
    (outcome,) = world.answer(query := world.ask(CODES[1], MEMBER), [world.block(CODES[:3])])
    outcome.table = (np.frombuffer(outcome.table, "<u4").reshape(-1, 4) ^ np.array([1, 0, 0, 0], "<u4")).tobytes()
    assert (refusal(world.carry, query, [outcome]), world.received[-1].passes) == ("RESULT_INVALID", bytes(16))


@pytest.mark.parametrize("matching", [False, True])
def test_a_key_holder_that_signs_the_other_outcome_is_not_believed(world, matching):
    tampering(world, SUBJECT, signing(world, accepted=not matching))
    with pytest.raises(RefusedError, match="did not follow the protocol"):
        world.decide(CODES[0 if matching else 9], [world.block(CODES[:3])])


@pytest.mark.parametrize(
    ("probe", "accepted", "matches", "named"),
    [
        (0, True, 1, 1),
        (0, True, 3, 1),
        (0, False, 2, 1),
        (0, True, 2, 0),
        (1, True, 1, 2),
        (9, True, 0, 1),
        (9, True, 1, 1),
    ],
)
def test_a_wrong_count_shows_at_the_client(world, probe, accepted, matches, named):
    candidates = [{"pseudonym": b"%d" % each} for each in range(named)]
    tampering(world, SEARCH, signing(world, accepted=accepted, matches=matches, candidates=candidates))
    with pytest.raises(RefusedError, match="miscounted"):
        world.decide(CODES[probe], [world.block(CODES[[0, 0, 1]])], SEARCH)


@pytest.mark.parametrize(
    ("forced", "limit", "shows"),
    [(2, 5, False), (3, 5, True), (16, 1, False), (17, 1, True), (256, 1, True), (257, 1, True)],
)
def test_a_key_holder_that_forces_the_hits_of_many_subjects_shows_at_the_client(
    world, forced, limit, shows, monkeypatch
):
    def forcing(lists, values):
        return honest(lists, values + 32_000 * (np.arange(len(values)) < forced))

    honest, blocks = locks.Lists.openers, [world.block(random_codes(LAYOUT, max(forced, 8), seed=1))]
    monkeypatch.setattr(locks.Lists, "openers", forcing)
    if forced > limits.MATCHES_A_SEARCH:
        with pytest.raises(RefusedError, match="over 256 templates"):
            world.decide(CODES[0], blocks, SEARCH, 0.25, limit=limit)
        assert not any(each.passes for each in world.received)
        return
    with warnings.catch_warnings(record=True, action="always") as warned:
        assert world.decide(CODES[0], blocks, SEARCH, 0.25, limit=limit).matches == forced
    assert ["forcing matches" in str(each.message) for each in warned] == [True] * shows


@KINDS
@pytest.mark.parametrize(
    "change",
    [
        lambda response: [],
        lambda response: [CompareResponse(openers=response.openers[16:], last=True)],
        lambda response: [CompareResponse(openers=response.openers[:256], last=True)],
        lambda response: [CompareResponse(openers=response.openers[:24]), response],
        lambda response: [CompareResponse(openers=response.openers * 2, last=True)],
        lambda response: [CompareResponse(openers=response.openers), response],
    ],
    ids=["none", "an entry less", "a comparison less", "a broken entry", "too long", "twice"],
)
def test_openers_that_do_not_fit_the_locks_are_refused(world, kind, change):
    tampering(world, kind, lambda response: change(response) if response.openers else [])
    honest = call_for(world, kind)
    world.client = dataclasses.replace(
        world.client, **dict.fromkeys(["compare", "rank"], lambda requests: honest([next(requests)]))
    )
    assert refusal(world.decide, CODES[0], [world.block(CODES[:3])], kind) == "RESULT_INVALID"


def test_openers_that_come_before_the_last_part_are_refused(world):
    early = [CompareResponse(openers=bytes(256), last=True)]
    world.client = dataclasses.replace(world.client, compare=lambda requests: iter(early))
    assert refusal(world.decide, CODES[0], [world.block(CODES[:1])]) == "RESULT_INVALID"
