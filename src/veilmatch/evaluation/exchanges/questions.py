"""What an adversary can tell from one party's views.

For each secret, every field gives many ways to guess. The one that does best on the people whom the adversary
practises on is the only one that is tried on the others, so each secret has one chance of a false alarm.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.stats import rankdata

from veilmatch.evaluation.auditing.attacks import classic
from veilmatch.evaluation.auditing.attacks.choosing import normalised
from veilmatch.evaluation.exchanges.recording import Recording, Visitors
from veilmatch.evaluation.exchanges.views import FOR_EACH_TEMPLATE, SAMPLE, View
from veilmatch.evaluation.measures.leakage import HeldOut
from veilmatch.evaluation.measures.rates import Rate
from veilmatch.shared.arrays import Booleans, Codes, Floats, Integers
from veilmatch.shared.schemes.base import REAL, cosines

Secret = Literal["members", "strangers", "outcome", "match score", "non-match score", "sample", "gallery"]
_FEWEST_TRIALS = 3
_LEADING_VALUES = 8
_FOLDS = 4
_RIDGE = 0.01


@dataclass(frozen=True, eq=False)
class Answer:
    clue: str
    """The field, and the way of reading it, that did best in practice."""
    held_out: HeldOut
    cosine: float | None = None
    """For what was rebuilt, its median cosine to the real thing."""


@dataclass(frozen=True, eq=False)
class _Trials:
    """Questions with a yes or a no. `people` has the one person, or the two, whom each is about."""

    truth: Booleans
    people: Integers
    practice: Booleans

    def answer(self, guesses: Iterable[tuple[str, Codes]]) -> Answer | str:
        sides = [(self.truth == truth) & (self.practice == practice) for practice in (1, 0) for truth in (1, 0)]
        if min(len(np.unique(self.people[each])) for each in sides) < _FEWEST_TRIALS:
            return "too few visits had this outcome"
        found = dict(guesses) or {"nothing, since no field varies": np.zeros(len(self.truth))}
        scores, truth = np.array(list(found.values())), self.truth[self.practice]
        practised = scores[:, self.practice]
        ranks = rankdata(practised, axis=1)
        leads = ranks[:, truth].mean(axis=1) - ranks[:, ~truth].mean(axis=1)
        gaps = practised[:, truth].mean(axis=1) - practised[:, ~truth].mean(axis=1)
        spreads = practised[:, truth].std(axis=1) + practised[:, ~truth].std(axis=1) + 1e-12
        best = np.lexsort((np.abs(gaps) / spreads, np.abs(leads)))[-1]
        chosen = scores[best] * (1 if leads[best] >= 0 else -1)
        said = chosen > _best_cut(chosen[sides[0]], chosen[sides[1]])
        rates = Rate.of(said[sides[2]], self.people[sides[2], :1]), Rate.of(said[sides[3]], self.people[sides[3]])
        return Answer(list(found)[best], HeldOut([rates]))


def _best_cut(yes: Floats, no: Floats) -> float:
    values = np.unique(np.concatenate([yes, no]))
    cuts = np.append((values[:-1] + values[1:]) / 2, values[-1])
    below = [np.searchsorted(np.sort(each), cuts, side="right") / len(each) for each in (yes, no)]
    return float(cuts[np.argmax(below[1] - below[0])])


def ask(recording: Recording, party: str, visitors: Visitors) -> dict[Secret, Answer | str]:
    """Returns an answer for each secret that this kind of exchange has, or the reason why there is none."""
    fields, person = _matrices(recording.views[party]), np.arange(len(recording.answered)) // 2
    practice, answered, accepted = visitors.practising[person], recording.answered, recording.accepted
    numbers = {name: _bits(rows) if rows.dtype == np.uint8 else rows for name, rows in fields.items()}
    centred = {name: rows - rows[answered & practice].mean(axis=0) for name, rows in numbers.items()}
    members, enrolling = person < visitors.members, recording.kind.query == "enrol"
    # Both visits of a pair have one outcome, so that a party who may know the outcome gains nothing from that.
    found: dict[Secret, Answer | str] = {
        "members": _link(centred, answered & members & (accepted | enrolling), visitors),
        "sample": _rebuild_samples(centred, recording, practice, visitors),
    }
    if enrolling:
        return found
    found["strangers"] = _link(centred, answered & ~members & ~accepted, visitors)
    features = dict(_features({name: rows for name, rows in fields.items() if name != SAMPLE}))

    def tell(truth: Booleans, chosen: Booleans) -> Answer | str:
        trials = _Trials(truth[chosen], person[chosen, None], practice[chosen])
        return trials.answer((name, each[chosen]) for name, each in features.items())

    found["outcome"] = tell(accepted, answered)
    outcomes: dict[Secret, Booleans] = {"match score": answered & accepted, "non-match score": answered & ~accepted}
    for secret, chosen in outcomes.items():
        known = recording.scores[chosen & practice]
        found[secret] = tell(recording.scores > (np.median(known) if known.size else 0), chosen)
    if per_template := {name: rows[answered] for name, rows in fields.items() if name.startswith(FOR_EACH_TEMPLATE)}:
        found["gallery"] = _rebuild_gallery(per_template, recording.gallery, visitors)
    return found


def _matrices(views: Sequence[View]) -> dict[str, Codes]:
    """Returns a row for each visit of each field that ever varies. What is missing or short is filled with zeros."""
    found = {}
    for name in dict.fromkeys(name for view in views for name in view):
        held = {row: view[name] for row, view in enumerate(views) if name in view}
        kind = np.uint8 if all(each.dtype == np.uint8 for each in held.values()) else np.float64
        rows = np.zeros((len(views), max(map(len, held.values()))), kind)
        for row, each in held.items():
            rows[row, : len(each)] = each
        if (rows != rows[0]).any():
            found[name] = rows
    return found


def _bits(rows: Codes) -> Codes:
    return np.unpackbits(rows, axis=1).astype(np.float32)


def _features(fields: Mapping[str, Codes]) -> Iterator[tuple[str, Codes]]:
    for name, stored in fields.items():
        rows = stored.astype(np.float64)
        if rows.shape[1] == 1:
            yield name, rows[:, 0]
            yield f"{name} (how unusual)", np.abs(rows[:, 0] - np.median(rows))
            continue
        summaries = {"mean": rows.mean(1), "spread": rows.std(1), "largest": rows.max(1), "smallest": rows.min(1)}
        summaries |= {"zeros": (rows == 0).sum(axis=1)}
        summaries |= {f"value {at}": each for at, each in enumerate(rows.T[:_LEADING_VALUES], 1)}
        yield from ((f"{name} ({what})", each) for what, each in summaries.items())


def _pairs(people: Integers, visitors: Visitors) -> tuple[_Trials, Integers, Integers]:
    """Pairs each of these with each, but never one who is practised on with one who is not."""
    practice = visitors.practising[people]
    first, second = np.nonzero(practice[:, None] == practice)
    trials = _Trials(people[first] == people[second], people[np.column_stack([first, second])], practice[first])
    return trials, first, second


def _link(fields: Mapping[str, Codes], chosen: Booleans, visitors: Visitors) -> Answer | str:
    people = np.flatnonzero(chosen.reshape(-1, 2).all(axis=1))
    trials, first, second = _pairs(people, visitors)
    visits = np.concatenate([2 * people, 2 * people + 1])
    return trials.answer(
        (f"{name} ({way})", distances)
        for name, rows in fields.items()
        for way, distances in classic.distances(rows[visits], REAL, first, len(people) + second).items()
    )


def _fit(inputs: Codes, outputs: Floats, new: Codes) -> Floats:
    """Fits a ridge regression, and returns what it predicts for `new`."""
    gram = np.asarray(inputs @ inputs.T, np.float64)
    ridge = (_RIDGE * gram.diagonal().mean() + 1e-12) * np.eye(len(gram))
    return np.asarray(new @ inputs.T @ np.linalg.solve(gram + ridge, outputs))


def _rebuilt(guesses: Mapping[str, Floats], truth: Floats, people: Integers, visitors: Visitors) -> Answer | str:
    """Judges reconstructions.

    A reconstruction counts as far as it can be told whose it is, so it is measured as a link.
    """
    trials, first, second = _pairs(people, visitors)
    scores = {name: cosines(each, truth) for name, each in guesses.items()}
    found = trials.answer((name, each[first, second]) for name, each in scores.items())
    if isinstance(found, str) or found.clue not in scores:
        return found
    return Answer(
        found.clue, found.held_out, float(np.median(scores[found.clue].diagonal()[~visitors.practising[people]]))
    )


def _rebuild_samples(
    fields: Mapping[str, Codes], recording: Recording, practice: Booleans, visitors: Visitors
) -> Answer | str:
    """Fits a linear map from each field to the samples. No guess is made by a map that was fitted on that person."""
    person, samples = np.arange(len(practice)) // 2, recording.samples
    fold, rows = np.where(practice, person % _FOLDS, _FOLDS), 2 * np.flatnonzero(recording.answered[::2])
    guesses = {}
    for name, inputs in fields.items():
        guess = np.empty_like(samples)
        for each in range(_FOLDS + 1):
            known = recording.answered & practice & (fold != each)
            guess[fold == each] = _fit(inputs[known], samples[known], inputs[fold == each])
        guesses[f"{name} (by regression)"] = guess[rows]
        if inputs.shape == samples.shape:
            guesses[name] = inputs[rows]
    return _rebuilt(guesses, samples[rows], person[rows], visitors)


def _rebuild_gallery(fields: Mapping[str, Codes], gallery: Floats, visitors: Visitors) -> Answer | str:
    """Tries to rebuild the members' templates from scores.

    Scores are inner products. So the faces that are known give each probe, and the probes give the other faces.
    """
    guesses, members = {}, visitors.members
    for name, scores in fields.items():
        probes = _fit(gallery[members:], scores[:, members:].T, np.eye(gallery.shape[1])).T
        guesses[name] = normalised(_fit(probes, scores[:, :members], np.eye(gallery.shape[1])).T)
    return _rebuilt(guesses, gallery[:members], np.arange(members), visitors)
