"""Tables as people save them: text with any usual separator, Parquet, or a spreadsheet's largest sheet."""

import csv
import io
import logging
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import fastexcel
import numpy as np
import polars as pl
from bs4.dammit import UnicodeDammit

from veilmatch.inputs.files import delimited
from veilmatch.inputs.files.reading import reading
from veilmatch.shared.arrays import Booleans, Floats, Integers
from veilmatch.shared.errors import InvalidInputError

_FOOTER = re.compile(r"(grand |sub)?(total|sum|average|mean)s?:?|```", re.IGNORECASE)
_LARGE = 2**23
"""Characters, past which holding numbers as text would take too much memory."""
_MISSING = ["", "na", "n/a", "#n/a", "null", "none"]
_FAULTS = (pl.exceptions.PolarsError, pl.exceptions.PanicException, fastexcel.FastExcelError, csv.Error)

logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # Our own error says that a file is not text.


def plain_name(name: str) -> str:
    """A column's name whatever its case, spaces and punctuation: 'Subject ID' is 'subject_id'."""
    return "_".join(re.findall(r"[^\W_]+", name.casefold()))


@dataclass(frozen=True, eq=False)
class Table:
    path: Path
    names: list[str] | None
    """Each column's `plain_name`, if there is a header."""
    columns: list[pl.Series]
    rows: Integers
    """Each row's number in the file, for messages."""
    separator: str = ""

    def label(self, column: int) -> str:
        return f"column {self.names[column]!r}" if self.names and self.names[column] else f"column {column + 1}"

    def find(self, names: Sequence[str]) -> list[int]:
        return [index for index, name in enumerate(self.names or ()) if name in names]

    def texts(self, column: int) -> pl.Series:
        """A column of labels, none of them empty."""
        texts = self.columns[column]
        if texts.dtype.is_nested():
            raise InvalidInputError(f"{self.path}, {self.label(column)}: it holds lists, where labels are expected")
        texts = texts.cast(pl.String).fill_null("").str.replace_all("\N{NO-BREAK SPACE}", " ", literal=True)
        if (texts == "").any():
            raise self.fault((texts == "").arg_true()[0], column, "the cell is empty; fill it in or remove the row")
        return texts

    def filled(self, column: int) -> Booleans:
        cells = self.columns[column]
        return (cells.fill_null("") != "" if cells.dtype == pl.String else cells.is_not_null()).to_numpy()

    def is_numeric(self, column: int) -> bool:
        """Whether most of the filled cells at the top are numbers."""
        if self.columns[column].dtype != pl.String:
            return self.columns[column].dtype.is_numeric()
        cells = [cell for cell in self.columns[column].head(200) if cell]
        return 2 * sum(bool(delimited.NUMBER.fullmatch(cell)) for cell in cells) > len(cells)

    def numbers(self, column: int) -> Floats:
        """A column of numbers. An empty cell, or one such as 'n/a', is NaN."""
        cells = self.columns[column]
        if cells.dtype != pl.String and not (cells.dtype.is_numeric() or cells.dtype == pl.Null):
            raise InvalidInputError(f"{self.path}, {self.label(column)}: it holds {cells.dtype}, not numbers")
        values = cells.cast(pl.Float64, strict=False)
        if cells.dtype == pl.String and values.null_count():
            respelled = self._with_decimal_points(column).str.replace_all("−", "-", literal=True)
            values = respelled.cast(pl.Float64, strict=False)
            unread = (values.is_null() & ~cells.str.to_lowercase().is_in(_MISSING)).arg_true()
            if len(unread):
                raise self.fault(unread[0], column, f"{cells[unread[0]][:40]!r} is not a plain number, such as -0.25")
        return values.to_numpy()

    def fault(self, row: int, column: int, problem: str) -> InvalidInputError:
        return InvalidInputError(f"{self.path}, row {self.rows[row]}, {self.label(column)}: {problem}")

    def _with_decimal_points(self, column: int) -> pl.Series:
        cells = self.columns[column]
        with_comma = cells.str.contains(r"^[-+−]?\d*,\d")
        if with_comma.any():
            grouped = cells.filter(with_comma).str.contains(r"^[-+−]?[1-9]\d{0,2},\d{3}$").all()
            if cells.str.contains(".", literal=True).any() or (grouped and self.separator != ";"):
                row = with_comma.arg_true()[0]
                problem = f"the comma in {cells[row][:40]!r} could mark decimals or thousands"
                raise self.fault(row, column, f"{problem}; write numbers like 1234.5")
        return cells.str.replace(",", ".", literal=True)


def read_table(path: Path, is_known_name: Callable[[str], bool]) -> Table:
    """`is_known_name` says which plain names the caller looks for, which tells the header from a title."""
    with reading(path, "a table", *_FAULTS):
        if path.suffix.lower() in (".parquet", ".pq"):
            with path.open("rb") as file:
                frame = pl.read_parquet(file)
            table = Table(path, list(map(plain_name, frame.columns)), frame.get_columns(), np.arange(len(frame)) + 1)
        else:
            table = _parse(path, read_text(path), lambda cell: is_known_name(plain_name(cell)))
    if not len(table.rows):
        raise InvalidInputError(f"{path} has no rows of data")
    return table


def read_text(path: Path) -> str:
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        return _largest_sheet(path).write_csv(include_header=False, separator=";")
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    if "\0" in text:
        raise InvalidInputError(f"{path} holds NUL bytes, so it is not text, and its extension names no other format")
    return io.IncrementalNewlineDecoder(None, translate=True).decode(text, final=True)


def _largest_sheet(path: Path) -> pl.DataFrame:
    """The first is often a cover or a summary."""
    book = fastexcel.read_excel(path.read_bytes())
    sheets = [book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string") for name in book.sheet_names]
    largest = max(sheets, key=lambda sheet: sheet.height * sheet.width)
    if others := [repr(sheet.name) for sheet in sheets if sheet is not largest and sheet.height]:
        warnings.warn(f"{path}: the sheet {largest.name!r} was read, and not {', '.join(others)}", stacklevel=1)
    return pl.DataFrame(largest)


def _parse(path: Path, text: str, is_known_name: Callable[[str], bool]) -> Table:
    if re.match(r"\s*\[[\s\[]*[-+.\d]", text) and text.rstrip().endswith("]"):
        # Lists as JSON or print() writes them: one row for each inner list.
        text = "\n".join(" ".join(row.replace(",", " ").split()) for row in text.replace("[", "").split("]"))
    outline = delimited.outline(text, is_known_name)
    if outline is None:
        raise InvalidInputError(f"{path} has no rows of data")
    pieces, numbers, done = [], [], outline.skipped_lines
    for piece in delimited.pieces(text, outline):
        frame, kept = _parse_piece(piece, outline, compact=len(text) > _LARGE)
        rows = np.flatnonzero(kept).astype(np.int32) + done
        done += len(kept) - 1
        if len(long := (frame.drop_in_place(frame.columns[-1]) != "").arg_true()):
            problem = "it has more cells than the rows above; quote text that holds a separator"
            raise InvalidInputError(f"{path}, row {rows[long[0]]}: {problem}")
        pieces.append(frame)
        numbers.append(rows)
    del text
    frame, rows = pl.concat(pieces, how="vertical_relaxed"), np.concatenate(numbers)
    if len(frame) > 1 and _FOOTER.fullmatch(str(next(filter(None, frame.row(-1)), ""))):
        frame, rows = frame.head(-1), rows[:-1]

    columns = frame.get_columns()
    names = None
    if outline.header:
        names = [plain_name(name) for name in outline.header] + [""] * (outline.width - len(outline.header))
    used = [
        index
        for index, column in enumerate(columns)
        if (names and names[index]) or column.dtype != pl.String or (column != "").any()
    ]
    return Table(
        path, names and [names[index] for index in used], [columns[index] for index in used], rows, outline.separator
    )


def _parse_piece(piece: str, outline: delimited.Outline, *, compact: bool) -> tuple[pl.DataFrame, Booleans]:
    """The rows that are not empty, and which those are. With `compact`, columns of fractions become numbers at once."""
    # A first row of bare separators fixes the width. One column more than the table has shows a row that is too long.
    frame = pl.read_csv(
        f"{outline.separator * outline.width}\n{piece}".encode(),
        has_header=False,
        separator=outline.separator,
        schema={str(index): pl.String for index in range(outline.width + 1)},
        truncate_ragged_lines=True,
    ).select(pl.all().fill_null("").str.strip_chars().str.strip_chars('"'))
    kept = frame.select(pl.any_horizontal(pl.all() != "")).to_series()
    frame = frame.filter(kept)
    for column in frame.get_columns() if compact else ():
        if (
            column.head(20).str.contains(r"\.\d{3}").any()
            and not (values := column.cast(pl.Float64, strict=False)).null_count()
        ):
            frame = frame.with_columns(values)
    return frame, kept.to_numpy()
