"""Giving the same options to many commands, without naming them in each command's signature."""

import functools
import inspect
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import replace
from typing import Annotated, Any

import typer

from veilmatch.inputs.files.reading import choices, setting

Command = Callable[..., None]


def with_options(
    command: Callable[..., object], run: Command, options: Mapping[str, tuple[object, object]], hidden: str = ""
) -> Command:
    """Returns `run`, which Typer then takes for `command` with further options, and without its parameter `hidden`.

    Each option is given by its annotation and its default.
    """
    kept = [each for each in inspect.signature(command).parameters.values() if each.name != hidden]
    parameters = kept + [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=default)
        for name, (annotation, default) in options.items()
    ]
    functools.update_wrapper(run, command)
    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def adding(variable: ContextVar[Any], options: Mapping[str, object]) -> Callable[[Command], Command]:
    """Returns a decorator that gives a command these options.

    The command finds the options' values in `variable`, a dataclass whose fields are their defaults.
    """

    def decorate(command: Command) -> Command:
        def run(**arguments: Any) -> None:
            given = {name: value for name in options if (value := arguments.pop(name)) is not None}
            with setting(variable, replace(variable.get(), **given)):
                command(**arguments)

        return with_options(
            command, run, {name: (each, getattr(variable.get(), name)) for name, each in options.items()}
        )

    return decorate


def _column(description: str) -> object:
    return Annotated[list[str], typer.Option(metavar="NAME", help=description, show_default=False)]


_OF_ANY_FILE = {
    "sheet": _column("The sheet of a workbook to read."),
    "encoding": Annotated[str | None, typer.Option(metavar="NAME", help="The encoding of text files, such as cp1250.")],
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
