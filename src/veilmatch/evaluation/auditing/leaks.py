"""Two files of protected templates, as from two leaked databases. Nothing is known of the scheme or its keys."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from veilmatch.evaluation.auditing import blocks, linking, plugins, verdicts
from veilmatch.evaluation.auditing.run import Audit, Plan, SchemeAudit
from veilmatch.evaluation.bare_schemes import Opaque
from veilmatch.evaluation.dataset import SUBJECTS
from veilmatch.evaluation.parallel import all_cores, in_order
from veilmatch.inputs.files.template_files import read_templates
from veilmatch.shared.arrays import Codes
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.progress import Progress, silent
from veilmatch.shared.schemes.base import REAL

_LARGEST_ALPHABET = 4_096


@dataclass(frozen=True, eq=False)
class _Task:
    scheme: Opaque
    own_adversaries: Sequence[str]
    block: blocks.Block
    templates: Codes


def audit_leaks(
    paths: tuple[Path, Path], subjects: int, samples: int, plan: Plan, progress: Progress = silent
) -> Audit:
    """Only people who are in both files are used, so that a difference between two populations cannot pose as a
    link."""
    for name in plan.adversaries:
        if plugins.load_adversary(name).knows == "keys":
            raise InvalidInputError(f"{name} needs keys, and leaked templates come with none")
    files = [read_templates(path) for path in paths]
    lengths = sorted({len(each) for file in files for templates in file.values() for each in templates})
    if len(lengths) > 1:
        raise InvalidInputError(f"the templates differ in length, from {lengths[0]:,} to {lengths[-1]:,} values")
    common = sorted(files[0].keys() & files[1].keys())
    if len(common) < SUBJECTS[0]:
        examples = " and ".join(repr(next(iter(file))) for file in files)
        raise InvalidInputError(
            f"the files have {len(common)} subjects in common, and {SUBJECTS[0]} are needed; "
            f"label each person alike in both (their first labels are {examples})"
        )
    rng = np.random.default_rng([plan.seed, 4])
    names = rng.permutation(common)[:subjects]
    parts = [rng.permutation(file[name])[:samples] for name in names.tolist() for file in files]
    owner = np.repeat(np.arange(len(parts)), list(map(len, parts)))
    templates, alphabet = _as_codes(np.concatenate(parts))
    scheme, dealt = Opaque(lengths[0], alphabet), blocks.deal(owner // 2, rng, database=owner % 2)
    with all_cores(plan.scheduler) as pool:
        tasks = (_Task(scheme, plan.adversaries, block, templates[block.rows]) for block in dealt)
        scored = list(progress(in_order(pool, _link, tasks), "link", len(dealt)))
    kind = {REAL: "real numbers", 2: "bits"}.get(alphabet, f"symbols of {alphabet} kinds")
    notes = [f"Each template was read as {lengths[0]:,} {kind}.", *verdicts.notes(dealt)]
    if alone := len(files[0]) + len(files[1]) - 2 * len(common):
        notes.append(f"{alone:,} subjects are in one file only, and were left out.")
    return Audit(names, [SchemeAudit(scheme.name, verdicts.judge(dealt, scored, plan.omega, plan.seed))], notes)


def _as_codes(values: Codes) -> tuple[Codes, int]:
    """Two values of any kind are bits. Whole numbers in a small range are symbols."""
    low, high = values.min().item(), values.max().item()
    if ((values == low) | (values == high)).all():
        return (values == high).astype(np.int8), 2
    if high - low < _LARGEST_ALPHABET and (values % 1 == 0).all():
        return (values.astype(np.float64) - low).astype(np.int16), int(high - low) + 1
    return values.astype(np.float64), REAL


def _link(task: _Task) -> linking.BlockScores:
    templates = task.templates if task.scheme.alphabet == REAL else task.templates.astype(np.int64)
    with plugins.blaming(*task.own_adversaries):
        seen = {each: each.view(templates, None) for each in linking.enlist(task.scheme, task.own_adversaries)}
        return linking.score_block(task.scheme, task.block, templates, seen)
