"""Scores that do not come as one pair a row: matrices, rows of many scores, and histograms."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from veilmatch.inputs.files.columns import Column
from veilmatch.inputs.files.tables import Table
from veilmatch.shared.arrays import Floats


def unfold(table: Table) -> None:
    """Turns a matrix of scores, or arrays of any shape, into one pair a row."""
    first, *rest = table.columns
    if not rest and first.holds_lists and not table.headed:
        values = np.asarray(first.vectors()[0][: len(first.cells)])
        table.columns = [replace(first, number=n, cells=pl.Series(each)) for n, each in enumerate(values.T, 1)]
    elif (
        len(rest) > 1
        and not first.holds_lists
        and len({each.title for each in rest} & set(first.ids().head(10_000))) > 1
    ):
        _unfold_matrix(table, first, rest)
    elif any(each.holds_lists and each.rows is None and each.name in ("score", "scores") for each in table.columns):
        table.columns = [
            replace(each, cells=pl.Series(pooled([each])[:, 0])) if each.holds_lists else each for each in table.columns
        ]
    longest = max(len(each.cells) for each in table.columns)
    table.take("left_out", [each for each in table.columns if len(each.cells) < longest])


def _unfold_matrix(table: Table, first: Column, rest: Sequence[Column]) -> None:
    probes, references = first.texts(), pl.Series([each.title for each in rest]).str.normalize("NFC")
    scores = np.column_stack([each.numbers() for each in rest])
    kept = np.column_stack([_filled(each) for each in rest])
    note = "It is a matrix, in which a pair is mated where its row and its column have one name."
    if probes.to_list() == references.to_list():
        gaps = np.abs(scores - scores.T)[kept & kept.T]
        if (gaps <= np.ptp(scores[kept]) / 1000).all():
            kept = np.triu(kept, 1) | np.tril(kept & ~kept.T, -1)
            note += " It is symmetric, so each pair counts once, and the diagonal was left out."
        elif not first.is_unique and np.ptp(np.diag(scores)) <= np.ptp(scores[kept]) / 1000:
            np.fill_diagonal(kept, False)
            note += " Its diagonal compares each sample with itself, and was left out."
    table.reading.notes.append(note)
    rows, columns = np.nonzero(kept)
    cells = {"reference": references.gather(columns), "probe": probes.gather(rows), "score": pl.Series(scores[kept])}
    table.columns = [Column(first.file, n, *each) for n, each in enumerate(cells.items(), 1)]


def pooled(columns: Sequence[Column]) -> Floats:
    """Every number in them, as one column. An empty cell is no failure here, since rows may differ in length."""
    parts = [
        np.concatenate(each.vectors()[0]) if each.holds_lists else each.numbers()[_filled(each)] for each in columns
    ]
    return np.concatenate(parts, dtype=np.float64)[:, None]


def _filled(column: Column) -> np.typing.NDArray[np.bool_]:
    return (column.cells != "" if column.cells.dtype == pl.String else column.cells.is_not_null()).to_numpy()


def join_decimal_commas(table: Table) -> None:
    """One score a line with decimal commas looks like two columns of whole numbers, the first of them no row count."""
    if table.separator != "," or table.headed or [each.cells.dtype for each in table.columns] != [pl.String] * 2:
        return
    whole, fraction = table.columns
    joined = whole.cells + "." + fraction.cells
    if joined.str.contains(r"^-?\d+\.\d*([eE][-+]?\d+)?$").all() and not whole.counts_rows:
        table.columns = [replace(whole, cells=joined)]
        table.warn("its commas were read as decimal commas")


def warn_of_histogram(table: Table, scores: Floats) -> None:
    """Counts of a histogram change smoothly from line to line, and its bins evenly. Scores do neither unless sorted."""
    if not 8 <= len(scores) <= 10_000 or not np.ptp(scores) > 0:
        return
    steps, logs = np.diff(scores), np.log1p(np.abs(scores))
    counts = (scores >= 0).all() and not (scores % 1).any() and np.mean(np.diff(logs) ** 2) < np.var(logs) / 2
    is_sorted = (steps >= 0).all() or ((steps <= 0).all() and (len(scores) > 200 or scores[0] < 10 * np.median(scores)))
    if (counts and not is_sorted) or (np.allclose(steps, steps[0]) and any(each.is_count for each in table.free)):
        table.warn(
            "this looks like the counts of a histogram, but each line was read as one score; if it is one, repeat each "
            "score as often as it was counted"
        )
