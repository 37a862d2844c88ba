"""Files of protected templates with subject labels: laid out as embeddings are, or as one string a template."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from veilmatch.inputs.files import embedding_files, formats, subjects
from veilmatch.inputs.files.columns import Column
from veilmatch.inputs.files.reading import choices
from veilmatch.inputs.files.tables import Table
from veilmatch.shared.arrays import Codes
from veilmatch.shared.pseudonyms import clean_name

_NAMES = "((protected_)?templates?|codes?|hash|bits)(_bits|_hex|_base64|_b64)?"


def read_templates(path: Path) -> dict[str, list[Codes]]:
    """Returns each subject's templates, which may differ in length. A string of bytes becomes an array of its bits."""
    table = formats.read_table(path, f"{_NAMES}|{embedding_files.NAMES}|{subjects.NAMES}")
    named = table.asked(choices.get().embedding_column) or table.named(f"{_NAMES}|values")
    if strings := list(filter(_holds_strings, named)):
        # A 'hash' or a 'code' may be something else, so a column named 'template' comes first.
        strings = [each for each in strings if "template" in each.name] or strings
        column = table.take_one("template", strings, "--embedding-column")
        columns = [replace(column, cells=pl.Series(_bits(table, column)))]
    else:
        columns = embedding_files.take_embedding(table, f"{_NAMES}|{embedding_files.NAMES}", "template")
    if len(columns) < 2 and not any(column.holds_lists for column in columns):
        raise table.refusal(
            "it has no templates; name a column of bits, hex or base64 'template', or use --embedding-column"
        )
    templates, names, _ = embedding_files.with_subjects(table, columns)
    if names is None:
        raise table.refusal(f"it does not say whose each template is; {subjects.ASK}")
    found = defaultdict(list)
    for name, template in zip(names.tolist(), templates, strict=True):
        found[clean_name(name)].append(template)
    lengths = list(map(len, templates))
    table.announce(templates=len(lengths), subjects=len(found), shortest=min(lengths), longest=max(lengths))
    return dict(found)


def _holds_strings(column: Column) -> bool:
    top = column.cells.head(20)
    return top.dtype == pl.Binary or (
        top.dtype == pl.String and top.str.contains(r"^\\?[\w+/=-]{8,}$|^\d\.\d+[eE]\+").any()
    )


def _bits(table: Table, column: Column) -> list[Codes]:
    """Reads bits from bytes, or from strings of 0 and 1, of hex, or of base64: the first that fits every row."""
    if column.cells.dtype == pl.Binary:
        return [np.unpackbits(np.frombuffer(each or b"", np.uint8)) for each in column.cells]
    texts, spelling = column.texts(), "base64"
    if texts.str.contains(r"^[01]+$").all():
        bits, spelling = [np.frombuffer(text.encode(), np.uint8) - ord("0") for text in texts], "bits"
        if len(set(map(len, bits))) > 1 and all(each[0] for each in bits):
            table.warn(
                "the templates differ in length and all start with 1; a spreadsheet may have dropped their zeros"
            )
    else:
        if texts.str.contains(r"^(0x|\\x)?[0-9a-fA-F]+$").all():
            texts, spelling = texts.str.replace(r"^(0x|\\x)", ""), "hex"
            column.check(
                texts.str.len_chars() % 2 == 1, "the hex has an odd number of digits; a zero may have been dropped"
            )
            raw = texts.str.decode("hex")
        else:
            texts = texts.str.replace_many(["-", "_"], ["+", "/"])
            raw = pl.Series([text + "=" * (-len(text) % 4) for text in texts]).str.decode("base64", strict=False)
            column.check(raw.is_null(), "the templates are not all bits, hex or base64")
        bits = _bits(table, replace(column, cells=raw))
    table.reading.notes.append(f"The templates were read as {spelling}.")
    return bits
