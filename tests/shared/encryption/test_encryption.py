import os
import tempfile
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from veilmatch import InvalidInputError, RefusedError
from veilmatch.shared.encryption import opening, seal
from veilmatch.shared.encryption.checks import CHECK_TOLERANCE
from veilmatch.shared.encryption.encrypting import encrypt
from veilmatch.shared.encryption.formats import PLAIN_MODULUS, PRIMES, SLOTS, Ciphertext, Reading, Suite
from veilmatch.shared.encryption.lanes import SCALE, Layout
from veilmatch.shared.encryption.matching import Multiplier
from veilmatch.shared.schemes.quantised import quantise
from veilmatch.shared.vectors import unit

keys = cache(opening.generate_keys)


def products(suite, layout, probe_slots, templates):
    public = keys(suite)[0]
    encrypted = [(encrypt(public, layout.spread(template)), None) for template in templates]
    return Multiplier(public).match(layout, encrypt(public, probe_slots), encrypted)


def scores(suite, layout, probe_slots, templates):
    return opening.open_products(keys(suite)[1], layout, products(suite, layout, probe_slots, templates))


def extremes(dimension, rng):
    spike = np.eye(1, dimension, dimension - 1)[0]
    return quantise(unit(np.array([np.ones(dimension), -np.ones(dimension), spike, rng.normal(size=dimension)])))


@pytest.mark.parametrize("suite", Suite)
@pytest.mark.parametrize("dimension", [16, 17, 100, 512, 2731, 4097, 8191, 8192])
def test_scores_are_exact_at_the_extremes(suite, dimension, rng):
    codes, layout = extremes(dimension, rng), Layout(dimension, signs=False)
    for probe in codes[[0, 2]]:
        assert scores(suite, layout, layout.spread(probe), codes).tolist() == (codes @ probe).tolist()


@settings(max_examples=25)
@given(st.integers(16, SLOTS), st.booleans(), st.sampled_from(Suite))
def test_scores_are_exact_in_any_dimension(dimension, signs, suite):
    vectors, layout = unit(np.random.default_rng(dimension).normal(size=(2, dimension))), Layout(dimension, signs)
    probe, template = (vectors > 0).astype(int) if signs else quantise(vectors)
    expected = (2 * probe - 1) @ (2 * template - 1) if signs else probe @ template
    assert scores(suite, layout, layout.spread(probe), [template]).tolist() == [expected]


@pytest.mark.parametrize("suite", Suite)
def test_the_noise_budget_has_a_margin(suite, rng):
    codes, layout = extremes(SLOTS, rng), Layout(SLOTS, signs=False)
    result = products(suite, layout, layout.spread(codes[0]), codes)
    for each in result:
        assert (
            keys(suite)[1]._decryptor.invariant_noise_budget(seal.engine(suite).load(each.coefficients, each.shape))
            >= 3
        )


def test_the_key_holder_sees_uniform_slots_that_differ_each_time(rng):
    layout = Layout(100, signs=False)
    code = extremes(100, rng)[3]
    first, second = (products(Suite.BGV, layout, layout.spread(code), [code]) for _ in range(2))
    lanes, *seen = (keys(Suite.BGV)[1].decrypt(each.coefficients, each.shape) for each in (*first, second[2]))
    one_lane_and_padding = np.concatenate([lanes[:100], lanes[layout.lanes * 100 :]])
    assert stats.kstest(one_lane_and_padding / PLAIN_MODULUS, "uniform").pvalue > 1e-6
    for slots in seen:
        assert stats.kstest(slots / PLAIN_MODULUS, "uniform").pvalue > 1e-6
        assert np.minimum(slots, PLAIN_MODULUS - slots)[layout.lanes * 100 :].min() > 100  # The padding too.
    assert not (seen[1] == seen[2]).any()


def test_masks_and_shifts_that_were_made_ahead_are_used_once_each(rng):
    (public, secret), layout = keys(Suite.BGV), Layout(100, signs=False)
    code, multiplier, seen = extremes(100, rng)[3], Multiplier(public), []
    probe = encrypt(public, layout.spread(code))
    for ready in (False, True, True):
        assert multiplier.prepare_one() == ready
        while multiplier.prepare_one():
            pass
        seen += (result := multiplier.match(layout, probe, [(probe, None)]))
        assert opening.open_products(secret, layout, result).tolist() == [code @ code]
    shifted_lengths = {
        tuple((layout.sums(secret.decrypt(each.coefficients, each.shape)) - each.mask_sums) % PLAIN_MODULUS)
        for each in seen
        if each.reading is Reading.LENGTHS
    }
    assert len(shifted_lengths) == 3
    assert len({each.shape.view(each.coefficients)[1].tobytes() for each in seen}) == len(seen)


def forgeries(layout, honest, rng):
    wrapped = honest.copy()
    wrapped[:] = 0
    remainder = PLAIN_MODULUS + SCALE**2
    for index in range(8):
        wrapped[index] = int(np.sqrt(remainder))
        remainder -= int(wrapped[index]) ** 2
    one_lane = layout.spread(honest)
    one_lane[: layout.width] = np.roll(honest, 1)
    return {
        "doubled": layout.spread(2 * honest),
        "a tenth longer": layout.spread(np.rint(1.1 * honest).astype(int)),
        "zero": np.zeros(SLOTS, int),
        "random": rng.integers(PLAIN_MODULUS, size=SLOTS),
        "wrapping": layout.spread(wrapped),
        "lanes differ": one_lane,
    }


@pytest.mark.parametrize("suite", Suite)
def test_forged_probes_are_refused_with_one_message(suite, rng):
    layout, honest, messages = Layout(128, signs=False), extremes(128, rng)[3], set()
    for slots in forgeries(layout, honest, rng).values():
        with pytest.raises(RefusedError) as refusal:
            scores(suite, layout, slots, [honest])
        messages.add(str(refusal.value))
    assert len(messages) == 1


def test_a_wrapping_probe_is_caught_even_where_the_template_is_zero(rng):
    layout = Layout(128, signs=False)
    slots = forgeries(layout, extremes(128, rng)[3], rng)["wrapping"]
    assert abs(layout.sums(slots**2 % PLAIN_MODULUS)[0] / SCALE**2 - 1) < 0.01
    with pytest.raises(RefusedError):
        scores(Suite.BGV, layout, slots, [extremes(128, rng)[2]])


@pytest.mark.parametrize("value", [0, 2, -3, 2**20])
def test_one_symbol_that_is_not_a_sign_is_refused(value, rng):
    layout, code = Layout(SLOTS, signs=True), rng.integers(2, size=SLOTS)
    slots = layout.spread(code)
    slots[4000] = value
    with pytest.raises(RefusedError):
        scores(Suite.BGV, layout, slots, [code])


def test_a_probe_under_another_key_is_refused_whatever_id_it_claims(rng):
    layout, code = Layout(128, signs=False), extremes(128, rng)[3]
    (public, secret), (other, _) = keys(Suite.BGV), opening.generate_keys(Suite.BGV)
    template, foreign = encrypt(public, layout.spread(code)), encrypt(other, layout.spread(code))
    with pytest.raises(RefusedError, match="key id"):
        Multiplier(public).match(layout, foreign, [(template, None)])
    relabelled = Ciphertext(Suite.BGV, public.key_id, foreign.coefficients)
    with pytest.raises(RefusedError, match="well-formed"):
        opening.open_products(secret, layout, Multiplier(public).match(layout, relabelled, [(template, None)]))


def test_an_honest_probe_is_refused_less_than_once_in_1e13():
    """r·probe is sub-Gaussian with variance 2/3 of the squared length, and never beyond the probe's 1-norm."""
    slack, longest = (CHECK_TOLERANCE - 0.01) * SCALE**2, 1.01 * SCALE**2
    narrowest_at_risk = Layout(int(slack**2 / longest), signs=False)
    lanes = 2 * (max(narrowest_at_risk.lanes, 32) + narrowest_at_risk.block_size)  # A search during a rotation.
    assert lanes * 2 * np.exp(-(slack**2) / (2 * 2 / 3 * longest)) < 1e-13


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda good: good[:-8], "truncated"),
        (lambda good: b"", "truncated"),
        (lambda good: good + b"\0", "oversized"),
        (lambda good: PRIMES[0].to_bytes(8, "little") + good[8:], "not below its modulus"),
        (lambda good: good[: len(good) // 2] + bytes(len(good) // 2), "hides nothing"),
    ],
)
def test_malformed_bytes_never_reach_seal(change, cause):
    good = encrypt(keys(Suite.BGV)[0], np.zeros(SLOTS, int))
    with pytest.raises(InvalidInputError, match=cause):
        Ciphertext(good.suite, good.key_id, change(good.coefficients))


def test_it_works_without_memfd(monkeypatch, tmp_path, rng):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    layout, code = Layout(16, signs=False), extremes(16, rng)[3]
    assert scores(Suite.BGV, layout, layout.spread(code), [code]).tolist() == [code @ code]
    assert not list(tmp_path.iterdir())


def smallest_root(prime):
    root = next(r for g in range(2, 99) if pow(r := pow(g, (prime - 1) // (2 * SLOTS), prime), SLOTS, prime) != 1)
    return min(pow(root, odd, prime) for odd in range(1, 2 * SLOTS, 2))


@pytest.mark.parametrize("suite", Suite)
def test_the_wire_format_is_what_the_contract_says(suite):
    """Decrypt without SEAL. With 7 in every slot, the plaintext is the constant polynomial 7."""
    public, secret = keys(suite)
    words = np.frombuffer(encrypt(public, np.full(SLOTS, 7)).coefficients, "<u8").reshape(2, 2, SLOTS).astype(object)
    key_values = np.frombuffer(secret.coefficients, "<u8").reshape(3, SLOTS).astype(object)
    prime, root = PRIMES[0], smallest_root(PRIMES[0])
    points = np.array([pow(root, 2 * int(f"{i:013b}"[::-1], 2) + 1, prime) for i in range(SLOTS)], object)

    def centred_coefficient(values, power):
        total = sum(value * pow(point, -power, prime) for value, point in zip(values, points, strict=True))
        return (total * pow(SLOTS, -1, prime) + prime // 2) % prime - prime // 2

    assert {centred_coefficient(key_values[0], power) for power in (0, 1, 77)} <= {-1, 0, 1}
    if suite is Suite.BGV:
        noisy = words[0, 0] + words[1, 0] * key_values[0]
        assert [centred_coefficient(noisy, power) % PLAIN_MODULUS for power in (0, 5)] == [7, 0]
    else:
        at_root = [sum(c * pow(root, i, prime) for i, c in enumerate(words[poly, 0])) for poly in (0, 1)]
        native = seal.engine(suite).load(words.astype("<u8").tobytes())
        seal.engine(suite).evaluator.transform_to_ntt_inplace(native)
        transformed = np.frombuffer(seal.engine(suite).dump(native), "<u8").reshape(2, 2, SLOTS)
        assert [value % prime for value in at_root] == transformed[:, 0, 0].tolist()


@pytest.mark.parametrize("suite", Suite)
@pytest.mark.parametrize("pieces", [False, True])
def test_a_probe_with_another_honest_vector_in_one_lane_is_refused(suite, pieces, rng):
    (public, secret), layout = keys(suite), Layout(128, signs=False)
    multiplier, code = Multiplier(public), extremes(128, rng)[3]
    slots = layout.spread_pieces(code) if pieces else [layout.spread(code)]

    def check():
        opening.open_products(secret, layout, multiplier.checks(layout, [encrypt(public, s) for s in slots]))

    check()
    (layout.piece if pieces else layout).cut(slots[-1])[5] *= -1
    with pytest.raises(RefusedError, match="well-formed"):
        check()


@pytest.mark.parametrize(("dimension", "checks"), [(512, 16), (1000, 16), (3000, 16), (8192, 16), (128, 64)])
def test_a_probes_length_is_checked_at_least_sixteen_times(dimension, checks, rng):
    layout = Layout(dimension, signs=False)
    found = products(Suite.BGV, layout, layout.spread(extremes(dimension, rng)[3]), [])
    assert sum(len(each.lanes) for each in found if each.reading is Reading.LENGTHS) == checks


def test_a_system_without_dev_fd_is_told_so(monkeypatch):
    monkeypatch.setattr(seal.Path, "is_dir", lambda path: False)
    with pytest.raises(InvalidInputError, match="WSL"):
        seal.Engine(Suite.BGV)
