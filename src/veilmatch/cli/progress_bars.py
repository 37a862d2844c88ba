"""Progress, on standard error."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

from veilmatch.cli.output import notice, printable

if TYPE_CHECKING:
    from rich.progress import Progress as Bars

    from veilmatch.shared.progress import Progress

T = TypeVar("T")


def _bars() -> "Bars":
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    return progress.Progress(*columns, console=console, transient=True, disable=not console.is_terminal)


@contextmanager
def progress_bars() -> Iterator["Progress"]:
    """Yields a function that tracks each stage: with a bar on a terminal, and elsewhere with one line."""
    with _bars() as bars:

        def track(steps: Iterable[T], description: str, total: int) -> Iterator[T]:
            if bars.disable:
                notice(f"{description} ({total:,})")
            for task in bars.tasks[:-7]:
                bars.remove_task(task.id)
            yield from bars.track(steps, total, description=printable(description))

        yield track


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int, int], None]]:
    """Yields a callback for the SDK's `progress`.

    It draws a bar on a terminal, and elsewhere prints a line for each step.
    """
    with _bars() as bars:
        task = bars.add_task(description, total=None)

        def update(done: int, total: int) -> None:
            bars.update(task, completed=done, total=total)
            if bars.disable and done:
                notice(f"{description}: {done:,} of {total:,}")

        yield update
