"""Matching the rows of two files: embeddings with their labels, and scores with their key."""

from collections.abc import Iterable, Sequence
from itertools import islice, permutations

import numpy as np
import polars as pl

from veilmatch.inputs.files.columns import Column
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
    if len(rows) != count or 2 * len(found) < min(count, trials):
        raise table.refusal(f"it has {count:,} scores and {key.reading.file} has {trials:,} labels, and few ids match")
    if count > len(found):
        table.warn(f"{count - len(found):,} scores are not in {key.reading.file}, and were left out")
    if unscored := trials - len(np.unique(found)):
        key.warn(f"{unscored:,} trials have no score in {table.reading.file}, and were left out")
    table.keep(np.flatnonzero(rows >= 0))
    key.keep(found)


def matching_rows(table: Table, ours: Sequence[Column], other: Table, theirs: Sequence[Column]) -> Integers:
    """The row of `other` for each row of `table`, or -1. They are matched by the ids that both have, or in order."""
    pairs: dict[Column, Column] = {}
    for column in ours:
        unpaired = (each for each in theirs if each not in pairs.values() and _share_ids(column, each))
        if partner := min(unpaired, key=lambda each: each.name != column.name, default=None):
            pairs[column] = partner
    if not pairs:
        other.reading.notes.append(f"It shares no ids with {table.reading.file}, so their rows were matched in order.")
        return np.arange(other.height)
    table.take("id", list(pairs))
    other.take("id", list(pairs.values()))
    whole_rows = pl.select(pl.struct(each.cells.rename(str(each.number)) for each in other.longest)).to_series()
    contradictions = _joined(pairs.values()).is_first_distinct() != whole_rows.is_first_distinct()
    next(iter(pairs.values())).check(contradictions, "a row above has the same ids, and says something else")
    # A trial's two ids come from one set of samples, so only the matches tell which column is which.
    ids = _joined(pairs).to_frame()
    orders = (
        _joined(order).to_frame().with_row_index().unique("id") for order in islice(permutations(pairs.values()), 6)
    )
    found = min(
        (ids.join(each, "id", "left", maintain_order="left")["index"] for each in orders), key=pl.Series.null_count
    )
    return found.cast(pl.Int64).fill_null(-1).to_numpy()


def _joined(columns: Iterable[Column]) -> pl.Series:
    return pl.select(id=pl.concat_str([column.ids for column in columns], separator="\0")).to_series()


def _share_ids(ours: Column, theirs: Column) -> bool:
    """Two columns of row numbers do not count, since one may start at 0 and the other at 1."""
    shared = ours.ids.is_in(theirs.ids.implode()).sum()
    return 2 * shared > min(len(ours.cells), len(theirs.cells)) and not (ours.counts_rows and theirs.counts_rows)
