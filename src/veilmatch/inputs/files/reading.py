"""What the user says about a file, and what a reader says back. Both travel in context variables, past the SDK."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from veilmatch.shared.errors import InvalidInputError, VeilmatchError

T = TypeVar("T")
LARGEST_FILE = 4 * 2**30
"""In bytes, on disk and once unpacked."""


@dataclass(frozen=True)
class Choices:
    """The options that settle how files are read. Of several names, a file is read by those that it has."""

    subject_column: Sequence[str] = ()
    embedding_column: Sequence[str] = ()
    label_column: Sequence[str] = ()
    sheet: Sequence[str] = ()
    encoding: str | None = None
    failure_score: Sequence[float] = ()
    by: str | None = None


@dataclass
class Reading:
    """How one file was read. `columns` is by role, and `warnings` has each guess and each row of data left out."""

    file: str
    counts: dict[str, int] = field(default_factory=dict)
    columns: dict[str, list[str]] = field(default_factory=dict)
    sheet: str | None = None
    encoding: str | None = None
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def facts(self) -> dict[str, str]:
        facts = {name: f"{count:,}" for name, count in self.counts.items() if count}
        for role, names in self.columns.items():
            facts[f"{role} column" + "s" * (len(names) > 1 or " to " in names[0])] = ", ".join(names)
        facts |= {"sheet": self.sheet or "", "encoding": self.encoding or ""}
        return {
            name.replace("_", "-" if name.startswith(("non", "left")) else " "): fact
            for name, fact in facts.items()
            if fact
        }

    @property
    def is_plain(self) -> bool:
        """Whether the file is one embedding and nothing else, as a probe is, so that there is nothing to say."""
        return self.counts.get("embeddings") == len(self.columns) == 1 and not self.notes

    def __str__(self) -> str:
        facts = "; ".join(f"{name}: {fact}" for name, fact in self.facts.items())
        return " ".join([f"Read {self.file} ({facts}).", *self.notes])


_NONE = Choices()
choices = ContextVar("choices", default=_NONE)
listeners: ContextVar[tuple[Callable[[Reading], None], ...]] = ContextVar("listeners", default=())
"""Each is called with the reading of every file, as soon as that is complete."""


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def check_size(path: Path, size: int) -> None:
    if size > LARGEST_FILE:
        raise InvalidInputError(f"{path} holds {size / 2**30:,.1f} GiB, and the limit is 4 GiB; split it")


@contextmanager
def opening(path: Path, kind: str, *faults: type[BaseException]) -> Iterator[None]:
    """Checks that the file is there and of a fair size, and turns a library's `faults` into our own error."""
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
