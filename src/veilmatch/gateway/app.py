"""The web application: the calls on collections, health, the OpenAPI document, and the allowed origins."""

import re
from collections.abc import Sequence
from importlib.metadata import version

from fastapi import FastAPI, Response
from fastapi.middleware.cors import CORSMiddleware
from starlette.exceptions import HTTPException

from veilmatch.gateway import bodies, openapi, people_routes, problems, routes
from veilmatch.gateway.admission import REQUESTS_A_KEY, Admission, AdmittedRoute, body_of
from veilmatch.gateway.health import Health
from veilmatch.gateway.reading import BODY_SECONDS
from veilmatch.gateway.turns import BODY_BYTES
from veilmatch.shared.errors import InvalidInputError, VeilmatchError

_DESCRIPTION = (
    "Enrols, verifies and identifies people for devices that hold an API key. A body with photos can have "
    f"{BODY_BYTES // 2**20} MiB, and has {BODY_SECONDS} seconds to arrive. One key can have {REQUESTS_A_KEY} requests "
    "under way."
)
_PREFLIGHT_SECONDS = 7_200


def create_app(admission: Admission, checks: Health, origins: Sequence[str] = ()) -> FastAPI:
    """Builds the gateway's application. Pages from `origins` may call it from a browser."""
    app = FastAPI(
        title="veilmatch gateway",
        version=version("veilmatch"),
        description=_DESCRIPTION,
        docs_url=None,  # FastAPI's pages load their scripts from other hosts.
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        responses={"default": {"model": bodies.Problem, "description": "An error, which is never a non-match."}},
    )
    app.state.admission = admission
    for kind in (HTTPException, VeilmatchError):
        app.add_exception_handler(kind, problems.problem_of)
    app.include_router(routes.router)
    app.include_router(people_routes.router)
    models = {each.name: body_of(each) for each in routes.router.routes if isinstance(each, AdmittedRoute)}
    with_samples = {name: model for name, model in models.items() if model and model.most_samples}
    field_headers = {header for model in with_samples.values() for header in openapi.header_names(model).values()}
    app.add_middleware(
        CORSMiddleware,
        allow_origins=list(map(_origin, origins)),
        allow_methods=["POST", "GET"],
        allow_headers=["Authorization", "Content-Type", *field_headers],
        expose_headers=["Retry-After"],
        max_age=_PREFLIGHT_SECONDS,
    )

    @app.head("/health", response_model=None, include_in_schema=False)
    @app.get("/health", response_model=bodies.Health)
    async def health() -> bodies.Health | Response:
        """Succeeds if a device would get an answer. Otherwise the status is 503, and `faults` says why."""
        return await checks.answer()

    @app.get("/metrics", include_in_schema=False)
    async def metrics() -> None:
        raise HTTPException(404, "metrics name devices, so they have a port of their own; give --metrics HOST:PORT")

    openapi.complete(app.openapi(), with_samples)
    return app


def _origin(given: str) -> str:
    """Returns it as a browser would send it."""
    found = re.fullmatch(r"(https?)://([a-z0-9.-]+|\[[0-9a-f:]+\])(:\d+)?/?", given.strip().lower())
    if not found:
        raise InvalidInputError(f"an origin is a scheme and a host, such as https://kiosk.example.com, not {given!r}")
    scheme, host, port = found.groups("")
    return f"{scheme}://{host}{'' if (scheme, port) in (('http', ':80'), ('https', ':443')) else port}"
