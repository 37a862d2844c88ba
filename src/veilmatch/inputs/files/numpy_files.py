"""`.npy` and `.npz` files. Nothing is ever unpickled."""

import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from veilmatch.inputs.files.reading import check_size, opening
from veilmatch.shared.errors import InvalidInputError

Array = NDArray[Any]
_FAULTS = (ValueError, EOFError, MemoryError, RuntimeError, SyntaxError, TokenError, zipfile.BadZipFile, zlib.error)


class Arrays(Mapping[str, Array]):
    """A file's arrays by name, each read when it is asked for. A structured array counts as its fields."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with opening(path, "a NumPy file", *_FAULTS), path.open("rb") as file:
            if (magic := file.read(6)).startswith(b"PK"):
                check_size(path, sum(member.file_size for member in zipfile.ZipFile(file).infolist()))
            elif magic != np.lib.format.MAGIC_PREFIX:
                raise InvalidInputError(f"{path} is not a NumPy file; save it with numpy.save or numpy.savez")
        found = self._read(lambda: np.load(path, allow_pickle=False), "the array")
        if isinstance(found, np.ndarray):
            found = {name: found[name] for name in found.dtype.names} if found.dtype.names else {"arr_0": found}
        self._arrays: Mapping[str, Array] = found

    def __getitem__(self, name: str) -> Array:
        return np.asarray(self._read(lambda: self._arrays[name], repr(name)))

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def _read(self, load: Callable[[], Any], what: str) -> Any:
        with opening(self.path, "a NumPy file", *_FAULTS):
            try:
                return load()
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
                raise InvalidInputError(
                    f"{self.path}: {what} is pickled, and loading a pickle can run code; save it again, "
                    "with .astype(str) for names or .astype(float) for numbers"
                ) from None
