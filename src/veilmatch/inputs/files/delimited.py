"""Text as a table: finding its separator, its header, and the rows that are data."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice, takewhile, zip_longest
from statistics import median_high, multimode

import numpy as np
import polars as pl

from veilmatch.inputs.files.columns import LIST, MISSING, NUMBER, Column
from veilmatch.inputs.files.reading import Reading
from veilmatch.inputs.files.tables import Table
from veilmatch.shared.arrays import Integers

_TOTAL = re.compile(r"(grand |sub)?(total|sum|average|mean)s?:?", re.IGNORECASE)
_SAMPLE_ROWS, _SAMPLE_CHARACTERS = 100, 2**21
_PIECE_CHARACTERS = 2**21
_LARGE = 2**23
"""The number of characters past which holding numbers as text would take too much memory."""

csv.field_size_limit(max(csv.field_size_limit(), _SAMPLE_CHARACTERS))  # One cell may hold a whole embedding.


@dataclass(frozen=True)
class _Row:
    cells: list[str]
    start: int
    """The number of lines above it."""
    end: int

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def numbers(self) -> list[str]:
        return [
            cell for cell in self.cells if NUMBER.fullmatch(cell) or LIST.match(cell) or cell.lower() in MISSING[1:]
        ]


def parse(text: str, reading: Reading, is_known: Callable[[str], bool]) -> Table:
    """`is_known` says whether the caller looks for a column of that title, which tells a header from other rows."""
    sample = text[:_SAMPLE_CHARACTERS]
    separator = ";" if reading.sheet else _separator(sample)
    table = Table(reading, [], False, separator)
    if not (rows := _rows(sample, separator)):
        return table
    header, skipped = _header(rows, is_known)
    titles, body = header.cells if header else [], [row for row in rows if row.start >= skipped]
    if above := [row for row in rows if row.start < skipped and row is not header]:
        said = f"{len(above):,} line(s) above the table were left out, from {separator.join(above[0].cells)[:40]!r} on."
        (reading.notes.append if header else table.warn)(said)
    if header and separator in " \t" and {row.filled for row in body} == {len(titles) + 1}:
        titles = ["", *titles]
        table.warn("its header is one name short, so the first column was taken for row names, as R writes them")
    width = max([len(titles), *(len(row.cells) for row in body)])
    pieces = list(_pieces(text, separator, width, skipped))
    frame, lines = pl.concat([piece for piece, _ in pieces], how="vertical_relaxed"), np.hstack([n for _, n in pieces])
    del text, pieces
    if any(map(is_known, titles)):
        frame, lines = _without_repeats(titles, frame, lines, table)
    frame, lines = _without_totals(frame, lines, table)
    for number, (title, cells) in enumerate(zip_longest(titles, frame.get_columns()), 1):
        column = Column(reading.file, number, title or "", cells, lines, commas_are_decimal=separator == ";")
        # Kaldi writes a vector between brackets that stand alone.
        filled = ~cells.is_in(["", "[", "]"]) if cells.dtype == pl.String else cells.is_not_null()
        if number > width or (header and title is None and not reading.sheet):
            column.check(filled, "the row has more cells than the first rows; quote text that holds a separator")
        elif title or filled.any():
            table.columns.append(column)
    table.headed = header is not None
    return table


def _separator(sample: str) -> str:
    """The first that cuts most rows. Blanks come before commas only where every comma is a decimal comma."""
    for separator in "\t;| ,":
        rows = _rows(sample, separator)
        rows = rows[len(rows) // 2 :]
        if separator == " " and not all(NUMBER.fullmatch(cell) for row in rows for cell in row.cells if "," in cell):
            continue
        if 2 * sum(len(row.cells) > 1 for row in rows) > len(rows):
            return separator
    return "\t"


def _rows(sample: str, separator: str) -> list[_Row]:
    sample = re.sub(r"(?m)^# +", "", _squeeze(sample, separator))  # numpy.savetxt writes its header as a comment.
    reader, rows, start = csv.reader(io.StringIO(sample), delimiter=separator, skipinitialspace=True), [], 0
    for cells in reader:
        rows.append(_Row([cell.strip() for cell in cells], start, start := reader.line_num))
        if len(rows) > _SAMPLE_ROWS and rows[-1].filled:
            break
    return [row for row in rows if row.filled]


def _header(rows: list[_Row], is_known: Callable[[str], bool]) -> tuple[_Row | None, int]:
    """The header, if there is one, and the number of lines above the data."""
    width = max(multimode(row.filled for row in rows[len(rows) // 2 :]))
    wide = [row for row in rows if row.filled + (not row.cells[0]) >= min(width, max(2, width - 1))]
    numbers = median_high(len(row.numbers) for row in wide)
    above = list(takewhile(lambda row: 2 * len(row.numbers) < max(numbers, 1), wide))
    # A short row that ends in a gap may be data whose score is missing.
    whole = [row for row in above if row.filled >= min(width, 6) or row.cells[-1] or not row.cells[0]]
    known = max(whole[:10], key=lambda row: sum(map(is_known, row.cells)), default=None)
    if known and any(map(is_known, known.cells)):
        return known, known.end
    if (below := wide[len(above) :]) and _numbers_are_names(below, is_known):
        return below[0], below[0].end
    if numbers and whole and not whole[-1].numbers:
        return whole[-1], whole[-1].end
    # Without a header, only a line that has words and is narrower than the table can be a title.
    return None, next(row.start for row in rows if row is wide[0] or len(row.numbers) == row.filled)


def _numbers_are_names(rows: list[_Row], is_known: Callable[[str], bool]) -> bool:
    """Whether the first row counts 0, 1, 2 as pandas names columns, or has the ids of a matrix's rows."""
    cells, numbers = rows[0].cells, rows[0].numbers
    if any(numbers == [str(n + base) for n in range(len(numbers))] for base in (0, 1)):
        return len(numbers) > 2 or not cells[0] or any(map(is_known, cells))
    return not NUMBER.fullmatch(cells[0]) and len({row.cells[0] for row in rows[1:]} & set(numbers)) > 1


def _pieces(text: str, separator: str, width: int, done: int) -> Iterator[tuple[pl.DataFrame, Integers]]:
    """The rows after `done` lines that are not empty, with their numbers, a few megabytes at a time."""
    start = stop = sum(len(line[0]) for line in islice(re.finditer(".*\n?", text), done))
    while True:
        stop = text.find("\n", stop + _PIECE_CHARACTERS) + 1 or len(text)
        quotes = text.count('"', start, stop)
        while quotes % 2 and stop < len(text):  # No piece may end inside quotes.
            further = text.find("\n", stop) + 1 or len(text)
            quotes, stop = quotes + text.count('"', stop, further), further
        # A first row of bare separators fixes the width. One column more than that shows a row that is too long.
        frame = pl.read_csv(
            f"{separator * width}\n{_squeeze(text[start:stop], separator)}".encode(),
            has_header=False,
            separator=separator,
            schema={str(index): pl.String for index in range(width + 1)},
            truncate_ragged_lines=True,
        ).select(pl.all().fill_null("").str.strip_chars().str.strip_chars('"'))
        kept = frame.select(pl.any_horizontal(pl.all() != "") & (pl.first() != "```")).to_series()
        frame = frame.filter(kept)
        if len(text) > _LARGE:
            fractions = [
                each.cast(pl.Float64, strict=False) for each in frame if each.head(20).str.contains(r"\.\d{3}").any()
            ]
            frame = frame.with_columns(each for each in fractions if not each.null_count())
        yield frame, np.flatnonzero(kept).astype(np.int32) + done
        done += len(kept) - 1
        if (start := stop) == len(text):
            return


def _squeeze(text: str, separator: str) -> str:
    """Where blanks separate, leaves one space between cells and none around a row."""
    if separator != " ":
        return text
    text = text.replace("\t", " ")
    while "  " in text:
        text = text.replace("  ", " ")
    return text.replace("\n ", "\n").replace(" \n", "\n").strip(" ")


def _without_repeats(
    titles: list[str], frame: pl.DataFrame, lines: Integers, table: Table
) -> tuple[pl.DataFrame, Integers]:
    """Files that were joined end to end have their header once for each."""
    if any(cells.dtype != pl.String for cells in frame):  # A column that is all numbers holds no title.
        return frame, lines
    repeats = frame.select(pl.all_horizontal(pl.nth(at) == title for at, title in enumerate(titles))).to_series()
    if repeats.any():
        table.warn(f"{repeats.sum():,} row(s) repeat the header, from row {lines[repeats][0]} on, and were left out")
    return frame.filter(~repeats), lines[~repeats]


def _without_totals(frame: pl.DataFrame, lines: Integers, table: Table) -> tuple[pl.DataFrame, Integers]:
    """A last row named like a total is one only if its numbers add up, since Sum and Mean are also people's names."""
    words = (str(next(filter(None, frame.row(row)), "")) for row in range(len(frame) - 1, 0, -1))
    if (end := len(frame) - len(list(takewhile(_TOTAL.fullmatch, words)))) == len(frame):
        return frame, lines
    values = frame.select(pl.all().cast(pl.String).str.replace(",", ".").cast(pl.Float64, strict=False)).to_numpy()
    for row in range(end, len(frame)):
        sums = np.nansum(values[:end], axis=0)
        fits = np.isclose(values[row], [sums, sums / end, np.full_like(sums, end)], rtol=0.01, atol=0.005).any(axis=0)
        filled = [sum(cell != "" for cell in frame.row(each)) for each in (row, end - 1)]
        if 2 * fits.sum() > np.isfinite(values[row]).sum() or 2 * filled[0] <= filled[1]:
            table.warn(f"row {lines[row]} holds totals, and was left out")
        else:
            table.warn(f"row {lines[row]} is named like a total, but was kept, since its numbers are not one")
            end = row + 1
    return frame.head(end), lines[:end]
