"""`mlp-hash`: a keyed random network, with its outputs cut at their mean (Otroshi Shahreza and others, 2023)."""

from dataclasses import dataclass

import numpy as np

from veilmatch.shared.arrays import Floats, Integers
from veilmatch.shared.keys import Draws, Key
from veilmatch.shared.projection import Projection
from veilmatch.shared.schemes.base import Scheme

_LARGEST_DIMENSION, _NARROWED = 4_096, 512
"""The weights of one key take 64 d² bytes, so a longer input, such as a map of veins, is first projected."""


@dataclass(frozen=True)
class Network:
    """The network has three hidden layers of twice the input's width. Every weight matrix is semi-orthogonal."""

    widening: Projection
    hidden: tuple[Projection, Projection]
    output: Projection
    narrowing: Projection | None

    def outputs(self, vectors: Floats) -> Floats:
        vectors = self.narrowing.apply(vectors) if self.narrowing else vectors
        activations = np.maximum(self.widening.transpose(vectors), 0)
        for layer in self.hidden:
            activations = np.maximum(layer.apply(activations), 0)
        return self.output.apply(activations)


class MlpHash(Scheme):
    """Unrelated samples score about 0.4, since every activation is positive. With the key, it can be inverted."""

    name = "mlp-hash"

    @property
    def inputs(self) -> int:
        """The number of the network's inputs, which is less than the dimension if the embedding is first projected."""
        return self.dimension if self.dimension <= _LARGEST_DIMENSION else _NARROWED

    def encode(self, vectors: Floats, key: Key) -> Integers:
        outputs = self.network(key).outputs(vectors)
        return np.asarray(outputs > outputs.mean(axis=1, keepdims=True), np.int64)

    def network(self, key: Key) -> Network:
        return self.expanded(key, self._draw)

    def _draw(self, draws: Draws) -> Network:
        width = 2 * self.inputs
        return Network(
            Projection(draws, width, self.inputs),
            (Projection(draws, width, width), Projection(draws, width, width)),
            Projection(draws, width, self.length),
            Projection(draws, self.dimension, self.inputs) if self.inputs < self.dimension else None,
        )


SCHEMES = (MlpHash,)
