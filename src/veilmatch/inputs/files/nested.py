"""The named values of JSON, NumPy and MATLAB files as a table: each array, list or field of a record is a column."""

import json
import re
from collections.abc import Callable
from itertools import zip_longest
from typing import Any

import numpy as np
import polars as pl

from veilmatch.inputs.files.columns import Column
from veilmatch.inputs.files.reading import Reading
from veilmatch.inputs.files.tables import Table

UNNAMED = re.compile(r"(arr_\d+)?")
_INSIDE = "\0"
"""It joins the names in a nested field's path. A name may hold a dot itself."""
_VALUE = re.compile(r"\S")


def load_json(text: str) -> Any:
    """One value, or the list of the values of JSON Lines."""
    decoder, values, at = json.JSONDecoder(object_hook=_numbered_as_list), [], 0
    while start := _VALUE.search(text, at):
        value, at = decoder.raw_decode(text, start.start())
        values.append(value)
    return values[0] if len(values) == 1 else values


def _numbered_as_list(fields: dict[str, Any]) -> Any:
    """JavaScript writes a Float32Array, and pandas a column, as an object with the keys 0, 1, 2 and so on."""
    keys = list(map(str, range(len(fields))))
    return [fields[key] for key in keys] if fields.keys() == set(keys) else fields


def as_table(value: Any, reading: Reading, is_known: Callable[[str], bool]) -> Table:
    while isinstance(value, dict) and len(value) == 1 and isinstance(inner := next(iter(value.values())), dict):
        value = inner
    named = _by_name(value)
    if by_subject := isinstance(value, dict) and named.keys() == value.keys() and _one_entry_a_subject(named, is_known):
        named = {"(keys)": list(value), "(values)": list(value.values())}
        if isinstance(named["(values)"][0], np.ndarray):
            rows = list(map(np.atleast_2d, value.values()))
            named = {"(keys)": np.repeat(list(value), list(map(len, rows))), "(values)": np.vstack(rows)}
    columns = []
    for number, (path, each) in enumerate(named.items(), 1):
        *parents, name = path.split(_INSIDE)
        title, parent = "" if UNNAMED.fullmatch(name) else name, "".join(f"{each}." for each in parents)
        columns.append(Column(reading.file, number, title, _cells(each), parent=parent))
    headed = any(column.title for column in columns) and not by_subject
    return Table(reading, [column for column in columns if len(column.cells)], headed)


def _by_name(value: Any) -> dict[str, Any]:
    if _holds_records(value):
        records = _records(value)
        names = dict.fromkeys(name for record in records for name in record)
        if isinstance(value, dict) and records[0].keys() == _fields(value).keys():
            # One object of lists, of which some may be lists of records, as Chroma's metadata are.
            return _fields({key: _by_name(each) if _holds_records(each) else each for key, each in records[0].items()})
        return {name: [each.get(name) for each in records] for name in names}
    if isinstance(value, list) and all(isinstance(row, list) and str in map(type, row) for row in value):
        return {f"arr_{number}": list(each) for number, each in enumerate(zip_longest(*value))}
    return {"": value}


def _holds_records(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, list) and any(map(_holds_records, value[:9])))


def _records(value: Any) -> list[dict[str, Any]]:
    """Every record at any depth, each with the fields of the records around it."""
    if not isinstance(value, dict):
        return [record for each in value for record in _records(each)] if isinstance(value, list) and value else [{}]
    if _is_keyed(value):
        return [{"(keys)": name} | record for name, each in value.items() for record in _records(each)]
    value = _fields(value)
    lists = [key for key, v in value.items() if isinstance(v, np.ndarray) or (isinstance(v, list | dict) and v)]
    if len(lists) == 1 and _holds_records(value[lists[0]]):
        outer = {name: each for name, each in value.items() if name not in lists}
        return [outer | record for record in _records(value[lists[0]])]
    return [value]


def _is_keyed(value: dict[str, Any]) -> bool:
    """Whether it holds records of one kind, each under a name or an id."""
    names = (set(each if isinstance(each, dict) else _records(each)[0]) for each in value.values())
    return len(value) > 1 and all(map(_holds_records, value.values())) and bool(set.intersection(*names))


def _fields(record: dict[str, Any], parent: str = "") -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, each in record.items():
        is_nested = isinstance(each, dict) and not _is_keyed(each)
        found |= _fields(each, parent + name + _INSIDE) if is_nested else {parent + name: each}
    return found


def _one_entry_a_subject(named: dict[str, Any], is_known: Callable[[str], bool]) -> bool:
    """Whether the names are people's: they are none that we know, and what they name is all alike."""
    kinds = {
        (each.dtype.kind, each.shape[-1:]) if isinstance(each, np.ndarray) else type(each) for each in named.values()
    }
    return len(named) > 1 == len(kinds) and not any(is_known(name) or UNNAMED.fullmatch(name) for name in named)


def _cells(value: Any) -> pl.Series:
    """Arrays of numbers stay as they are. All else becomes text, to be read as the cells of a CSV file are."""
    if isinstance(value, np.ndarray) and value.shape[1:] == (1,):
        value = value[:, 0]
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.size and value.ndim:
        wide = value.dtype.kind == "f"
        return pl.Series(np.ascontiguousarray(value, np.float64 if wide else value.dtype.newbyteorder("=")))
    value = value.tolist() if isinstance(value, np.ndarray) else value
    return pl.Series(list(map(_text, value if isinstance(value, list) else [value])), dtype=pl.String)


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode("utf-8", "backslashreplace")
    if isinstance(value, np.ndarray):
        value = value.tolist()
    return "" if value is None else str(value).strip()
