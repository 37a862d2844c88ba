"""What every reader of a user's file starts with."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from veilmatch.shared.errors import InvalidInputError, VeilmatchError

LARGEST_FILE = 4 * 2**30
"""In bytes, on disk and once unpacked."""


def check_size(path: Path, size: int) -> None:
    if size > LARGEST_FILE:
        raise InvalidInputError(f"{path} holds {size / 2**30:,.1f} GiB, and the limit is 4 GiB; split it")


@contextmanager
def reading(path: Path, kind: str, *faults: type[BaseException]) -> Iterator[None]:
    """Check that the file is there and of a fair size, and turn a library's `faults` into our own error."""
    expected: tuple[type[BaseException], ...] = (OSError, *faults)
    try:
        if path.is_dir():
            raise InvalidInputError(f"{path} is a folder; give a file")
        if path.stat().st_size == 0:
            raise InvalidInputError(f"{path} is empty")
        check_size(path, path.stat().st_size)
        yield
    except VeilmatchError:
        raise
    except FileNotFoundError:
        raise InvalidInputError(f"there is no file {path}") from None
    except expected as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0][:200]
        raise InvalidInputError(f"cannot read {path} as {kind}: {cause}") from None
