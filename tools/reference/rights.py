"""The page on gRPC calls, from the rule that each servicer's method states."""

import importlib
import inspect
import pkgutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from unittest import mock

from tools.reference.markdown import page, table
from veilmatch import keyholder, server, service
from veilmatch.service.authorisation import Rule, Scope
from veilmatch.shared.access import RIGHTS

_WHERE = {server: ["server"], keyholder: ["key holder"], service: ["server", "key holder"]}


def write() -> str:
    calls: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for package, roles in _WHERE.items():
        for name, rule in _rules(package.__path__[0], package.__name__):
            rights = ", ".join(f"`{each}`" for each in RIGHTS if each in rule.rights)
            rights = "Any" if set(rule.rights) == set(RIGHTS) else rights
            for role in roles:
                calls[rights + " for all collections" * _is_for_all(rule)][role].add(f"`{name}`")
    rows = [
        (rights, *(", ".join(sorted(found[role])) for role in ("server", "key holder")))
        for rights, found in sorted(calls.items())
    ]
    return page(
        "gRPC calls",
        "This page is for whoever calls the services without the SDK. Any one of the rights in a row allows its calls. "
        "The files in `proto/` describe the messages, and [the specification](../specification/protocol.md) their "
        "order.",
        [table(("Rights", "At the server", "At the key holder"), rows)],
    )


def _is_for_all(rule: Rule) -> bool:
    with suppress(TypeError):  # The rule parses a signed part of its request, to find the collection there.
        return rule.target(mock.MagicMock()).collection is Scope.EVERY_COLLECTION
    return False


def _rules(folder: str, package: str) -> Iterator[tuple[str, Rule]]:
    for module in pkgutil.walk_packages([folder], f"{package}."):
        for _, kind in inspect.getmembers(importlib.import_module(module.name), inspect.isclass):
            for name, method in vars(kind).items() if kind.__module__ == module.name else ():
                if isinstance(rule := getattr(method, "rule", None), Rule):
                    yield name.title().replace("_", ""), rule
