"""A scheme, an adversary and an inversion of your own, for `veilmatch audit`.

    veilmatch audit --scheme examples/audit_your_own.py:UniformBioHash
    veilmatch audit --scheme examples/audit_your_own.py:UniformBioHash --adversary examples/audit_your_own.py:FirstBit
    veilmatch audit --scheme examples/audit_your_own.py:UniformBioHash --adversary examples/audit_your_own.py:SignedSum

Hamming distance finds no link in this scheme. The audit finds the flaw with no hint.
"""

import numpy as np
from numpy.typing import NDArray

import veilmatch


def basis(key: veilmatch.Key, dimension: int) -> NDArray[np.float64]:
    rng = np.random.default_rng(list(key.secret))
    return np.linalg.qr(rng.random((dimension, dimension)))[0]


class UniformBioHash(veilmatch.Scheme):
    """BioHash with a flaw that has been published: its basis comes from uniform numbers, not Gaussian ones.

    The first direction is then close to (1, 1, ..., 1) under every key, so the first bit hardly depends on the key.
    """

    name = "uniform-biohash"

    def encode(self, vectors: NDArray[np.float64], key: veilmatch.Key) -> NDArray[np.bool_]:
        return np.asarray(vectors @ basis(key, self.dimension) > 0)


class FirstBit(veilmatch.Adversary):
    """What someone who knows of the flaw would try."""

    name = "first-bit"

    def score(self, left: NDArray[np.int64], right: NDArray[np.int64]) -> NDArray[np.float64]:
        return np.asarray(left[:, :1] == right[:, 0], np.float64)


class SignedSum(veilmatch.Inversion):
    """With the key, the directions add up to nearly the embedding, if each is given the sign of its bit."""

    name = "signed-sum"
    knows = "keys"

    def invert(self, templates: NDArray[np.int64], key: veilmatch.Key | None) -> NDArray[np.float64]:
        assert key is not None
        return (2 * templates - 1) @ basis(key, self.scheme.dimension).T
