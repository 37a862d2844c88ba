"""What research code does, on the same TenSEAL. Each gives seconds of CPU, and checks its own answer."""

import time
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import tenseal
from tenseal import sealapi

from veilmatch.shared.arrays import Floats
from veilmatch.shared.encryption import library
from veilmatch.shared.encryption.formats import FRESH
from veilmatch.shared.encryption.lanes import Layout

T = TypeVar("T")


def timed(work: Callable[[], T]) -> tuple[float, T]:
    start = time.process_time()
    outcome = work()
    return time.process_time() - start, outcome


class Ckks:
    """The CKKS baseline follows TenSEAL's tutorials: degree 8,192, a scale of 2^40, and `dot` with Galois keys."""

    def __init__(self, template: Floats) -> None:
        self._context = tenseal.context(
            tenseal.SCHEME_TYPE.CKKS, 8192, coeff_mod_bit_sizes=[60, 40, 40, 60], n_threads=1
        )
        self._context.global_scale = 2**40
        self._context.generate_galois_keys()
        self._plain = template
        self._template = tenseal.ckks_vector(self._context, template.tolist())

    def verification(self, probe: Floats) -> float:
        """Returns the seconds to encrypt, serialise, read back, multiply and decrypt.

        There is no network, no mask and no check.
        """

        def work() -> float:
            sent = tenseal.ckks_vector(self._context, probe.tolist()).serialize()
            return float(tenseal.ckks_vector_from(self._context, sent).dot(self._template).decrypt()[0])

        seconds, score = timed(work)
        assert abs(score - probe @ self._plain) < 1e-3
        return seconds

    def search(self, probe: Floats, count: int) -> float:
        """Returns the seconds that a search takes for each template. The probe's encryption is left out."""
        encrypted = tenseal.ckks_vector(self._context, probe.tolist())
        seconds, scores = timed(lambda: [encrypted.dot(self._template).decrypt()[0] for _ in range(count)])
        assert np.allclose(scores, probe @ self._plain, atol=1e-3)
        return seconds / count


class CiphertextForEachDimension:
    """The layout of HERS (Engelsma, Jain and Boddeti, 2022), in BFV of degree 4,096. It is given every advantage: no
    relinearisation, no network, no mask, and the encryption of its 512-ciphertext query left out."""

    SLOTS, SCALE = 4096, 250

    def __init__(self, gallery: Floats, probe: Floats) -> None:
        parameters = sealapi.EncryptionParameters(sealapi.SCHEME_TYPE.BFV)
        parameters.set_poly_modulus_degree(self.SLOTS)
        parameters.set_coeff_modulus(sealapi.CoeffModulus.BFVDefault(self.SLOTS, sealapi.SEC_LEVEL_TYPE.TC128))
        parameters.set_plain_modulus(sealapi.PlainModulus.Batching(self.SLOTS, 18))
        context = sealapi.SEALContext(parameters, True, sealapi.SEC_LEVEL_TYPE.TC128)
        generator, public = sealapi.KeyGenerator(context), sealapi.PublicKey()
        generator.create_public_key(public)
        self._encoder, self._evaluator = sealapi.BatchEncoder(context), sealapi.Evaluator(context)
        self._encryptor = sealapi.Encryptor(context, public)
        self._decryptor = sealapi.Decryptor(context, generator.secret_key())
        templates, code = (np.rint(each * self.SCALE).astype(int) for each in (gallery[: self.SLOTS], probe))
        self._expected = (templates @ code).tolist()
        modulus = parameters.plain_modulus().value()
        self._gallery = [self._encrypt((column % modulus).tolist()) for column in templates.T]
        self._query = [self._encrypt([value] * self.SLOTS) for value in (code % modulus).tolist()]

    def search(self) -> float:
        """Returns the seconds that a search takes for each template."""
        seconds, scores = timed(self._scores)
        assert scores == self._expected
        return seconds / self.SLOTS

    def _scores(self) -> list[int]:
        plain = sealapi.Plaintext()
        self._decryptor.decrypt(_sum_of_products(self._evaluator, self._query, self._gallery), plain)
        return list(self._encoder.decode_int64(plain))

    def _encrypt(self, slots: list[int]) -> library.Native:
        plain, encrypted = sealapi.Plaintext(), sealapi.Ciphertext()
        self._encoder.encode(slots, plain)
        self._encryptor.encrypt(plain, encrypted)
        return encrypted


class PlainRead:
    """Reads as many bytes as a gallery's blocks have, once, and does next to nothing with them. No search is faster."""

    def __init__(self, layout: Layout, templates: int) -> None:
        self._templates = templates
        self._blocks = np.ones((-(-templates // layout.lanes), FRESH.words), np.uint64)

    def search(self) -> float:
        """Returns the seconds that the read takes for each template."""
        seconds, total = timed(self._blocks.sum)
        assert total == self._blocks.size
        return seconds / self._templates


def _sum_of_products(
    evaluator: library.Native, left: list[library.Native], right: list[library.Native]
) -> library.Native:
    total, product = sealapi.Ciphertext(), sealapi.Ciphertext()
    evaluator.multiply(left[0], right[0], total)
    for one, other in zip(left[1:], right[1:], strict=True):
        evaluator.multiply(one, other, product)
        evaluator.add_inplace(total, product)
    return total
