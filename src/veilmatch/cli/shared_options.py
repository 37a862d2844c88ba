"""Adding the same options to many commands, whose code then finds their values in a context variable."""

import functools
import inspect
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import replace
from typing import Annotated, Any

import typer

from veilmatch.inputs.files.reading import choices, setting

Command = Callable[..., None]


def adding(variable: ContextVar[Any], options: Mapping[str, object]) -> Callable[[Command], Command]:
    """`variable` holds a dataclass with a field for each option, whose value is the option's default."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            given = {name: value for name in options if (value := arguments.pop(name)) is not None}
            with setting(variable, replace(variable.get(), **given)):
                command(**arguments)

        signature, kind = inspect.signature(command), inspect.Parameter.KEYWORD_ONLY
        added = [
            inspect.Parameter(name, kind, default=getattr(variable.get(), name), annotation=annotation)
            for name, annotation in options.items()
        ]
        run.__dict__["__signature__"] = signature.replace(parameters=[*signature.parameters.values(), *added])
        run.__annotations__ = {**command.__annotations__, **options}
        return run

    return decorate


def _column(description: str) -> object:
    return Annotated[list[str], typer.Option(metavar="NAME", help=description, show_default=False)]


_OF_ANY_FILE = {
    "sheet": _column("The sheet of a workbook to read."),
    "encoding": Annotated[str | None, typer.Option(metavar="NAME", help="Of text files, such as cp1250.")],
}
of_sample_files = adding(
    choices,
    {
        "subject_column": _column("The column of subjects, by name or number. Repeat it if two files differ."),
        "embedding_column": _column("The column of embeddings or templates, or their columns as FIRST:LAST."),
        **_OF_ANY_FILE,
    },
)
"""Gives a command the options that settle how a file of embeddings, labels, templates or photos is read."""
of_score_files = adding(
    choices,
    {
        "label_column": _column("The column that says which pairs are truly mated, by name or number."),
        "subject_column": _column("Give it twice: the columns of each pair's two subjects."),
        "failure_score": Annotated[
            list[float],
            typer.Option(metavar="N", help="A score that means a failed comparison, or nan.", show_default=False),
        ],
        **_OF_ANY_FILE,
    },
)
