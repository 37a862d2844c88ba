"""A table that gives people's display names, such as an export from an HR system."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from veilmatch.inputs.files import formats
from veilmatch.inputs.files.columns import Column, respelled
from veilmatch.inputs.files.reading import choices
from veilmatch.inputs.files.subjects import NAMES
from veilmatch.inputs.files.tables import Table, listed

_TITLES = (
    ("display_?name",),
    ("full_?name",),
    ("(first|given)_?names?|forenames?", "(last|family)_?name|surname"),
    ("((employee|staff|person|member)_?)?name",),
)
"""The titles of the columns that together hold a display name, from the surest down."""


def read(path: Path, subjects: Sequence[str]) -> dict[str, str]:
    """Returns the display name of each of these subjects who has one. The table may list other people too."""
    table = formats.read_table(path, "|".join([NAMES, *(each for parts in _TITLES for each in parts)]))
    parts = next(filter(all, ([table.named(each) for each in parts] for parts in _TITLES)), None)
    if parts is None:
        raise table.refusal(
            f"it needs a column named 'display name' or 'name'; its columns are {listed(table.columns)}"
        )
    shown = [table.take_one("display_name", each, "the title 'display name'").ids for each in parts]
    ours = pl.Series(list(dict.fromkeys(subjects)), dtype=pl.String)
    literal = respelled(ours).n_unique() < len(ours)  # Two subjects would otherwise become one.
    spelled = (lambda ids: ids) if literal else respelled
    wanted = dict(zip(spelled(ours), ours, strict=True))
    holding = [each for each in table.free if each.may_be_names and not wanted.keys().isdisjoint(spelled(each.ids))]
    column, found = _subject_column(table, holding, ours[0]), dict[str, str]()
    for row, (key, *words) in enumerate(zip(spelled(column.ids), *shown, strict=True)):
        if key in wanted and (name := " ".join(words).strip()) and found.setdefault(wanted[key], name) != name:
            raise column.fault(row, f"{column.ids[row]!r} is listed above with another name; remove one of the rows")
    if missing := [each for each in ours if each not in found]:
        table.warn(f"it has no display name for {len(missing):,} of the subjects, such as {missing[0]!r}")
    table.announce(display_names=len(found))
    return found


def _subject_column(table: Table, holding: Sequence[Column], example: str) -> Column:
    """Chooses among the columns that hold some of the subjects, as one of managers or of row numbers may."""
    asked = table.asked(choices.get().subject_column)[:1]
    if not (found := [each for each in holding if each in asked or not asked]):
        raise table.refusal(f"no column {'of that name ' * bool(asked)}has the subjects, such as {example!r}")
    titled = table.named(NAMES)
    return table.take_one("subject", [each for each in found if each in titled] or found, "--subject-column")
