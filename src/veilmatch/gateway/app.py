"""The web application: the calls on collections, health, metrics, the OpenAPI document, and the allowed origins."""

import re
from collections.abc import Sequence
from importlib.metadata import version

import prometheus_client
from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import PlainTextResponse
from starlette.exceptions import HTTPException

from veilmatch.client.client import Client
from veilmatch.gateway import bodies, openapi, problems, routes
from veilmatch.gateway.admission import REQUESTS_A_KEY, Admission, AdmittedRoute, body_of
from veilmatch.gateway.reading import BODY_SECONDS
from veilmatch.gateway.turns import BODY_BYTES
from veilmatch.shared.errors import InvalidInputError, Reason, UnavailableError, VeilmatchError

_DESCRIPTION = (
    "Enrols, verifies and identifies people for devices that hold an API key. A body with photos can have "
    f"{BODY_BYTES // 2**20} MiB, and has {BODY_SECONDS} seconds to arrive. One key can have {REQUESTS_A_KEY} requests "
    "under way."
)
_PREFLIGHT_SECONDS = 7_200


def create_app(client: Client, origins: Sequence[str] = ()) -> FastAPI:
    """Pages from `origins` may call it from a browser."""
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
    app.state.admission = Admission(client)
    for kind in (HTTPException, VeilmatchError):
        app.add_exception_handler(kind, problems.problem_of)
    app.include_router(routes.router)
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

    @app.head("/health", include_in_schema=False)
    @app.get("/health")
    def health() -> bodies.Health:
        """Succeeds if both services answer, and accept the gateway's own credential as a gateway's."""
        try:
            client._session.with_tokens(client._session.profile.services).ping()
        except VeilmatchError as error:
            if error.reason is Reason.GATEWAY_REFUSED:
                raise
            raise UnavailableError(str(error)) from None
        return bodies.Health(ready=True)

    @app.get("/metrics", response_class=PlainTextResponse)
    def metrics() -> str:
        """For Prometheus. It shows no name, and no outcome of a comparison."""
        return prometheus_client.generate_latest().decode()

    openapi.complete(app.openapi(), with_samples)
    return app


def _origin(given: str) -> str:
    """Returns it as a browser would send it."""
    found = re.fullmatch(r"(https?)://([a-z0-9.-]+|\[[0-9a-f:]+\])(:\d+)?/?", given.strip().lower())
    if not found:
        raise InvalidInputError(f"an origin is a scheme and a host, such as https://kiosk.example.com, not {given!r}")
    scheme, host, port = found.groups("")
    return f"{scheme}://{host}{'' if (scheme, port) in (('http', ':80'), ('https', ':443')) else port}"
