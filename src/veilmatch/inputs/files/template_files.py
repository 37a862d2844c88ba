"""Files of protected templates with subject labels: laid out as embeddings are, or as one string a template."""

import base64
import binascii
from collections import defaultdict
from pathlib import Path

import numpy as np

from veilmatch.inputs.files import embedding_arrays, embedding_tables, numpy_files
from veilmatch.inputs.files.tables import Table, read_table
from veilmatch.shared.arrays import Codes, Strings
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.pseudonyms import clean_name

_TEMPLATE_NAMES = tuple(
    name + spelling
    for name in ("template", "templates", "protected_template", "code", "codes", "hash", "bits")
    for spelling in ("", "_bits", "_hex", "_base64", "_b64")
)
_SHORTEST_STRING = 8
_NAME_THE_COLUMN = "name a column of bits, hex or base64 'template'"


def read_templates(path: Path) -> dict[str, Codes]:
    """Each subject's templates, one a row."""
    if path.suffix.lower() in numpy_files.SUFFIXES:
        templates, subjects = embedding_arrays.read(path)
    else:
        templates, subjects = _from_table(path)
    if subjects is None:
        raise InvalidInputError(
            f"{path} does not say whose each template is; add a 'subject' column or a 'subjects' array"
        )
    if (
        templates.ndim != 2
        or len(templates) != len(subjects)
        or templates.dtype.kind not in "biuf"
        or not templates.size
    ):
        raise InvalidInputError(f"{path} must hold one row of numbers for each of its {len(subjects):,} subject labels")
    if templates.shape[1] < 2:
        raise InvalidInputError(f"{path} has one value a template; {_NAME_THE_COLUMN}")
    if not np.isfinite(templates).all():
        raise InvalidInputError(
            f"{path}: template {np.isfinite(templates).all(axis=1).argmin() + 1:,} has an empty cell, NaN or infinity"
        )
    rows = defaultdict(list)
    for row, subject in enumerate(subjects.tolist()):
        rows[clean_name(subject)].append(row)
    return {subject: templates[found] for subject, found in rows.items()}


def _from_table(path: Path) -> tuple[Codes, Strings | None]:
    table = read_table(path, lambda name: name in _TEMPLATE_NAMES or embedding_tables.names_a_subject(name))
    strings = [column for column in table.find(_TEMPLATE_NAMES) if _holds_strings(table, column)]
    subject = embedding_tables.subject_column(table)
    try:
        templates = _bits(table, strings[0]) if strings else embedding_tables.vectors_beside(table, subject)
    except embedding_tables.NoVectorsError:
        raise InvalidInputError(f"{path} has no templates; {_NAME_THE_COLUMN}") from None
    return templates, None if subject is None else table.texts(subject).to_numpy().astype(str)


def _holds_strings(table: Table, column: int) -> bool:
    return any(
        isinstance(cell, str) and len(cell) >= _SHORTEST_STRING and not any(mark in cell for mark in " ,[")
        for cell in table.columns[column].head(20)
    )


def _bits(table: Table, column: int) -> Codes:
    """From strings of 0 and 1, of hex, or of base64: the first of these that fits every row."""
    texts = table.texts(column).str.strip_prefix("0x")
    lengths = texts.str.len_chars()
    if len(odd := (lengths != lengths[0]).arg_true()):
        problem = f"the template has {lengths[odd[0]]} characters, and the first has {lengths[0]}"
        raise table.fault(odd[0], column, f"{problem}; a spreadsheet may have taken it for a number")
    if texts.str.contains(r"^[01]+$").all():
        return np.frombuffer("".join(texts).encode(), np.uint8).reshape(len(texts), -1) - ord("0")
    is_hex = texts.str.contains(r"^([0-9a-fA-F]{2})+$").all()
    try:
        rows = [
            bytes.fromhex(text)
            if is_hex
            else base64.b64decode(text, b"-_" if "-" in text or "_" in text else None, validate=True)
            for text in texts
        ]
        return np.unpackbits(np.array([np.frombuffer(row, np.uint8) for row in rows]), axis=1)
    except (binascii.Error, ValueError):
        raise InvalidInputError(
            f"{table.path}, {table.label(column)}: the templates are not all bits, hex or base64"
        ) from None
