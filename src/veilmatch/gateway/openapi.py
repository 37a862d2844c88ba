"""Adds to FastAPI's OpenAPI document what it cannot see: the forms of a photo, and the type of errors."""

from collections.abc import Mapping
from typing import Any

from veilmatch.gateway import problems
from veilmatch.gateway.bodies import Body
from veilmatch.gateway.reading import FIELD_HEADER

_FILE = {"type": "string", "format": "binary", "description": "An image file."}


def complete(document: dict[str, Any], models: Mapping[str, type[Body]]) -> None:
    """Adds to the document in place.

    `models` has the body of each operation that takes samples, by the operation's id.
    """
    for path in document["paths"].values():
        for operation in path.values():
            error = operation["responses"]["default"]  # FastAPI gives it the media type of its route's answer.
            error["content"] = {problems.MEDIA_TYPE: next(iter(error["content"].values()))}
            if model := models.get(operation["operationId"]):
                _add_photo_forms(operation, model)
    for field in document["components"]["schemas"]["Challenge"]["properties"].values():
        if field.pop("format", None) or field.pop("contentMediaType", None):
            field["contentEncoding"] = "base64url"


def header_names(model: type[Body]) -> dict[str, str]:
    """Returns the header that stands for each field, beside a photo that is the whole body."""
    return {
        name: FIELD_HEADER + name.title().replace("_", "-")
        for name in model.model_fields
        if name not in ("sample", "samples")
    }


def _add_photo_forms(operation: dict[str, Any], model: type[Body]) -> None:
    schema, headers = model.model_json_schema(), header_names(model)
    fields = {name: _never_null(schema["properties"][name]) for name in headers}
    photos = {"type": "array", "items": _FILE, "minItems": 1, "maxItems": model.most_samples}
    form = {
        "type": "object",
        "title": f"{model.__name__}Form",
        "properties": fields | {"photo": photos if model.most_samples > 1 else _FILE},
        "required": [*(name for name in schema["required"] if name in fields), "photo"],
    }
    operation["requestBody"]["content"] |= {
        "multipart/form-data": {"schema": form},
        "application/octet-stream": {"schema": _FILE},
    }
    operation["parameters"] += [
        {
            "name": header,
            "in": "header",
            "description": f"The field `{name}`, percent-encoded. It is read only if the whole body is a photo.",
            "schema": {"type": "string"},
        }
        for name, header in headers.items()
    ]


def _never_null(field: dict[str, Any]) -> dict[str, Any]:
    """Returns a field's schema without null. A form has none, and leaves the field out instead."""
    kept = {key: value for key, value in field.items() if key != "anyOf" and value is not None}
    return kept | dict(field.get("anyOf", [{}])[0])
