"""Which columns of a file are the embedding."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import numpy as np
import polars as pl

from veilmatch.inputs.extractors.base import is_photo
from veilmatch.inputs.files import formats, subjects
from veilmatch.inputs.files.columns import Column, Vectors
from veilmatch.inputs.files.reading import choices
from veilmatch.inputs.files.tables import Table, least, listed
from veilmatch.shared.arrays import Floats, Integers, Strings

NAMES = "(face_?)?(embedding|vector|feat(ure)?|encoding|emb|descriptor)s?|x"
_NOT_VALUES = (
    f"(?!y$)({subjects.NAMES})?|(.+_)?(quality|score|conf(idence)?|prob|age|yaw|pitch|roll|time(stamp)?|duration|norm)"
)
_WIDE = 16
"""Fewer numbers than this, beside more, are a box or landmarks and not a second embedding."""
_ASK = "choose with --embedding-column NAME or FIRST:LAST"


def read(path: Path, labels: Path | None) -> tuple[Floats, Strings | None, Integers] | None:
    """Returns the embeddings, their subjects and their rows in the file, or None for a table that lists photos."""
    table = formats.read_table(path, f"{NAMES}|{subjects.NAMES}")
    if _only_lists_photos(table):
        return None
    if not (columns := take_embedding(table, apart=bool(labels))):
        raise table.refusal("it has no embeddings: no columns of numbers, and no column of lists")
    vectors, names, rows = with_subjects(table, columns, labels, equally_long=True)
    matrix = np.asarray(vectors, np.float64)
    counts = {} if names is None else {"subjects": len(np.unique(names))}
    table.announce(embeddings=len(matrix), dimensions=matrix.shape[1], **counts)
    return matrix, names, rows + 1 if columns[0].rows is None else columns[0].rows.take(rows, mode="clip")


def with_subjects(
    table: Table, columns: Sequence[Column], labels: Path | None = None, *, equally_long: bool = False
) -> tuple[Vectors, Strings | None, Integers]:
    """Returns the vectors in those columns, the subject of each if it is known, and the row of each."""
    first, subject = columns[0], None if labels else subjects.take_subject(table)
    names = subjects.read_labels(labels, table) if labels else subject.texts() if subject else None
    vectors, rows = _vectors(table, columns, 1 if names is None else len(names))
    for row, vector in zip(rows.tolist(), vectors, strict=True):
        if not np.isfinite(vector).all():
            raise first.row_fault(row, "the embedding has an empty cell, NaN or infinity; mend or remove the row")
        if equally_long and len(vector) != len(vectors[0]):
            raise first.row_fault(row, f"the embedding has {len(vector)} values, and the first has {len(vectors[0])}")
    count = rows[-1] + 1
    if names is None and len(rows) > count > 1:
        table.reading.notes.append("Each row holds several embeddings, and was taken for one subject.")
        names = pl.Series(np.arange(count)).cast(pl.String)
    if names is None:
        return vectors, None, rows
    if len(names) not in (count, len(rows)) and not (subject and len(names) == 1):
        raise table.refusal(f"there are {count:,} embeddings but {len(names):,} subjects; give one for each")
    return vectors, (names if len(names) == len(rows) else names.gather(rows % len(names))).to_numpy().astype(str), rows


def _vectors(table: Table, columns: Sequence[Column], subjects: int) -> tuple[Vectors, Integers]:
    """Returns the embeddings and their rows. A file may have one value a line, or a sample in each column."""
    if columns[0].holds_lists:
        vectors, rows = columns[0].vectors()
    elif len({len(column.cells) for column in columns}) > 1:
        raise table.refusal(f"{listed(columns)} differ in length; {_ASK}")
    else:
        vectors, rows = np.column_stack([column.numbers() for column in columns]), np.arange(len(columns[0].cells))
    if isinstance(vectors, np.ndarray) and vectors.shape == (len(columns[0].cells), subjects) != (subjects, subjects):
        table.reading.notes += ["Each column was taken for an embedding."] * (subjects > 1)
        return vectors.T, np.arange(subjects)
    return vectors, rows


def take_embedding(table: Table, names: str = NAMES, role: str = "embedding", apart: bool = False) -> list[Column]:
    """One column of lists, or a column for each value. With `apart`, the subjects are in another file."""
    if not (columns := table.asked(choices.get().embedding_column)):
        subject = [] if apart else table.asked(choices.get().subject_column)
        free = [column for column in table.free if column not in subject]
        if len(found := _candidates(table, free, names, role)) > 1:
            sets = " and ".join(f"({listed(each)})" for each in found[:4])
            raise table.refusal(f"{sets} could each be the {role}; {_ASK}")
        columns = _in_sequence(table, found[0]) if found else _loose_numbers(table, [c for c in free if c.is_numeric])
        if sum(each.has_fractions for each in set(free) - set(columns)) > len(columns) > 1:
            table.warn(f"more columns of fractions were left out than the {role} has; if that is wrong, {_ASK}")
    table.take(role, columns)
    return columns


def _candidates(table: Table, free: Sequence[Column], names: str, role: str) -> list[list[Column]]:
    """The columns with one of `names` or, failing that, the columns of lists and the numbered sets of columns."""
    # In a single JSON record, the embedding is a column of numbers that no other column is as long as.
    heights = Counter(len(column.cells) for column in free)
    named = [c for c in table.named(names) if c.holds_lists or (c.has_fractions and heights[len(c.cells)] == 1)]
    found = [[each] for each in least({each: (not each.name.startswith(role),) for each in named})]
    found = found or [[each] for each in free if each.holds_lists] + _numbered_runs(free)
    widths = [len(each[0].at(np.arange(1)).vectors()[0][0]) if each[0].holds_lists else len(each) for each in found]
    return [each for each, width in zip(found, widths, strict=True) if width >= min(_WIDE, max(widths))]


def _numbered_runs(columns: Sequence[Column]) -> list[list[Column]]:
    """Each set of columns named like e0, e1, e2, in the order of their numbers."""
    runs = defaultdict(list)
    for column in sorted((column for column in columns if column.name[-1:].isdecimal()), key=_number):
        runs[column.name.rstrip("0123456789")].append(column)
    return [run for run in runs.values() if len(run) > 1 and not run[0].holds_lists]


def _number(column: Column) -> int:
    return int(re.split(r"\D", column.name)[-1][:9])


def _in_sequence(table: Table, run: list[Column]) -> list[Column]:
    for expected, column in enumerate(run, min(_number(run[0]), 1)) if len(run) > 1 else ():
        if _number(column) < expected:
            raise table.refusal(f"{column} comes twice")
        if _number(column) > expected:
            raise table.refusal(f"column '{column.name.rstrip('0123456789')}{expected}' is missing")
    return run


def _loose_numbers(table: Table, numeric: list[Column]) -> list[Column]:
    """Without names to go by, ids and ages are told from the embedding by being whole numbers beside fractions."""
    fractions = sum(column.has_fractions for column in numeric)
    if table.headed:
        numeric = [each for each in numeric if not re.fullmatch(_NOT_VALUES, each.name)]
        numeric = [each for each in numeric if not (fractions and each.is_count)]
    else:
        runs = (list(run) for is_numeric, run in groupby(table.free, set(numeric).__contains__) if is_numeric)
        enough = 2 if len(numeric) == len(table.columns) else _WIDE // 2
        numeric = max(runs, key=len, default=[])
        for end in (0, -1):
            while fractions >= enough and len(numeric[end].cells) > 1 and numeric[end].is_count:
                del numeric[end]
    sizes = [np.median(np.abs(column.numbers())) for column in numeric]
    for end in (0, -1) if len(numeric) >= _WIDE and len(numeric[0].cells) > 1 else ():
        if sizes[end] > 10 * np.quantile(sizes, 0.9) > 0:
            table.warn(f"{numeric[end]} is far larger than the others, but was taken as part of the embedding; {_ASK}")
    return numeric


def _only_lists_photos(table: Table) -> bool:
    return (
        len(table.columns) <= _WIDE
        and any(map(holds_photos, table.columns))
        and not any(column.holds_lists for column in table.columns)
        and sum(column.has_fractions for column in table.columns) < 2
    )


def holds_photos(column: Column) -> bool:
    return any(isinstance(cell, str) and is_photo(cell) for cell in column.cells.tail(20))
