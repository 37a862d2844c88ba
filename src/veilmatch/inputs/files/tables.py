"""A file of any format as columns. A reader takes each column for a role, and the table keeps the record of that."""

import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby, islice, permutations

import numpy as np
import polars as pl

from veilmatch.inputs.files.columns import Column, plain_name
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

    def named(self, pattern: str) -> list[Column]:
        return [column for column in self.free if re.fullmatch(pattern, column.name)]

    def asked(self, wanted: Sequence[str], *, each: bool = False) -> list[Column]:
        """The columns that the user gave by name, by number or as FIRST:LAST. One must be there, or with `each` all."""
        found = [self._find(name) for name in wanted]
        if wanted and not (all if each else any)(found):
            raise self.refusal(f"it has no column {wanted[found.index([])]!r}; its columns are {listed(self.columns)}")
        return list(dict.fromkeys(column for columns in found for column in columns))

    def take(self, role: str, columns: Sequence[Column]) -> None:
        if new := [column for column in columns if column not in self.taken]:
            self.taken.update(new)
            self.reading.columns.setdefault(role, []).extend(_spans(new))

    def take_one(self, role: str, candidates: Sequence[Column], option: str) -> Column:
        if len(candidates) > 1:
            raise self.refusal(
                f"{' and '.join(map(str, candidates[:4]))} could each be the {role}; choose one with {option}"
            )
        self.take(role, candidates)
        return candidates[0]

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
        found = [column for column in self.columns if column.title and column.name == plain_name(name)]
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
        titles = [column.title or str(column.number) for _, column in run]
        names += [f"{titles[0]} to {titles[-1]}"] if len(titles) > 3 else titles
    return names


def matching_rows(table: Table, ours: Sequence[Column], other: Table, theirs: Sequence[Column]) -> Integers:
    """The row of `other` for each row of `table`, or -1. They are matched by the ids that both have, or in order."""
    pairs: dict[Column, Column] = {}
    for column in ours:
        unpaired = (each for each in theirs if each not in pairs.values() and _share_ids(column, each))
        if partner := min(unpaired, key=lambda each: each.name != column.name, default=None):
            pairs[column] = partner
    if not pairs:
        other.reading.notes.append(f"It shares no ids with {table.reading.file}, so their rows were matched in order.")
        return np.arange(max(len(column.cells) for column in other.columns))
    table.take("id", list(pairs))
    other.take("id", list(pairs.values()))
    whole_rows = pl.select(pl.struct(each.cells.rename(str(each.number)) for each in other.columns)).to_series()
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
