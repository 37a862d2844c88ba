"""The page on the gateway's calls, from its OpenAPI document."""

from collections.abc import Iterator
from typing import Any
from unittest import mock

from tools.reference.markdown import code, page, prose, table
from veilmatch.gateway.app import create_app


def write() -> str:
    document = create_app(mock.Mock(), mock.Mock()).openapi()
    blocks = [
        block
        for path, operations in document["paths"].items()
        for method, operation in operations.items()
        for block in _operation(f"{method.upper()} {path}", operation)
    ]
    for name, schema in document["components"]["schemas"].items():
        rows = [
            (
                f"`{field}`",
                _kind(each),
                "Yes" if field in schema.get("required", ()) else "",
                each.get("description", ""),
            )
            for field, each in schema.get("properties", {}).items()
        ]
        blocks += [f"## The object {name}", prose(schema.get("description"))]
        blocks += [table(("Field", "Type", "Required", "Meaning"), rows) or _kind(schema)]
    return page(
        "HTTP",
        f"{prose(document['info']['description'])} Each call sends its key as `Authorization: Bearer KEY`, and an "
        "error is a [Problem](#the-object-problem). A gateway serves its OpenAPI document at `/openapi.json`.",
        blocks,
    )


def _operation(line: str, operation: dict[str, Any]) -> Iterator[str]:
    yield f"## {operation['operationId']}"
    yield code("text", line)
    yield prose(operation.get("description"))
    taken = operation.get("requestBody", {}).get("content", {})
    answered = next(each for status, each in operation["responses"].items() if status.startswith("2")).get(
        "content", {}
    )
    yield " ".join(
        [f"It takes {_kind(taken[each]['schema'])}." for each in taken if each == "application/json"]
        + ["A photo can also come in a form, or as the whole body."] * ("multipart/form-data" in taken)
        + [f"It answers with {_kind(each['schema'])}." for each in answered.values()]
    )
    asked = [each for each in operation.get("parameters", ()) if each["in"] != "path"]
    rows = [(f"`{each['name']}`", f"In the {each['in']}", each.get("description", "")) for each in asked]
    yield table(("Parameter", "Where", "Meaning"), rows)


def _kind(schema: dict[str, Any]) -> str:
    if name := schema.get("$ref", "").rpartition("/")[2]:
        return f"[{name}](#the-object-{name.lower()})"
    if choices := schema.get("enum"):
        return ", ".join(f"`{each}`" for each in choices)
    if kinds := schema.get("anyOf"):
        return " or ".join(map(_kind, kinds))
    return f"list of {_kind(schema['items'])}" if "items" in schema else str(schema.get("type", "any"))
