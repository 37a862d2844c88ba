"""Which columns of a table are the embedding, and which one names the subject."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import polars as pl

from veilmatch.inputs.extractors.base import is_photo
from veilmatch.inputs.files.reading import reading
from veilmatch.inputs.files.tables import Table, read_table, read_text
from veilmatch.shared.arrays import Floats, Strings
from veilmatch.shared.errors import InvalidInputError

SUBJECT_NAMES = (
    ("subject", "subjects", "subject_id", "subjectid", "subject_name"),
    ("person", "person_id", "person_name", "identity", "speaker", "speaker_id", "user", "user_id", "employee_id"),
    ("customer_id", "member_id", "staff_id", "participant_id"),
    ("name", "names", "label", "labels", "class", "target", "y"),
    ("id", "ids"),
    ("customer", "member", "employee", "participant"),
)
"""From the surest to the least sure."""


class NoVectorsError(InvalidInputError):
    pass


def read(path: Path) -> tuple[Floats, Strings | None] | None:
    """None for a table that lists photos in place of embeddings."""
    table = read_table(path, names_a_subject)
    if _only_lists_photos(table):
        return None
    subject = subject_column(table)
    vectors = vectors_beside(table, subject)
    faulty = np.flatnonzero(~np.isfinite(vectors).all(axis=1) | ~vectors.any(axis=1))
    if len(faulty):
        fault = "has an empty cell, NaN or infinity" if vectors[faulty[0]].any() else "is a zero vector"
        raise InvalidInputError(f"{path}, row {table.rows[faulty[0]]}: the embedding {fault}; mend or remove the row")
    if subject is None and vectors.shape[1] == 1:
        return vectors.T, None  # One embedding, a value a line, as numpy.savetxt writes it.
    return vectors, None if subject is None else table.texts(subject).to_numpy().astype(str)


def read_labels(path: Path) -> Strings:
    """The subjects alone: a table's subject column or, in a file with no such header, one name a line."""
    table = read_table(path, names_a_subject)
    column = subject_column(table) if table.names else None
    if column is not None:
        return table.texts(column).to_numpy().astype(str)
    if len(table.columns) > 1 and path.suffix.lower() != ".txt":
        raise InvalidInputError(f"{path} has several columns; name the one with the subjects 'subject'")
    with reading(path, "text"):
        return np.array([line.strip('"') for line in read_text(path).split("\n") if line.strip()])


def names_a_subject(name: str) -> bool:
    return any(name in names for names in SUBJECT_NAMES)


def subject_column(table: Table) -> int | None:
    if table.names is None:
        return _unnamed_subject_column(table)
    for names in SUBJECT_NAMES:
        if found := table.find(names):
            pairs = pl.DataFrame({str(column): table.texts(column) for column in found})
            if any(column.n_unique() != pairs.n_unique() for column in pairs):
                choices = " and ".join(map(table.label, found))
                raise InvalidInputError(f"{table.path}: {choices} could each be the subject; name just one 'subject'")
            return found[0]
    return None


def holds_photos(table: Table, column: int) -> bool:
    cells = table.columns[column]
    return cells.dtype == pl.String and any(is_photo(cell) for cell in cells.tail(20) if cell)


def _only_lists_photos(table: Table) -> bool:
    columns = range(len(table.columns))
    return (
        len(columns) <= 16
        and any(holds_photos(table, column) for column in columns)
        and not any(holds_lists(table, column) for column in columns)
        and sum(table.is_numeric(column) and not _is_whole(table, column) for column in columns) < 2
    )


def _unnamed_subject_column(table: Table) -> int | None:
    """The one column that is text or, failing that, an outer column of whole numbers beside fractions."""
    everything = range(len(table.columns))
    found = [column for column in everything if not table.is_numeric(column) and not holds_lists(table, column)]
    if not found and len(table.rows) > 1:
        whole = [column for column in everything if _is_whole(table, column)]
        found = [column for column in whole if column in (0, everything[-1]) and len(whole) == 1 < len(everything)]
    if len(found) > 1:
        raise InvalidInputError(f"{table.path} has several columns of text; add a header that names one 'subject'")
    return found[0] if found else None


def vectors_beside(table: Table, subject: int | None) -> Floats:
    columns = [column for column in range(len(table.columns)) if column != subject]
    numbered = _numbered_columns(table, columns)
    lists = [column for column in columns if holds_lists(table, column)]
    if len(lists) > 1:
        lists = table.find(("embedding", "embeddings", "vector", "features")) or lists
    if len(lists) > 1:
        raise InvalidInputError(f"{table.path} has several columns of lists; name the embedding's 'embedding'")
    if lists and len(numbered) < 16:
        return _lists(table, lists[0])
    chosen = numbered or [column for column in columns if table.is_numeric(column)]
    if table.names and not numbered:
        # Beside fractions, a column of whole numbers is a row number, an age or the like.
        chosen = [column for column in chosen if not _is_whole(table, column)] or chosen
    if not chosen:
        raise NoVectorsError(f"{table.path} has no embeddings: no columns of numbers, and no column of lists")
    return np.column_stack([table.numbers(column) for column in chosen])


def _numbered_columns(table: Table, columns: list[int]) -> list[int]:
    """The largest run of columns named like e0, e1, e2, in the order of their numbers."""
    runs: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for column in columns:
        if table.names and (match := re.fullmatch(r"(\D*)(\d{1,6})", table.names[column])):
            runs[match[1]].append((int(match[2]), column))
    stems = sorted(runs, key=lambda stem: -len(runs[stem]))
    if not stems or len(runs[stems[0]]) < 2:
        return []
    if len(stems) > 1 and len(runs[stems[0]]) == len(runs[stems[1]]):
        raise InvalidInputError(
            f"{table.path}: columns '{stems[0]}…' and '{stems[1]}…' could each be the embedding; keep one set"
        )
    run = sorted(runs[stems[0]])
    for expected, (number, _) in enumerate(run, min(run[0][0], 1)):
        if number != expected:
            fault = f"'{stems[0]}{expected}' is missing" if number > expected else f"'{stems[0]}{number}' comes twice"
            raise InvalidInputError(f"{table.path}: column {fault}")
    if table.names and any(not table.names[column] for column in columns if column > max(c for _, c in run)):
        raise InvalidInputError(
            f"{table.path}: some rows have more cells than the header; quote text that holds a separator"
        )
    return [column for _, column in run]


def _is_whole(table: Table, column: int) -> bool:
    cells = table.columns[column]
    return cells.dtype.is_integer() or (cells.dtype == pl.String and bool(cells.str.contains(r"^-?\d+$").all()))


def holds_lists(table: Table, column: int) -> bool:
    cells = table.columns[column]
    if cells.dtype != pl.String:
        return isinstance(cells.dtype, pl.List | pl.Array) and cells.dtype.inner.is_numeric()
    if re.fullmatch(r"\([\d.]+\)", cells[0]):  # An accountant's negative number.
        return False
    return bool(re.match(r"[\[({]+\s*[-+.\d]|([-+.\deE]+[ ,]+){3}", cells[0])) and not table.is_numeric(column)


def lists_in(table: Table, column: int) -> pl.Series:
    cells = table.columns[column]
    if cells.dtype == pl.String:
        if (shortened := cells.str.contains("...", literal=True)).any():
            problem = "the embedding was cut short with '...' when it was saved; save it again from .tolist()"
            raise table.fault(shortened.arg_true()[0], column, problem)
        cells = cells.str.extract_all(r"[^\s,;\[\](){}]+")
    return cells.cast(pl.List(pl.Float64), strict=False)


def _lists(table: Table, column: int) -> Floats:
    lists = lists_in(table, column)
    lengths = lists.list.len().fill_null(0)
    if len(odd := ((lengths != lengths[0]) | (lengths == 0)).arg_true()):
        raise table.fault(odd[0], column, f"the embedding has {lengths[odd[0]]} values, and the first has {lengths[0]}")
    return lists.list.to_array(lengths[0]).to_numpy()
