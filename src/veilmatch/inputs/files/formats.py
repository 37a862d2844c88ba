"""Opening a file of any format that is read, as a table."""

import csv
import io
import logging
import re
import zipfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

import polars as pl
from bs4.dammit import UnicodeDammit
from python_calamine import CalamineError

from veilmatch.inputs.files import delimited, nested, workbooks
from veilmatch.inputs.files.columns import Column, plain_name
from veilmatch.inputs.files.numpy_files import Arrays
from veilmatch.inputs.files.reading import Reading, choices, opening
from veilmatch.inputs.files.tables import Table
from veilmatch.shared.errors import InvalidInputError

IsKnown = Callable[[str], bool]
_POLARS_FAULTS = (pl.exceptions.PolarsError, pl.exceptions.PanicException)
FAULTS = (*_POLARS_FAULTS, CalamineError, csv.Error, zipfile.BadZipFile, zlib.error, ValueError, RecursionError)
_READ = "what is read is CSV and other text, JSON, JSON Lines, .npy, .npz, .mat, Parquet, .xlsx, .xls and .ods"
_NOT_READ = {
    "pkl pickle pt pth joblib": "a pickle, and loading one can run code",
    "wav flac mp3 ogg opus m4a": "a recording, which a speaker model such as ECAPA-TDNN must first embed",
    "h5 hdf5 hdf": "an HDF5 file",
    "zip tar gz tgz bz2 xz 7z rar zst": "an archive, which must first be unpacked",
    "db sqlite sqlite3 sql": "a database",
    "arrow feather safetensors faiss index rds rdata xlsb": "a binary file of another program",
    "scp": "a Kaldi index, whose vectors `copy-vector` can write as text",
    "xml html htm yaml yml toml pdf doc docx": "a document",
}

logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # Our own error says that a file is not text.


def read_table(path: Path, names: str, asked: Sequence[str] = (), sheet: str = "") -> Table:
    """`names` matches the plain names of the columns that the caller knows, and `sheet` that of a sheet it expects."""
    given = (*asked, *choices.get().subject_column, *choices.get().embedding_column, *choices.get().label_column)
    known = re.compile("|".join([names, *(plain_name(name) for name in given if not name.isdigit())]))
    with opening(path, f"a {path.suffix or 'text'} file", *FAULTS):
        table = _open(path, Reading(str(path)), lambda title: bool(title and known.fullmatch(plain_name(title))), sheet)
    if not any(len(column.cells) for column in table.columns):
        raise InvalidInputError(f"{path} has no rows of data")
    return table


def is_text(path: Path) -> bool:
    return path.suffix.lower() not in (*_BINARY, *workbooks.SUFFIXES, *_JSON)


def read_text(path: Path, reading: Reading) -> str:
    for suffixes, kind in _NOT_READ.items():
        if path.suffix.lower()[1:] in suffixes.split():
            raise InvalidInputError(f"{path} ({path.suffix}) is {kind}. Its format is not read; {_READ}")
    if encoding := choices.get().encoding:
        with opening(path, encoding, LookupError, UnicodeError):
            text = path.read_bytes().decode(encoding).removeprefix("\ufeff")
    else:
        found = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"])
        text, encoding = found.unicode_markup or "", found.original_encoding or "utf-8"
        # Any other encoding is the guess of a detector that happens to be installed.
        guessed = found.contains_replacement_characters or not encoding.startswith(("utf", "windows-1252"))
        if guessed and "\0" not in text:
            raise InvalidInputError(f"{path} is neither UTF-8 nor Windows-1252; give its encoding with --encoding")
        if not encoding.startswith("utf") and (word := re.search(r"\w{0,20}[^\0-\x7f]+\w{0,20}", text)):
            reading.warnings.append(
                f"{path} is not UTF-8, so {encoding} was assumed, which spells {word[0][:40]!r}; if that is wrong, "
                "give the encoding with --encoding, such as cp1250, cp1251 or shift_jis"
            )
    if "\0" in text:
        raise InvalidInputError(f"{path} holds NUL bytes, so it is not text; {_READ}")
    reading.encoding = encoding
    return io.IncrementalNewlineDecoder(None, translate=True).decode(text, final=True)


def _open(path: Path, reading: Reading, is_known: IsKnown, sheet: str) -> Table:
    suffix = path.suffix.lower()
    if suffix in _BINARY:
        return _BINARY[suffix](path, reading, is_known)
    if suffix in workbooks.SUFFIXES:
        return delimited.parse(workbooks.sheet_as_text(path, reading, sheet, is_known), reading, is_known)
    text = read_text(path, reading)
    if suffix in _JSON or re.match(r'[\s\[]*\{\s*"', text):
        return nested.as_table(nested.load_json(text), reading, is_known)
    if re.match(r"\s*\[[\s\[]*[-+.\d]", text) and text.rstrip().endswith("]"):
        # Lists as print() writes them: one row for each inner list.
        text = "\n".join(" ".join(row.replace(",", " ").split()) for row in text.replace("[", "").split("]"))
    return delimited.parse(text, reading, is_known)


def _parquet(path: Path, reading: Reading, _: IsKnown) -> Table:
    with path.open("rb") as file:
        found = [("", each) for each in pl.read_parquet(file)]
    for at, cells in found:  # A struct's fields join the list, and may be structs themselves.
        found += [(f"{at}{cells.name}.", each) for each in cells.struct.unnest()] if cells.dtype == pl.Struct else []
    fields = enumerate((each for each in found if each[1].dtype != pl.Struct), 1)
    return Table(reading, [Column(reading.file, n, each.name, each, parent=at) for n, (at, each) in fields], True)


def _numpy(path: Path, reading: Reading, is_known: IsKnown) -> Table:
    arrays, loaded = Arrays(path), {}
    for name in arrays:
        try:
            loaded[name] = arrays[name]
        except InvalidInputError as error:
            if is_known(name) or nested.UNNAMED.fullmatch(name):
                raise
            reading.warnings.append(f"{error}; it was left out")
    table = nested.as_table(loaded, reading, is_known)
    # Of two arrays, one of names and one of numbers, it is plain which is which, whatever they are called.
    table.headed &= sorted(array.dtype.kind in "US" and array.ndim > 0 for array in loaded.values()) != [False, True]
    return table


def _matlab(path: Path, reading: Reading, is_known: IsKnown) -> Table:
    from scipy.io import matlab  # SciPy takes a while to load.

    with opening(path, "a MATLAB file", matlab.MatReadError, TypeError, IndexError, MemoryError):
        if matlab.matfile_version(str(path))[0] == 2:
            raise InvalidInputError(f"{path} is in MATLAB's format 7.3, which is HDF5; save it with the option -v7")
        variables = matlab.loadmat(str(path), simplify_cells=True)
    named = {name: each for name, each in variables.items() if not name.startswith("__")}
    return nested.as_table(named, reading, is_known)


_BINARY = {".parquet": _parquet, ".pq": _parquet, ".npy": _numpy, ".npz": _numpy, ".mat": _matlab}
_JSON = (".json", ".jsonl", ".ndjson")
