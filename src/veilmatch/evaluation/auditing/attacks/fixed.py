"""Adversaries that need neither keys nor practice."""

import numpy as np

from veilmatch.evaluation.auditing import calls
from veilmatch.evaluation.auditing.adversaries import Adversary, Outcome
from veilmatch.evaluation.auditing.batches import Batch
from veilmatch.evaluation.bare_schemes import Opaque
from veilmatch.shared.arrays import Codes, Floats
from veilmatch.shared.keys import Key
from veilmatch.shared.schemes.base import inner_products
from veilmatch.shared.schemes.bloom import FILTER, Bloom


class Usual(Adversary):
    """Uses the scheme's own comparison, if that takes two templates and no key."""

    name = "usual"

    def applies(self) -> bool:
        scheme = self.scheme
        return not (
            scheme.suite or isinstance(scheme, Opaque) or calls.overrides(scheme, "encode_probes", "compare_with_key")
        )

    def score(self, left: Codes, right: Codes) -> Floats:
        return calls.compare(self.scheme, left, right, None)

    def _outcome(self, batch: Batch, seen: Codes) -> Outcome:
        return Outcome(self.score(seen, seen)[batch.compared])  # The matcher gets its templates without any filling.


class BlockWeights(Adversary):
    """Measures the distance between the Hamming weights of two templates' Bloom filters.

    XOR moves a filter's bits about, but leaves their number (Hermans, Mennink and Peeters, 2014).
    """

    name = "block-weights"

    def applies(self) -> bool:
        return isinstance(self.scheme, Bloom)

    def view(self, templates: Codes, key: Key | None) -> Codes:
        return np.asarray(templates.reshape(len(templates), -1, FILTER).sum(axis=2))

    def score(self, left: Codes, right: Codes) -> Floats:
        return np.asarray(2 * inner_products(left, right) - (left**2).sum(axis=1)[:, None] - (right**2).sum(axis=1))


class XorOffsets(Adversary):
    """Takes the scheme's own score of two templates of Bloom filters, at the best of all XOR keys."""

    name = "xor-offsets"

    def applies(self) -> bool:
        return isinstance(self.scheme, Bloom)

    def score(self, left: Codes, right: Codes) -> Floats:
        best = np.zeros((len(left), len(right)))
        for offset in range(FILTER):
            best = np.maximum(best, self.scheme.compare(left, right[:, np.arange(right.shape[1]) ^ offset]))
        return best
