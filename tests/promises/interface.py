"""The public interface, one promise a line. To record a new one: python -m tests.promises.interface"""

import inspect
from pathlib import Path

import typer

from tools.reference.sdk import MADE_BY_USERS, MODULES, public_members
from veilmatch.cli.app import app
from veilmatch.shared import schemes
from veilmatch.shared.errors import Reason
from veilmatch.shared.groups.design import METHODS

RECORD = Path(__file__).with_suffix(".txt")


def commands(command=None, path="veilmatch"):
    command = command or typer.main.get_command(app)
    yield path, command
    for name, each in getattr(command, "commands", {}).items():
        yield from commands(each, f"{path} {name}")


def function_lines(name, function):
    """A line for each parameter, so that adding one changes no other line."""
    yield f"{name}()"
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for place, each in enumerate(parameters):
        where = {each.KEYWORD_ONLY: "keyword", each.VAR_POSITIONAL: f"{place} on"}.get(each.kind, place)
        default = "" if each.default is each.empty else f" = {getattr(each.default, '__name__', repr(each.default))}"
        yield f"{name}({where}: {each.name}{default})"


def class_lines(name, kind):
    if issubclass(kind, Exception):
        yield f"{name} is {kind.__base__.__name__}"
        return
    if kind.__name__ in MADE_BY_USERS:
        yield from function_lines(name, kind.__init__)
    for member in public_members(kind):
        found = getattr(kind, member, None)
        yield from function_lines(f"{name}.{member}", found) if callable(found) else [f"{name}.{member}"]


def describe():
    for module in MODULES:
        for name in module.__all__:
            found = getattr(module, name)
            yield from (class_lines if inspect.isclass(found) else function_lines)(f"{module.__name__}.{name}", found)
    for path, command in commands():
        yield f"$ {path}"
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        for each in command.params:
            if not getattr(each, "hidden", False):
                names = [f"argument {arguments.index(each)}"] if each in arguments else each.opts + each.secondary_opts
                yield (
                    f"$ {path} {' '.join(names)}"
                    + " (required)" * each.required
                    + f" ${each.envvar}" * bool(each.envvar)
                )
    for kind, names in (("scheme", schemes.available()), ("group method", METHODS), ("reason", Reason)):
        yield from (f"{kind} {name}" for name in names)


if __name__ == "__main__":
    RECORD.write_text("\n".join(sorted({*RECORD.read_text().splitlines(), *describe()})) + "\n")
