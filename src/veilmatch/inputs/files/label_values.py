"""The words and numbers that say whether a pair is mated, or is an attack."""

import re

import numpy as np
import polars as pl

from veilmatch.inputs.files.columns import MISSING, NUMBER, Column, plain_name
from veilmatch.inputs.files.tables import Table
from veilmatch.shared.arrays import Booleans

Kinds = np.typing.NDArray[np.int8]
NON_MATED, MATED, ATTACK = range(3)
SIDES = (
    "(mated|genuine|positive|target|client)s?(_(scores?|pairs|trials))?",
    "(non_?mated|impost[eo]r|negative|non_?target)s?(_(scores?|pairs|trials))?",
)
TRUTH_WORDS = {
    MATED: f"{SIDES[0]}|gen|tgt|same(_person|_speaker)?",
    NON_MATED: f"{SIDES[1]}|unmated|imp|diff(erent)?(_person|_people|_speaker)?",
    ATTACK: "spoof(ed)?|attack|morph",
}
_WORDS = TRUTH_WORDS | {
    MATED: f"{TRUTH_WORDS[MATED]}|true|yes|y|match",
    NON_MATED: f"{TRUTH_WORDS[NON_MATED]}|false|no|n|(non?_?|mis)match",
}
"""The further words, like 1 and 0, may as well be a system's decision."""
_NUMBERS = {1.0: MATED, 0.0: NON_MATED, -1.0: NON_MATED}
_ATTACK_COLUMNS = "(.+_)?(attack|spoof|morph|pai)(ed)?(_(type|id|kind|label))?"
_BONA_FIDE = "(?i)^bona.?fide$"
_NO_ATTACK = "|".join([r"-|0(\.0)?|nan|\\N|false|no?|real|live|licit|zero.effort", *SIDES, *MISSING])


def is_label(column: Column) -> bool:
    """Whether it holds words or numbers for both mated and non-mated, and few others."""
    if column.cells.dtype.is_nested() or column.cells.head(200).n_unique() > 12:
        return False
    known = _meanings(column)
    return {MATED, NON_MATED} <= set(known.values()) and np.mean(_kinds(column, known) >= 0).item() >= 0.9


def kinds(label: Column) -> Kinds:
    found = _kinds(label, _meanings(label))
    label.check(pl.Series(found < 0), "{!r} is not a label; write 1 for mated, and 0 or -1 for non-mated")
    return found


def take_attacks(table: Table) -> Booleans:
    """Returns the rows that are attacks, by a word in any column, or by a column that says which are bona fide."""
    attacks = np.zeros(table.height, bool)
    for column in table.longest:
        named = re.fullmatch(_ATTACK_COLUMNS, column.name)
        if column.may_be_names and (named or not column.is_numeric):
            cells = column.cells.cast(pl.String, strict=False).fill_null("")
            says = (values := cells.unique()).str.contains
            marks = bool(named or (says(_BONA_FIDE).any() and not is_label(column)))
            chosen = ~says(f"{_BONA_FIDE}|^({_NO_ATTACK})$") if marks else says(f"(?i)^({TRUTH_WORDS[ATTACK]})$")
            attacks |= cells.is_in(values.filter(chosen).implode()).to_numpy()
            table.take("attack", [column] * marks)
    return attacks


def meaning(value: str, words: dict[int, str] = _WORDS) -> int | None:
    if NUMBER.fullmatch(value) and words is _WORDS:
        return _NUMBERS.get(float(value.replace("−", "-").replace(",", ".")))
    return next((kind for kind, pattern in words.items() if re.fullmatch(pattern, plain_name(value))), None)


def _meanings(column: Column) -> dict[object, int]:
    values = [] if column.cells.dtype.is_nested() else column.cells.unique().head(99).to_list()
    return {value: kind for value in values if (kind := meaning(str(value))) is not None}


def _kinds(column: Column, meanings: dict[object, int]) -> Kinds:
    found = np.full(len(column.cells), -1, np.int8)
    for value, kind in meanings.items():
        found[column.cells.eq_missing(value).to_numpy()] = kind
    return found
