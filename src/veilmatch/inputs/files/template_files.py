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


def read_templates(path: Path) -> dict[str, list[Codes]]:
    """Each subject's templates, which may differ in length. A string of bytes becomes an array of its bits."""
    templates: Codes | list[Codes]
    if path.suffix.lower() in numpy_files.SUFFIXES:
        templates, subjects = embedding_arrays.read(path)
    else:
        templates, subjects = _from_table(path)
    if subjects is None:
        raise InvalidInputError(
            f"{path} does not say whose each template is; add a 'subject' column or a 'subjects' array"
        )
    if len(templates) != len(subjects) or any(each.ndim != 1 or each.dtype.kind not in "biuf" for each in templates):
        raise InvalidInputError(f"{path} must hold one row of numbers for each of its {len(subjects):,} subject labels")
    if all(len(each) < 2 for each in templates):
        raise InvalidInputError(f"{path} has one value a template; {_NAME_THE_COLUMN}")
    found = defaultdict(list)
    for number, (subject, template) in enumerate(zip(subjects.tolist(), templates, strict=True), 1):
        if not np.isfinite(template).all():
            raise InvalidInputError(f"{path}: template {number:,} has an empty cell, NaN or infinity")
        found[clean_name(subject)].append(template)
    return dict(found)


def _from_table(path: Path) -> tuple[list[Codes], Strings | None]:
    table = read_table(path, lambda name: name in _TEMPLATE_NAMES or embedding_tables.names_a_subject(name))
    strings = [column for column in table.find(_TEMPLATE_NAMES) if _holds_strings(table, column)]
    subject = embedding_tables.subject_column(table)
    try:
        templates = _bits(table, strings[0]) if strings else _numbers(table, subject)
    except embedding_tables.NoVectorsError:
        raise InvalidInputError(f"{path} has no templates; {_NAME_THE_COLUMN}") from None
    return templates, None if subject is None else table.texts(subject).to_numpy().astype(str)


def _numbers(table: Table, subject: int | None) -> list[Codes]:
    for column in table.find(_TEMPLATE_NAMES):
        if embedding_tables.holds_lists(table, column):
            return [each.to_numpy() for each in embedding_tables.lists_in(table, column)]
    return list(embedding_tables.vectors_beside(table, subject))


def _holds_strings(table: Table, column: int) -> bool:
    return any(
        isinstance(cell, str) and len(cell) >= _SHORTEST_STRING and not any(mark in cell for mark in " ,[")
        for cell in table.columns[column].head(20)
    )


def _bits(table: Table, column: int) -> list[Codes]:
    """From strings of 0 and 1, of hex, or of base64: the first of these that fits every row."""
    texts = table.texts(column).str.strip_prefix("0x")
    if texts.str.contains(r"^[01]+$").all():
        return [np.frombuffer(text.encode(), np.uint8) - ord("0") for text in texts]
    is_hex = texts.str.contains(r"^([0-9a-fA-F]{2})+$").all()
    try:
        rows = [
            bytes.fromhex(text)
            if is_hex
            else base64.b64decode(text, b"-_" if "-" in text or "_" in text else None, validate=True)
            for text in texts
        ]
        return [np.unpackbits(np.frombuffer(row, np.uint8)) for row in rows]
    except (binascii.Error, ValueError):
        raise InvalidInputError(
            f"{table.path}, {table.label(column)}: the templates are not all bits, hex or base64"
        ) from None
