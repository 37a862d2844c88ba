"""BFV's public arithmetic, with the same functions as `fused`. It multiplies by changing bases, so it is SEAL's."""

from collections.abc import Sequence

import numpy as np

from veilmatch.shared.arrays import Integers, Words
from veilmatch.shared.encryption import seal
from veilmatch.shared.encryption.formats import RESULT, SLOTS, Shape, Suite


def products(probe: Words, blocks: Sequence[Words]) -> list[Words]:
    engine, pieces, found = seal.engine(Suite.BFV), list(map(_load, probe.transpose(2, 3, 0, 1))), []
    for block in blocks:
        terms, total = [engine.empty() for _ in pieces], engine.empty()
        for ours, theirs, term in zip(pieces, block.transpose(2, 3, 0, 1), terms, strict=True):
            engine.evaluator.multiply(ours, _load(theirs), term)
        engine.evaluator.add_many(terms, total)
        engine.evaluator.mod_switch_to_next_inplace(total)
        found.append(RESULT.view(engine.dump(total, RESULT)))
    return found


def drop_prime(ciphertext: Words) -> Words:
    engine, native, shape = seal.engine(Suite.BFV), _load(ciphertext), Shape(len(ciphertext), primes=1)
    engine.evaluator.mod_switch_to_next_inplace(native)
    return shape.view(engine.dump(native, shape))


def plaintext(slots: Integers, primes: int) -> Words:
    """SEAL refuses a ciphertext that is all zero, so the slots are added to one whose second polynomial is not."""
    engine, shape, blank = seal.engine(Suite.BFV), Shape(2, primes), np.zeros((2, primes, SLOTS), np.uint64)
    blank[1] = 1
    engine.evaluator.add_plain_inplace(native := _load(blank), engine.encode(slots))
    return np.asarray(shape.view(engine.dump(native, shape))[0])


def _load(ciphertext: Words) -> seal.Native:
    return seal.engine(Suite.BFV).load(ciphertext.tobytes(), Shape(*ciphertext.shape[:2]))
