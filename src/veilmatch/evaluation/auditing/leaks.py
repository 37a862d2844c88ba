"""Files of protected templates, as from leaked databases. Nothing is known of the scheme or its keys."""

import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from veilmatch.evaluation import provenance
from veilmatch.evaluation.auditing import batches, linking, plugins, verdicts
from veilmatch.evaluation.auditing.adversaries import Family, Outcome, attempt
from veilmatch.evaluation.auditing.attacks import catalogue, learned, practice
from veilmatch.evaluation.auditing.plan import Audit, Plan, Reidentified, SchemeAudit
from veilmatch.evaluation.auditing.templates import Templates
from veilmatch.evaluation.bare_schemes import Opaque
from veilmatch.evaluation.dataset import SUBJECTS, check_sizes
from veilmatch.evaluation.measures.rates import Rate
from veilmatch.evaluation.parallel import in_order
from veilmatch.shared.arrays import Codes
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.progress import Progress, silent
from veilmatch.shared.schemes.base import REAL

Dump = Mapping[str, Sequence[Codes]]
"""Each subject's templates."""
DUMPS = range(2, 12 + 1)
_LARGEST_ALPHABET = 4_096
_LARGEST_GALLERY, _GALLERY_AT_ONCE = 5_000, 250
_PAIRS_RANKED, _PROBES = 200_000, (50, 500)
"""As many probes are ranked as give about that many pairs, within these bounds."""
_ADVERSARIES_RANKED = 3


@dataclass(frozen=True, eq=False)
class _Task:
    own_adversaries: Mapping[str, plugins.Source]
    batch: batches.Batch
    templates: Templates


def audit_leaks(
    dumps: Mapping[str, Dump], subjects: int | None, samples: int, plan: Plan, progress: Progress = silent
) -> Audit:
    """Audits leaked databases.

    Each two are audited by themselves, on the people who are in both, so that a difference between two populations
    cannot pose as a link.
    """
    subjects = SUBJECTS[-1] if subjects is None else subjects
    check_sizes(subjects, samples)
    if len(dumps) not in DUMPS:
        raise InvalidInputError(f"give from {DUMPS[0]} to {DUMPS[-1]} leaked databases, not {len(dumps)}")
    own = plan.own_adversaries()
    for source in own.values():
        if plugins.load_adversary(source).knows == "keys":
            raise InvalidInputError(f"{source} needs keys, and leaked templates come with none")
    common = {pair: sorted(dumps[pair[0]].keys() & dumps[pair[1]].keys()) for pair in combinations(dumps, 2)}
    usable = {pair: names for pair, names in common.items() if len(names) >= SUBJECTS[0]}
    if not usable:
        examples = " and ".join(repr(next(iter(dump))) for dump in dumps.values())
        raise InvalidInputError(
            f"the files have {max(map(len, common.values()))} subjects in common, and {SUBJECTS[0]} are needed; "
            f"label each person alike in all (their first labels are {examples})"
        )
    found, notes, hashes = [], [], plan.hashes()
    for name, dump in dumps.items():
        hashes[f"the templates of {name}"] = provenance.of_rows((who, row) for who in dump for row in dump[who])
    with plan.workers() as pool:
        for (left, right), names in common.items():
            name = Opaque.name if len(dumps) == 2 else f"{left} and {right}"
            if (left, right) in usable:
                chosen = np.random.default_rng([plan.seed, 4]).permutation(names)[:subjects].tolist()
                sides = [{each: dumps[side][each] for each in chosen} for side in (left, right)]
                others = [dumps[right][each][0] for each in sorted(dumps[right].keys() - set(chosen))]
                audited, said = _audit_two(pool, name, sides, others, samples, plan, len(usable), progress)
                found.append(audited)
                if alone := len(dumps[left]) + len(dumps[right]) - 2 * len(names):
                    said.append(f"{alone:,} subjects are in one file only, and were left out.")
            else:
                said = [f"Not measured, since they have only {len(names)} subjects in common."]
            notes += [each if len(dumps) == 2 else f"{name}: {each}" for each in said]
    return Audit(found, notes, hashes=hashes)


def _audit_two(
    pool: Executor,
    name: str,
    sides: Sequence[Dump],
    others: Sequence[Codes],
    samples: int,
    plan: Plan,
    pairs: int,
    progress: Progress,
) -> tuple[SchemeAudit, list[str]]:
    """Audits one pair of databases.

    `others` has a template of each further person in the second database. They make re-identifying harder.
    """
    rng, names = np.random.default_rng([plan.seed, 9]), list(sides[0])
    parts = [
        [held[at] for at in rng.permutation(len(held))[:samples]]
        for each in names
        for held in (side[each] for side in sides)
    ]
    person, database = np.divmod(np.repeat(np.arange(len(parts)), list(map(len, parts))), 2)
    templates = _as_templates([*(row for part in parts for row in part), *others[:_LARGEST_GALLERY]])
    known = plan.known_among(len(names))
    dealt = batches.with_pooling(batches.deal(person, rng, database, known), database)
    own = [templates[batch.rows] for batch in dealt]
    tasks = (_Task(plan.own_adversaries(), *each) for each in zip(dealt, own, strict=True))
    scored = list(progress(in_order(pool, _link, tasks), f"{name}: link", len(dealt)))
    made = practice.of_known_people(dealt, own, database, known)
    practices: dict[Family, practice.Practice | Outcome] = {
        "discovered": Outcome(not_measured="it needs the scheme's encoder"),
        "known": made if plan.known_attacks else Outcome(not_measured=linking.TURNED_OFF),
        "databases": made,
    }
    linking.add_tuned(pool, practices, dealt, scored, progress, name)
    findings = verdicts.judge(dealt, scored, plan.omega, plan.seed, pairs)
    kinds = dict.fromkeys(templates[np.flatnonzero(database == side)].describe() for side in (0, 1))
    notes = [f"Each template was read as {' in the first file, and in the second as '.join(kinds)}."]
    # Nobody is looked for on whom an adversary has practised or been trained.
    training = dealt[: verdicts.training_batches(len(dealt))]
    fresh = person >= max([known, *(batch.person[-1] + 1 for batch in training)])
    probes, mates = np.unique(2 * person + database, return_index=True)[1].reshape(-1, 2).T
    gallery = np.concatenate([mates[fresh[mates]], np.arange(len(person), len(templates))])[:_LARGEST_GALLERY]
    probes = probes[fresh[probes]][: np.clip(_PAIRS_RANKED // len(gallery), *_PROBES)]
    trained = training, [each.symbols for each in scored[: len(training)]]
    ranking = _Ranking(templates[probes], templates[gallery], plan.own_adversaries(), made, trained, plan.seed)
    ranked = progress(in_order(pool, ranking.by, best := _best(findings)), f"{name}: re-identify", len(best))
    reidentified = max(filter(None, ranked), key=lambda each: each.rate.value, default=None)
    return SchemeAudit(name, np.array(names), findings, longest=templates.width, reidentified=reidentified), notes


def _best(findings: verdicts.Findings) -> list[tuple[str, int]]:
    """Returns the adversaries that linked best, or one if none did, each with the sign of the scores that it likes."""
    each = [found for found in findings.each if found.adversary != "joint"]  # It needs the scores of all the others.
    each.sort(key=lambda found: found.assessment.linkability.severity, reverse=True)
    chosen = [found for found in each[:_ADVERSARIES_RANKED] if found.assessment.linkability.linkable] or each[:1]
    means = [[side.scores.mean() for side in findings.scores(found).sides] for found in chosen]
    return [(found.adversary, 1 if own >= other else -1) for found, (own, other) in zip(chosen, means, strict=True)]


@dataclass(frozen=True, eq=False)
class _Ranking:
    """Looks for each probe's person in a gallery.

    Row i of `probes` and row i of `gallery` are one person's. The gallery goes on with other people.
    """

    probes: Templates
    gallery: Templates
    own_adversaries: Mapping[str, plugins.Source]
    practice: practice.Practice | Outcome
    trained: tuple[Sequence[batches.Batch], Sequence[learned.Symbols]]
    seed: int

    def by(self, adversary: tuple[str, int]) -> Reidentified | None:
        """Returns None if the adversary fails on some of the pairs. A tie is settled by lot."""
        (name, sign), count, columns = adversary, len(self.probes), []
        score = self._scorer(name)
        for rows in np.array_split(np.arange(len(self.gallery)), math.ceil(len(self.gallery) / _GALLERY_AT_ONCE)):
            first, second = np.indices((count, len(rows)), np.int32).reshape(2, -1)
            both = Templates.joined([self.probes, self.gallery[rows]])
            # The people are numbered above any who are known, whom a tuned attack would skip.
            batch = batches.Batch(slice(len(both)), SUBJECTS.stop + np.arange(len(both)), first, count + second)
            if (scores := score(batch, both)) is None or np.isnan(scores).any():
                return None
            columns.append(sign * scores.reshape(count, -1))
        lots = np.random.default_rng([self.seed, 14]).permutation(len(self.gallery))
        hits = lots[np.hstack(columns)[:, lots].argmax(axis=1)] == np.arange(count)
        return Reidentified(name, Rate.of(hits, None), len(self.gallery))

    def _scorer(self, name: str) -> Callable[[batches.Batch, Templates], Codes | None]:
        usual = name.removesuffix(" (built in)") if name not in self.own_adversaries else ""
        if usual in catalogue.TUNED and isinstance(self.practice, practice.Practice):
            tuned = catalogue.TUNED[usual](self.practice)
            return lambda batch, both: attempt(tuned, batch, both).scores
        if usual == "learned":
            weights = learned.fit(*self.trained, min(each.length for each in self.trained[1]))
            return lambda batch, both: learned.score(weights, batch, learned.Symbols.of(both.values, both.alphabet))
        return lambda batch, both: _link(_Task(self.own_adversaries, batch, both)).scores.get((name, "templates"))


def _as_templates(rows: Sequence[Codes]) -> Templates:
    """Guesses the alphabet of leaked rows.

    Two values of any kind are bits. Whole numbers in a small range are symbols.
    """
    values = np.concatenate(rows)
    low, high = values.min().item(), values.max().item()
    if ((values == low) | (values == high)).all():
        return Templates.of([row == high for row in rows], 2)
    if low < 0 < high:  # Zero stays in the middle, where the attacks on signs expect it.
        low, high = min(low, -high), max(high, -low)
    if high - low < _LARGEST_ALPHABET and (values % 1 == 0).all():
        return Templates.of([row.astype(np.float64) - low for row in rows], int(high - low) + 1)
    return Templates.of(rows, REAL)


def _link(task: _Task) -> linking.BatchScores:
    templates = task.templates
    scheme = Opaque(templates.width, templates.alphabet)
    values = templates.values if templates.alphabet == REAL else templates.values.astype(np.int64)
    return replace(linking.without_keys(scheme, task.batch, values, task.own_adversaries), templates=templates)
