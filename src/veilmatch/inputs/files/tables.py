"""A file of any format as columns. A reader takes each column for a role, and the table keeps the record of that."""

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

import polars as pl

from veilmatch.inputs.files.columns import Column, plain_name, respelled
from veilmatch.inputs.files.reading import Reading, listeners
from veilmatch.shared.arrays import Integers
from veilmatch.shared.errors import InvalidInputError


@dataclass(eq=False)
class Table:
    reading: Reading
    columns: list[Column]
    headed: bool
    """Whether the columns' titles say what they hold."""
    separator: str = ""
    taken: set[Column] = field(default_factory=set)

    @property
    def free(self) -> list[Column]:
        return [column for column in self.columns if column not in self.taken]

    @property
    def height(self) -> int:
        return max(len(column.cells) for column in self.columns)

    @property
    def longest(self) -> list[Column]:
        """In a file of arrays, the others are settings and the like."""
        height = self.height
        return [column for column in self.columns if len(column.cells) == height]

    def keep(self, rows: Integers) -> None:
        kept = {column: column.at(rows) for column in self.longest}
        self.columns, self.taken = list(kept.values()), {kept[column] for column in self.taken & kept.keys()}

    def named(self, pattern: str) -> list[Column]:
        return [column for column in self.free if re.fullmatch(pattern, column.name)]

    def asked(self, wanted: Sequence[str], *, each: bool = False) -> list[Column]:
        """The columns that the user gave by name, by number or as FIRST:LAST. One must be there, or with `each` all."""
        found = [self._find(name) for name in wanted]
        if wanted and not (all if each else any)(found):
            raise self.refusal(f"it has no column {wanted[found.index([])]!r}; its columns are {listed(self.columns)}")
        return list(dict.fromkeys(column for columns in found for column in columns))

    def take(self, role: str, columns: Sequence[Column]) -> None:
        if columns:
            self.taken.update(columns)
            self.reading.columns[role] = list(dict.fromkeys(self.reading.columns.get(role, []) + _spans(columns)))

    def take_one(self, role: str, candidates: Sequence[Column], option: str) -> Column:
        if len(candidates) > 1:
            raise self.refusal(
                f"{' and '.join(map(str, candidates[:4]))} could each be the {role}; choose one with {option}"
            )
        self.take(role, candidates)
        return candidates[0]

    def take_groups(self, by: str | None) -> pl.Series | None:
        if by is None:
            return None
        column = self.take_one("group", self.asked([by]), "its number")
        return column.ids.replace("", "(none)").rename(column.title or str(column))

    def merged(self, names: pl.Series) -> pl.Series:
        """Gives the names that are equal once respelled the first of their spellings, and says so."""
        both = pl.DataFrame({"name": names, "plain": respelled(names)})
        first = both.select(pl.col("name").first().over("plain")).to_series()
        for row in (first != names).arg_true().head(1):
            self.warn(f"names that differ only in spelling, as {first[row]!r} and {names[row]!r} do, count as one")
        return first.rename(names.name)

    def refusal(self, problem: str) -> InvalidInputError:
        return InvalidInputError(f"{self.reading.file}: {problem}")

    def warn(self, doubt: str) -> None:
        self.reading.warnings.append(f"{self.reading.file}: {doubt}")

    def announce(self, **counts: int) -> None:
        """Ends the reading: every column that no role took is stated as left out."""
        self.take("left_out", self.free)
        self.reading.counts = counts
        for listener in listeners.get():
            listener(self.reading)
        for doubt in self.reading.warnings:
            warnings.warn(doubt, stacklevel=2)

    def _find(self, name: str) -> list[Column]:
        titled, plain = [column for column in self.columns if column.title], plain_name(name)
        found = [column for column in titled if plain_name(column.parent + column.title) == plain]
        found = found or [column for column in titled if column.name == plain]
        found = found or [column for column in self.columns if str(column.number) == name.strip()]
        if not found and name.count(":") == 1 and all(ends := list(map(self._find, name.split(":")))):
            return [column for column in self.columns if ends[0][0].number <= column.number <= ends[1][-1].number]
        return found


def listed(columns: Sequence[Column]) -> str:
    names = _spans(columns)
    return ", ".join(names[:12] + ["and more"] * (len(names) > 12))


def _spans(columns: Sequence[Column]) -> list[str]:
    """Their titles or numbers, with a run such as e0, e1, e2 and so on shortened to its ends."""
    names = []
    for _, run in groupby(enumerate(columns), lambda at: at[1].name.rstrip("0123456789") or at[1].number - at[0]):
        titles = [column.parent + column.title or str(column.number) for _, column in run]
        names += [f"{titles[0]} to {titles[-1]}"] if len(titles) > 3 else titles
    return names


def least(doubt: Mapping[Column, tuple[bool, ...]]) -> list[Column]:
    """The columns that share the least doubt. Its reasons come from the gravest to the lightest."""
    lowest = min(doubt.values(), default=None)
    return [column for column, reasons in doubt.items() if reasons == lowest]
