"""The product of BFV ciphertexts. It needs a change of modulus bases, so it is left to SEAL."""

from collections.abc import Sequence

from veilmatch.shared.arrays import Words
from veilmatch.shared.encryption import library
from veilmatch.shared.encryption.formats import Shape, Suite
from veilmatch.shared.errors import InvalidInputError

_PRODUCT = Shape(polynomials=3, primes=2)


def products(probe: Words, blocks: Sequence[Words]) -> list[Words]:
    """Does for BFV what `ring.products` does for BGV."""
    engine, found = library.engine(Suite.BFV), []
    rotated = [engine.load(each.tobytes()) for each in probe.transpose(2, 3, 0, 1)]
    for block in blocks:
        terms, total = [engine.load(each.tobytes()) for each in block.transpose(2, 3, 0, 1)], engine.empty()
        try:
            for ours, term in zip(rotated, terms, strict=True):
                engine.evaluator.multiply_inplace(term, ours)
            engine.evaluator.add_many(terms, total)
        except RuntimeError:  # SEAL refuses a product whose later polynomials round to zero.
            raise InvalidInputError("the ciphertext is malformed: it hides nothing") from None
        engine.evaluator.transform_to_ntt_inplace(total)
        found.append(_PRODUCT.view(engine.dump(total, _PRODUCT)))
    return found
