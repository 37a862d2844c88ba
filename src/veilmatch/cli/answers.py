"""Gives a command --json, and --profile if it calls the services, so that it need only return what it has to say."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import typer

from veilmatch.cli import options, output
from veilmatch.cli.shared_options import with_options


class Answer:
    """What a command has to say.

    With --json the `fields` are printed, and otherwise the `lines`. `status` is the exit status.
    """

    def __init__(self, fields: Mapping[str, Any], *lines: str, status: int = 0) -> None:
        self.fields, self.lines, self.status = fields, lines, status


def answering(command: Callable[..., Answer]) -> Callable[..., None]:
    """Turns a function that returns an `Answer` into a command that prints it.

    If the function has a parameter `client`, it is given one that is connected with the chosen profile.
    """
    connected = "client" in inspect.signature(command).parameters

    def run(as_json: bool, **arguments: Any) -> None:
        with ExitStack() as stack:
            if connected:
                arguments["client"] = stack.enter_context(options.connect(arguments.pop("profile")))
            answer = command(**arguments)
        output.result(as_json, answer.fields, *answer.lines)
        raise typer.Exit(answer.status)

    added: dict[str, tuple[object, object]] = {"profile": (options.Profile, None)} if connected else {}
    return with_options(command, run, added | {"as_json": (options.Json, False)}, hidden="client")
