"""The check of a code's length, and the arithmetic of its bounds."""

import itertools

import numpy as np
import pytest

from tests.shared.encryption.reference import is_even, keys, random_codes
from tests.shared.encryption.test_matching import encrypted
from veilmatch.shared.encryption.checks import CHECK_TOLERANCE, Tally, sums_of
from veilmatch.shared.encryption.formats import PLAIN_MODULUS, SLOTS, SUITES, Ciphertext, Product, Reading, Suite
from veilmatch.shared.encryption.lanes import MOST_ROTATIONS, SCALE, Layout, centred
from veilmatch.shared.encryption.matching import Multiplier
from veilmatch.v1.common_pb2 import FAULT_MALFORMED, FAULT_TOO_LONG

WINDOW = round(CHECK_TOLERANCE * SCALE**2)
WRAPPING = (4680, 4749, 4759)
"""Its squared length is within the tolerance, modulo the plain modulus."""


def faults_of(*sums):
    """Each number is what all checks of one code read."""
    tally, codes = Tally(Layout(16, False).singly(len(sums)), enrolling=False), np.arange(len(sums)).repeat(16)
    tally.add(Product(Reading.LENGTHS, b"", 16, codes, codes, b"", codes), np.repeat(sums, 16) % PLAIN_MODULUS)
    return tally.faults([b""])


def test_the_window_is_2500_to_either_side_of_the_squared_length():
    assert WINDOW == 2_500
    assert faults_of(60_001, 62_500, 64_999) == {}
    assert faults_of(59_999, 65_001, -62_500, 10**7 * 3) == dict(
        enumerate([FAULT_MALFORMED, FAULT_TOO_LONG, FAULT_MALFORMED, FAULT_MALFORMED])
    )


def test_a_forgery_with_small_entries_passes_one_check_less_than_2_times_in_3():
    """For entries up to the window, E cos θ(r·q) is a product of factors that are each at most exp(−θ²q²/3). A window
    that holds 0 needs |q|² ≥ t, and Markov's inequality for 1 + cos then bounds the chance of landing in it."""
    theta, entries = 0.0003, np.arange(WINDOW + 1)
    assert (np.abs(1 + 2 * np.cos(theta * entries)) / 3 <= np.exp(-((theta * entries) ** 2) / 3)).all()
    assert theta * WINDOW < np.pi
    assert WINDOW * SLOTS < PLAIN_MODULUS - 2 * WINDOW  # So r·q cannot reach the window by wrapping.
    assert (1 + np.exp(-(theta**2) * PLAIN_MODULUS / 3)) / (1 + np.cos(theta * WINDOW)) < 0.66


def test_an_entry_above_the_window_keeps_one_of_its_three_shifts_outside():
    """Three residues fit a window only if some gap between neighbours spans all the rest of the circle."""
    entries = np.concatenate([np.arange(WINDOW + 1, PLAIN_MODULUS // 2, 97), PLAIN_MODULUS // 2 - np.arange(WINDOW)])
    assert (PLAIN_MODULUS - np.maximum(entries, PLAIN_MODULUS - 2 * entries) > 2 * WINDOW).all()


def test_the_best_forgery_known_passes_one_check_13_times_in_27():
    sums = [np.dot(WRAPPING, np.add(WRAPPING, r)) for r in itertools.product([-1, 0, 1], repeat=3)]
    assert len(sums) - len(faults_of(*sums)) == 13


def test_an_honest_batch_is_refused_less_than_once_in_1e10():
    """r·q is sub-Gaussian with 2/3 of the squared length as its variance, and never beyond the code's 1-norm."""
    slack, longest = (CHECK_TOLERANCE - 0.01) * SCALE**2, 1.01 * SCALE**2
    checks = 16 * MOST_ROTATIONS * Layout(int(slack**2 / longest), signs=False).lanes
    assert checks * 2 * np.exp(-(slack**2) / (2 * 2 / 3 * longest)) < 1e-10


def read(suite, arrangement, codes, times):
    """Returns the sums that the key holder reads, as a row for each code."""
    (public, secret), found = keys(suite), [[] for _ in codes]
    stored = [Ciphertext(suite, public.key_id, each.tobytes()) for each in encrypted(public, arrangement, codes)]
    for check in Multiplier(public).checks(arrangement, stored, times):
        for code, each in zip(check.codes, sums_of(check, secret.decrypt(check.coefficients)), strict=True):
            found[code].append(each)
    return np.array(found)


@pytest.mark.parametrize("suite", SUITES)
@pytest.mark.parametrize("form", ["singly", "rows", "diagonals"])
def test_each_check_reads_the_squared_length_shifted_by_a_fresh_ternary_vector(suite, form):
    """The code's entries are powers of 3, so each sum spells out its r."""
    layout, powers = Layout(1_000, signs=False), 3 ** np.arange(8)
    arrangement = layout.singly(9) if form == "singly" else layout.packed(9, diagonals=form == "diagonals")
    codes = np.zeros((9, layout.width), int)
    codes[:, ::125] = powers
    shifts = np.concatenate([centred(read(suite, arrangement, codes, 8) - powers @ powers) for _ in range(2)])
    assert np.abs(shifts).max() <= powers.sum()
    assert len(set(shifts.ravel())) > 0.9 * shifts.size
    assert is_even((shifts[..., None] + powers.sum()) // powers % 3, 3)


@pytest.mark.parametrize("form", ["singly", "rows", "diagonals"])
def test_each_sign_is_squared_by_itself(form):
    layout = Layout(1_000, signs=True)
    arrangement = layout.singly(9) if form == "singly" else layout.packed(9, diagonals=form == "diagonals")
    codes = random_codes(layout, 9)
    codes[8, 999], codes[0, 0] = 3, 0
    assert np.array_equal(read(Suite.BGV, arrangement, codes, 16), codes**2)
