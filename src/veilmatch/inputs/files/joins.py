"""Matching the rows of two files: embeddings with their labels, and scores with their key."""

from collections.abc import Iterable, Sequence
from itertools import islice, permutations

import numpy as np
import polars as pl

from veilmatch.inputs.files.columns import Column, respelled
from veilmatch.inputs.files.label_values import is_label
from veilmatch.inputs.files.tables import Table
from veilmatch.shared.arrays import Integers


def align_with_key(table: Table, scores: Sequence[Column], key: Table) -> None:
    """Leaves both tables with the trials that both have, in one order. `scores` are known to be no ids."""
    ours, theirs = (
        [each for each in side.longest if each.may_be_names and each not in scores and not is_label(each)]
        for side in (table, key)
    )
    rows, count, trials = matching_rows(table, ours, key, theirs), table.height, key.height
    found = rows[rows >= 0]
    if len(rows) != count:
        raise table.refusal(f"it has {count:,} scores and {key.reading.file} has {trials:,} labels; give one each")
    if 2 * len(found) < min(count, trials):
        raise _unlike(table, ours, key, theirs, int(rows.argmin()))
    if count > len(found):
        first = _example(ours, int(rows.argmin()))
        table.warn(f"{count - len(found):,} scores are not in {key.reading.file}, and were left out, from {first} on")
    if unscored := trials - len(np.unique(found)):
        key.warn(f"{unscored:,} trials have no score in {table.reading.file}, and were left out")
    table.keep(np.flatnonzero(rows >= 0))
    key.keep(found)


def matching_rows(table: Table, ours: Sequence[Column], other: Table, theirs: Sequence[Column]) -> Integers:
    """Returns the row of `other` for each row of `table`, or -1. Only where a file has no ids does the order count."""
    pairs: dict[Column, Column] = {}
    for column in ours:
        unpaired = (each for each in theirs if each not in pairs.values() and _share_ids(column, each))
        if partner := min(unpaired, key=lambda each: each.name != column.name, default=None):
            pairs[column] = partner
    spare = [each for each in ours if each not in pairs], [each for each in theirs if each not in pairs.values()]
    telling = list(map(_add_ids, spare, (list(pairs), list(pairs.values()))))
    if all(spare) and (any if pairs else all)(telling):
        raise _unlike(table, spare[0], other, spare[1])
    if not pairs:
        other.reading.notes.append(f"It or {table.reading.file} has no ids, so their rows were matched in order.")
        return np.arange(other.height)
    table.take("id", list(pairs))
    other.take("id", list(pairs.values()))
    # A trial's two ids come from one set of samples, so only the matches tell which column is which.
    orders = islice(permutations(each.ids for each in pairs.values()), 6)
    joins = (_join(map(alike, (each.ids for each in pairs), order)) for order in orders)
    found, their_ids = min(joins, key=lambda join: join[0].null_count())
    rest = pl.DataFrame({"id": their_ids} | {str(c.number): c.cells for c in other.longest if c not in other.taken})
    problem = f"a row above agrees with it in {' and '.join(map(str, pairs.values()))}, and says something else"
    for row in (their_ids.is_first_distinct() != rest.to_struct().is_first_distinct()).arg_true().head(1):
        raise theirs[0].row_fault(row, f"{problem}; {table.reading.file} has no other id that tells them apart")
    return found.cast(pl.Int64).fill_null(-1).to_numpy()


def alike(ours: pl.Series, theirs: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Returns both columns' ids in the spelling under which most of them agree. A tie goes to the more literal one."""
    if _shared(ids := (ours, theirs)) == len(ours):
        return ids
    plain = respelled(ours), respelled(theirs)
    folders = min(each.str.count_matches(r"[/\\]").to_numpy().max() for each in ids)
    left, right = (respelled(each.str.extract(rf"((?:[^/\\]*[/\\]){{0,{folders}}}[^/\\]*)$")) for each in ids)
    # Without their folders, 'ann/1.jpg' and 'bo/1.jpg' would be one sample.
    distinct = (left.n_unique(), right.n_unique()) == (plain[0].n_unique(), plain[1].n_unique())
    return max([ids, plain, *[(left, right)] * distinct], key=_shared)


def _shared(ids: tuple[pl.Series, pl.Series]) -> int:
    return int(ids[0].is_in(ids[1].implode()).sum())


def _share_ids(ours: Column, theirs: Column) -> bool:
    """Two columns of row numbers do not count, since one may start at 0 and the other at 1."""
    most = min(len(ours.cells), len(theirs.cells))
    return not (ours.counts_rows and theirs.counts_rows) and 2 * _shared(alike(ours.ids, theirs.ids)) > most


def _add_ids(spare: Sequence[Column], shared: Sequence[Column]) -> bool:
    """Whether the spare columns tell apart many rows that the shared ones do not, as ids do and a group does not."""
    if not (ids := [each.ids for each in spare if not each.counts_rows]):
        return False
    without = _joined(known).n_unique() if (known := [each.ids for each in shared]) else 0
    return _joined(known + ids).n_unique() > max(without, len(ids[0]) / 2)


def _join(columns: Iterable[tuple[pl.Series, pl.Series]]) -> tuple[pl.Series, pl.Series]:
    ours, theirs = map(_joined, zip(*columns, strict=True))
    rows = theirs.to_frame().with_row_index().unique("id")
    return ours.to_frame().join(rows, "id", "left", maintain_order="left")["index"], theirs


def _joined(ids: Iterable[pl.Series]) -> pl.Series:
    return pl.select(id=pl.concat_str(list(ids), separator="\0")).to_series()


def _unlike(table: Table, ours: Sequence[Column], other: Table, theirs: Sequence[Column], row: int = 0) -> Exception:
    return table.refusal(
        f"it has ids such as {_example(ours, row)}, which do not match those of {other.reading.file}, such as "
        f"{_example(theirs, 0)}; spell them alike or, if the rows are in one order, remove the ids from one file"
    )


def _example(columns: Sequence[Column], row: int) -> str:
    return repr(" ".join(each.ids[row] for each in columns)[:120])
