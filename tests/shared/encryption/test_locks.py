"""The locks, against a comparison in the clear."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.shared.encryption.reference import is_even
from veilmatch import Key
from veilmatch.shared.encryption import locks
from veilmatch.shared.encryption.formats import PLAIN_MODULUS

RANGE, ZEROS = 2**16, 60


def passes(positions):
    return np.stack([positions + 1, 0 * positions], axis=1).astype(np.uint64)


def both_lists(starts, values, key):
    server, keyholder = (locks.Lists(key, len(starts)) for _ in range(2))
    return server.order, b"".join(server.locks(starts, passes)), b"".join(keyholder.openers(values))


def matches(starts, gaps):
    """Returns the comparisons that unlock. The key holder's values wrap at the plain modulus, as a decryption does."""
    order, locked, openers = both_lists(starts, (starts + gaps) % PLAIN_MODULUS, Key.generate())
    hits = list(locks.unlock(locked, openers, ZEROS))
    assert all(found == (at + 1).to_bytes(16, "little") for at, found in hits)
    return sorted(order[[at for at, _ in hits]].tolist())


@pytest.mark.parametrize("start", [0, 0x1555555, locks.MODULUS - RANGE, locks.MODULUS - 12_345, locks.MODULUS - 1])
def test_exactly_the_values_in_the_range_unlock_and_each_once(start):
    """Only a gap of 2^16 itself, which no checked codes reach, depends on whether the value wraps."""
    gaps = np.concatenate([np.arange(-3_000, RANGE), np.arange(RANGE + 1, RANGE + 3_000), np.arange(-2 * RANGE, 0, 61)])
    assert matches(np.full(len(gaps), start), gaps) == np.flatnonzero((gaps > 0) & (gaps < RANGE)).tolist()


@given(st.integers(0, locks.MODULUS // RANGE), st.integers(0, 16), st.integers(0, 99))
def test_starts_at_the_edges_of_any_level_decide_as_a_comparison_does(block, level, seed):
    rng = np.random.default_rng(seed)
    starts = (block * RANGE + rng.integers(-3, 4, 500) * 2**level + rng.integers(-2, 3, 500)) % locks.MODULUS
    gaps = rng.choice([-RANGE, -1, 0, 1, 2, 2**level - 1, -(2**level), RANGE // 2, RANGE - 1, RANGE + 1], 500)
    assert matches(starts, gaps) == np.flatnonzero((gaps > 0) & (gaps < RANGE)).tolist()


def test_a_hit_is_equally_likely_at_each_position_and_level():
    """The value is 1 above the start, so without the secret order the hit would be the first entry."""
    starts, values, entries = np.full(4, 1_000), np.array([1_001, 0, 0, 0]), []
    for _ in range(1_500):
        _, *lists = both_lists(starts, values, Key.generate())
        ours, theirs = (np.frombuffer(each, "<u8")[1::2] for each in lists)
        entries += np.flatnonzero(ours == theirs).tolist()
    assert len(entries) == 1_500
    assert is_even(entries, 4 * locks.LEVELS)


def test_the_lists_of_equal_comparisons_look_random_and_share_no_entry():
    _, locked, openers = both_lists(np.zeros(3_000, int), np.zeros(3_000, int), Key.generate())
    ours, theirs = (np.frombuffer(each, "<u8") for each in (locked, openers))
    words = np.concatenate([ours, theirs, ours ^ theirs])
    assert len(np.unique(words)) == len(words) == 3 * 3_000 * 2 * locks.LEVELS
    assert is_even(words.view(np.uint8), 256)


@pytest.mark.parametrize(("count", "sizes"), [(0, [0]), (1, [1]), (locks.AT_ONCE + 1, [locks.AT_ONCE, 1])])
def test_both_services_send_256_bytes_a_comparison_in_as_many_messages(count, sizes):
    lists, values = locks.Lists(Key.generate(), count), np.zeros(count, int)
    for messages in (lists.locks(values, passes), lists.openers(values)):
        assert [len(each) / 256 for each in messages] == sizes
