"""An attack proposes many ways to score a pair, and the best on practice pairs is the only one that is tested.

So however many it proposes, it counts as one adversary, and has one chance of a false link.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from veilmatch.evaluation.auditing.adversaries import Adversary, Family, Outcome
from veilmatch.evaluation.auditing.attacks.practice import Practice
from veilmatch.evaluation.auditing.batches import Batch, Situation
from veilmatch.evaluation.auditing.templates import Reading, Templates, readings
from veilmatch.evaluation.bare_schemes import Opaque
from veilmatch.shared.arrays import Codes, Floats, Integers
from veilmatch.shared.vectors import unit

Scorer = Callable[[Templates, Integers, Integers], Floats]
"""Scores the rows `first` of some templates against their rows `second`. Higher is more alike."""
_HEAT, _FINAL, _FINALISTS = 32, 256, 4
"""Every candidate is tried on a few pairs, and the best few on many."""
_VALUES_IN_THE_FINAL = 2**19
_VALUES_AT_ONCE = 2**18


class NotApplicableError(Exception):
    """An attack has nothing to try on these templates. The message says why."""


@dataclass(frozen=True)
class Candidate:
    survives: str
    """In words, what the key leaves behind if this links."""
    score: Scorer
    reconstruct: Callable[[Templates], Floats] | None = None
    """Guesses the embeddings, without any key."""

    def on(self, reading: Reading, words: str) -> "Candidate":
        reconstruct = self.reconstruct
        return Candidate(
            f"{self.survives} ({words})" if words else self.survives,
            lambda templates, first, second: self.score(reading(templates), first, second),
            (lambda templates: reconstruct(reading(templates))) if reconstruct else None,
        )


class Tuned(Adversary):
    """An adversary that is made from practice templates. It sees `Templates`, and not the scheme."""

    family: ClassVar[Family]
    propose: ClassVar[Callable[[Practice], Iterable[Candidate]]]
    every_reading: ClassVar[bool]

    def __init__(self, practice: Practice, share: float = 1) -> None:
        """Chooses the best candidates, which will score this `share` of a batch's pairs.

        Raises `NotApplicableError` if there is nothing to try.
        """
        super().__init__(Opaque(practice.templates.width, practice.templates.alphabet))
        self._share, self._known, found = share, practice.known, self._candidates(practice)
        usual = best(found, practice, practice.mate)
        self.chosen: dict[Situation, Candidate] = {"samples": usual, "pooled": usual}
        if practice.again is not None:
            self.chosen["re-issue"] = best(found, practice, practice.again)

    @classmethod
    def _candidates(cls, practice: Practice) -> list[Candidate]:
        found, reasons = [], []
        ways = list(readings(practice.templates, practice.framing).items())
        for words, reading in ways if cls.every_reading else ways[:1]:
            try:
                found += [each.on(reading, words) for each in cls.propose(practice.read(reading))]
            except NotApplicableError as reason:
                reasons.append(str(reason))
        if not found:
            raise NotApplicableError(reasons[0] if reasons else "it does not apply to templates of this kind or length")
        return found

    def score(self, left: Any, right: Any) -> Floats:
        first, second = np.indices((len(left), len(right))).reshape(2, -1)
        both = Templates.joined([left, right]).resized(self.scheme.length)
        return self.chosen["samples"].score(both, first, len(left) + second).reshape(len(left), -1)

    def _outcome(self, batch: Batch, seen: Templates) -> Outcome:
        """Scores a share of the batch's pairs.

        The pairs are in a random order among the mated and the non-mated, so any even share of them will do.
        """
        templates, (first, second) = seen.resized(self.scheme.length), batch.compared
        scores, share = np.full(len(first), np.nan), self._share * (batch.person[0] >= self._known)
        wanted: dict[Candidate, list[int]] = {}
        for situation, places in batch.places.items():
            taken = places[np.arange(len(places)) * share % 1 < share]
            wanted.setdefault(self.chosen[situation], []).extend(taken.ravel().tolist())
        for candidate, kept in wanted.items():
            if kept:
                scores[kept] = candidate.score(templates, first[kept], second[kept])
        reconstruct = self.chosen["samples"].reconstruct
        guesses = unit(reconstruct(templates[batch.first_samples])) if reconstruct else None
        return Outcome(scores, guesses, self.family, {when: each.survives for when, each in self.chosen.items()})


def best(found: Sequence[Candidate], practice: Practice, partners: Integers) -> Candidate:
    """Returns the candidate that best tells `practice.first` paired with `partners` from the same rows paired with
    other people's."""
    if len(found) > _FINALISTS:
        heats = [partners] if partners is practice.closest else [partners, practice.closest]
        found = [each for heat in heats for each in _ranked(found, practice, heat, _HEAT)[:_FINALISTS]]
    count = min(_FINAL, _VALUES_IN_THE_FINAL // practice.templates.width)
    return _ranked(list(dict.fromkeys(found)), practice, partners, count)[0] if len(found) > 1 else found[0]


def _ranked(found: Sequence[Candidate], practice: Practice, partners: Integers, count: int) -> list[Candidate]:
    # Transposed, so that pairs which follow each other come from different rounds.
    left, right = (rows[practice.choosing].T.ravel()[:count] for rows in (practice.first, partners))
    templates, own = practice.templates[np.concatenate([left, right])], np.arange(len(left))
    first, second = np.tile(own, 2), len(own) + np.concatenate([own, np.roll(own, 1)])
    return sorted(found, key=lambda each: _separation(*np.split(each.score(templates, first, second), 2)), reverse=True)


def _separation(mated: Floats, non_mated: Floats) -> tuple[float, float]:
    """Returns the area under the ROC and, to settle ties, the distance of the means."""
    area = np.sign(mated[:, None] - non_mated).mean()
    return round(float(area), 3), float((mated.mean() - non_mated.mean()) / (mated.std() + non_mated.std() + 1e-12))


def pairwise(view: Callable[[Templates], Codes], compare: Callable[[Codes, Codes], Codes]) -> Scorer:
    """Returns a scorer.

    `view` says what to keep of each template, and `compare` scores row i of one array against row i of another.
    """

    def score(templates: Templates, first: Integers, second: Integers) -> Floats:
        seen = view(templates)
        step = _VALUES_AT_ONCE // seen[0].size + 1
        parts = (
            compare(seen[first[at : at + step]], seen[second[at : at + step]]) for at in range(0, len(first), step)
        )
        return np.concatenate(list(parts), dtype=np.float64)

    return score


def by_cosine(view: Callable[[Templates], Codes]) -> Scorer:
    """Returns a scorer by the cosine, which one matrix product gives for all pairs."""

    def score(templates: Templates, first: Integers, second: Integers) -> Floats:
        seen = normalised(as_real(view(templates)))
        return np.asarray((seen @ seen.T)[first, second], np.float64)

    return score


def normalised(rows: Codes) -> Codes:
    lengths = np.linalg.norm(rows, axis=-1, keepdims=True)
    return np.asarray(rows / np.where(lengths > 0, lengths, 1))


def standardised(rows: Codes) -> Codes:
    return normalised(rows - rows.mean(axis=-1, keepdims=True))


def as_real(rows: Codes) -> Codes:
    """Turns each complex number into two real ones, side by side."""
    return np.ascontiguousarray(rows).view(rows.real.dtype) if np.iscomplexobj(rows) else rows
