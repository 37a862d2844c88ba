"""Every request about a collection is authenticated, read within limits, run on a thread and counted here."""

import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import anyio
from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from veilmatch.client.access import ApiKey
from veilmatch.client.client import Client
from veilmatch.client.collection import Collection
from veilmatch.gateway.problems import ProblemResponse, problem_of
from veilmatch.service import logs
from veilmatch.shared.errors import Reason, UnavailableError

T = TypeVar("T")
BODY_BYTES, BODY_SECONDS = 16 * 2**20, 60
REQUESTS_A_KEY = 64
_THREADS, _THREADS_A_KEY = 16, 4


class Turns:
    """One key's requests. They wait for a few threads of their own, so that a flood from one key holds up no other."""

    def __init__(self, threads: anyio.CapacityLimiter) -> None:
        self.requests = 0
        self._threads = threads
        self._own = anyio.Semaphore(_THREADS_A_KEY)

    async def run(self, call: Callable[[], T]) -> T:
        async with self._own:
            return await anyio.to_thread.run_sync(call, limiter=self._threads)


@dataclass(frozen=True)
class Caller:
    name: str
    collection: Collection
    """Whatever is done with it, the services see this caller's credential."""
    turns: Turns


class Admission:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._threads = anyio.CapacityLimiter(_THREADS)
        self._turns: WeakValueDictionary[ApiKey, Turns] = WeakValueDictionary()

    async def serve(self, request: Request, answer: Callable[[Request], Coroutine[Any, Any, Response]]) -> Response:
        """The body is read only after the server has accepted the key, so a stranger costs no memory and no model."""
        kind, _, text = request.headers.get("authorization", "").partition(" ")
        key = ApiKey.parse(text.strip() if kind.lower() == "bearer" else "")
        turns = self._turns.setdefault(key, Turns(self._threads))
        if turns.requests >= REQUESTS_A_KEY:
            raise UnavailableError(f"this API key has {REQUESTS_A_KEY} requests under way already", Reason.OVERLOADED)
        turns.requests += 1
        try:
            collection = await turns.run(lambda: self._client._acting_as(key).collection(request.path_params["name"]))
            request.state.caller = Caller(key.name, collection, turns)
            return await answer(await _with_json_body(request))
        finally:
            turns.requests -= 1


class AdmittedRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        answer = super().get_route_handler()

        async def handle(request: Request) -> Response:
            admission: Admission = request.app.state.admission
            start = time.perf_counter()
            with logs.RUNNING.track_inprogress():
                try:
                    response = await admission.serve(request, answer)
                except Exception as error:
                    response = problem_of(request, error)
            caller = getattr(request.state, "caller", None)
            outcome = response.reason if isinstance(response, ProblemResponse) else "OK"
            logs.count(self.name, caller and caller.name, outcome, time.perf_counter() - start)
            return response

        return handle


async def _with_json_body(request: Request) -> Request:
    """Reads the body, and takes it for JSON whatever its type is said to be, since `curl -d` calls it a form."""
    body = bytearray()
    try:
        with anyio.fail_after(BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if max(len(body), int(request.headers.get("content-length", 0))) > BODY_BYTES:
                    raise HTTPException(413, f"the limit on a body is {BODY_BYTES // 2**20} MiB; scale photos down")
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, f"the body did not arrive whole within {BODY_SECONDS} seconds") from None

    async def receive() -> dict[str, Any]:
        return {"type": "http.request", "body": bytes(body)}

    headers = [(b"content-type", b"application/json"), *request.headers.raw]
    return Request({**request.scope, "headers": headers}, receive)
