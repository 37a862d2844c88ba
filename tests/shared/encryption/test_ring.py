"""The arithmetic of the compiled loops, against SEAL's."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from tenseal import sealapi

from tests.shared.encryption import reference
from tests.shared.encryption.reference import decrypted, dump, keys, load, noise, rotation_keys
from veilmatch import Key
from veilmatch.shared.encryption import bfv, kernel, library, ring
from veilmatch.shared.encryption.encrypting import encrypt
from veilmatch.shared.encryption.formats import PLAIN_MODULUS, PRIMES, ROTATION_STEPS, SLOTS, SUITES, Suite
from veilmatch.shared.encryption.lanes import MOST_ROTATIONS

MODULI = np.array(PRIMES[:2], np.uint64)[:, None]


def coefficients(rng, *shape):
    """A quarter of the slots hold the largest value throughout, a quarter values at the edges, and the rest any."""
    words = rng.integers(MODULI, size=(*shape, 2, SLOTS), dtype=np.uint64)
    edges = np.hstack([0 * MODULI, 0 * MODULI + 1, MODULI // 2, MODULI // 2 + 1, MODULI - 2, MODULI - 1])
    words[..., 0::4] = MODULI - 1
    words[..., 1::4] = edges[np.arange(2)[:, None], rng.integers(6, size=(*shape, 2, SLOTS // 4))]
    return words


def spread_of(secret, words):
    return noise(secret, words).astype(float).std()


def test_the_sum_of_products_is_seals_bit_for_bit(rng):
    (probe, block), evaluator, terms = coefficients(rng, 2, MOST_ROTATIONS, 2), library.engine(Suite.BGV).evaluator, []
    for ours, theirs in zip(probe, block, strict=True):
        terms.append(load(Suite.BGV, ours))
        evaluator.multiply_inplace(terms[-1], load(Suite.BGV, theirs))
    for count in (1, 2, 3, 4, 8, 16, 32, 64, 127, MOST_ROTATIONS):
        evaluator.add_many(terms[:count], total := sealapi.Ciphertext())
        (found,) = ring.products(ring.interleaved(probe[:count]), [ring.interleaved(block[:count])])
        assert np.array_equal(found, dump(Suite.BGV, total)), count


@pytest.mark.parametrize("count", [2, kernel.AT_ONCE, kernel.AT_ONCE + 1, 2 * kernel.AT_ONCE + 1])
def test_blocks_that_share_a_pass_give_what_each_gives_alone(count, rng):
    probe, *blocks = map(ring.interleaved, coefficients(rng, count + 1, 2, 2))
    assert np.array_equal(ring.products(probe, blocks), [ring.products(probe, [each])[0] for each in blocks])


@pytest.mark.parametrize(("suite", "products"), [(Suite.BGV, ring.products), (Suite.BFV, bfv.products)])
def test_a_product_decrypts_as_numpys_and_dropping_a_prime_adds_no_more_noise_than_seal_does(suite, products, rng):
    (public, secret), slots = keys(suite), rng.integers(PLAIN_MODULUS, size=(2, 4, SLOTS))
    probe, block = (ring.interleaved([encrypt(public, each, Key.generate()) for each in some]) for some in slots)
    (product,) = products(probe, [block])
    library.engine(suite).evaluator.mod_switch_to_next_inplace(native := load(suite, product))
    ours, theirs = ring.drop_prime(suite, product), dump(suite, native)
    for words in (product, ours, theirs):
        assert np.array_equal(decrypted(secret, words), (slots[0] * slots[1]).sum(axis=0) % PLAIN_MODULUS)
    assert spread_of(secret, ours) < 1.1 * spread_of(secret, theirs)


@pytest.mark.parametrize("suite", SUITES)
def test_adding_slots_decrypts_as_numpys_sum(suite, rng):
    (public, secret), own = keys(suite), rng.integers(PLAIN_MODULUS, size=SLOTS)
    words, constants = encrypt(public, own, Key.generate()), (0, 1, -1, PLAIN_MODULUS // 2, PLAIN_MODULUS // 2 + 1)
    for slots in (rng.integers(1 - PLAIN_MODULUS, PLAIN_MODULUS, SLOTS), *(np.full(SLOTS, each) for each in constants)):
        assert np.array_equal(decrypted(secret, ring.add_slots(suite, words, slots)), (own + slots) % PLAIN_MODULUS)


@pytest.mark.parametrize("suite", SUITES)
def test_each_rotation_key_rotates_as_seal_does_with_no_more_noise(suite, rng):
    (public, secret), galois = keys(suite), sealapi.GaloisKeys()
    reference.generator(secret).create_galois_keys([pow(3, step, 2 * SLOTS) for step in ROTATION_STEPS], galois)
    words = encrypt(public, rng.integers(PLAIN_MODULUS, size=SLOTS), Key.generate())
    for step in ROTATION_STEPS:
        library.engine(suite).evaluator.rotate_rows_inplace(native := load(suite, words), step, galois)
        ours, theirs = ring.rotations(suite, rotation_keys(secret), words, step, 2)[1], dump(suite, native)
        assert np.array_equal(decrypted(secret, ours), decrypted(secret, theirs))
        assert spread_of(secret, ours) < 1.1 * spread_of(secret, theirs)


@pytest.mark.parametrize(("suite", "step", "count"), [(Suite.BGV, 4, 128), (Suite.BFV, 64, 32), (Suite.BGV, 256, 16)])
def test_a_tree_of_rotations_rolls_each_half_of_the_slots(suite, step, count, rng):
    (public, secret), slots = keys(suite), rng.integers(PLAIN_MODULUS, size=(2, SLOTS // 2))
    rotated = ring.rotations(suite, rotation_keys(secret), encrypt(public, slots.ravel(), Key.generate()), step, count)
    expected = [np.roll(slots, -turn * step, axis=1).ravel() for turn in range(count)]
    assert np.array_equal([decrypted(secret, each) for each in rotated], expected)


@pytest.mark.thorough
def test_with_nowhere_to_write_importing_compiles_the_loops(tmp_path):
    """A file stands where Numba would make its folders, which stops the superuser too."""
    shutil.copy(kernel.__file__, tmp_path)
    (tmp_path / "__pycache__").touch()
    program = "import kernel; assert kernel.accumulate.signatures and kernel.drop_prime.signatures"
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(tmp_path / "__pycache__"))
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=os.environ | nowhere, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert {each.name for each in tmp_path.iterdir()} == {"kernel.py", "__pycache__"}
