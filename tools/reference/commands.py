"""The page on commands, from their help."""

import re
from collections.abc import Iterator
from typing import Any

import typer

from tools.reference.markdown import code, page, prose, table
from veilmatch.cli.app import app

_COMMON = {"--json", "--profile", "--yes"}


def write() -> str:
    root = typer.main.get_command(app)
    commands = dict(_leaves(root, "veilmatch"))
    common = {each.opts[0]: each for command in commands.values() for each in command.params if each.opts[0] in _COMMON}
    summary = [
        (f"[`{name}`](#{name.replace(' ', '-')})", prose(each.help).split("\n")[0]) for name, each in commands.items()
    ]
    return page(
        "Commands",
        f"{prose(root.help).split(chr(10))[-1]} `--help` prints each command's part of this page.",
        [
            table(("Command", "What it does"), summary),
            "These options mean the same wherever a command has them.",
            table(("Option", "Meaning"), map(_row, common.values())),
            *(block for name, each in commands.items() for block in _describe(name, each)),
        ],
    )


def _leaves(command: Any, name: str) -> Iterator[tuple[str, Any]]:
    if not hasattr(command, "commands"):
        yield name, command
    for word, each in getattr(command, "commands", {}).items():
        yield from _leaves(each, f"{name} {word}")


def _describe(name: str, command: Any) -> Iterator[str]:
    shown = [each for each in command.params if not getattr(each, "hidden", False)]
    usage = [_name(each) for each in shown if each.param_type_name == "argument" or each.required]
    usage += [f"[{_name(each)}]" for each in shown if each.opts[0] in _COMMON]
    own = [each for each in shown if each.opts[0] not in _COMMON]
    more = ["[OPTIONS]"] * any(each.param_type_name == "option" and not each.required for each in own)
    yield f"## {name}"
    yield code("text", " ".join([name, *usage, *more]))
    yield prose(command.help)
    yield table(("Argument", "Meaning"), map(_row, own))
    yield code("sh", "\n".join(re.findall(r"(?m)^\s*(veilmatch .*)", command.epilog or "")))


def _name(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return str(parameter.metavar or parameter.name.upper())
    value = "" if parameter.is_flag else f" {parameter.metavar or 'VALUE'}"
    return " / ".join(parameter.opts + parameter.secondary_opts) + value


def _row(parameter: Any) -> tuple[str, str]:
    text = re.sub(r"\s*\[default: (.*)\]", r" The default is \1.", parameter.help or "")
    if parameter.default not in (None, False, "", (), []) and parameter.show_default and parameter.default is not True:
        text += f" The default is `{parameter.default}`."
    if parameter.envvar:
        text += f" It can be set in `{parameter.envvar}`."
    return f"`{_name(parameter)}`", text
