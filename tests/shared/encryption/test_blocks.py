import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.shared.encryption.test_encryption import extremes, keys
from veilmatch import RefusedError
from veilmatch.shared.encryption import opening
from veilmatch.shared.encryption.encrypting import encrypt
from veilmatch.shared.encryption.formats import Suite
from veilmatch.shared.encryption.lanes import Layout
from veilmatch.shared.encryption.matching import Multiplier, arrange
from veilmatch.shared.encryption.stock import Stock
from veilmatch.shared.ranking import Ranking
from veilmatch.shared.schemes.quantised import quantise
from veilmatch.shared.vectors import unit


def search(public, layout, probe_pieces, block, lanes):
    multiplier, probe = Multiplier(public), [encrypt(public, slots) for slots in probe_pieces]
    scores = multiplier.scores(layout, arrange(public, probe), [(arrange(public, block), lanes)])
    return [*multiplier.checks(layout, probe), *scores]


def encrypted_pieces(public, layout, codes):
    return [encrypt(public, slots) for slots in layout.pieces(codes)]


@settings(max_examples=4)
@given(st.sampled_from([2, 17, 33, 100, 512, 4097, 8192]), st.booleans())
def test_a_full_block_gives_numpys_inner_products(dimension, signs):
    (public, secret), layout, rng = keys(Suite.BGV), Layout(dimension, signs), np.random.default_rng(dimension)
    vectors = unit(rng.normal(size=(layout.block_size, dimension)))
    codes, lanes = (vectors > 0).astype(int) if signs else quantise(vectors), np.arange(1, layout.block_size)
    products = search(public, layout, layout.spread_pieces(codes[1]), encrypted_pieces(public, layout, codes), lanes)
    expected = layout.values(codes[1:]) @ layout.values(codes[1])
    assert opening.open_products(secret, layout, products).tolist() == expected.tolist()


@pytest.mark.parametrize("signs", [False, True])
def test_a_search_probe_that_is_wrong_in_one_lane_of_one_piece_is_refused(signs, rng):
    (public, secret), layout = keys(Suite.BGV), Layout(40, signs)
    code = rng.integers(2, size=40) if signs else extremes(40, rng)[0]
    pieces = layout.spread_pieces(code)
    layout.piece.cut(pieces[7])[300] *= 2
    products = search(public, layout, pieces, encrypted_pieces(public, layout, code[None]), np.arange(1))
    with pytest.raises(RefusedError, match="well-formed"):
        opening.open_products(secret, layout, products)


def test_the_slot_that_fills_up_the_last_piece_cannot_make_up_a_probes_length(rng):
    """No template has anything there, so a root of −3 × 250² in it would let a doubled probe pass."""
    (public, secret), layout = keys(Suite.BGV), Layout(33, signs=False)
    code = extremes(33, rng)[3]
    pieces = layout.spread_pieces(code)
    layout.piece.cut(pieces[-1])[0, -1] = 1
    products = search(public, layout, pieces, encrypted_pieces(public, layout, code[None]), np.arange(1))
    with pytest.raises(RefusedError, match="well-formed"):
        opening.open_products(secret, layout, products)


@given(st.lists(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)))), st.integers(1, 4))
def test_a_ranking_in_parts_is_the_ranking_of_the_whole(parts, limit):
    ranking, best = Ranking(3, limit), {}
    for part in parts:
        ranking.add([bytes([who]) for who, _ in part], np.array([score for _, score in part]))
        for who, score in part:
            best[bytes([who])] = max(score, best.get(bytes([who]), 0))
    in_order = sorted(best.items(), key=lambda each: (-each[1], each[0]))
    assert ranking.best == [each for each in in_order if each[1] >= 3][:limit]


def test_a_stock_hands_out_nothing_twice_even_after_a_fork(monkeypatch):
    stock = Stock(iter(range(100)).__next__, most=2)
    assert [stock.take() for _ in range(3)] == [0, 1, 2]
    assert [stock.add_one() for _ in range(3)] == [True, True, False]
    assert stock.take() == 3
    monkeypatch.setattr(os, "getpid", lambda: -1)
    assert stock.take() == 5
