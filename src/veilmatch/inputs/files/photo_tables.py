"""A table of photos' paths and their subjects."""

import unicodedata
from pathlib import Path

from veilmatch.inputs.files.embedding_tables import holds_photos, subject_column
from veilmatch.inputs.files.tables import read_table
from veilmatch.shared.errors import InvalidInputError

_PATH_NAMES = tuple(
    name
    for kind in ("", "file", "photo", "image", "img", "picture")
    for part in ("path", "paths", "file", "filename", "file_name", "name" * bool(kind), "")
    for name in (f"{kind}_{part}".strip("_"), kind + part)
    if name
)


def read(path: Path) -> list[tuple[Path, str]]:
    """A relative path starts from the table's own folder."""
    table = read_table(path, lambda name: name in _PATH_NAMES)
    columns = table.find(_PATH_NAMES)
    columns = [column for column in columns if holds_photos(table, column)] or columns
    if len(columns) > 1:
        raise InvalidInputError(f"{path}: {' and '.join(map(table.label, columns))} could each be the photo; keep one")
    if not columns or (subjects := subject_column(table)) is None:
        raise InvalidInputError(f"{path} needs a header that names one column 'path' and another 'subject'")
    owners: dict[Path, str] = {}
    for row, (cell, subject) in enumerate(zip(table.texts(columns[0]), table.texts(subjects), strict=True)):
        if owners.setdefault(_locate(path.parent, cell), subject) != subject:
            raise table.fault(row, columns[0], f"{cell!r} is listed above for another subject; remove one of the rows")
    return list(owners.items())


def _locate(folder: Path, cell: str) -> Path:
    """A table may have been made on Windows, or on a system that composes accents in another way."""
    spellings = (cell, *(unicodedata.normalize(form, cell.replace("\\", "/")) for form in ("NFC", "NFD")))
    return next((folder / each for each in spellings if _exists(folder / each)), folder / cell)


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:  # The name is too long, for instance. It will be listed among the failures.
        return False
