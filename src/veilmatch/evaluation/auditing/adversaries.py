"""What every attack on templates is, the user's own included, and the one way in which any of them is run."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np

from veilmatch.evaluation.auditing import calls
from veilmatch.evaluation.auditing.batches import Batch, Situation
from veilmatch.evaluation.auditing.templates import filled
from veilmatch.shared.arrays import Codes, Floats
from veilmatch.shared.keys import Key
from veilmatch.shared.schemes.base import Scheme, cosines
from veilmatch.shared.vectors import unit

Knows = Literal["templates", "keys"]
Who = tuple[str, Knows]
"""An adversary's name, and what it knows."""
Family = Literal["known", "discovered", "databases"]
"""A known family of flaws; a search with the scheme's encoder; or a use of people known in two databases."""


@dataclass(frozen=True, eq=False)
class Outcome:
    """What one adversary made of one batch."""

    scores: Codes | None = None
    """A score for each pair that the batch compares, with NaN for those that were skipped."""
    guesses: Floats | None = field(default=None, repr=False)
    """A reconstruction of each subject's first sample, if the adversary makes any."""
    family: Family | None = None
    """The family of a tuned attack, or None for an adversary that needs no practice."""
    survives: Mapping[Situation, str] = field(default_factory=dict)
    """In words, what a tuned attack links by."""
    not_measured: str | None = None
    """The reason, if the adversary had nothing to try."""
    error: str | None = None
    """The exception that stopped it."""


class Adversary(ABC):
    """Subclass this to give the audit your own way to link the templates of `scheme`.

    The audit fits a test to the scores, so it does not matter whether a high or a low score means a link.
    """

    name: ClassVar[str]
    """The adversary's name in reports."""
    knows: ClassVar[Knows] = "templates"
    """What the adversary has: only the "templates", or their "keys" too."""
    scheme: Scheme
    """The scheme that is being audited."""

    def __init__(self, scheme: Scheme) -> None:
        self.scheme = scheme

    def applies(self) -> bool:
        """Return whether this adversary can be tried on `scheme`. Unless overridden, it always can."""
        return True

    def view(self, templates: Codes, key: Key | None) -> Codes:
        """Return what to keep of templates that share a key, one row each. Unless overridden, they are kept whole.

        `key` is None unless `knows` is "keys".
        """
        return templates

    @abstractmethod
    def score(self, left: Codes, right: Codes) -> Floats:
        """Return a score for each row of `left` with each row of `right`."""

    def _outcome(self, batch: Batch, seen: Any) -> Outcome:
        """Scores the batch's pairs from its views. An adversary with the keys has none of the re-issued templates."""
        rows = filled(seen)[0] if seen.dtype == object else seen
        matrix = np.full((len(batch.person) + len(batch.reissued),) * 2, np.nan)
        scores, source = self.score(rows, rows), f"{self.name}.score"
        matrix[: len(rows), : len(rows)] = calls.checked(scores, (len(rows),) * 2, source, "a score for each two rows")
        return Outcome(matrix[batch.compared], rows[batch.first_samples] if isinstance(self, Inversion) else None)


class Inversion(Adversary):
    """An attack that reconstructs embeddings. It is measured for irreversibility, and also links by its results."""

    @abstractmethod
    def invert(self, templates: Codes, key: Key | None) -> Floats:
        """Return an embedding for each template. They share one `key`, which is None unless `knows` is "keys"."""

    def view(self, templates: Codes, key: Key | None) -> Codes:
        """Return the reconstructions that `invert` makes, as unit vectors."""
        guesses, shape = self.invert(templates, key), (len(templates), self.scheme.dimension)
        return unit(calls.checked(guesses, shape, f"{self.name}.invert", "an embedding for each template"))

    def score(self, left: Codes, right: Codes) -> Floats:
        """Return the cosine of each reconstruction in `left` with each in `right`."""
        return cosines(left, right)


def attempt(adversary: Adversary, batch: Batch, seen: Any) -> Outcome:
    """Runs an adversary on its views of one batch. An exception costs this outcome and nothing else."""
    try:
        return adversary._outcome(batch, seen)
    except Exception as error:
        return Outcome(error=calls.describe(error))
