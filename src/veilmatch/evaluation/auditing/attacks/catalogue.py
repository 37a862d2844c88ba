"""All the tuned attacks, and one attack's work: practise, and then score the tested people's pairs."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace

import numpy as np

from veilmatch.evaluation.auditing.attacks import (
    basis,
    databases,
    features,
    few_keys,
    known,
    moves,
    overlaps,
    products,
    span,
)
from veilmatch.evaluation.auditing.attacks.choosing import Attack, Candidate, NotApplicableError, best, candidates
from veilmatch.evaluation.auditing.attacks.practice import Practice, of_known_people
from veilmatch.evaluation.auditing.blocks import Block, Situation
from veilmatch.evaluation.auditing.templates import Templates
from veilmatch.evaluation.parallel import in_order
from veilmatch.shared.arrays import Codes, Floats, Integers
from veilmatch.shared.progress import Progress

ATTACKS = (
    Attack("surviving-features", "discovered", features.surviving_features),
    Attack("surviving-pairs", "discovered", products.surviving_pairs),
    Attack("key-span", "discovered", span.key_span),
    Attack("key-moves", "discovered", moves.key_moves),
    Attack("key-axes", "discovered", basis.key_axes, every_reading=False),
    Attack("few-keys", "discovered", few_keys.few_keys, every_reading=False),
    Attack("magnitudes", "known", known.magnitudes),
    Attack("sorted-values", "known", known.sorted_values),
    Attack("shifts", "known", known.shifts),
    Attack("block-pairings", "known", known.block_pairings),
    Attack("repeated-key", "known", known.repeated_key),
    Attack("substitution", "known", known.substitution),
    Attack("decodability", "known", known.decodability),
    Attack("combinations", "known", known.combinations),
    Attack("common-points", "known", overlaps.common_points),
    Attack("shared-substrings", "known", overlaps.shared_substrings),
    Attack("lengths", "known", overlaps.lengths),
    Attack("known-people", "databases", databases.known_people, every_reading=False),
    Attack("moved-positions", "databases", databases.moved_positions, every_reading=False),
)
TURNED_OFF = "the attacks on known families were turned off"
_MOST_PAIRS = 60_000
"""About how many pairs an attack scores. More would add time, and hardly narrow an interval."""


@dataclass(frozen=True, eq=False)
class Ground:
    """What attacks of one kind practise on, and the first block whose people are not among those."""

    practice: Practice
    first_block: int = 0


@dataclass(frozen=True, eq=False)
class Outcome:
    attack: Attack
    scores: Sequence[Codes] = ()
    """For each block, of all its pairs. NaN where a pair was not scored."""
    survives: Mapping[Situation, str] = field(default_factory=dict)
    guesses: Sequence[Floats] = ()
    """For each block, a reconstruction of each subject's first sample, if the attack makes any."""
    not_measured: str | None = None
    """The reason, if the attack had nothing to try."""


def on_known_people(
    blocks: Sequence[Block], templates: Sequence[Templates], database: Integers, known: int
) -> Ground | str:
    """Practice on the first `known` subjects, who fill the first blocks."""
    if not known:
        return "there are too few subjects to set some aside as known"
    count = sum(int(block.person[0] < known) for block in blocks)
    person = np.concatenate([block.person for block in blocks[:count]])
    return Ground(of_known_people(Templates.joined(templates[:count]), person, database[: len(person)]), count)


def run_all(
    pool: Executor,
    grounds: Mapping[str, Ground | str],
    blocks: Sequence[Block],
    templates: Sequence[Templates],
    progress: Progress,
    label: str,
) -> list[Outcome]:
    """`grounds` has, for each kind of attack, what it practises on or else the reason why it is not tried."""
    tasks = [(each, ground, blocks, templates) for each in ATTACKS if isinstance(ground := grounds[each.kind], Ground)]
    skipped = [Outcome(each, not_measured=why) for each in ATTACKS if isinstance(why := grounds[each.kind], str)]
    done = progress(in_order(pool, _run, tasks), f"{label}: look for what survives", len(tasks)) if tasks else ()
    return [*done, *skipped]


def _run(task: tuple[Attack, Ground, Sequence[Block], Sequence[Templates]]) -> Outcome:
    attack, ground, blocks, templates = task
    practice = ground.practice
    try:
        found = candidates(attack, practice)
    except NotApplicableError as reason:
        return Outcome(attack, not_measured=str(reason))
    usual = best(found, practice, practice.mate)
    chosen: dict[Situation, Candidate] = {"samples": usual, "pooled": usual}
    if practice.again is not None:
        chosen["re-issue"] = best(found, practice, practice.again)
    templates = [each.resized(practice.templates.width) for each in templates]
    share = _MOST_PAIRS / sum(len(block.compared[0]) for block in blocks[ground.first_block :])
    scores = [
        _score(chosen, block, own, share if number >= ground.first_block else 0)
        for number, (block, own) in enumerate(zip(blocks, templates, strict=True))
    ]
    outcome = Outcome(attack, scores, {situation: each.survives for situation, each in chosen.items()})
    if reconstruct := usual.reconstruct:
        guesses = [reconstruct(own[block.first_samples]) for block, own in zip(blocks, templates, strict=True)]
        return replace(outcome, guesses=guesses)
    return outcome


def _score(chosen: Mapping[Situation, Candidate], block: Block, templates: Templates, share: float) -> Codes:
    """Scores this share of the block's pairs, which are in a random order among the mated and the non-mated."""
    (first, second), scores = block.compared, np.full(len(block.compared[0]), np.nan)
    wanted: dict[Candidate, list[int]] = {}
    for situation, places in block.places.items():
        taken = places[np.arange(len(places)) * share % 1 < share]
        wanted.setdefault(chosen[situation], []).extend(taken.ravel().tolist())
    for candidate, kept in wanted.items():
        if kept:
            scores[kept] = candidate.score(templates, first[kept], second[kept])
    return scores
