"""Gives a command --json, and --profile if it calls the services, so that it need only return what it has to say."""

import functools
import inspect
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import typer

from veilmatch.cli import options, output


class Answer:
    """With --json the `fields` are printed, and otherwise the `lines`. `status` is the exit status."""

    def __init__(self, fields: Mapping[str, Any], *lines: str, status: int = 0) -> None:
        self.fields, self.lines, self.status = fields, lines, status


def answering(command: Callable[..., Answer]) -> Callable[..., None]:
    """A command that has a parameter `client` is given one, connected with the chosen profile."""
    parameters = dict(inspect.signature(command).parameters)
    connected = parameters.pop("client", None) is not None

    @functools.wraps(command)
    def run(as_json: bool, **arguments: Any) -> None:
        with ExitStack() as stack:
            if connected:
                arguments["client"] = stack.enter_context(options.connect(arguments.pop("profile")))
            answer = command(**arguments)
        output.result(as_json, answer.fields, *answer.lines)
        raise typer.Exit(answer.status)

    option = functools.partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
    if connected:
        parameters["profile"] = option("profile", default=None, annotation=options.Profile)
    parameters["as_json"] = option("as_json", default=False, annotation=options.Json)
    vars(run)["__signature__"] = inspect.Signature(list(parameters.values()))
    run.__annotations__ = {name: each.annotation for name, each in parameters.items()}
    return run
