"""Every request for a page passes here: its session, its right, its CSRF token, a double click, and any error."""

import asyncio
import hashlib
import logging
from collections.abc import Callable
from dataclasses import dataclass, field

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from veilmatch import InvalidInputError, NotFoundError, RateLimitedError, RefusedError, VeilmatchError
from veilmatch.console.page import Page
from veilmatch.console.wording import sentence
from veilmatch.gateway import request_warnings
from veilmatch.shared.errors import Reason

Handler = Callable[[Page], Response]
ANYONE, SIGNED_IN = "anyone", "signed in"
BODY_BYTES, _STRANGERS_BYTES = 32 * 2**20, 4_096
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Section:
    """The pages under one entry of the menu."""

    name: str
    routes: list[Route] = field(default_factory=list)

    def page(self, path: str, needs: str, methods: str = "GET") -> Callable[[Handler], Handler]:
        """Registers a page's handler.

        `needs` is a right, ANYONE or SIGNED_IN. The handler runs on a thread, and `Page.url` knows its name.
        """

        def register(handler: Handler) -> Handler:
            async def endpoint(request: Request) -> Response:
                page = _page_of(request, self.name, active=needs != ANYONE)
                try:
                    return await _admit(page, needs, handler)
                except Exception as error:
                    return _explain(page, error)

            self.routes.append(Route(path, endpoint, methods=methods.split(), name=handler.__name__))
            return handler

        return register


async def no_such_page(request: Request, error: Exception) -> Response:
    return _problem(_page_of(request, "", active=False), 404, "There is no such page", "Check the address.")


def _page_of(request: Request, section: str, *, active: bool) -> Page:
    return Page(request, section, request.app.state.operators.find(request.session.get("id", ""), active=active))


async def _admit(page: Page, needs: str, handler: Handler) -> Response:
    if needs != ANYONE and not page.signed_in:
        return _to_sign_in(page, "Your session has ended." if "id" in page.request.session else "")
    if needs not in (ANYONE, SIGNED_IN) and not page.may(needs):
        raise RefusedError(
            f"it needs the right to {needs}, which '{page.operator.credential.name}' lacks", Reason.NOT_ALLOWED
        )
    if not page.posted:
        return await run_in_threadpool(_run, handler, page)
    length = page.request.headers.get("content-length", "")
    if not length.isdecimal() or int(length) > (_STRANGERS_BYTES if needs == ANYONE else BODY_BYTES):
        raise HTTPException(413, f"it is too large; photos can take {BODY_BYTES // 2**20} MB in all")
    page.fields = await page.request.form(max_part_size=BODY_BYTES)
    if not page.guard().validate():
        if not page.signed_in:
            return _to_sign_in(page, "That page had been open for too long, or this browser refuses cookies.")
        return _problem(
            page, 403, "That form is out of date", "Nothing was changed. Open the page again, and repeat it."
        )
    once = page.signed_in and "once" in page.fields
    return await (_once(page, handler) if once else run_in_threadpool(_run, handler, page))


def _run(handler: Handler, page: Page) -> Response:
    """Runs a page's handler.

    The SDK's warnings go to the operator, since they may have a name that the console's log must not keep.

    A form that comes back was not carried out, so what was warned of has not happened.
    """
    with request_warnings.collecting():
        answer = handler(page)
        for warning in request_warnings.so_far() if page.signed_in and isinstance(answer, RedirectResponse) else ():
            page.tell(sentence(warning), "warning")
    return answer


async def _once(page: Page, handler: Handler) -> Response:
    """Carries out a form once, even if it arrives twice.

    Both requests get its answer, and a form that failed can be sent again.

    Each page that is shown has a new random `once` in its forms, so doing a thing anew is not taken for a repeat.
    """
    values = [(name, each.size if isinstance(each, UploadFile) else each) for name, each in page.fields.multi_items()]
    digest, recent = hashlib.sha256(repr((page.request.url, values)).encode()).digest(), page.operator.submissions
    task = recent.get(digest) or recent.setdefault(digest, asyncio.create_task(run_in_threadpool(_run, handler, page)))
    answer = None
    try:
        answer = await task
        return Response(answer.body, answer.status_code, answer.headers)  # Each gets headers of its own.
    finally:
        if not isinstance(answer, RedirectResponse):
            recent.pop(digest, None)


def _to_sign_in(page: Page, why: str) -> Response:
    session, url = page.request.session, page.request.url
    page.operators.remove(session.pop("id", ""))
    page.signed_in = None
    if why:
        session["why"] = why + " What you had just sent was not saved." * (page.posted and page.section != "signing in")
    if not page.posted:
        session["next"] = f"{url.path}?{url.query}".rstrip("?")[:500]
    return page.redirect("sign_in")


def _explain(page: Page, error: Exception) -> Response:
    match error:
        case VeilmatchError(reason=Reason.UNAUTHENTICATED):
            return _to_sign_in(page, "Your key has been revoked, or has expired.")
        case VeilmatchError(reason=Reason.NOT_ALLOWED):
            return _problem(page, 403, "Your key does not allow this", f"{sentence(error)} Ask an administrator.")
        case RateLimitedError():
            return _problem(page, 429, "Your key is being limited", "An administrator can lift that, under Devices.")
        case NotFoundError():
            return _problem(page, 404, "That is no longer here", "It may have been removed since you saw it.")
        case InvalidInputError():
            return _problem(page, 400, "That cannot be done", sentence(error))
        case VeilmatchError():
            _log.warning("%s", error)
            return _problem(page, 503, "A service is not answering", sentence(error), again=True)
        case HTTPException():
            return _problem(page, error.status_code, "That form cannot be read", sentence(error.detail))
        case ClientDisconnect():
            return Response(status_code=400)
    _log.error("a page failed", exc_info=error)
    return _problem(page, 500, "Something went wrong", "This is a fault in the console, and its log says more.")


def _problem(page: Page, status: int, title: str, detail: str, *, again: bool = False) -> Response:
    """Renders an error.

    If trying `again` may help, the page carries what was sent, so that nothing has to be typed twice.
    """
    sent = [(name, each) for name, each in page.fields.multi_items() if isinstance(each, str)]
    return page.render("problem", status, title=title, detail=detail, again=again and page.signed_in, sent=sent)
