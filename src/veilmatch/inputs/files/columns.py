"""One column of a user's file: what kind of thing it holds, and its cells as names, numbers or vectors."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from veilmatch.inputs.files.reading import opening
from veilmatch.shared.arrays import Floats, Integers
from veilmatch.shared.errors import InvalidInputError

Vectors = Sequence[NDArray[Any]] | NDArray[Any]
NUMBER = re.compile(r"[-+−]?((\d+[.,]?\d*|[.,]\d+)(e[-+−]?\d+)?|nan|inf|infinity)", re.IGNORECASE)
LIST = re.compile(
    r"(?!\([\d.]+\)$)((array|tensor|np\.float\d+)?[\[({]\s*)+'?([-+.\d]|nan|inf|None)|([-+.\deE]+[ ,]+){3}"
)
"""The start of a list of numbers, as Python, NumPy, PyTorch or SQL print it. '(0.1)' is an accountant's number."""
FILE_NAME = re.compile(
    r"\.(jpe?g|png|bmp|tiff?|pgm|webp|hei[cf]|wsq|wav|flac|mp[34]|m4a|ogg|sph|np[yz])$", re.IGNORECASE
)
MISSING = ("", "na", "n/a", "#n/a", "null", "none")
_WRAPPERS = r"np\.\w+|array|tensor|(dtype|device|grad_fn)=[^,)]+"


def plain_name(name: str) -> str:
    """A column's name whatever its case, spaces and punctuation: 'Subject ID' is 'subject_id'."""
    return "_".join(re.findall(r"[^\W_]+", name.casefold()))


def respelled(names: pl.Series) -> pl.Series:
    """Drops letter case, a file's suffix, padding zeros, a final '.0' and the choice of separator from each name."""
    distinct = names.unique()
    plain = distinct.str.to_lowercase().str.replace(FILE_NAME.pattern, "").str.replace(r"^(\d+)[.,]0+$", "$1")
    plain = plain.str.replace_all(r"(^|[^\d.,])0+(\d)", "$1$2").str.replace_all(r"\b[-/\\ ]+\b", "_")
    return names.replace_strict(distinct, plain)


def _as_numbers(cells: pl.Series) -> pl.Series:
    """Returns the cells as numbers, with null where one is not a number."""
    values = cells.cast(pl.Float64, strict=False)
    if cells.dtype == pl.String and values.null_count():
        return cells.str.replace_many([",", "−"], [".", "-"]).cast(pl.Float64, strict=False)
    return values


@dataclass(frozen=True, eq=False)
class Column:
    file: str
    number: int
    title: str
    cells: pl.Series
    rows: Integers | None = None
    """Each cell's line in the file, for messages."""
    commas_are_decimal: bool = False
    parent: str = ""
    """The path of the record that a nested field is in, such as 'payload.'."""

    def __str__(self) -> str:
        return f"column {self.parent + self.title or self.number!r}"

    @cached_property
    def name(self) -> str:
        return plain_name(self.title)

    @cached_property
    def _top(self) -> list[str]:
        cells: list[str] = self.cells.head(200).to_list() if self.cells.dtype == pl.String else []
        return [cell for cell in cells if cell and cell.lower() not in MISSING]

    @cached_property
    def is_numeric(self) -> bool:
        """A few cells that are no numbers are faults in a column of numbers, and do not make it text."""
        return self.cells.dtype.is_numeric() or 2 * sum(map(bool, map(NUMBER.fullmatch, self._top))) > len(self._top)

    @cached_property
    def has_fractions(self) -> bool:
        parts = (self.cells.head(200), self.cells) if self.is_numeric else ()  # The top usually settles it.
        return any((_as_numbers(part) % 1).is_between(0, 1, "none").any() for part in parts)

    @property
    def is_count(self) -> bool:
        """Whether it holds whole numbers as ids, ages and row numbers are, and as an embedding's values are not."""
        numbers = _as_numbers(self.cells) if self.is_numeric and not self.has_fractions else pl.Series([0])
        return (numbers > 0).any() and not (numbers < 0).any()

    @property
    def counts_rows(self) -> bool:
        return len(self.cells) > 2 and self.is_numeric and (_as_numbers(self.cells.head(10_000)).diff()[1:] == 1).all()

    @property
    def is_unique(self) -> bool:
        return self.cells.n_unique() == len(self.cells)

    @property
    def holds_lists(self) -> bool:
        lists = [bool(LIST.match(cell)) for cell in self._top[:8]]
        return isinstance(self.cells.dtype, pl.List | pl.Array) or 2 * sum(lists) >= max(len(lists), 1)

    @property
    def may_be_names(self) -> bool:
        return not (
            self.holds_lists or self.cells.dtype.is_nested() or self.cells.dtype == pl.Binary or self.has_fractions
        )

    @property
    def holds_paths(self) -> bool:
        return bool(self._top) and all("/" in cell or FILE_NAME.search(cell) for cell in self._top)

    @cached_property
    def ids(self) -> pl.Series:
        """The cells as text, spelled in one way."""
        if self.cells.dtype.is_nested():
            raise self.fault(0, "it holds lists, where one name or number a row is expected")
        whole = self.cells.dtype.is_float() and not self.has_fractions
        with opening(Path(self.file), "a table with text in its column of names", pl.exceptions.ComputeError):
            texts = (self.cells.cast(pl.Int64, strict=False) if whole else self.cells).cast(pl.String).fill_null("")
        return texts.str.replace_all("\N{NO-BREAK SPACE}", " ", literal=True).str.strip_chars().str.normalize("NFC")

    def texts(self) -> pl.Series:
        """The cells as names, none of them empty."""
        self.check(self.ids == "", "the cell is empty; fill it in or remove the row")
        return self.ids

    def numbers(self) -> Floats:
        """An empty cell, or one such as 'n/a', is NaN."""
        cells = self.cells
        if cells.dtype != pl.String and not (cells.dtype.is_numeric() or cells.dtype in (pl.Null, pl.Boolean)):
            raise self.fault(0, f"it holds {cells.dtype}, not numbers")
        values = cells.cast(pl.Float64, strict=False)
        if cells.dtype == pl.String and values.null_count():
            commas = cells.str.contains(r"^[-+−]?\d*,\d")
            grouped = cells.filter(commas).str.contains(r"^[-+−]?[1-9]\d{0,2},\d{3}$").all()
            if cells.str.contains(".", literal=True).any() or (grouped and not self.commas_are_decimal):
                self.check(commas, "the comma in {!r} could mark decimals or thousands; write numbers like 1234.5")
            values = _as_numbers(cells)
            unread = values.is_null() & ~cells.str.to_lowercase().is_in(MISSING)
            self.check(unread, "{!r} is not a plain number, such as -0.25")
        return values.to_numpy()

    def vectors(self) -> tuple[Vectors, Integers]:
        """The lists of numbers, and the row that each came from, since one cell may hold several."""
        cells, rows = self.cells, np.arange(len(self.cells))
        if isinstance(cells.dtype, pl.Array):
            if len(cells.dtype.shape) > 2:
                raise InvalidInputError(f"{self.file}: {self} is an array of more than three dimensions")
            flat = cells.to_numpy().reshape(-1, cells.dtype.shape[-1])
            return flat, rows.repeat(len(flat) // len(rows))
        if cells.dtype == pl.String:
            problem = "the list was cut short with '...' when it was saved; save it again from .tolist()"
            self.check(cells.str.contains("...", literal=True), problem)
            cells = cells.str.replace_all(_WRAPPERS, "").str.replace_all(r"\][\s,()]*\[", "\0").str.split("\0")
            cells = cells.list.eval(pl.element().str.extract_all(r"[^\s,;'\[\](){}]+"))
        while cells.dtype.is_nested():
            lengths = cells.list.len().fill_null(0).to_numpy().astype(np.int64)
            if not lengths.all():
                raise self.fault(rows[lengths.argmin()], "the cell is empty; fill it in or remove the row")
            cells = cells.explode()
            rows = rows.repeat(lengths) if cells.dtype.is_nested() else rows
        values = cells if cells.dtype.is_numeric() else cells.cast(pl.Float64, strict=False)
        return np.split(values.to_numpy(), lengths.cumsum()[:-1]), rows

    def at(self, rows: Integers) -> "Column":
        return replace(self, cells=self.cells.gather(rows), rows=rows + 1 if self.rows is None else self.rows[rows])

    def check(self, faulty: pl.Series, problem: str) -> None:
        """Refuses the first faulty cell, whose text fills the braces in `problem`."""
        for row in faulty.arg_true().head(1):
            raise self.fault(row, problem.format(str(self.cells[row])[:40]))

    def fault(self, row: int, problem: str) -> InvalidInputError:
        return self.row_fault(row, problem, f", {self}")

    def row_fault(self, row: int, problem: str, where: str = "") -> InvalidInputError:
        return InvalidInputError(
            f"{self.file}, row {row + 1 if self.rows is None else self.rows[row]}{where}: {problem}"
        )
