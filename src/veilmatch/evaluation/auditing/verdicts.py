"""From the batches' scores to a finding for each adversary, in each situation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from veilmatch.evaluation.auditing.adversaries import Family, Knows, Outcome, Who
from veilmatch.evaluation.auditing.attacks import learned
from veilmatch.evaluation.auditing.batches import Batch, Pairs, Situation
from veilmatch.evaluation.auditing.linking import BatchScores
from veilmatch.evaluation.measures.assessment import Assessment
from veilmatch.evaluation.measures.joint import fit_classifier
from veilmatch.evaluation.measures.leakage import Linkability
from veilmatch.evaluation.measures.scores import Scores
from veilmatch.shared.arrays import Codes

_SHARES: dict[Situation, int] = {"samples": 1, "re-issue": 2, "pooled": 2}
"""A false link has a chance of 2.5% for two samples, and half of that in each other situation: 5% in all."""


@dataclass(frozen=True, eq=False)
class Finding:
    adversary: str
    knows: Knows
    assessment: Assessment
    raw: Codes
    """The adversary's scores, with NaN for pairs that it left out, such as those that it was fitted on."""
    family: Family | None = None
    """The family of a tuned attack, or None for an adversary that needs no practice."""
    survives: str | None = None
    """What a tuned attack linked by, if it did link."""


@dataclass(frozen=True, eq=False)
class Findings:
    pairs: Pairs
    each: list[Finding]
    further: Mapping[Situation, "Findings"] = field(default_factory=dict)
    not_measured: Mapping[str, str] = field(default_factory=dict)
    """Adversaries that had nothing to try, each with the reason."""
    errors: Mapping[Who, str] = field(default_factory=dict)
    """Adversaries that an exception stopped. What they scored in other batches still counts."""

    @property
    def situations(self) -> dict[Situation, "Findings"]:
        return {"samples": self, **self.further}

    def tried(self, knows: Knows) -> bool:
        return any(found.knows == knows for found in self.each)

    def worst(self, knows: Knows) -> Finding:
        return max(self._open_to(knows), key=lambda found: found.assessment.linkability.severity)

    def overall(self, knows: Knows) -> Linkability:
        """Returns the best adversary's linkability. Any of them may really be the best, so `upper` is the highest."""
        found = self.worst(knows).assessment.linkability
        return replace(
            found,
            value=max(found.value, self.worst("templates").assessment.linkability.value),
            upper=max(each.assessment.linkability.upper for each in self._open_to(knows)),
        )

    def scores(self, finding: Finding) -> Scores:
        return self.pairs.by_class(finding.raw)

    def _open_to(self, knows: Knows) -> list[Finding]:
        """Returns the findings of adversaries who know this much. Whoever has the keys has the templates too."""
        return [found for found in self.each if found.knows in (knows, "templates")]


def judge(
    batches: Sequence[Batch],
    results: Sequence[BatchScores],
    omega: float,
    seed: int,
    verdicts: int = 1,
) -> Findings:
    """Turns the adversaries' scores into findings.

    `verdicts` is how many such judgements share the chance of a false link.
    """
    outcomes = [each for result in results for each in result.outcomes.items()]
    not_measured = {name: each.not_measured for (name, _), each in outcomes if each.not_measured}
    errors = {who: each.error for who, each in outcomes if each.error}
    tuned = {who: each for who, each in outcomes if each.family}
    if training := training_batches(len(batches)):
        train_learners(batches, results, training, seed)
    else:
        not_measured |= dict.fromkeys(("learned", "joint"), "there are too few subjects to train it")
    found = {}
    for situation in batches[0].places:
        pairs, columns = Pairs(batches, situation), _columns(batches, results, situation)
        columns = {who: raw for who, raw in columns.items() if pairs.can_test(raw)}
        each, tests = [], len(columns) * _SHARES[situation] * verdicts
        for who, raw in sorted(columns.items(), key=lambda item: item[0][1] == "keys"):
            finding = Finding(*who, Assessment.of(pairs.by_class(raw), tests=tests, omega=omega, seed=seed), raw)
            if who in tuned:
                survives = tuned[who].survives[situation] if finding.assessment.linkability.linkable else None
                finding = replace(finding, family=tuned[who].family, survives=survives)
            each.append(finding)
        found[situation] = Findings(pairs, each)
    return replace(found.pop("samples"), further=found, not_measured=not_measured, errors=errors)


def training_batches(batches: int) -> int:
    """Returns how many of the first batches the adversaries that learn are trained on."""
    return (batches + 1) // 3


def _columns(batches: Sequence[Batch], results: Sequence[BatchScores], situation: Situation) -> dict[Who, Codes]:
    """Returns each adversary's scores in one situation. The further situations are for those without the keys."""
    places, scored = [batch.places[situation] for batch in batches], [each.scores for each in results]
    return {
        who: np.concatenate(
            [
                each[who][at].mean(axis=1) if who in each else np.full(len(at), np.nan, np.float32)
                for each, at in zip(scored, places, strict=True)
            ]
        )
        for who in dict.fromkeys(who for each in scored for who in each)
        if situation == "samples" or who[1] == "templates"
    }


def train_learners(batches: Sequence[Batch], results: Sequence[BatchScores], training: int, seed: int) -> None:
    """Trains on the first third of the subjects, and scores the others.

    `learned` weights the agreement at each position. `joint` fits boosted trees to the scores of all other adversaries
    that have no keys.
    """
    columns = _columns(batches[:training], results[:training], "samples")
    inputs = [who for who, raw in columns.items() if who[1] == "templates" and not np.isnan(raw).all()]
    inputs = [who for who in inputs if all(who in each.scores for each in results)]
    rows, mated = (
        np.column_stack([columns[who] for who in inputs]),
        np.concatenate([b.mated for b in batches[:training]]),
    )
    classify = fit_classifier(rows[mated], rows[~mated], np.random.default_rng(seed))
    length = min(each.symbols.length for each in results)
    weights = learned.fit(batches[:training], [each.symbols for each in results[:training]], length)
    for batch, each in zip(batches[training:], results[training:], strict=True):
        each.add(("joint", "templates"), Outcome(classify(np.column_stack([each.scores[who] for who in inputs]))))
        each.add(("learned", "templates"), Outcome(learned.score(weights, batch, each.symbols)))
