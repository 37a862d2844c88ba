"""A table of photos' paths and their subjects."""

import unicodedata
from pathlib import Path

from veilmatch.inputs.files import formats, subjects
from veilmatch.inputs.files.embedding_files import holds_photos
from veilmatch.inputs.files.reading import choices

_NAMES = "(file|photo|image|img|picture)(_?(paths?|file(_?name)?|name))?|paths?"


def read(path: Path) -> list[tuple[Path, str, str]]:
    """Returns each photo with its subject and any group. A relative path starts from the table's own folder."""
    table = formats.read_table(path, f"{_NAMES}|{subjects.NAMES}")
    groups = table.take_groups(choices.get().by)
    named = table.named(_NAMES)
    candidates = list(filter(holds_photos, named)) or named
    if len(candidates) > 1:
        raise table.refusal(f"{' and '.join(map(str, candidates))} could each be the photo; keep one")
    table.take("photo", candidates)
    if not candidates or (subject := subjects.take_subject(table)) is None:
        raise table.refusal("it needs a header that names one column 'path' and another 'subject'")
    owners: dict[Path, tuple[str, str]] = {}
    group_of = [""] * len(subject.cells) if groups is None else table.merged(groups).to_list()
    for row, (cell, name) in enumerate(zip(candidates[0].texts(), subject.texts(), strict=True)):
        if owners.setdefault(_locate(path.parent, cell), (name, group_of[row]))[0] != name:
            raise candidates[0].fault(row, f"{cell!r} is listed above for another subject; remove one of the rows")
    if repeated := len(subject.cells) - len(owners):
        table.warn(f"{repeated:,} row(s) repeat a photo that is listed above, and were left out")
    table.announce(photos=len(owners), subjects=subject.ids.n_unique())
    return [(photo, *whose) for photo, whose in owners.items()]


def _locate(folder: Path, cell: str) -> Path:
    """A table may have been made on Windows, or on a system that composes accents in another way."""
    spellings = (cell, *(unicodedata.normalize(form, cell.replace("\\", "/")) for form in ("NFC", "NFD")))
    return next((folder / each for each in spellings if _exists(folder / each)), folder / cell)


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:  # The name is too long, for instance. It will be listed among the failures.
        return False
