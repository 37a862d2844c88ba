"""An attack proposes many ways to score a pair, and the best on practice pairs is the only one that is tested.

So however many it proposes, it counts as one adversary, and has one chance of a false link.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from veilmatch.evaluation.auditing.attacks.practice import Practice
from veilmatch.evaluation.auditing.templates import Reading, Templates, readings
from veilmatch.shared.arrays import Codes, Floats, Integers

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


@dataclass(frozen=True)
class Attack:
    name: str
    kind: Literal["known", "discovered", "databases"]
    """A known family of flaws; a search with the scheme's encoder; or a use of people known in two databases."""
    propose: Callable[[Practice], Iterable[Candidate]]
    every_reading: bool = True


def candidates(attack: Attack, practice: Practice) -> list[Candidate]:
    found, reasons = [], []
    for words, reading in list(readings(practice.templates).items())[: None if attack.every_reading else 1]:
        try:
            found += [each.on(reading, words) for each in attack.propose(practice.read(reading))]
        except NotApplicableError as reason:
            reasons.append(str(reason))
    if not found:
        raise NotApplicableError(reasons[0] if reasons else "it does not apply to templates of this kind or length")
    return found


def best(found: Sequence[Candidate], practice: Practice, partners: Integers) -> Candidate:
    """The candidate that best tells `practice.first` with its `partners` from the same with other people's."""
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
    """The area under the ROC and, to settle ties, the distance of the means."""
    area = np.sign(mated[:, None] - non_mated).mean()
    return round(float(area), 3), float((mated.mean() - non_mated.mean()) / (mated.std() + non_mated.std() + 1e-12))


def pairwise(view: Callable[[Templates], Codes], compare: Callable[[Codes, Codes], Codes]) -> Scorer:
    """A scorer from what to keep of each template, and a comparison of row i of one array with row i of another."""

    def score(templates: Templates, first: Integers, second: Integers) -> Floats:
        seen = view(templates)
        step = _VALUES_AT_ONCE // seen[0].size + 1
        parts = (
            compare(seen[first[at : at + step]], seen[second[at : at + step]]) for at in range(0, len(first), step)
        )
        return np.concatenate(list(parts), dtype=np.float64)

    return score


def by_cosine(view: Callable[[Templates], Codes]) -> Scorer:
    """The same for the cosine, which one matrix product gives for all pairs."""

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
    """A complex number becomes two real ones, side by side."""
    return np.ascontiguousarray(rows).view(rows.real.dtype) if np.iscomplexobj(rows) else rows
