"""The page on the Python names, from their signatures and docstrings."""

import ast
import dataclasses
import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any

import veilmatch
from tools.reference.markdown import code, page, prose, table
from veilmatch import evaluation
from veilmatch.evaluation import measures
from veilmatch.evaluation.groups import theory

_WIDTH = 88
MODULES = (veilmatch, evaluation, measures, theory)
MADE_BY_USERS = {"Adversary", "Channel", "Embeddings", "Extractor", "Inversion", "Scheme", "Sealed"}
"""Other classes are only ever returned or raised, so their constructors are not public."""
FOR_BUILT_IN_SCHEMES = {
    *("Scheme.choose_length", "Scheme.expanded", "Scheme.keyed", "Scheme.layout", "Scheme.suite"),
    *("Key.derive", "Key.draws", "Key.generate", "Key.encrypt", "Key.decrypt"),
}


def write() -> str:
    blocks = []
    for module in MODULES:
        found = {name: getattr(module, name) for name in module.__all__}
        errors = {name: each for name, each in found.items() if inspect.isclass(each) and issubclass(each, Exception)}
        blocks += [f"## {module.__name__}", prose(module.__doc__) if module in (measures, theory) else ""]
        for name in sorted(found.keys() - errors.keys()):
            blocks += _class(found[name]) if inspect.isclass(found[name]) else _function("###", name, found[name])
        rows = [(f"`{name}`", f"`{each.__bases__[0].__name__}`", each.__doc__ or "") for name, each in errors.items()]
        blocks += ["### Errors", table(("Error", "A kind of", "When"), rows)] if rows else []
    return page(
        "Python", "These names keep working in later releases. Every other name in the package may change.", blocks
    )


def public_members(kind: type) -> list[str]:
    fields = [each.name for each in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    names = dict.fromkeys([*fields, *vars(kind).get("__annotations__", ()), *vars(kind)])
    return [
        each for each in names if not each.startswith("_") and f"{kind.__name__}.{each}" not in FOR_BUILT_IN_SCHEMES
    ]


def _class(kind: type) -> Iterator[str]:
    body = _definition(kind).body
    notes = {
        before.target.id: after.value.value
        for before, after in pairwise(body)
        if isinstance(before, ast.AnnAssign) and isinstance(before.target, ast.Name)
        if isinstance(after, ast.Expr) and isinstance(after.value, ast.Constant)
    }
    members = {name: getattr(kind, name, None) for name in public_members(kind)}
    yield f"### {kind.__name__}"
    if kind.__name__ in MADE_BY_USERS:
        yield code("python", _signature(kind.__name__, kind))
    yield prose(ast.get_docstring(_definition(kind)))
    rows = [
        (f"`{name}`", str((each.__doc__ if isinstance(each, property | cached_property) else notes.get(name)) or ""))
        for name, each in members.items()
        if not callable(each)
    ]
    yield table(("Attribute", "Meaning"), rows)
    for name, each in members.items():
        if callable(each):
            yield from _function("####", f"{kind.__name__}.{name}", each)


def _function(level: str, name: str, function: Any) -> list[str]:
    return [f"{level} {name}", code("python", _signature(name.rpartition(".")[2], function)), prose(function.__doc__)]


def _signature(name: str, function: Any) -> str:
    """Returns how to call a class or a function. A function's source is read for its types' short names."""
    if inspect.isclass(function):
        parameters = inspect.signature(function).parameters.values()
        return f"{name}({', '.join(each.name + '=...' * (each.default is not each.empty) for each in parameters)})"
    node = _definition(function)
    node.args.args = [each for each in node.args.args if each.arg not in ("self", "cls")]
    returns = ast.unparse(node.returns).strip("'")
    line = f"{name}({ast.unparse(node.args)}) -> {returns}"
    if len(line) <= _WIDTH:
        return line
    pieces = re.split(r", (?=\*|\w+:)", ast.unparse(node.args))
    return "\n".join([f"{name}(", *(f"    {each}," for each in pieces), f") -> {returns}"])


def _definition(thing: Any) -> Any:
    return ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]
