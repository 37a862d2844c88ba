"""Schemes whose keys leave something behind, and three sound ones, to see what `veilmatch audit` makes of each.

    veilmatch audit --scheme examples/weak_schemes.py:RepeatingKeystream

They are toys with one flaw each, or two. benchmarks/adversaries.py audits them all.
"""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import hadamard
from scipy.stats import ortho_group

import veilmatch

Array = NDArray[Any]
Rng = np.random.Generator


class Toy(veilmatch.Scheme):
    """Each takes its randomness from a generator that the key seeds."""

    size = 512
    """The number of bits; a scheme of symbols has half as many."""

    def encode(self, vectors: Array, key: veilmatch.Key) -> Any:
        return self.protect(vectors, np.random.default_rng(int.from_bytes(key.secret)))

    def protect(self, vectors: Array, rng: Rng) -> Any:
        raise NotImplementedError

    def projections(self, vectors: Array, count: int) -> Array:
        """On public directions, which are the same under every key."""
        if not hasattr(self, "directions"):
            self.directions = np.random.default_rng(0).normal(size=(self.dimension, count))
        return vectors @ self.directions

    def bits(self, vectors: Array) -> Array:
        return (self.projections(vectors, self.size) > 0).astype(int)

    def symbols(self, vectors: Array) -> Array:
        choices = self.projections(vectors, self.size // 2 * self.alphabet)
        return np.asarray(choices.reshape(len(vectors), -1, self.alphabet).argmax(axis=2))


class RealToy(Toy):
    alphabet = 0


# These three are sound, as long as each key protects one template.


class OneTimePad(Toy):
    def protect(self, vectors: Array, rng: Rng) -> Array:
        return self.bits(vectors) ^ rng.integers(2, size=self.size)


class SymbolPad(Toy):
    alphabet = 7

    def protect(self, vectors: Array, rng: Rng) -> Array:
        return (self.symbols(vectors) + rng.integers(7, size=self.size // 2)) % 7


class Rotation(RealToy):
    def protect(self, vectors: Array, rng: Rng) -> Array:
        return vectors @ ortho_group.rvs(self.dimension, random_state=rng)


# Real numbers.


class SignFlipping(RealToy):
    def protect(self, vectors: Array, rng: Rng) -> Array:
        return np.where(rng.integers(2, size=self.dimension), vectors, -vectors)


class Shuffle(RealToy):
    def protect(self, vectors: Array, rng: Rng) -> Array:
        return rng.permutation(vectors, axis=1)


class OffsetInSubspace(RealToy):
    def protect(self, vectors: Array, rng: Rng) -> Array:
        span = np.random.default_rng(0).normal(size=(self.dimension * 3 // 4, self.dimension))
        return np.asarray(vectors + rng.normal(size=len(span)) @ span)


class PairsRotated(RealToy):
    def protect(self, vectors: Array, rng: Rng) -> Array:
        turned = (vectors[:, ::2] + 1j * vectors[:, 1::2]) * np.exp(2j * np.pi * rng.random(self.dimension // 2))
        return np.hstack([turned.real, turned.imag])


class SignsThenMixing(SignFlipping):
    def protect(self, vectors: Array, rng: Rng) -> Array:
        if not hasattr(self, "mixing"):
            self.mixing = ortho_group.rvs(self.dimension, random_state=0)
        return super().protect(vectors, rng) @ self.mixing


class SignsThenShift(SignFlipping):
    def protect(self, vectors: Array, rng: Rng) -> Array:
        return np.roll(super().protect(vectors, rng), rng.integers(self.dimension), axis=1)


# Symbols.


class Substitution(Toy):
    alphabet = 8

    def protect(self, vectors: Array, rng: Rng) -> Array:
        return rng.permutation(8)[self.symbols(vectors)]


class LinearOffset(Toy):
    alphabet = 11

    def protect(self, vectors: Array, rng: Rng) -> Array:
        return np.asarray((self.symbols(vectors) + np.polyval(rng.integers(11, size=3), range(self.size // 2))) % 11)


class Vault(Toy):
    """The sample's strongest directions, hidden among three times as many chaff points."""

    alphabet = 1_024

    def protect(self, vectors: Array, rng: Rng) -> Array:
        points = np.argsort(self.projections(vectors, 1_024), axis=1)[:, :32]
        return np.sort(np.hstack([points, np.tile(rng.integers(1_024, size=96), (len(points), 1))]))

    def compare(self, templates: Array, probes: Array) -> Array:
        held = [np.array([np.bincount(row, minlength=1_024) for row in rows], float) for rows in (templates, probes)]
        return np.asarray(
            -np.square(held[0]).sum(axis=1)[:, None] + 2 * held[0] @ held[1].T - np.square(held[1]).sum(axis=1)
        )


# Bits.


class Shift(Toy):
    def protect(self, vectors: Array, rng: Rng) -> Array:
        return np.roll(self.bits(vectors), -rng.integers(self.size), axis=1)


class BlocksShuffled(Toy):
    def protect(self, vectors: Array, rng: Rng) -> Array:
        return np.hstack(list(rng.permutation(np.hsplit(self.bits(vectors), 8))))


class Interleaving(Toy):
    def protect(self, vectors: Array, rng: Rng) -> Array:
        return self.bits(vectors)[:, np.arange(self.size) * rng.choice(range(1, self.size, 2)) % self.size]


class AtAnOffset(Toy):
    """The bits stand in the clear, somewhere in as many random ones."""

    def protect(self, vectors: Array, rng: Rng) -> Array:
        found = np.tile(rng.integers(2, size=2 * self.size), (len(vectors), 1))
        found[:, rng.integers(self.size) + np.arange(self.size)] = self.bits(vectors)
        return found


class RepeatingKeystream(Toy):
    def protect(self, vectors: Array, rng: Rng) -> Array:
        return self.bits(vectors) ^ np.resize(rng.integers(2, size=self.size // 5), self.size)


class ShiftRegister(Toy):
    def protect(self, vectors: Array, rng: Rng) -> Array:
        stream = rng.integers(2, size=15).tolist()
        while len(stream) < self.size:
            stream.append(stream[-15] ^ stream[-14])
        return np.asarray(self.bits(vectors) ^ np.array(stream))


class FuzzyCommitment(Toy):
    def protect(self, vectors: Array, rng: Rng) -> Array:
        words = hadamard(32)[rng.integers(32, size=self.size // 32)] * rng.choice([-1, 1], (self.size // 32, 1))
        return np.asarray(self.bits(vectors) ^ (words.ravel() < 0))


class ShortPin(OneTimePad):
    def protect(self, vectors: Array, rng: Rng) -> Array:
        return super().protect(vectors, np.random.default_rng(rng.integers(1_000)))


class BitsMissed(Toy):
    def protect(self, vectors: Array, rng: Rng) -> Array:
        return self.bits(vectors) ^ (rng.integers(2, size=self.size) * (np.arange(self.size) % 32 > 0))


# Bytes.


class Checksum(OneTimePad):
    """A hash of the unprotected bits follows the protected ones, which links a template only to its own re-issue."""

    def protect(self, vectors: Array, rng: Rng) -> Any:
        plain, hidden = (np.packbits(each, axis=1) for each in (self.bits(vectors), super().protect(vectors, rng)))
        return [row.tobytes() + hashlib.sha256(own).digest()[:4] for own, row in zip(plain, hidden, strict=True)]


class Length(OneTimePad):
    """As with minutiae, the number of bytes depends on the sample."""

    def protect(self, vectors: Array, rng: Rng) -> Any:
        hidden = np.packbits(super().protect(vectors, rng), axis=1)
        sizes = self.size // 16 * (1.5 + np.tanh(vectors[:, 0] * np.sqrt(self.dimension)) / 2)
        return [row[:size].tobytes() for row, size in zip(hidden, sizes.astype(int), strict=True)]
