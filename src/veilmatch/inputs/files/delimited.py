"""Finding the table in a text file: its separator, its header, and where its rows begin."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

NUMBER = re.compile(r"[-+−]?((\d+[.,]?\d*|[.,]\d+)(e[-+−]?\d+)?|nan|inf|infinity)", re.IGNORECASE)
_SAMPLE_ROWS, _SAMPLE_CHARACTERS = 100, 2**21
_PIECE_CHARACTERS = 2**21

csv.field_size_limit(max(csv.field_size_limit(), _SAMPLE_CHARACTERS))  # One cell may hold a whole embedding.


@dataclass(frozen=True)
class Row:
    cells: list[str]
    start: int
    """The number of lines above it."""
    end: int

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def numbers(self) -> int:
        return sum(bool(NUMBER.fullmatch(cell)) or cell.startswith("[") for cell in self.cells)


@dataclass(frozen=True)
class Outline:
    separator: str
    width: int
    header: list[str] | None
    skipped_lines: int


def outline(text: str, is_known_name: Callable[[str], bool]) -> Outline | None:
    """How the first rows are laid out, or None if there are none. A space stands for any run of blanks."""
    sample = text[:_SAMPLE_CHARACTERS]
    separator = _separator(sample)
    rows = _rows(sample, separator)
    if not rows:
        return None
    width = _usual([row.filled for row in rows])
    wide = [row for row in rows if row.filled >= min(width, max(2, width - 1))]
    first_data = next((row for row in wide if row.numbers and 2 * row.numbers >= wide[-1].numbers), wide[-1])
    above = [row for row in wide if row.start <= first_data.start]
    named = [row for row in above if any(map(is_known_name, row.cells))]
    if named:
        header: Row | None = named[-1]
    elif rows[0].cells == ["", "0"]:  # As pandas saves an unnamed series.
        header = rows[0]
    elif _counts_up(first_data):
        header = first_data
    else:
        header = above[-2] if len(above) > 1 and not above[-2].numbers else None
    # Without a header, only lines with no number, or narrower than the table, can be a title.
    first = next(row for row in rows if row is first_data or (row.numbers and len(row.cells) >= width))
    skipped = header.end if header else first.start
    columns = max(len(row.cells) for row in rows if row is header or row.start >= skipped)
    return Outline(separator, columns, header.cells if header else None, skipped)


def _separator(sample: str) -> str:
    """The first that cuts most rows. Blanks come before commas only where every comma is a decimal comma."""
    for separator in "\t;| ,":
        rows = _rows(sample, separator)
        rows = rows[len(rows) // 2 :]
        cells = [cell for row in rows for cell in row.cells]
        if separator == " " and not all(NUMBER.fullmatch(cell) for cell in cells if "," in cell):
            continue
        if 2 * sum(len(row.cells) > 1 for row in rows) > len(rows):
            return separator
    return "\t"


def _rows(sample: str, separator: str) -> list[Row]:
    if separator == " ":
        sample = _squeeze(sample)
    reader = csv.reader(io.StringIO(sample), delimiter=separator, skipinitialspace=True)
    rows, start = [], 0
    for cells in islice(reader, 10 * _SAMPLE_ROWS):
        row = Row([cell.strip() for cell in cells], start, reader.line_num)
        start = row.end
        if row.filled:
            rows.append(row)
        if len(rows) == _SAMPLE_ROWS:
            break
    return rows


def pieces(text: str, found: Outline) -> Iterator[str]:
    """The table's rows, a few megabytes at a time. No piece ends inside quotes."""
    start = 0
    for _ in range(found.skipped_lines):
        start = text.find("\n", start) + 1 or len(text)
    while True:
        stop = text.find("\n", start + _PIECE_CHARACTERS) + 1 or len(text)
        quotes = text.count('"', start, stop)
        while quotes % 2 and stop < len(text):
            further = text.find("\n", stop) + 1 or len(text)
            quotes, stop = quotes + text.count('"', stop, further), further
        yield _squeeze(text[start:stop]) if found.separator == " " else text[start:stop]
        if (start := stop) == len(text):
            return


def _squeeze(text: str) -> str:
    """One space between cells, and none around a row."""
    text = text.replace("\t", " ")
    while "  " in text:
        text = text.replace("  ", " ")
    return text.replace("\n ", "\n").replace(" \n", "\n").strip(" ")


def _usual(widths: list[int]) -> int:
    counts = Counter(widths[len(widths) // 2 :])
    return max(counts, key=lambda width: (counts[width], width))


def _counts_up(row: Row) -> bool:
    """Whether it holds 0, 1, 2 and so on, as pandas names columns."""
    numbers = [cell for cell in row.cells if NUMBER.fullmatch(cell)]
    return len(numbers) > 2 and any(numbers == [str(n + base) for n in range(len(numbers))] for base in (0, 1))
