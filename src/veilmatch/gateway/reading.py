"""Reads a request's body, as JSON, as a form or as a photo, within limits that fit the call and the collection."""

import json
import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from dataclasses import dataclass
from email.message import Message
from email.parser import BytesHeaderParser
from typing import Any, Self
from urllib.parse import unquote_to_bytes

import anyio
from fastapi import Request
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from veilmatch.client.collection import Collection
from veilmatch.gateway.bodies import Body
from veilmatch.gateway.turns import BODY_BYTES, Turns
from veilmatch.shared.errors import InvalidInputError, Reason, UnavailableError

BODY_SECONDS = 60
FIELD_HEADER = "Veilmatch-"
"""Beside a photo that is the whole body, the other fields are headers that start so. A query would end up in logs."""
_SMALL_BYTES = 2**16
"""A body up to this size needs no room, since the number of connections bounds what all of those hold."""
_LEAST_DIMENSION, _BYTES_A_NUMBER = 4_096, 48
"""An embedding of the wrong model is still read, so that the error can name its dimension."""
_MARKS = 2_048
_PARTS, _PART_HEADER_BYTES = 32, 2_048
_IMAGE = re.compile(rb"\xff\xd8\xff|\x89PNG|RIFF|GIF8|BM|II\*\0|MM\0\*|P[1-6]\s|\0\0..ftyp", re.DOTALL)


@dataclass(frozen=True)
class _Limits:
    size: int
    commas: int
    """JSON costs time and memory for each value, whatever its size, so the marks between values are counted too."""
    advice: str

    @classmethod
    def of(cls, model: type[Body], collection: Collection) -> Self:
        numbers = model.most_samples * max(collection.dimension, _LEAST_DIMENSION)
        size, advice = min(model.most_bytes + numbers * _BYTES_A_NUMBER, BODY_BYTES), ""
        if model.most_samples and collection.extractor:
            size, advice = BODY_BYTES, "; scale photos down"
        elif model.most_samples:
            advice = f"; collection '{collection.name}' has no extractor, so it takes no photos"
        return cls(size, numbers + model.most_bytes // 4, advice)

    def check_size(self, size: int) -> None:
        if size > self.size:
            raise HTTPException(413, f"the limit on this call's body is {self.size:,} bytes{self.advice}")

    def check_values(self, commas: int, marks: int) -> None:
        if commas > self.commas or marks > _MARKS:
            raise HTTPException(413, "the body has more values, lists or objects than this call can use")


async def read(request: Request, model: type[Body], collection: Collection, turns: Turns, held: AsyncExitStack) -> Body:
    """Reads and parses a request's body.

    The room that a large body needs is taken before it is read, and is given back when `held` closes.
    """
    limits, declared = _Limits.of(model, collection), int(request.headers.get("content-length", 0))
    limits.check_size(declared)
    kind = Message()
    kind["content-type"] = request.headers.get("content-type", "")
    body, commas, marks, has_room = bytearray(), 0, 0, False
    async for chunk in _chunks(request):
        body += chunk
        limits.check_size(len(body))
        if _is_json(kind, body, model):
            commas, marks = commas + chunk.count(b","), marks + sum(map(chunk.count, b"[{:"))
            limits.check_values(commas, marks)
        if len(body) > _SMALL_BYTES and not has_room:
            with anyio.move_on_after(BODY_SECONDS):
                chunked = "transfer-encoding" in request.headers
                await held.enter_async_context(turns.holding(limits.size if chunked else declared))
                has_room = True
            if not has_room:
                raise UnavailableError("the gateway has no room for another large body now", Reason.OVERLOADED)
    return await turns.parse(lambda: _parse(request, kind, body, model))


async def _chunks(request: Request) -> AsyncIterator[bytes]:
    """Yields the body as it arrives. Only the time spent waiting for the device counts against its deadline."""
    stream, left = request.stream(), float(BODY_SECONDS)
    while True:
        try:
            with anyio.fail_after(left) as scope:
                chunk = await anext(stream, None)
        except (TimeoutError, ClientDisconnect):
            raise HTTPException(408, f"the body did not arrive whole within {BODY_SECONDS} seconds") from None
        if chunk is None:
            return
        left = scope.deadline - anyio.current_time()
        yield chunk


def _is_json(kind: Message, body: bytearray, model: type[Body]) -> bool:
    """Returns whether a body is JSON.

    The stated type is not believed, since `curl -d` calls both JSON and a photo a form.
    """
    if kind.get_content_type() == "multipart/form-data":
        return False
    said_to_be = kind.get_content_maintype() == "image" or kind.get_content_type() == "application/octet-stream"
    return not model.most_samples or not (_IMAGE.match(body) or (said_to_be and body[:64].lstrip()[:1] not in b"{"))


def _parse(request: Request, kind: Message, body: bytearray, model: type[Body]) -> Body:
    try:
        if _is_json(kind, body, model):
            return model.model_validate(_json(body))
        is_form = kind.get_content_type() == "multipart/form-data"
        parts = _form(body, kind.get_boundary("")) if is_form else [("photo", bytes(body)), *_header_fields(request)]
        return model.model_validate(_fields(parts, model), strict=False)
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        place = ".".join(map(str, ("body", *fault["loc"])))[:100]
        raise InvalidInputError(f"{place}: {fault['msg'].removeprefix('Value error, ')}") from None
    finally:
        body.clear()


def _json(body: bytearray) -> object:
    try:
        return json.loads(body)
    except (ValueError, RecursionError) as error:
        place = f"; as JSON: {error}" if isinstance(error, json.JSONDecodeError) else ""  # It quotes nothing.
        raise InvalidInputError(f"the body is not JSON, a multipart form or a photo{place}") from None


def _form(body: bytearray, boundary: str) -> list[tuple[str, bytes]]:
    """Returns the parts of a multipart form.

    Starlette's own parser would write each large photo to a temporary file.
    """
    if not 0 < len(boundary) <= 70:
        raise InvalidInputError("the form's Content-Type names no boundary; let your HTTP library set that header")
    _, *parts = (b"\r\n" + body).split(b"\r\n--" + boundary.encode("ascii", "replace"), _PARTS + 1)
    if not parts or not parts.pop().startswith(b"--"):
        raise InvalidInputError(f"the form is cut short, has over {_PARTS} parts, or does not use its own boundary")
    found = []
    for part in parts:
        end = part.find(b"\r\n\r\n", 0, _PART_HEADER_BYTES)
        name = BytesHeaderParser().parsebytes(part[: max(end, 0)].lstrip()).get_param("name", "", "content-disposition")
        if not name or not isinstance(name, str):
            raise InvalidInputError("a part of the form has no name")
        found.append((name, part[end + 4 :]))
    return found


def _header_fields(request: Request) -> list[tuple[str, bytes]]:
    if request.scope["query_string"]:
        raise InvalidInputError(
            f"a query ends up in logs, so none is read; send each field as a header, such as {FIELD_HEADER}Subject"
        )
    start = FIELD_HEADER.lower().encode()
    return [
        (name.removeprefix(start).decode().replace("-", "_"), unquote_to_bytes(value))
        for name, value in request.headers.raw
        if name.startswith(start)
    ]


def _fields(parts: list[tuple[str, bytes]], model: type[Body]) -> dict[str, Any]:
    """Returns what the same request would have held in JSON, with its numbers and flags still as text."""
    fields: dict[str, Any] = {}
    for name, value in parts:
        if name == "photo":
            continue
        if name in fields:
            raise InvalidInputError(f"the field {name[:100]!r} is given twice")
        try:
            fields[name] = value[:_SMALL_BYTES].decode()
        except UnicodeDecodeError:
            raise InvalidInputError(f"the field {name[:100]!r} is not UTF-8; a photo's field is 'photo'") from None
    photos = [{"photo": value} for name, value in parts if name == "photo"]
    if not min(model.most_samples, 1) <= len(photos) <= model.most_samples:
        wanted = ("no", "one")[model.most_samples] if model.most_samples < 2 else f"up to {model.most_samples} times a"
        raise InvalidInputError(f"this call takes {wanted} field named 'photo', and the form has {len(photos)}")
    if not photos:
        return fields
    return fields | ({"samples": photos} if model.most_samples > 1 else {"sample": photos[0]})
