"""What commands print. Results go to standard output, and everything else to standard error."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from veilmatch.shared.errors import InvalidInputError

if TYPE_CHECKING:
    from veilmatch.evaluation.reports.document import Report


def printable(text: str) -> str:
    """Control characters in a name or a path are shown, not sent to the terminal."""
    return "".join(repr(each)[1:-1] if each < " " or "\x7f" <= each <= "\x9f" else each for each in text)


def result(as_json: bool, fields: Mapping[str, object], *lines: str) -> None:
    for line in [json.dumps(fields)] if as_json else map(printable, lines):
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

    if as_json:
        print(report.as_json())
    else:
        console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 200)
        console.print(printable(report.subtitle), soft_wrap=True)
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
        for line in filter(None, (report.headline, *report.notes)):
            console.print(f"\n{printable(line)}", soft_wrap=True)
    if out:
        report.write(out)
        notice(f"Wrote {out / 'report.html'}")
