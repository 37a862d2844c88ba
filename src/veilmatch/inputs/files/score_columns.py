"""Which columns of a table are the scores, and which say whether a pair is mated."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from veilmatch.inputs.files.tables import Table, plain_name
from veilmatch.shared.arrays import Booleans, Floats, Integers
from veilmatch.shared.errors import InvalidInputError

_MATED = ("mated", "genuine", "target", "match", "same", "true", "positive", "client", "yes", "y", "1", "1.0", "+1")
_NON_MATED = (
    *("non_mated", "nonmated", "unmated", "impostor", "imposter", "nontarget", "non_target", "non_match", "nonmatch"),
    *("no_match", "mismatch", "different", "false", "negative", "no", "n", "0", "0.0", "-1", "-1.0"),
)
SIDE_NAMES = tuple(
    tuple(word + ending for word in words for ending in ("", "s", "_score", "_scores"))
    for words in (("mated", "genuine", "positive"), ("non_mated", "nonmated", "impostor", "imposter", "negative"))
)
LABEL_NAMES = (
    *("mated", "is_mated", "label", "genuine", "is_genuine", "same", "is_same", "issame", "same_person", "target"),
    *("ground_truth", "truth", "class", "y", "y_true", "type", "pair_type", "match", "is_match"),
)
"""From the surest to the least sure: 'match' may be a system's decision."""
_SCORE = re.compile(r"(.+_)?(scores?|similarity|sim|distance|dist|cosine|llr)(_.+|\d+)?")
_PERSON = r"(subject|person|identity|speaker|user|name|id)"
_SUBJECT_PAIRS = tuple(
    (re.compile(first), re.compile(second))
    for first, second in (
        ("bio_ref_subject_id", "probe_subject_id"),
        ("bio_ref_reference_id", "probe_reference_id"),
        (
            rf"(ref|reference|claimed|enrol+ed|enrol+|gallery|model|template)(_{_PERSON})*",
            rf"(probe|real|true|query|test)(_{_PERSON})*",
        ),
        (rf"{_PERSON}(_id)?_?(1|a|left)", rf"{_PERSON}(_id)?_?(2|b|right)"),
    )
)


def is_known(name: str) -> bool:
    """Whether a header would have it. Words that are also labels' values do not count."""
    named = name in (*LABEL_NAMES, *SIDE_NAMES[0], *SIDE_NAMES[1]) and name not in (*_MATED, *_NON_MATED)
    return named or bool(_SCORE.fullmatch(name))


def side_by_side(table: Table) -> tuple[int, int] | None:
    """A column of mated scores and a column of non-mated ones."""
    mated, non_mated = map(table.find, SIDE_NAMES)
    return (mated[0], non_mated[0]) if mated and non_mated else None


def cut_at_decimal_commas(table: Table) -> Floats | None:
    """One score a line with decimal commas looks like two columns of whole numbers, the first of them no row count."""
    if table.names or table.separator != "," or [column.dtype for column in table.columns] != [pl.String] * 2:
        return None
    whole, fraction = table.columns
    if not (whole.str.contains(r"^-?\d+$").all() and fraction.str.contains(r"^\d*([eE][-+]?\d+)?$").all()):
        return None
    if len(whole) > 2 and (np.diff(table.numbers(0)) == 1).all():
        return None
    return (whole + "." + fraction).cast(pl.Float64).to_numpy()


def scores(table: Table, wanted: Sequence[str]) -> list[int]:
    if wanted:
        for name in wanted:
            if not table.find([plain_name(name)]):
                raise InvalidInputError(
                    f"{table.path} has no column {name!r}; it has {', '.join(table.names or ['no header'])}"
                )
        return list(dict.fromkeys(table.find([plain_name(name)])[0] for name in wanted))
    last = len(table.columns) - 1
    if table.names is None:
        return [0] if last == 1 and _label_values(table, 1) is not None and _label_values(table, 0) is None else [last]
    found = table.find(["score"]) or [column for column, name in enumerate(table.names) if _SCORE.fullmatch(name)]
    if not found:
        taken = {*table.find(LABEL_NAMES), *(_subject_columns(table) or ())}
        found = [
            column
            for column in range(last + 1)
            if column not in taken and table.names[column] and table.is_numeric(column)
        ]
    if len(found) != 1:
        choices = ", ".join(table.names[column] for column in found or range(last + 1))
        raise InvalidInputError(
            f"{table.path}: cannot tell which column is the score; choose from {choices} with --column, "
            "or several to measure them jointly"
        )
    return found


def classes(table: Table, score_columns: Sequence[int], notes: list[str]) -> tuple[Booleans, Integers | None]:
    """Whether each pair is mated and, if the table says, its two subjects as numbers."""
    subjects = None
    if pair := _subject_columns(table):
        names = pl.concat([table.texts(column) for column in pair]).str.normalize("NFC")
        subjects = names.cast(pl.Enum(names.unique().sort())).to_physical().to_numpy().astype(np.int32).reshape(2, -1).T
    label = _label_column(table, score_columns, sure_only=subjects is not None)
    if label is None:
        if subjects is None:
            raise InvalidInputError(
                f"{table.path} does not say which scores are mated; add a 'label' column (1 is mated) or the columns "
                "'reference_subject' and 'probe_subject', or give two files with --mated and --non-mated"
            )
        return subjects[:, 0] == subjects[:, 1], subjects
    is_mated = _labels(table, label)
    if subjects is not None and (wrong := np.count_nonzero(is_mated != (subjects[:, 0] == subjects[:, 1]))):
        notes.append(
            f"In {wrong:,} rows the label and the two subjects disagree. The labels were used, and the subjects "
            "were not."
        )
        return is_mated, None
    return is_mated, subjects


def _subject_columns(table: Table) -> tuple[int, int] | None:
    if table.names is None:
        # Bob's layouts: claimed, real, probe, score; and claimed, model, real, probe, score.
        if len(table.columns) == 3 and all(_label_values(table, column) is None for column in (0, 1)):
            return 0, 1
        return {4: (0, 1), 5: (0, 2)}.get(len(table.columns))
    for patterns in _SUBJECT_PAIRS:
        found = [[column for column, name in enumerate(table.names) if pattern.fullmatch(name)] for pattern in patterns]
        if all(found):
            # Of 'probe_id' and 'probe_subject', the first is likely a sample's.
            first, second = (max(each, key=lambda column: "subject" in table.label(column)) for each in found)
            return first, second
    return None


def _label_column(table: Table, score_columns: Sequence[int], sure_only: bool) -> int | None:
    others = [column for column in range(len(table.columns)) if column not in score_columns]
    if table.names:
        for name in LABEL_NAMES[:3] if sure_only else LABEL_NAMES:
            if found := [column for column in table.find([name]) if column in others]:
                return found[0]
    if sure_only:
        return None
    if table.names is None and len(others) == 1:
        return others[0]
    found = [column for column in others if _label_values(table, column) is not None]
    return found[0] if len(found) == 1 else None


def _meaning(value: str) -> bool | None:
    for word in (value, plain_name(value) if not value[0].isdigit() and value[0] not in "-+" else value):
        if word in _MATED or word in _NON_MATED:
            return word in _MATED
    return None


def _label_values(table: Table, column: int) -> list[str] | None:
    """The column's values that mean mated, if all its values are labels."""
    if table.columns[column].dtype.is_float() and table.columns[column].head(100).n_unique() > 3:
        return None
    values: list[str] = (
        table.columns[column].unique().cast(pl.String, strict=False).to_list()
        if not table.columns[column].dtype.is_nested()
        else [""]
    )
    if len(values) > 12 or not all(value and _meaning(value) is not None for value in values):
        return None
    return [value for value in values if _meaning(value)]


def _labels(table: Table, column: int) -> Booleans:
    texts, mated = table.texts(column), _label_values(table, column)
    if mated is None:
        row = next((row for row, value in enumerate(texts) if _meaning(value) is None), 0)
        raise table.fault(
            row, column, f"{texts[row][:40]!r} is not a label; write 1 for mated, and 0 or -1 for non-mated"
        )
    return texts.is_in(mated).to_numpy()
