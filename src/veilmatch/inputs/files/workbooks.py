"""A spreadsheet's sheet as text, with every number in full."""

import csv
import io
import re
import zipfile
from collections.abc import Callable
from itertools import compress
from pathlib import Path
from typing import Any

from python_calamine import CalamineWorkbook, MergedCellsNotSupported, SheetTypeEnum

from veilmatch.inputs.files.columns import plain_name
from veilmatch.inputs.files.reading import Reading, check_size, choices
from veilmatch.shared.errors import InvalidInputError

SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_HEADER_ROWS = 3
"""A known title that is merged over more rows than this is data, as the label "genuine" is."""
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c\s[^>]*?\br="([A-Z]{1,3})(\d{1,9})"[^>]*(?<!/)>')


def sheet_names(path: Path) -> list[str]:
    return _open(path)[1]


def sheet_as_text(path: Path, reading: Reading, expected: str, is_known: Callable[[str], bool]) -> str:
    """The sheet that the user chose, or whose name matches `expected`, or else the only one with much data."""
    _check_extent(path)
    book, names = _open(path)
    asked = list(map(plain_name, choices.get().sheet))
    chosen = [name for name in names if not asked or plain_name(name) in asked]
    chosen = [name for name in chosen if re.fullmatch(expected, plain_name(name))] or chosen
    if not chosen:
        raise InvalidInputError(f"{path} has no sheet of that name; it has {', '.join(map(repr, names))}")
    sheets = {name: _read_rows(book, name, is_known) for name in chosen}
    numbers = {name: sum(type(cell) in (int, float) for row in rows for cell in row) for name, rows in sheets.items()}
    reading.sheet = best = max(sheets, key=lambda name: sum(cell != "" for row in sheets[name] for cell in row))
    others = [name for name, rows in sheets.items() if name != best and rows]
    first_rows = {name: next(filter(any, rows), []) for name, rows in sheets.items()}
    if rivals := [n for n in others if numbers[n] > max(10, numbers[best] / 5) or first_rows[n] == first_rows[best]]:
        raise InvalidInputError(
            f"{path}: the sheets {' and '.join(map(repr, [best, *rivals]))} each hold data; choose one with --sheet "
            "or, if they are the two kinds of scores, name them 'mated' and 'non-mated'"
        )
    if others:
        reading.warnings.append(f"{path}: the sheet {best!r} was read, and not {', '.join(map(repr, others))}")
    text = io.StringIO()
    # A sheet holds the id 7 as 7.0.
    rows = (
        [repr(cell).removesuffix(".0") if isinstance(cell, float) else cell for cell in row] for row in sheets[best]
    )
    csv.writer(text, delimiter=";", lineterminator="\n").writerows(rows)
    return text.getvalue()


def _open(path: Path) -> tuple[CalamineWorkbook, list[str]]:
    """Returns the workbook, and the names of its sheets that hold cells."""
    book = CalamineWorkbook.from_filelike(io.BytesIO(path.read_bytes()))
    return book, [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]


def _read_rows(book: CalamineWorkbook, name: str, is_known: Callable[[str], bool]) -> list[list[Any]]:
    """A merged cell is stored in its top row alone. It is copied into each of its other rows that holds data."""
    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
    except MergedCellsNotSupported:
        return book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
    rows = sheet.to_python(skip_empty_area=False)
    has_data = [any(cell != "" for cell in row) for row in rows]
    last_rows: dict[int, int] = {}  # Only a damaged file has ranges that overlap, but each would cost a pass.
    for (top, column), (bottom, _) in sorted(sheet.merged_cell_ranges):
        if last_rows.get(column, -1) < top < len(rows) and column < len(rows[top]):
            last_rows[column], value = bottom, rows[top][column]
            covered = list(compress(rows[top : bottom + 1], has_data[top : bottom + 1]))
            # The title of a column stands in the lowest row of its header alone, or it would be read as data too.
            is_title = len(covered) <= _HEADER_ROWS and is_known(str(value))
            for row in covered:
                row[column] = "" if is_title and row is not covered[-1] else value
    return rows


def _check_extent(path: Path) -> None:
    """The library fills the whole rectangle up to a sheet's last cell, and aborts the process if that is too large."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        check_size(path, sum(member.file_size for member in archive.infolist()))
        for member in archive.namelist():
            last_column, last_row, count = b"", 0, 0
            for cell in _FILLED_CELL.finditer(archive.read(member)):
                last_column, last_row = max(last_column, cell[1].rjust(3, b"@")), max(last_row, int(cell[2]))
                count += 1
            width = sum((letter - ord("@")) * 26**place for place, letter in enumerate(reversed(last_column)))
            if width * last_row > max(10**7, 10 * count):
                raise InvalidInputError(
                    f"{path} has a stray cell far from its data, out to column {last_column.decode().strip('@')} and "
                    f"row {last_row:,}; delete it, or save the data as CSV"
                )
