"""The web application: its pages, its session cookie, and the headers that every answer has."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.formparsers import MultiPartParser
from starlette.middleware import Middleware
from starlette.middleware.sessions import SessionMiddleware
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from veilmatch.client.client import Client
from veilmatch.console import admission
from veilmatch.console.operators import Operators
from veilmatch.console.pages import devices, groups, history, people, photos, signing_in, status
from veilmatch.gateway import request_warnings
from veilmatch.gateway.listening import serve_app

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Permissions-Policy": "camera=(self)",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}

MultiPartParser.spool_max_size = admission.BODY_BYTES  # Otherwise a large photo would go to a temporary file.


@contextmanager
def run_console(
    client: Client, listen: str, *, certificate: Path | None = None, private_key: Path | None = None
) -> Iterator[str]:
    """Serves until the `with` statement ends, and yields the URL. Meanwhile it packs newcomers and erases leavers."""
    with (
        request_warnings.diverting(),
        serve_app(create_app(client), listen, certificate=certificate, private_key=private_key) as url,
        client.packing(),
    ):
        yield url


def create_app(client: Client) -> Starlette:
    sections = (signing_in, status, photos, people, groups, devices, history)
    app = Starlette(
        routes=[
            *(route for module in sections for route in module.section.routes),
            Mount("/static", StaticFiles(packages=[("veilmatch.console", "static")])),
        ],
        middleware=[Middleware(_Protected)],
        exception_handlers={404: admission.no_such_page, 405: admission.no_such_page},
    )
    app.state.client, app.state.operators, app.state.csrf_secret = client, Operators(), secrets.token_bytes()
    return app


class _Protected:
    """Adds the session and the headers. The cookie is `Secure` if a request came over TLS, to us or to a proxy."""

    def __init__(self, app: ASGIApp) -> None:
        secret = secrets.token_urlsafe()
        self._plain = SessionMiddleware(app, secret, "veilmatch", max_age=None)
        self._secure = SessionMiddleware(app, secret, "__Host-veilmatch", max_age=None, https_only=True)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                caching = "no-cache" if scope["path"].startswith("/static/") else "no-store"
                MutableHeaders(scope=message).update(_HEADERS | {"Cache-Control": caching})
            await send(message)

        await (self._secure if scope.get("scheme") == "https" else self._plain)(scope, receive, with_headers)
