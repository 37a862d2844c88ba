"""Scores that do not come as one pair a row: matrices, rows of many scores, and histograms."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from veilmatch.inputs.files.columns import Column, respelled
from veilmatch.inputs.files.tables import Table
from veilmatch.shared.arrays import Floats

_WIDEST = 8
"""An array with more columns than this, and no names, is a matrix and not a list of trials."""


def unfold(table: Table) -> None:
    """Turns a matrix of scores, or arrays of any shape, into one pair a row."""
    first, *rest = table.columns
    names = next((each for each in table.columns if not each.is_numeric), first) if first.has_fractions else first
    titled = [each for each in table.columns if each is not names and each.title and each.is_numeric]
    if not rest and first.holds_lists and not table.headed:
        if len(widths := set(map(len, rows := first.vectors()[0]))) > 1 or max(widths) > _WIDEST:
            raise table.refusal(
                "it does not say which scores are mated; save a matrix as a table with names on its rows and columns"
            )
        table.columns = [
            replace(first, number=n, cells=pl.Series(each), rows=None) for n, each in enumerate(np.transpose(rows), 1)
        ]
    elif _is_matrix(names, titled):
        _unfold_matrix(table, names, titled)
    elif any(each.holds_lists for each in table.named("scores?")):
        table.columns = [
            replace(each, cells=pl.Series(pooled([each])[:, 0]), rows=None) if each.holds_lists else each
            for each in table.columns
        ]
    table.take("left_out", sorted(set(table.columns) - set(table.longest), key=lambda each: each.number))
    table.columns = table.longest


def _is_matrix(names: Column, columns: Sequence[Column]) -> bool:
    """Whether the titles of the columns come again as the names of rows. Row numbers count only if it is square."""
    if len(columns) < 2 or not names.may_be_names or (names.counts_rows and len(names.cells) != len(columns)):
        return False
    return _folded(columns).is_in(respelled(names.ids).implode()).sum() > 1


def _folded(columns: Sequence[Column]) -> pl.Series:
    return respelled(pl.Series([each.title for each in columns]).str.normalize("NFC"))


def _unfold_matrix(table: Table, names: Column, columns: Sequence[Column]) -> None:
    probes, references = respelled(names.texts()), _folded(columns)
    scores, kept = (np.column_stack(list(map(get, columns))) for get in (Column.numbers, _filled))
    finite = scores[np.isfinite(scores)] if np.isfinite(scores).any() else np.zeros(1)
    slack, notes = np.ptp(finite) / 1000, table.reading.notes
    notes.append("It is a matrix, in which a pair is mated where its row and its column have one name.")
    if probes.to_list() == references.to_list() and not (np.abs(np.nan_to_num(scores - scores.T)) > slack).any():
        kept = np.triu(kept, 1) | np.tril(kept & ~kept.T, -1)
        notes.append("It is symmetric, so each pair counts once, and the diagonal was left out.")
    elif not (names.is_unique or references.is_unique().all()):
        for best in (finite.min(), finite.max()):
            if 0.9 * min(kept.shape) <= (own := np.abs(scores - best) <= slack).sum() <= min(kept.shape):
                kept &= ~(own & (probes.to_numpy()[:, None] == references.to_numpy()))
                notes.append(f"Mated scores of {best:g} were taken for samples compared with themselves, and left out.")
    rows, places = np.nonzero(kept)
    cells = {"reference": references.gather(places), "probe": probes.gather(rows), "score": pl.Series(scores[kept])}
    table.take("left_out", [each for each in table.columns if each is not names and each not in columns])
    table.columns = [Column(names.file, number, *each) for number, each in enumerate(cells.items(), 1)]


def pooled(columns: Sequence[Column]) -> Floats:
    """Returns every number in these columns, as one column.

    An empty cell is no failure here, since rows may differ in length.
    """
    parts = [
        np.concatenate(each.vectors()[0]) if each.holds_lists else each.numbers()[_filled(each)] for each in columns
    ]
    return np.concatenate(parts, dtype=np.float64)[:, None]


def _filled(column: Column) -> np.typing.NDArray[np.bool_]:
    return (column.cells != "" if column.cells.dtype == pl.String else column.cells.is_not_null()).to_numpy()


def join_decimal_commas(table: Table) -> None:
    """Joins two columns that are really one score.

    One score a line with decimal commas looks like two columns of whole numbers, the first of them no row count.
    """
    if table.separator != "," or table.headed or [each.cells.dtype for each in table.columns] != [pl.String] * 2:
        return
    whole, fraction = table.columns
    joined = whole.cells + "." + fraction.cells
    if joined.str.contains(r"^-?\d+\.\d*([eE][-+]?\d+)?$").all() and not whole.counts_rows:
        table.columns = [replace(whole, cells=joined)]
        table.warn("its commas were read as decimal commas")


def warn_of_histogram(table: Table, scores: Floats) -> None:
    if table.named("counts?|freq(uency)?") or (8 <= len(scores) <= 10_000 and _looks_like_histogram(table, scores)):
        table.warn(
            "this looks like the counts of a histogram, but each row was read as one score; if it is one, repeat each "
            "score as often as it was counted"
        )


def _looks_like_histogram(table: Table, scores: Floats) -> bool:
    """Returns whether the numbers look like a histogram.

    Counts change smoothly from line to line, and bins evenly. Scores do neither, unless they were sorted.
    """
    steps, logs = np.diff(scores), np.log1p(np.abs(scores))
    if np.allclose(steps, steps[0], atol=0):
        return any(each.is_count and not each.counts_rows for each in table.free)
    if (steps >= 0).all() or ((steps <= 0).all() and (len(scores) > 200 or scores[0] < 10 * np.median(scores))):
        return False
    return bool((scores == np.abs(scores).round()).all() and np.mean(np.diff(logs) ** 2) < np.var(logs) / 2)
