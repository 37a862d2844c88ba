"""Labels and their table, against a comparison in the clear."""

import numpy as np
import pytest

from tests.shared.encryption.reference import is_even, is_uniform
from veilmatch import Key
from veilmatch.shared.encryption import labels, locks
from veilmatch.shared.encryption.formats import PLAIN_MODULUS

PASS, ID, PRIME = b"twelve bytes" + bytes(4), bytes(16), 2**32 - 5


def found_with(matches, count):
    """Returns the labels that a client finds if the first comparisons match, their sum, and the table."""
    held, table = labels.deal(np.arange(labels.RANGES * count), PASS, ID)
    found = held[np.arange(count) + count * np.where(np.arange(count) < matches, 0, 1 + np.arange(count) % 2)]
    return found.view("<u4")[:, :3].astype(int), labels.add_up(each.tobytes() for each in found), table


def opened(total, table):
    return list(labels.look_up(total, table, ID))


@pytest.mark.parametrize("least", [0, 62_500], ids=["threshold 0", "threshold 1"])
@pytest.mark.parametrize("start", [0, 1, 2**16 - 1, 100_000, locks.MODULUS - 30_000, locks.MODULUS - 1])
def test_every_score_lies_in_exactly_one_range_and_in_the_first_if_it_matches(least, start):
    """The scores are those around each end of a range, and around each wrap, and a sample of all others."""
    gaps = np.array([0, -65_535, -start, PLAIN_MODULUS - start])
    edges = np.add.outer([*(gaps + least - 1), -65_000, 65_000], np.arange(-20, 21))
    scores = np.union1d(edges[np.abs(edges) <= 65_000], np.arange(-65_000, 65_000, 97))
    lists = locks.Lists(Key.generate(), labels.RANGES * len(scores))
    starts = labels.range_starts(np.full(len(scores), start), labels.RANGES)
    locked = lists.locks(starts, lambda positions: np.zeros((len(positions), 2), np.uint64))
    openers = lists.openers(np.tile((scores + start - least + 1) % PLAIN_MODULUS, labels.RANGES))
    hits = [at for at, _ in locks.unlock(b"".join(locked), b"".join(openers), 60)]
    ranges, comparisons = np.divmod(lists.order[hits], len(scores))
    assert sorted(comparisons) == list(range(len(scores)))
    assert np.array_equal(ranges == 0, scores[comparisons] >= least)


@pytest.mark.parametrize(("matches", "count"), [(0, 0), (0, 1), (1, 1), (0, 9), (1, 9), (2, 9), (9, 9), (2_049, 3_000)])
def test_any_number_of_matches_gives_the_pass_and_none_gives_zeros(matches, count):
    _, total, table = found_with(matches, count)
    assert (opened(total, table), len(table)) == ([PASS if matches else labels.NO_MATCH], 16 * (count + 1))


def test_more_matches_than_the_table_holds_give_no_answer(monkeypatch):
    monkeypatch.setattr(labels, "MOST_MATCHES", 4)
    assert [opened(*found_with(matches, 9)[1:]) for matches in (0, 4, 5)] == [[labels.NO_MATCH], [PASS], []]


def test_the_table_is_sorted_and_keeps_all_16_bytes_of_entries_with_zeros(monkeypatch, rng):
    masks = [each.tobytes() for each in rng.choice(np.array([0, 0, 0, 32, 255], np.uint8), (200, 16))] + [bytes(16)]
    coming = iter(masks)
    monkeypatch.setattr(labels, "_mask", lambda total, result_id: next(coming))
    assert labels.deal(np.arange(labels.RANGES * 200), bytes(16), ID)[1] == b"".join(sorted(masks))


@pytest.mark.parametrize("matches", [0, 1, 2, 5])
def test_the_labels_their_sum_and_its_place_in_the_table_are_uniform_for_any_number_of_matches(matches):
    found, totals, tables = zip(*(found_with(matches, 5) for _ in range(300)), strict=True)
    assert all(is_uniform(each, PRIME) for each in (np.array(found), np.diff(found, axis=1), np.array(totals)))
    places = [
        next(at for at in range(6) if opened(total, table[16 * at : 16 * at + 16]))
        for total, table in zip(totals, tables, strict=True)
    ]
    assert is_even(places, 6)


@pytest.mark.parametrize("matches", [0, 1, 2, 6])
def test_a_sum_leads_to_no_other_entry_of_the_table(matches):
    """If h matches added up to h steps and nothing else, dividing by each guess at h would show the right one."""
    found, total, table = found_with(matches, 6)
    fractions = {above * pow(below, -1, PRIME) % PRIME for above in range(7) for below in range(1, 7)} - {1}
    guesses = [np.array([int(each) * fraction % PRIME for each in total]) for fraction in fractions]
    guesses += [*found, *(total - found), *(total + found), *(total + found[0] - found[1:])]
    assert not any(opened(each, table) for each in guesses)
    assert not any(labels.look_up(total, table, b"another result"))
