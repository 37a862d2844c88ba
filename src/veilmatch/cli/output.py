"""What commands print. Results go to standard output, and everything else to standard error."""

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from veilmatch.inputs.files.reading import Reading, listeners, setting
from veilmatch.shared.errors import InvalidInputError

if TYPE_CHECKING:
    from veilmatch.evaluation.reports.document import Report

_readings: list[Reading] = []
"""How each file was read by the running command."""


@contextmanager
def stating_readings(aloud: bool) -> Iterator[None]:
    """Says how each file is read as soon as it is, and keeps that for the command's JSON and report."""

    def state(reading: Reading) -> None:
        _readings.append(reading)
        if aloud and not reading.is_plain:
            notice(str(reading))

    try:
        with setting(listeners, (state,)):
            yield
    finally:
        _readings.clear()


def _with_readings(fields: Mapping[str, object]) -> Mapping[str, object]:
    return {**fields, "read": list(map(asdict, _readings))} if _readings else fields


def printable(text: str) -> str:
    """Escapes the control characters in a name or a path, so that the terminal shows them and does not obey them."""
    return "".join(repr(each)[1:-1] if each < " " or "\x7f" <= each <= "\x9f" else each for each in text)


def result(as_json: bool, fields: Mapping[str, object], *lines: str) -> None:
    for line in [json.dumps(_with_readings(fields))] if as_json else map(printable, lines):
        print(line)


def notice(text: str) -> None:
    print(printable(text), file=sys.stderr)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def confirm(yes: bool, question: str, otherwise: str) -> None:
    if not (yes or (sys.stdin.isatty() and typer.confirm(printable(question), err=True))):
        raise InvalidInputError(otherwise)


def show_report(report: "Report", out: Path | None, as_json: bool) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    from veilmatch.evaluation.reports import formatting

    # The terminal has shown the readings and their warnings already.
    full = replace(
        report,
        notes=[*(warning for each in _readings for warning in each.warnings), *report.notes],
        figures=_with_readings(report.figures),
        sections=lambda: [*report.sections(), *formatting.what_was_read(_readings)],
    )
    if as_json:
        print(full.as_json())
    else:
        console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 200)
        console.print(printable(report.subtitle), soft_wrap=True)
        for warning in report.warnings:
            console.print(f"\nWarning: {printable(warning)}", style="bold", soft_wrap=True)
        if report.headline:
            console.print(f"\n{printable(report.headline)}", soft_wrap=True)
        for table in report.summary:
            columns = [
                Column(name, justify="left" if index < table.text_columns else "right", overflow="fold")
                for index, name in enumerate(table.columns)
            ]
            shown = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
            for row in table.rows:
                shown.add_row(*map(printable, row))
            console.print(f"\n{printable(table.title)}", style="bold")
            console.print(shown)
        for line in report.notes:
            console.print(f"\n{printable(line)}", soft_wrap=True)
    if out:
        full.write(out)
        notice(f"Wrote {' and '.join(str(out / f'{name}.html') for name in ('report', *report.pages))}")
