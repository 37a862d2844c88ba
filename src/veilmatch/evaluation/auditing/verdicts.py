"""From the blocks' scores to a finding for each adversary."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from veilmatch.evaluation.auditing import learned
from veilmatch.evaluation.auditing.adversaries import Knows
from veilmatch.evaluation.auditing.blocks import Block, Pairs
from veilmatch.evaluation.auditing.linking import BlockScores, Who
from veilmatch.evaluation.measures.assessment import Assessment
from veilmatch.evaluation.measures.joint import fit_classifier
from veilmatch.evaluation.measures.leakage import Linkability
from veilmatch.inputs.scores import Scores
from veilmatch.shared.arrays import Codes


@dataclass(frozen=True, eq=False)
class Finding:
    adversary: str
    knows: Knows
    assessment: Assessment
    raw: Codes


@dataclass(frozen=True, eq=False)
class Findings:
    pairs: Pairs
    each: list[Finding]

    def worst(self, knows: Knows) -> Finding | None:
        chosen = (found for found in self.each if found.knows == knows)
        return max(chosen, key=lambda found: found.assessment.linkability.severity, default=None)

    def overall(self, knows: Knows) -> Linkability:
        """That of the best of these adversaries. Any of them may really be the best, so `upper` is the highest."""
        found = [each.assessment.linkability for each in self.each if each.knows == knows]
        return replace(max(found, key=lambda each: each.severity), upper=max(each.upper for each in found))

    def scores(self, finding: Finding) -> Scores:
        return self.pairs.by_class(finding.raw)


def notes(blocks: Sequence[Block]) -> list[str]:
    return [] if len(blocks) > 1 else ["There are too few subjects to train the 'learned' and 'joint' adversaries."]


def judge(blocks: Sequence[Block], results: Sequence[BlockScores], omega: float, seed: int) -> Findings:
    """The first third of the blocks trains the two adversaries that learn, and the rest tests them."""
    pairs = Pairs(blocks)
    scores: dict[Who, Codes] = {
        who: np.concatenate([each.scores.pop(who) for each in results]) for who in list(results[0].scores)
    }
    if training := (len(blocks) + 1) // 3:
        mated = np.concatenate([block.mated for block in blocks[:training]])
        rows = np.column_stack([found for (_, knows), found in scores.items() if knows == "templates"])
        classify = fit_classifier(rows[: len(mated)][mated], rows[: len(mated)][~mated], np.random.default_rng(seed))
        scores["joint", "templates"] = classify(rows[len(mated) :]).astype(np.float32)
        del rows
        weights = learned.fit(blocks[:training], [each.symbols for each in results[:training]])
        tested = zip(blocks[training:], results[training:], strict=True)
        found = [learned.score(weights, block, each.symbols).astype(np.float32) for block, each in tested]
        scores["learned", "templates"] = np.concatenate(found)
    findings = [
        Finding(name, knows, Assessment.of(pairs.by_class(raw), tests=len(scores), omega=omega, seed=seed), raw)
        for (name, knows), raw in scores.items()
    ]
    return Findings(pairs, sorted(findings, key=lambda found: found.knows == "keys"))
