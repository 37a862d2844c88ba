"""`.npy` and `.npz` files. Nothing is ever unpickled."""

import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from veilmatch.inputs.files.reading import check_size, reading
from veilmatch.shared.errors import InvalidInputError

Array = NDArray[Any]
SUFFIXES = (".npy", ".npz")
_FAULTS = (ValueError, EOFError, MemoryError, RuntimeError, SyntaxError, TokenError, zipfile.BadZipFile, zlib.error)


class Arrays(Mapping[str, Array]):
    """A file's arrays by name, each read when it is first asked for. A structured array counts as its fields."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._loaded: dict[str, Array] = {}
        with reading(path, "a NumPy file", *_FAULTS):
            with path.open("rb") as file:
                magic = file.read(6)
            if magic.startswith(b"PK"):
                with zipfile.ZipFile(path) as archive:
                    check_size(path, sum(member.file_size for member in archive.infolist()))
                self._archive = np.load(path, allow_pickle=False)
                self._names = list(self._archive.files)
                return
            if magic != np.lib.format.MAGIC_PREFIX:
                raise InvalidInputError(f"{path} is not a NumPy file; save it with numpy.save or numpy.savez")
        array = self._read(lambda: np.load(path, allow_pickle=False), "the array")
        self._loaded = {name: array[name] for name in array.dtype.names} if array.dtype.names else {"arr_0": array}
        self._names = list(self._loaded)

    def __getitem__(self, name: str) -> Array:
        if name not in self._loaded:
            self._loaded[name] = self._read(lambda: self._archive[name], repr(name))
        return self._loaded[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def first_named(self, names: Sequence[str]) -> str | None:
        by_lower_case = {name.lower(): name for name in self._names}
        return next((by_lower_case[name] for name in names if name in by_lower_case), None)

    def _read(self, load: Callable[[], Array], what: str) -> Array:
        with reading(self.path, "a NumPy file", *_FAULTS):
            try:
                return np.asarray(load())
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
                raise InvalidInputError(
                    f"{self.path}: {what} is pickled, and loading a pickle can run code; save it again, "
                    "with .astype(str) for names or .astype(float) for numbers"
                ) from None


def as_labels(array: Array, path: Path) -> NDArray[np.str_]:
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim > 1 or array.dtype.kind not in "USiuf":
        raise InvalidInputError(
            f"{path}: the subjects must be one name or number a sample, not an array of shape {array.shape}"
        )
    if array.dtype.kind == "f":
        if not (np.isfinite(array) & (array == np.round(array))).all():
            raise InvalidInputError(f"{path}: the subjects hold NaN or fractions; use names or whole numbers")
        array = array.astype(np.int64)
    return np.atleast_1d(
        np.char.decode(array, "utf-8", "backslashreplace") if array.dtype.kind == "S" else array.astype(str)
    )
