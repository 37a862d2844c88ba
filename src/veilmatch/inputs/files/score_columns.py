"""Which columns of a table are the scores, and which say whether a pair is mated."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from veilmatch.inputs.files.columns import NUMBER, Column, plain_name
from veilmatch.inputs.files.reading import choices
from veilmatch.inputs.files.tables import Table
from veilmatch.shared.arrays import Booleans, Floats, Integers

Kinds = np.typing.NDArray[np.int8]
NON_MATED, MATED, ATTACK = range(3)
SIDES = (
    "(mated|genuine|positive|target|client)s?(_(scores?|pairs|trials))?",
    "(non_?mated|impost[eo]r|negative|non_?target)s?(_(scores?|pairs|trials))?",
)
_TRUTH_WORDS = {
    MATED: f"{SIDES[0]}|gen|tgt|same(_person|_speaker)?",
    NON_MATED: f"{SIDES[1]}|unmated|imp|diff(erent)?(_person|_people|_speaker)?",
    ATTACK: "spoof(ed)?|attack|morph",
}
_WORDS = _TRUTH_WORDS | {
    MATED: f"{_TRUTH_WORDS[MATED]}|true|yes|y|match",
    NON_MATED: f"{_TRUTH_WORDS[NON_MATED]}|false|no|n|(non?_?|mis)match",
}
"""The further words, like 1 and 0, may as well be a system's decision."""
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
KEY_NAMES = f"(?!({'|'.join(_TRUTH_WORDS.values())})$)({NAMES}|key|answer)"
"""A key may be all words, and there a word that is also a label cannot mark the header."""


def score_candidates(table: Table, wanted: Sequence[str]) -> list[Column]:
    """The columns that were asked for or, failing that, all that could be the score."""
    numeric = [each for each in table.free if each.is_numeric or each.holds_lists]
    if (
        named := table.asked(wanted, each=True)
        or table.named("scores?")
        or [each for each in table.named(_SCORES) if each in numeric]
    ):
        return named
    others = table.asked(choices.get().label_column) + (_subject_pair(table) if table.headed else [])
    found = [each for each in numeric if each not in others and (each.title or not table.headed) and not is_label(each)]
    fractions = [each for each in found if not table.headed and each.has_fractions]
    return (
        fractions
        or [each for each in found if not each.counts_rows]
        or found
        or numeric[-1:] * (numeric == table.columns)
    )


def take_subjects(table: Table, label: Column | None) -> Integers | None:
    """Each pair's two subjects as numbers, if two columns name them and the labels, where there are any, agree."""
    pair = _subject_pair(table)
    if not pair or not (same := _same_subject(pair)).any():
        return None
    if label and (wrong := np.count_nonzero(kinds(label) == np.where(same, NON_MATED, MATED))):
        table.warn(
            f"in {wrong:,} rows {label} disagrees with {pair[0]} and {pair[1]}, so those are not taken for subjects"
        )
        return None
    table.take("subject", pair)
    names = pl.concat([column.texts() for column in pair])
    return names.cast(pl.Enum(names.unique().sort())).to_physical().to_numpy().astype(np.int32).reshape(2, -1).T


def _subject_pair(table: Table) -> list[Column]:
    if asked := table.asked(choices.get().subject_column, each=True):
        if len(asked) != 2:
            raise table.refusal("give --subject-column twice: for the reference's subject, and for the probe's")
        return asked
    if not table.headed:
        # Bob's layouts are: claimed, real, probe; and claimed, model, real, probe.
        rest = [each for each in table.free if not (is_label(each) or (each.number == 1 and each.counts_rows))]
        return {2: rest, 3: rest[:2], 4: rest[::2]}.get(len(rest), [])
    for patterns in _SUBJECT_PAIRS:
        if all(found := list(map(table.named, patterns))):
            # Of 'probe_id' and 'probe_subject', the first is likely a sample's.
            return [max(columns, key=lambda each: "subject" in each.name) for columns in found]
    return []


def _same_subject(pair: Sequence[Column]) -> Booleans:
    """Two paths that are equal name one sample, and say nothing of the pairs of different samples."""
    are_samples = pair[0].holds_paths and not choices.get().subject_column
    return ((pair[0].ids == pair[1].ids) & (not are_samples)).to_numpy()


def take_label(table: Table, scores: Floats, pair_in: Table) -> Column | None:
    """The column with the truth. One that follows from a threshold on `scores` may be a system's decision instead."""
    if asked := table.asked(choices.get().label_column):
        return table.take_one("label", asked, "--label-column")
    pair, sure, likely = _subject_pair(pair_in), table.named(_SURE_LABELS), table.named(_LIKELY_LABELS)
    labels = [
        each for each in table.free if each not in pair and not re.fullmatch(_DECISIONS, each.name) and is_label(each)
    ]
    decided = [each for each in labels if table is pair_in and _follows_threshold(kinds(each), scores)]
    undecided = [each for each in labels if each not in decided]
    by_rank = [[each for each in sure if each in labels]]
    if has_subjects := bool(pair and (same := _same_subject(pair)).any()):
        plausible = [each for each in undecided if each in likely] if table.headed else labels
        by_rank.append([each for each in plausible if kinds(each)[same].all()])
    else:
        # A column that holds no labels is still taken if its name or place says so, so that the error names the cell.
        by_rank += [
            sure[:1],
            [each for each in likely if each in undecided],
            [each for each in likely if each in labels],
        ]
        by_rank += [[each for each in table.named("(is_)?match") if each in undecided], labels, likely[:1]]
        by_rank.append(table.free if len(table.free) == 1 and not table.headed else [])
    if not (found := next(filter(None, by_rank), [])):
        return None
    rivals = [each for each in found[1:] if (kinds(each) != kinds(found[0])).any()]
    label = table.take_one("label", [found[0], *rivals], "--label-column")
    vague = table.headed and label not in sure + likely and _meaning(str(label.cells[0]), _TRUTH_WORDS) is None
    doubt = f"{label} follows exactly from a threshold on the score, as a system's own decision would"
    if label in decided and vague:
        raise table.refusal(f"{doubt}; if it is the truth all the same, say so with --label-column")
    if label in decided and not has_subjects and len(label.cells) >= 30:
        table.warn(f"{doubt}; if it is one, the error rates mean nothing, and if not, --label-column confirms it")
    elif vague:
        table.warn(f"{label} was taken for the truth, with 1 for mated; --label-column confirms that, or names another")
    return label


def _follows_threshold(kinds: Kinds, scores: Floats) -> bool:
    mated, non_mated = (scores[(kinds == kind) & np.isfinite(scores)] for kind in (MATED, NON_MATED))
    return bool(mated.size and non_mated.size and (mated.min() >= non_mated.max() or mated.max() <= non_mated.min()))


def _meaning(value: str, words: dict[int, str]) -> int | None:
    return next((kind for kind, pattern in words.items() if re.fullmatch(pattern, plain_name(value))), None)


def _meanings(column: Column) -> dict[object, int]:
    """The kind of pair that each of its values stands for, of those values that stand for one."""
    found = {}
    for value in column.cells.unique().head(99):
        if NUMBER.fullmatch(text := str(value)):
            found[value] = {1.0: MATED, 0.0: NON_MATED, -1.0: NON_MATED}.get(
                float(text.replace("−", "-").replace(",", "."))
            )
        else:
            found[value] = _meaning(text, _WORDS)
    return {value: kind for value, kind in found.items() if kind is not None}


def is_label(column: Column) -> bool:
    """Whether it holds words or numbers for mated and non-mated, and few others."""
    if column.cells.dtype.is_nested() or column.cells.head(200).n_unique() > 12:
        return False
    known = _meanings(column)
    return {MATED, NON_MATED} <= set(known.values()) and column.cells.is_in(list(known)).sum() >= 0.9 * len(
        column.cells
    )


def kinds(label: Column) -> Kinds:
    found = np.full(len(label.cells), -1, np.int8)
    for value, kind in _meanings(label).items():
        found[label.cells.eq_missing(value).to_numpy()] = kind
    label.check(pl.Series(found < 0), "{!r} is not a label; write 1 for mated, and 0 or -1 for non-mated")
    return found
