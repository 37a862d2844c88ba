"""The server's products: their scores against NumPy's, and what their masks and floods hide."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.shared.encryption.reference import bits, extremes, is_uniform, keys, noise, random_codes, rotation_keys
from veilmatch import Key
from veilmatch.shared.encryption import ring
from veilmatch.shared.encryption.checks import sums_of
from veilmatch.shared.encryption.encrypting import Cover, encrypt
from veilmatch.shared.encryption.formats import FRESH, PLAIN_MODULUS, RESULT, SLOTS, SUITES, Ciphertext, Suite
from veilmatch.shared.encryption.lanes import Arrangement, Layout, centred, lane_sums
from veilmatch.shared.encryption.matching import Multiplier
from veilmatch.shared.protocol.splitting import refreshed


def encrypted(public, arrangement, values, which=None):
    """As the server has them: a uniform pad that was encrypted, plus the rest."""
    pads = Key.generate().draws().integers(PLAIN_MODULUS, values.size).reshape(values.shape)
    shares = zip(arrangement.slots(pads), arrangement.slots((values - pads) % PLAIN_MODULUS), strict=True)
    return [
        ring.add_slots(public.suite, encrypt(public, pad, Key.generate()), rest)
        for at, (pad, rest) in enumerate(shares)
        if which is None or at in which
    ]


def stored(public, arrangement, values):
    """Returns a block's diagonals, or its first row if it has none, with the server's own randomness added."""
    came = encrypted(public, arrangement, values, arrangement.diagonals or range(1))
    return [FRESH.view(refreshed(public, each.tobytes())) for each in came]


def multiplied(pair, arrangement, probe, block, lanes):
    return product_with(pair, arrangement, probe, stored(pair[0], arrangement, block), lanes)


def product_with(pair, arrangement, probe, parts, lanes):
    (public, secret), layout = pair, arrangement.layout
    (words,) = encrypted(public, layout.singly(), probe[None])
    rotated = ring.rotations(public.suite, rotation_keys(secret), words, arrangement.step, len(parts))
    return Multiplier(public).scores(arrangement.step, ring.interleaved(rotated), [(ring.interleaved(parts), lanes)])[0]


def scores(suite, arrangement, probe, block, lanes):
    product = multiplied(keys(suite), arrangement, probe, block, lanes)
    return centred(sums_of(product, keys(suite)[1].decrypt(product.coefficients)))


@pytest.mark.parametrize("suite", SUITES)
@pytest.mark.parametrize("dimension", [2, 17, 512, 2731, 4097, 8192])
def test_scores_are_exact_at_the_extremes(suite, dimension, rng):
    codes, singly = extremes(dimension, rng), Layout(dimension, signs=False).singly()
    for probe, template in codes[[[0, 0], [0, 1], [2, 2], [0, 3]]]:
        assert scores(suite, singly, probe, template[None], np.arange(1)).tolist() == [probe @ template]


@settings(max_examples=8)
@given(st.integers(2, SLOTS // 2), st.booleans(), st.integers(0, 2), st.integers(0, 3))
@example(512, False, 4, 0)
@example(4096, False, 2, 0)
@example(3, True, 1, 1)
def test_a_block_of_any_shape_gives_numpys_inner_products(dimension, signs, shape, missing):
    layout = Layout(dimension, signs)
    rotations = layout.rotations[min(shape, len(layout.rotations) - 1)]
    codes = random_codes(layout, count := max(rotations * layout.lanes - missing, 2), dimension)
    found = scores(Suite.BGV, Arrangement(layout, count, rotations), codes[-1], codes, np.arange(1, count))
    assert found.tolist() == (codes[1:] @ codes[-1]).tolist()


@pytest.mark.parametrize(("dimension", "rotations"), [(3, 4), (100, 8), (512, 32), (3000, 4)])
def test_slots_lie_as_the_formulas_for_rows_and_diagonals_say(dimension, rotations, rng):
    layout = Layout(dimension, signs=False)
    width, count = layout.lane_width, layout.lanes * rotations - 1
    whole, slot, step = np.zeros((count + 1, width), int), np.arange(SLOTS), width // rotations
    whole[:count, :dimension] = rng.integers(1, 1_000, (count, dimension))
    rows = [whole[row * layout.lanes + slot // width, slot % width] for row in range(rotations)]
    diagonals = [whole[slot // step, (slot + turn * step) % width] for turn in range(rotations)]
    values = whole[:count, :dimension]
    assert np.array_equal(list(Arrangement(layout, count, rotations).slots(values)), rows + diagonals)
    assert np.array_equal(list(layout.singly(2).slots(values[:2])), whole[:2, slot % width])


def test_the_key_holder_can_read_the_sums_of_the_revealed_lanes_and_nothing_else():
    secret, layout = keys(Suite.BGV)[1], Layout(20, signs=False)
    codes, lanes = random_codes(layout, layout.lanes), np.array([3, 9])
    first, second = (multiplied(keys(Suite.BGV), layout.packed(len(codes)), codes[3], codes, lanes) for _ in range(2))
    seen = [secret.decrypt(each.coefficients) for each in (first, second)]
    assert (first.lanes.tolist(), len(first.mask_sums)) == ([3, 9], 2)
    for slots in (*seen, seen[0] - seen[1]):
        assert is_uniform(slots)
        assert is_uniform(slots.reshape(layout.lanes, -1)[:, layout.width :])
        assert is_uniform(lane_sums(slots, layout.lane_width))


def margins(pair, arrangement):
    """Returns by how many bits the flood exceeds the noise, in a product of scores and in a check of the block."""
    (public, secret), found = pair, []

    def recording(cover, words, conceal=Cover.conceal):
        result = conceal(cover, words)
        found.append(bits(noise(secret, RESULT.view(result))) - bits(noise(secret, words)))
        return result

    codes = random_codes(arrangement.layout, arrangement.count)
    parts = stored(public, arrangement, codes)
    wrapped = (Ciphertext(public.suite, public.key_id, each.tobytes()) for each in parts)
    by_number = dict(zip(arrangement.diagonals or range(1), wrapped, strict=True))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Cover, "conceal", recording)
        product_with(pair, arrangement, codes[0], parts, np.arange(1))
        next(Multiplier(public).checks(arrangement, by_number, 1))
    return found


@pytest.mark.parametrize("suite", SUITES)
def test_the_flood_is_2_to_the_40_times_the_noise_of_a_verification(suite):
    for generation in range(2):
        assert min(margins(keys(suite, generation), Layout(512, signs=False).singly())) >= 40


@pytest.mark.parametrize("suite", [Suite.BGV, pytest.param(Suite.BFV, marks=pytest.mark.thorough)])
def test_the_flood_is_2_to_the_32_times_the_noise_of_a_search_with_128_rotations(suite):
    block = Layout(512, signs=False).packed(2_048)
    assert block.rotations == 128
    assert min(margins(keys(suite), block)) >= 32
