"""Adversaries that have the keys: the clients' and, for an encrypted scheme, the key holder's."""

import numpy as np

from veilmatch.evaluation.auditing import inversion
from veilmatch.evaluation.auditing.adversaries import Adversary
from veilmatch.shared.arrays import Codes, Floats
from veilmatch.shared.keys import Key
from veilmatch.shared.schemes.base import Scheme, cosines
from veilmatch.shared.schemes.index_of_max import RandomPermutations


class Reconstruction(Adversary):
    """The cosine of the two reconstructed embeddings. It takes the name of the scheme's own inversion."""

    knows = "keys"

    def __init__(self, scheme: Scheme) -> None:
        super().__init__(scheme)
        self.name = inversion.attack_name(scheme)  # type: ignore[misc]

    def applies(self) -> bool:
        return self.scheme.keyed or self.scheme.suite is not None

    def view(self, templates: Codes, key: Key | None) -> Codes:
        assert key is not None
        return inversion.reconstruct(self.scheme, templates, key)

    def score(self, left: Codes, right: Codes) -> Floats:
        found = cosines(left, right)
        return np.abs(found) if isinstance(self.scheme, RandomPermutations) else found


class WinningCounts(Adversary):
    name = "winning-counts"
    knows = "keys"

    def applies(self) -> bool:
        return isinstance(self.scheme, RandomPermutations)

    def view(self, templates: Codes, key: Key | None) -> Codes:
        assert key is not None
        assert isinstance(self.scheme, RandomPermutations)
        return inversion.winning_counts(self.scheme, templates, key)

    def score(self, left: Codes, right: Codes) -> Floats:
        return cosines(left, right)


BUILT_IN: tuple[type[Adversary], ...] = (Reconstruction, WinningCounts)
