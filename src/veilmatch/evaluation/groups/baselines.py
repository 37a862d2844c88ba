"""The paper's four baselines, which keep one ternary code of length d for a group.

EoA embeds the members' aggregate, and AoE aggregates their embeddings. The SP pair use a random rotation, and the
ML pair learn it from the members.
"""

import numpy as np

from veilmatch.shared.arrays import Codes, Floats
from veilmatch.shared.groups.methods import Method
from veilmatch.shared.keys import Key
from veilmatch.shared.projection import Projection
from veilmatch.shared.vectors import unit

_KEPT = 0.7
_ROUNDS = 10


def ternary(values: Floats) -> Floats:
    """Returns the signs of the largest 70% of the entries, and 0 for the rest."""
    dropped = values.shape[-1] - round(_KEPT * values.shape[-1])
    magnitudes = np.abs(values)
    return np.asarray(np.sign(values) * (magnitudes >= np.partition(magnitudes, dropped)[..., dropped, None]))


def _procrustes(sources: Floats, targets: Floats) -> Floats:
    """Returns the rotation that takes the rows of `sources` nearest to those of `targets`."""
    left, _, right = np.linalg.svd(sources.T @ targets)
    return np.asarray(left @ right)


class Baseline(Method):
    """The ML pair change `rotation` in `represent`, so their probes must be made after it."""

    def __init__(self, dimension: int, key: Key) -> None:
        self.rotation = self._random = Projection(key.draws(), dimension, dimension).apply(np.eye(dimension))

    def probes(self, vectors: Floats) -> Codes:
        return ternary(vectors @ self.rotation)

    def scores(self, representations: Codes, size: int, probes: Codes) -> Floats:
        squared = (representations**2).sum(axis=1)[:, None] + (probes**2).sum(axis=1) - 2 * representations @ probes.T
        return np.asarray(-np.sqrt(squared))


class EoaSp(Baseline):
    def represent(self, members: Floats) -> Codes:
        return self.probes(members.sum(axis=1))


class AoeSp(Baseline):
    def represent(self, members: Floats) -> Codes:
        return np.asarray(np.sign(self.probes(members).sum(axis=1)))


class EoaMl(Baseline):
    """Minimises Σ ‖r − Wᵀa‖² + γ(‖Xᵀa − 1‖² + η‖a‖²) over each group's a and r and over W, with γ = η = 1.

    r is scaled to length 1, as the members are. Left longer, it would drown them, and the fit would never move.
    """

    def represent(self, members: Floats) -> Codes:
        self.rotation, totals = self._random, members.sum(axis=1)
        # By Woodbury's identity, (2I + XXᵀ)⁻¹ takes only the inverse of a matrix as small as the group.
        inverse = np.linalg.inv(2 * np.eye(members.shape[1]) + members @ members.mT)
        codes = self.probes(totals)
        for _ in range(_ROUNDS):
            pulled = (unit(codes) @ self.rotation.T + totals)[..., None]
            aggregates = (pulled - members.mT @ (inverse @ (members @ pulled)))[..., 0] / 2
            self.rotation = _procrustes(aggregates, codes)
            codes = self.probes(aggregates)
        return codes


class AoeMl(Baseline):
    """Minimises ‖E − WᵀX‖² + ξ Σ ‖E − r1ᵀ‖² over the members' codes E, each group's r and W, with ξ = 1."""

    def represent(self, members: Floats) -> Codes:
        self.rotation, flat = self._random, members.reshape(-1, members.shape[2])
        each = self.probes(members)
        for _ in range(_ROUNDS):
            # The members' own projections break ties between the counts.
            codes = ternary(each.sum(axis=1) + 1e-6 * members.sum(axis=1) @ self.rotation)
            self.rotation = _procrustes(flat, each.reshape(flat.shape))
            each = ternary((flat @ self.rotation).reshape(members.shape) + codes[:, None])
        return codes


BASELINES: dict[str, type[Baseline]] = {"eoa-sp": EoaSp, "aoe-sp": AoeSp, "eoa-ml": EoaMl, "aoe-ml": AoeMl}
