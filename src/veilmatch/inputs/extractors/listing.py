"""Which photos a folder or a table holds, and whose each is."""

import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from veilmatch.inputs.extractors.base import as_path, is_photo
from veilmatch.inputs.files.reading import choices
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.pseudonyms import clean_name

_SYSTEM_FILES = ("__macosx", "@eadir", "thumbs.db", "desktop.ini", "icon\r")


@dataclass(frozen=True)
class Entry:
    path: Path
    subject: str | None
    group: str = ""


def list_photos(source: Path) -> list[Entry]:
    """Lists a folder with a sub-folder for each person, a table of paths and subjects, or photos without names."""
    if choices.get().by and (as_path(source).is_dir() or is_photo(source)):
        raise InvalidInputError(f"--by names a column, and {source} has none; give a table of path, subject and group")
    if as_path(source).is_dir():
        return _in_folder(source)
    if not source.exists():
        raise InvalidInputError(f"there is no file or folder {source}")
    if is_photo(source):
        return [Entry(source, None)]
    if source.suffix.lower() in (".npz", ".npy", ".zip", ".tar", ".gz", ".tgz"):
        raise InvalidInputError(f"{source} is not a photo or a table of photos; give a folder of photos, unpacked")
    from veilmatch.inputs.files import photo_tables  # Polars takes a while to load.

    return [Entry(as_path(path), _name(subject, source), group) for path, subject, group in photo_tables.read(source)]


def files_in(folder: Path) -> Iterator[Path]:
    """Lists the files at any depth, in order, without what operating systems leave behind."""

    def fail(error: OSError) -> None:
        raise InvalidInputError(f"cannot read the folder {error.filename}: {error.strerror}")

    seen = set()
    for parent, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        seen.add(real := Path(parent).resolve())
        folders[:] = sorted(name for name in folders if not _stray(name) and (real / name).resolve() not in seen)
        yield from (Path(parent, name) for name in sorted(files) if not _stray(name))


def _in_folder(folder: Path) -> list[Entry]:
    files, depth = list(files_in(folder)), len(folder.parts)
    photos = [path for path in files if is_photo(path)]
    if not photos:
        raise InvalidInputError(f"{folder} holds no photos; give a folder with a sub-folder of photos for each person")
    _pass_over([path for path in files if not is_photo(path)], "not named as photos")
    owned = [Entry(path, _name(path.parts[depth], folder)) for path in photos if len(path.parts) > depth + 1]
    if not owned:
        return [Entry(path, None) for path in photos]
    _pass_over([path for path in photos if len(path.parts) == depth + 1], "in no person's sub-folder")
    return owned


def _stray(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_FILES


def _name(subject: str, source: Path) -> str:
    try:
        return clean_name(subject)
    except InvalidInputError:
        raise InvalidInputError(
            f"{source}: {subject[:40]!r} cannot be a subject's name, which is 1 to 255 bytes of UTF-8; rename it"
        ) from None


def _pass_over(paths: list[Path], why: str) -> None:
    if paths:
        others = f" and {len(paths) - 1:,} more" if len(paths) > 1 else ""
        warnings.warn(f"passed over as {why}: {paths[0]}{others}", stacklevel=2)
