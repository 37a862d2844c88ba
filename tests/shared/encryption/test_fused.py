"""The compiled loops against SEAL, bit for bit."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from veilmatch.shared.encryption import fused, seal
from veilmatch.shared.encryption.formats import PLAIN_MODULUS, PRIMES, RESULT, SLOTS, Shape, Suite, add
from veilmatch.shared.encryption.lanes import MOST_PIECES

ENGINE, MODULI = seal.engine(Suite.BGV), np.array(PRIMES[:2], np.uint64)[:, None]


def coefficients(rng, *shape):
    """A quarter of the slots hold the largest value throughout, a quarter values at the edges, and the rest any."""
    words = rng.integers(MODULI, size=(*shape, 2, SLOTS), dtype=np.uint64)
    edges = np.hstack([0 * MODULI, 0 * MODULI + 1, MODULI // 2, MODULI // 2 + 1, MODULI - 2, MODULI - 1])
    words[..., 0::4] = MODULI - 1
    words[..., 1::4] = edges[np.arange(2)[:, None], rng.integers(6, size=(*shape, 2, SLOTS // 4))]
    return words


def load(words):
    return ENGINE.load(words.tobytes(), Shape(*words.shape[:2]))


def dump(native, shape):
    return shape.view(ENGINE.dump(native, shape))


def arranged(pieces):
    return np.ascontiguousarray(pieces.transpose(2, 3, 0, 1))


def test_the_sum_of_products_is_seals_for_every_number_of_pieces(rng):
    probe, block = coefficients(rng, 2, 2 * MOST_PIECES, 2)
    total, term, dropped = None, ENGINE.empty(), ENGINE.empty()
    for count, (ours, theirs) in enumerate(zip(probe, block, strict=True), 1):
        ENGINE.evaluator.multiply(load(ours), load(theirs), term)
        if total is None:
            total, term = term, ENGINE.empty()
        else:
            ENGINE.evaluator.add_inplace(total, term)
        (found,) = fused.inner_products(arranged(probe[:count]), [arranged(block[:count])])
        assert np.array_equal(found, dump(total, Shape(3, 2))), count
        ENGINE.evaluator.mod_switch_to_next(total, dropped)
        assert np.array_equal(fused.drop_prime(found), dump(dropped, RESULT)), count


@pytest.mark.parametrize("count", range(1, 2 * fused.AT_ONCE + 2))
def test_blocks_that_share_a_pass_give_what_each_gives_alone(count, rng):
    probe, *blocks = map(arranged, coefficients(rng, count + 1, 2, 2))
    assert np.array_equal(fused.products(probe, blocks), [fused.products(probe, [each])[0] for each in blocks])


@pytest.mark.parametrize("fill", [None, 1, -1])
def test_dropping_a_prime_is_seals(fill, rng):
    words = coefficients(rng, 3)
    if fill:
        words[:] = (np.array([[fill]], object) % MODULI.astype(object)).astype(np.uint64)
    ENGINE.evaluator.mod_switch_to_next_inplace(native := load(words))
    assert np.array_equal(fused.drop_prime(words), dump(native, RESULT))


@pytest.mark.parametrize("primes", [1, 2])
def test_adding_a_plaintext_is_seals(primes, rng):
    constants = (0, 1, -1, PLAIN_MODULUS // 2, PLAIN_MODULUS // 2 + 1)
    for slots in (rng.integers(-PLAIN_MODULUS, PLAIN_MODULUS, SLOTS), *(np.full(SLOTS, each) for each in constants)):
        words = np.ascontiguousarray(coefficients(rng, 2)[:, :primes])
        ENGINE.evaluator.add_plain_inplace(native := load(words), ENGINE.encode(slots))
        words[0] = add(words[0], fused.plaintext(slots, primes))
        assert np.array_equal(words, dump(native, Shape(2, primes)))


def test_a_weighted_sum_is_the_one_in_whole_numbers(rng):
    words, weights = coefficients(rng, 3, 2), [1, PLAIN_MODULUS - 1, 12345]
    expected = sum(each.astype(object) * weight for each, weight in zip(words, weights, strict=True))
    assert (fused.weighted_sum(words, weights) == expected % MODULI.astype(object)).all()


def test_with_nowhere_to_write_importing_compiles_all_that_a_query_needs(tmp_path):
    """Files stand where Numba would make its folders, which stops the superuser too."""
    shutil.copy(fused.__file__, tmp_path)
    (tmp_path / "__pycache__").touch()
    program = """
import fused, numba, numpy as np
loops = [each for each in vars(fused).values() if isinstance(each, numba.core.dispatcher.Dispatcher)]
before = [list(each.signatures) for each in loops]
ones = np.ones((2, fused.SLOTS, 3, 2), np.uint64)
assert fused.inner_products(ones, [ones])[0, :, 0, 0].tolist() == [3, 6, 3]
fused.products(ones, [ones]), fused.plaintext(np.arange(fused.SLOTS), 1)
assert any(before) and before == [each.signatures for each in loops]
"""
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(tmp_path / "__pycache__"))
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=os.environ | nowhere, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert {each.name for each in tmp_path.iterdir()} == {"fused.py", "__pycache__"}
