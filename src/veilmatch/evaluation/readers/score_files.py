"""Files of comparison scores, as the field's tools and spreadsheets write them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from veilmatch.evaluation.measures.scores import Scores, Side
from veilmatch.evaluation.readers import score_columns, score_layouts
from veilmatch.inputs.files import formats, joins, label_values, workbooks
from veilmatch.inputs.files.columns import Column, plain_name
from veilmatch.inputs.files.label_values import ATTACK, MATED, NON_MATED, SIDES
from veilmatch.inputs.files.reading import choices, opening
from veilmatch.inputs.files.tables import Table, listed
from veilmatch.shared.arrays import Booleans, Floats, Integers
from veilmatch.shared.errors import InvalidInputError

_ROLES = ("mated", "non_mated")
_WAYS_TO_LABEL = (
    "Name the column with the truth (1 is mated) by --label-column, or the two columns of subjects by "
    "--subject-column, or give labelled trials with --key, or two files with --mated and --non-mated"
)
_LFW_PAIRS = re.compile(rb"\d+(\s\d+)?\s+[^\d\s]\S*\t\d+\t\d+\r?\n")


@dataclass(frozen=True, eq=False)
class ScoreFile:
    source: str
    columns: dict[str, Scores]
    """One score, or several of the same pairs."""
    failures: tuple[int, int]
    """Mated and non-mated rows without a finite score, which are left out."""
    groups: tuple[pl.Series, pl.Series] | None = None
    """The group of each mated and each non-mated score, under the name of their column."""
    attacks: int = 0
    """Spoofs are neither mated nor non-mated, and are left out."""


@dataclass(frozen=True, eq=False)
class _Pairs:
    """Some rows of a file. `scores` has a column for each score."""

    scores: Floats
    subjects: Integers | None = None
    groups: pl.Series | None = None
    failures: int = 0

    def where(self, chosen: Booleans | bool = True) -> "_Pairs":
        """Returns those of the chosen rows that have a real score. The others of them are its failures."""
        real = np.isfinite(self.scores) & ~np.isin(self.scores, choices.get().failure_score)
        kept = np.asarray(chosen & real.all(axis=1))
        if kept.all():
            return self
        subjects = None if self.subjects is None else self.subjects[kept]
        groups = None if self.groups is None else self.groups.filter(kept)
        return _Pairs(self.scores[kept], subjects, groups, int(np.count_nonzero(chosen & ~kept)))


def read_scores(path: Path, wanted: Sequence[str] = (), key: Path | None = None, by: str | None = None) -> ScoreFile:
    """Reads one file with both kinds of pair. `key` is a file that has their labels, and `by` a column of groups."""
    if _has_a_sheet_for_each_side(path):
        return read_two(path, path, wanted, by)
    table = _table(path, wanted, by)
    sides = [[each for each in table.named(names) if not label_values.is_label(each)] for names in SIDES]
    if all(sides) and not (key or by or wanted):
        for role, columns in zip(_ROLES, sides, strict=True):
            table.take_one(role, columns, "a file of its own")
        return _assemble(["score"], *((table, _Pairs(score_layouts.pooled(columns)).where()) for columns in sides))
    score_layouts.unfold(table)
    labels = _key(key, by) if key else table
    if key:
        joins.align_with_key(table, score_columns.score_candidates(table, wanted)[-max(len(wanted), 1) :], labels)
    attacks = np.any([label_values.take_attacks(each) for each in {table, labels}], axis=0)
    groups = (table if by and table.named(plain_name(by)) else labels).take_groups(by)
    columns = _take_scores(table, wanted)
    scores = np.column_stack([column.numbers() for column in columns])
    label = score_columns.take_label(labels, scores[:, 0], table)
    subjects = score_columns.take_subjects(table, label, attacks)
    if label:
        kinds = label_values.kinds(label)
    elif subjects is not None and not key:
        kinds = (subjects[:, 0] == subjects[:, 1]).astype(np.int8)
    else:
        decision = next(filter(label_values.is_label, labels.free), None)
        hint = f"; {decision} looks like a system's own decision, not the truth" if decision else ""
        if pair := " and ".join(repr(each.ids[0]) for each in score_columns.subject_pair(table)):
            hint += f"; its two ids, such as {pair}, never name one subject"
        raise labels.refusal(f"it does not say which scores are mated{hint}. {_WAYS_TO_LABEL}")
    kinds[attacks] = ATTACK
    mated, non_mated = (_Pairs(scores, subjects, groups).where(kinds == kind) for kind in (MATED, NON_MATED))
    if spoofs := int(np.count_nonzero(kinds == ATTACK)):
        table.warn(f"{spoofs:,} rows are spoofs, which are neither mated nor non-mated, and were left out")
    if not label and len(mated.scores) > 4 and np.ptp(mated.scores) < np.ptp(scores) / 1000:
        table.warn("the mated scores are all alike, as if the names were of samples, each compared with itself")
    score_layouts.warn_of_histogram(table, non_mated.scores[:, 0])
    if key:
        labels.announce(trials=len(kinds))
    return replace(_assemble(_names(columns), (table, mated), (table, non_mated)), attacks=spoofs)


def read_two(mated: Path, non_mated: Path, wanted: Sequence[str] = (), by: str | None = None) -> ScoreFile:
    """Reads one file, or one sheet, for each kind of pair."""
    tables = [_table(path, wanted, by, sheet) for path, sheet in zip((mated, non_mated), SIDES, strict=True)]
    for table in tables:
        score_layouts.join_decimal_commas(table)
    # Ids, or several scores of one pair, would take equally many columns in both files, and few.
    widths = {len(table.columns) for table in tables}
    in_rows = ":" in wanted[0] if wanted else len(widths) > 1 or max(widths) > 7
    sides, names = [], ["score"]
    for table in tables:
        if label_values.take_attacks(table).any():
            raise table.refusal("some of its rows are spoofs, which are neither mated nor non-mated; remove them")
        groups = table.take_groups(by)
        columns = score_columns.score_candidates(table, wanted)
        many = in_rows or any(len(each.cells) == 1 or each.holds_lists for each in columns)
        if many and columns and not by and (not table.headed or columns[0].holds_lists):
            table.take("score", columns)
            scores = score_layouts.pooled(columns)
            if len(columns) > 1:
                table.warn(f"every number in columns {listed(columns)} was taken for a score; --column names just one")
        else:
            columns = _take_scores(table, wanted, ", or FIRST:LAST if each number is a pair's score")
            scores, names = np.column_stack([column.numbers() for column in columns]), _names(columns)
        sides.append((table, pairs := _Pairs(scores, None, groups).where()))
        score_layouts.warn_of_histogram(table, pairs.scores[:, 0])
    return _assemble(names, *sides)


def _has_a_sheet_for_each_side(path: Path) -> bool:
    if path.suffix.lower() not in workbooks.SUFFIXES or choices.get().sheet:
        return False
    with opening(path, "a workbook", *formats.FAULTS):
        sheets = list(map(plain_name, workbooks.sheet_names(path)))
    return all(any(re.fullmatch(names, sheet) for sheet in sheets) for names in SIDES)


def _table(path: Path, wanted: Sequence[str], by: str | None, sheet: str = "") -> Table:
    with opening(path, "scores"), path.open("rb") as file:
        if _LFW_PAIRS.match(file.read(200)):
            raise InvalidInputError(f"{path} has no scores: it is a list of pairs to compare, in the layout of LFW")
    return formats.read_table(path, score_columns.NAMES, [*wanted, *filter(None, [by])], sheet)


def _key(path: Path, by: str | None) -> Table:
    """Reads the file of labels.

    A key may be all words. Its first row is a header if that has another word where the other rows have labels.
    """
    key = formats.read_table(path, score_columns.KEY_NAMES, asked := [by] if by else [])
    tops = [str(each.cells[0]) for each in key.columns if not key.headed and label_values.is_label(each)]
    titles = [each for each in tops if label_values.meaning(each) is None]
    return formats.read_table(path, score_columns.KEY_NAMES, asked + titles) if titles else key


def _take_scores(table: Table, wanted: Sequence[str], otherwise: str = "") -> list[Column]:
    if not (found := score_columns.score_candidates(table, wanted)):
        raise table.refusal("it has no scores; if it is a list of trials with their labels, give it with --key")
    if len(found) > 1 and not wanted:
        if table.headed or found[0].has_fractions:
            choose = f"choose from {listed(found)} with --column, or several to measure them jointly{otherwise}"
            raise table.refusal(f"cannot tell which column is the score; {choose}")
        found = found[-1:]
        table.warn("of its columns of whole numbers, the last was taken for the score; --column names another")
    table.take("score", found)
    return found


def _names(columns: Sequence[Column]) -> list[str]:
    names = [column.name or "score" for column in columns]
    return names if len(set(names)) == len(names) else [f"column_{column.number}" for column in columns]


def _assemble(names: list[str], *sides: tuple[Table, _Pairs]) -> ScoreFile:
    """Joins the mated and the non-mated pairs, which each come with the table that they are from."""
    tables, (_, mated), (_, non_mated) = dict.fromkeys(table for table, _ in sides), *sides
    source = " and ".join(dict.fromkeys(Path(table.reading.file).name for table in tables))
    own = None if mated.subjects is None else mated.subjects[:, :1]
    try:
        pairs = zip(names, mated.scores.T, non_mated.scores.T, strict=True)
        columns = {name: Scores(Side(first, own), Side(second, non_mated.subjects)) for name, first, second in pairs}
    except InvalidInputError as error:
        raise InvalidInputError(f"{source}: {error}") from None
    code = _failure_code(mated.scores[:, 0], non_mated.scores[:, 0])
    if code and not np.isnan(choices.get().failure_score).any():
        raise InvalidInputError(
            f"{source}: the score {code} stands apart from the others, as a code for a failed comparison would. If it "
            f"is one, give --failure-score {code}; if it is a real score, give --failure-score nan"
        )
    groups = None
    if mated.groups is not None and non_mated.groups is not None:
        both = sides[0][0].merged(pl.concat([mated.groups, non_mated.groups]))
        groups = both[: len(mated.groups)], both[len(mated.groups) :]
    for table in tables:
        held = {role: pairs for role, (each, pairs) in zip(_ROLES, sides, strict=True) if each is table}
        counts = {role: len(pairs.scores) for role, pairs in held.items()}
        table.announce(**counts, without_a_score=sum(pairs.failures for pairs in held.values()))
    return ScoreFile(source, columns, (mated.failures, non_mated.failures), groups)


def _failure_code(*sides: Floats) -> str:
    """Returns a whole number that lies off the scale, or that both kinds of pair get far more often than any other."""
    sides = tuple(side[:: 1 + len(side) // 200_000] for side in sides)
    values, counts = np.unique(np.concatenate(sides), return_counts=True)
    if len(values) < 20:
        return ""
    span, commonest = values[-2] - values[1], values[counts.argmax()]
    # A scale that is cut off also repeats its end, but mostly for one kind of pair. One that counts starts at 0.
    rarer, oftener = sorted(np.mean(side == commonest) for side in sides)
    suspects = (
        (values[0], values[0] < 0 <= values[1] or values[1] - values[0] > 2 * span),
        (values[-1], values[-1] - values[-2] > 2 * span and counts[-1] > 1),
        (commonest, counts.max() > 3 * np.sort(counts)[-2] and 4 * rarer > oftener and commonest + 1 != values[1]),
    )
    return next((f"{value:.17g}" for value, is_odd in suspects if is_odd and value % 1 == 0), "")
