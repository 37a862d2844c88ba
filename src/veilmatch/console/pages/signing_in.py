"""Signing in with an API key of one's own, which the console's profile carries as a gateway's does."""

from datetime import tzinfo
from typing import cast
from zoneinfo import ZoneInfo

from dateutil import tz
from starlette.responses import RedirectResponse, Response

from veilmatch import Client, InvalidInputError, VeilmatchError
from veilmatch.console import forms
from veilmatch.console.admission import ANYONE, SIGNED_IN, Section
from veilmatch.console.operators import Operator
from veilmatch.console.page import Page
from veilmatch.console.wording import sentence
from veilmatch.shared.access import ENROLL, MANAGE
from veilmatch.shared.errors import Reason

section = Section("signing in")


@section.page("/", SIGNED_IN)
def home(page: Page) -> Response:
    if not page.operator.collection:
        return page.redirect("status")
    return page.redirect("people" if page.may(MANAGE) else "enrol")


@section.page("/sign-in", ANYONE, "GET POST")
def sign_in(page: Page) -> Response:
    if page.signed_in:
        return page.redirect("home")
    form, session = page.form(forms.SignIn), page.request.session
    if page.posted and form.validate():
        try:
            operator = _operator(page.console, form.key.data or "", _zone(form.zone.data or ""))
        except VeilmatchError as error:
            unknown = "That key is not known, or has been revoked or has expired. Check that you copied all of it."
            form.key.errors = [unknown if error.reason is Reason.UNAUTHENTICATED else sentence(error)]
        else:
            wanted = session.get("next", page.url("home"))
            session.clear()
            session["id"] = page.operators.add(operator)
            return RedirectResponse(wanted, 303)
    return page.render("sign_in", form=form, why=session.pop("why", ""))


@section.page("/sign-out", SIGNED_IN, "POST")
def sign_out(page: Page) -> Response:
    page.operators.remove(page.request.session["id"])
    page.request.session.clear()
    page.request.session["why"] = "You are signed out."
    return page.redirect("sign_in")


@section.page("/session", ANYONE)
def session_state(page: Page) -> Response:
    """Says whether the session is still alive.

    An open page asks now and then, and leaves the screen once its session has ended. That counts as no activity.
    """
    return Response(status_code=204 if page.signed_in else 401)


def _operator(console: Client, key: str, zone: tzinfo) -> Operator:
    client = console.with_api_key(key)
    credential = client.whoami()
    if not (credential.may(MANAGE) or credential.may(ENROLL)):
        raise InvalidInputError("that key may neither enrol nor manage people here; ask for an operator's key")
    collections = client.collections()
    return Operator(client, credential, zone, min(collections, default=None), collections)


def _zone(name: str) -> tzinfo:
    """Returns the browser's time zone, or else this machine's. The pages say which it is."""
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return cast(tzinfo, tz.tzlocal())
