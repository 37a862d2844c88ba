"""Every request about a collection is authenticated, read within limits, run on a thread and counted here."""

import hashlib
import time
import traceback
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, cast
from weakref import WeakValueDictionary

import prometheus_client
from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException

from veilmatch.client.access import ApiKey
from veilmatch.client.carrying import Sealed
from veilmatch.client.client import Client
from veilmatch.client.collection import Collection
from veilmatch.gateway import bodies, reading, request_warnings
from veilmatch.gateway.decision_log import DecisionLog
from veilmatch.gateway.problems import ProblemResponse, problem_of
from veilmatch.gateway.turns import Capacity, Turns
from veilmatch.inputs.samples import Sample
from veilmatch.service import logs
from veilmatch.shared.errors import InvalidInputError, Reason, RefusedError, UnavailableError

REQUESTS_A_KEY = 64
_REQUESTS_AN_ADDRESS = 256
_SECONDS_A_BAD_BODY = 0.02
_BY_DEVICE = prometheus_client.Counter(
    "veilmatch_device_calls", "Calls that have ended, by the name of the API key.", ["device", "method", "outcome"]
)
_Answer = Callable[[Request], Coroutine[Any, Any, Response]]


@dataclass(frozen=True)
class Caller:
    name: str
    client: Client
    collection: Collection
    """Whatever is done with the client or the collection, the services see this caller's credential."""
    turns: Turns
    decisions: DecisionLog | None
    takes_photos: bool

    async def sample(self, given: bodies.Sample) -> Sample | Sealed:
        """Embeds a photo in this key's turn. The result is never text, which the SDK would take for a file's path."""
        if given.photo is not None:
            if not self.takes_photos:
                raise InvalidInputError("this gateway runs with --no-photos; send an embedding or a sealed sample")
            return await self.turns.run_on_a_photo(partial(self.collection.embed, given.photo))
        return (given.embedding or []) if given.sealed is None else Sealed(given.sealed)

    async def record(self, accepted: bool, whom: Mapping[str, object]) -> None:
        """Writes a decision to the log, if there is one, and raises if that fails.

        Call it before the decision is given out.
        """
        if self.decisions:
            entry = {"credential": self.name, "collection": self.collection.name, **whom, "accepted": accepted}
            await self.turns.run(partial(self.decisions.record, entry))


class Admission:
    def __init__(self, client: Client, decisions: DecisionLog | None, *, photos: bool) -> None:
        self._client = client
        self._decisions = decisions
        self._photos = photos
        self._capacity = Capacity()
        self._turns_by_key: dict[bytes, Turns] = {}
        """The turns of each key that the server accepted when it was last asked, by the key's digest."""
        self._turns_by_address: WeakValueDictionary[str, Turns] = WeakValueDictionary()
        """Any other key waits with the rest from its address, so that making up keys gets nobody more turns."""

    async def serve(self, request: Request, model: type[bodies.Body] | None, answer: _Answer) -> Response:
        """Admits a request, and answers it.

        The body is read only after the server has accepted the key, so a stranger costs no memory and no model.
        """
        caller = request.state.caller = await self._authenticate(request)
        async with AsyncExitStack() as held:
            held.enter_context(_counted(caller.turns, REQUESTS_A_KEY, "API key"))
            held.enter_context(request_warnings.collecting())
            try:
                body = await reading.read(request, model, caller.collection, caller.turns, held) if model else None
            except (HTTPException, InvalidInputError):
                caller.turns.pace.charge(_SECONDS_A_BAD_BODY)
                raise
            return await answer(_Parsed(request, body))

    async def _authenticate(self, request: Request) -> Caller:
        kind, _, text = request.headers.get("authorization", "").partition(" ")
        key = ApiKey.parse(text.strip() if kind.lower() == "bearer" else "")
        digest = hashlib.sha256(key.text.encode()).digest()
        if turns := self._turns_by_key.get(digest):
            counted = _counted(turns, REQUESTS_A_KEY, "API key")
        else:
            turns = self._turns_by_address.setdefault(
                request.client.host if request.client else "", Turns(self._capacity)
            )
            counted = _counted(turns, _REQUESTS_AN_ADDRESS, "address")
        with counted:
            await turns.pace.wait()
            try:
                client = self._client.with_api_key(key.text)
                collection = await turns.run(partial(client.collection, request.path_params["name"]))
            except RefusedError as error:
                if error.reason is Reason.UNAUTHENTICATED:
                    self._turns_by_key.pop(digest, None)
                raise
        turns = self._turns_by_key.setdefault(digest, Turns(self._capacity))
        return Caller(key.name, client, collection, turns, self._decisions, self._photos)


class AdmittedRoute(APIRoute):
    """A route that needs an API key.

    Its function gets the `Caller`, and a `bodies.Body` if it has a parameter of such a type.
    """

    def get_route_handler(self) -> _Answer:
        answer = super().get_route_handler()

        async def handle(request: Request) -> Response:
            admission: Admission = request.app.state.admission
            start = time.perf_counter()
            with logs.RUNNING.track_inprogress():
                try:
                    response = await admission.serve(request, body_of(self), answer)
                except Exception as error:
                    response = problem_of(request, error)
                    traceback.clear_frames(error.__traceback__)  # They would hold the body until the collector runs.
            caller = getattr(request.state, "caller", None)
            outcome = response.reason if isinstance(response, ProblemResponse) else "OK"
            logs.count(self.name, caller and caller.name, outcome, time.perf_counter() - start)
            _BY_DEVICE.labels(caller.name if caller else "", self.name, outcome).inc()
            return response

        return handle


def body_of(route: APIRoute) -> type[bodies.Body] | None:
    return cast(type[bodies.Body], route.body_field.field_info.annotation) if route.body_field else None


class _Parsed(Request):
    """Hands FastAPI a body that has been parsed and checked, which it would otherwise do on the event loop."""

    def __init__(self, request: Request, parsed: bodies.Body | None) -> None:
        super().__init__({**request.scope, "headers": [(b"content-type", b"application/json"), *request.headers.raw]})
        self._parsed = parsed

    async def body(self) -> bytes:
        return b"parsed"

    async def json(self) -> bodies.Body | None:
        return self._parsed


@contextmanager
def _counted(turns: Turns, most: int, whose: str) -> Iterator[None]:
    if turns.requests >= most:
        raise UnavailableError(f"this {whose} has {most} requests under way already", Reason.OVERLOADED)
    turns.requests += 1
    try:
        yield
    finally:
        turns.requests -= 1
