"""Which columns of a table are the scores, and which say whether a pair is mated."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from veilmatch.inputs.files.columns import Column, respelled
from veilmatch.inputs.files.joins import alike
from veilmatch.inputs.files.label_values import MATED, NON_MATED, SIDES, TRUTH_WORDS, Kinds, is_label, kinds, meaning
from veilmatch.inputs.files.reading import choices
from veilmatch.inputs.files.tables import Table, least
from veilmatch.shared.arrays import Booleans, Floats, Integers

_SURE_LABELS = (
    "(is_)?(mated|genuine)|((true|actual|gt)_)?labels?|actual(_match|_result)?|(ground_?)?truth|gt|y_true|expected"
)
_LIKELY_LABELS = "(is_?)?same(_person)?|(is_)?target(_?type)?|class|y|((pair|trial)_)?type"
_DECISIONS = "(.+_)?(verified|accept(ed)?|decision|pred(icted|iction)?s?|pass(ed)?)(_.+)?"
_SCORES = r"(?!.*thr(esh)?(old)?(_|$))(.+_)?(scores?|similarity|sim|distance|dist|cosine|llr)(_.+|\d+)?"
_PERSON = "(subject|person|identity|speaker|user|name|id)"
_SUBJECT_PAIRS = (
    ("bio_ref_subject_id", "probe_subject_id"),
    ("bio_ref_reference_id", "probe_reference_id"),
    (
        f"(ref|reference|claimed|enrol+(ed)?|gallery|model|template)(_{_PERSON})*",
        f"(probe|real|true|query|test)(_{_PERSON})*",
    ),
    (f"{_PERSON}(_id)?_?(1|a|left)", f"{_PERSON}(_id)?_?(2|b|right)"),
)
NAMES = "|".join([_SURE_LABELS, _LIKELY_LABELS, _SCORES, *SIDES])
KEY_NAMES = f"(?!({'|'.join(TRUTH_WORDS.values())})$)({NAMES}|key|answer)"
"""A key may be all words, and there a word that is also a label cannot mark the header."""


def score_candidates(table: Table, wanted: Sequence[str]) -> list[Column]:
    """Returns the columns that were asked for or, failing that, all that could be the score."""
    numeric = [each for each in table.free if each.is_numeric or each.holds_lists]
    named = table.named("scores?") or [each for each in table.named(_SCORES) if each in numeric]
    if wanted or named:
        return table.asked(wanted, each=True) or named
    others = table.asked(choices.get().label_column)
    others += subject_pair(table) + table.named("") if table.headed else []
    found = [each for each in numeric if each not in others and not is_label(each)]
    found = least({each: (not (table.headed or each.has_fractions), each.counts_rows) for each in found})
    # In Bob's layouts the score follows the probe's name. It may be all 1 and 0, which elsewhere makes a label.
    in_bobs = not table.headed and found[1:] and found[0].is_count and not table.columns[-2].is_numeric
    alone = not found and numeric == table.columns and numeric[-1] not in others
    return numeric[-1:] if in_bobs or alone else found


def take_subjects(table: Table, label: Column | None, attacks: Booleans) -> Integers | None:
    """Returns each pair's two subjects as numbers, if two columns name them and any labels agree."""
    if (subjects := _subjects(pair := subject_pair(table))) is None:
        return None
    same = subjects[:, 0] == subjects[:, 1]
    if label and (wrong := np.count_nonzero((kinds(label) == np.where(same, NON_MATED, MATED)) & ~attacks)):
        table.warn(
            f"in {wrong:,} rows {label} disagrees with {pair[0]} and {pair[1]}, so those are not taken for subjects"
        )
        return None
    table.take("subject", pair)
    table.merged(pl.concat([column.texts().unique(maintain_order=True) for column in pair]))
    return subjects


def _subjects(pair: Sequence[Column]) -> Integers | None:
    """Returns None unless some row has one subject twice. Two paths that are equal name one sample, and no subject."""
    if not pair or (pair[0].holds_paths and pair[1].holds_paths and not choices.get().subject_column):
        return None
    distinct = [column.ids.unique() for column in pair]
    numbers = pl.concat(map(respelled, alike(*distinct))).rank("dense").cast(pl.Int32) - 1
    parts = zip(pair, distinct, (numbers[: len(distinct[0])], numbers[len(distinct[0]) :]), strict=True)
    subjects = np.column_stack([column.ids.replace_strict(old, new) for column, old, new in parts])
    return subjects if (subjects[:, 0] == subjects[:, 1]).any() else None


def subject_pair(table: Table) -> list[Column]:
    if asked := table.asked(choices.get().subject_column, each=True):
        if len(asked) != 2:
            raise table.refusal("give --subject-column twice: for the reference's subject, and for the probe's")
        return asked
    if not table.headed:
        # Bob's layouts are: claimed, real, probe; and claimed, model, real, probe.
        rest = [each for each in table.free if not (is_label(each) or (each.number == 1 and each.counts_rows))]
        return {2: rest, 3: rest[:2], 4: rest[::2]}.get(len(rest), [])
    for patterns in _SUBJECT_PAIRS:
        if all(found := [[each for each in table.columns if re.fullmatch(names, each.name)] for names in patterns]):
            # Beside 'probe_subject', a column 'probe_id' is likely to name a sample.
            return [max(columns, key=lambda each: "subject" in each.name) for columns in found]
    return []


def take_label(table: Table, scores: Floats, scored: Table) -> Column | None:
    """Returns the column with the truth, for the `scores` of `scored`. `table` is the same table, or its key."""
    if asked := table.asked(choices.get().label_column):
        return table.take_one("label", asked, "--label-column")
    pair, sure, likely = subject_pair(scored), table.named(_SURE_LABELS), table.named(_LIKELY_LABELS)
    excluded = pair + table.named(_DECISIONS)
    labels = [each for each in table.free if each not in excluded and is_label(each)]
    decided = [each for each in labels if table is scored and _follows_threshold(kinds(each), scores)]
    trusted = [each for each in likely + table.named("(is_)?match") if each not in decided]
    if (subjects := _subjects(pair)) is not None:
        same = subjects[:, 0] == subjects[:, 1]
        # Equal names may be a few samples that were compared with themselves, but then the label calls them mated.
        plausible = [each for each in labels if not table.headed or (each in likely and each in trusted)]
        labels = [each for each in labels if each in sure or (each in plausible and kinds(each)[same].all())]
    elif not set(labels) & set(sure):
        # A column whose name or place makes it the label is taken whatever it holds, so that the error names the cell.
        lone = table.free if len(table.free) == 1 and not table.headed else []
        labels = sure[:1] or labels or likely[:1] or lone
    if not (
        found := least({each: (each not in sure, each not in likely, each not in sure + trusted) for each in labels})
    ):
        return None
    rivals = [each for each in found[1:] if (kinds(each) != kinds(found[0])).any()]
    label = table.take_one("label", [found[0], *rivals], "--label-column")
    vague = table.headed and label not in sure + likely and meaning(str(label.cells[0]), TRUTH_WORDS) is None
    doubt = f"{label} follows exactly from a threshold on the score, as a system's own decision would"
    if label in decided and vague:
        raise table.refusal(f"{doubt}; if it is the truth all the same, say so with --label-column")
    if label in decided and subjects is None and len(label.cells) >= 30:
        table.warn(f"{doubt}; if it is one, the error rates mean nothing, and if not, --label-column confirms it")
    elif vague:
        table.warn(f"{label} was taken for the truth, with 1 for mated; --label-column confirms that, or names another")
    return label


def _follows_threshold(kinds: Kinds, scores: Floats) -> bool:
    mated, non_mated = (scores[(kinds == kind) & np.isfinite(scores)] for kind in (MATED, NON_MATED))
    return bool(mated.size and non_mated.size and (mated.min() >= non_mated.max() or mated.max() <= non_mated.min()))
