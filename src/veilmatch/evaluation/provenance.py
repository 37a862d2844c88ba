"""Hashes that tie a report to what it was made from."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from veilmatch.shared.keys import frame


def of_files(paths: Iterable[Path | None]) -> dict[str, str]:
    """Returns what `sha256sum` prints for each of these that is a plain file."""
    found = {}
    for path in paths:
        if path and path.is_file():
            with path.open("rb") as file:
                found[str(path)] = hashlib.file_digest(file, "sha256").hexdigest()
    return found


def of_rows(rows: Iterable[tuple[str, np.typing.ArrayLike]]) -> str:
    """Returns the SHA-256 of each subject's name and row as 64-bit floats, whatever file or array they came from."""
    digest = hashlib.sha256()
    for name, row in rows:
        digest.update(frame(name, np.asarray(row, "<f8").tobytes()))
    return digest.hexdigest()
