"""What the code of a page works with: the request, the operator and their client, forms, addresses and templates."""

import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, date
from functools import cached_property
from typing import Any, TypeVar, cast
from urllib.parse import urlencode

import jinja2
from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from wtforms import Form
from wtforms.csrf.core import CSRFTokenField

from veilmatch import Client, Collection, InvalidInputError, NotFoundError, Person, ServiceError
from veilmatch.console import forms, wording
from veilmatch.console.operators import Notice, Operator, Operators
from veilmatch.shared.access import administers_all
from veilmatch.shared.tags import tag_of

F = TypeVar("F", bound=Form)
T = TypeVar("T")
CREDENTIALS = "administer all collections"
"""What the pages on credentials need. Every other page needs one of the rights."""
ROWS = 25
_LONGEST_SEARCH = 200

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("veilmatch.console"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= wording.FILTERS


class Page:
    def __init__(self, request: Request, section: str, signed_in: Operator | None) -> None:
        self.request, self.section, self.signed_in = request, section, signed_in
        self.operators: Operators = request.app.state.operators
        self.console: Client = request.app.state.client
        """The console's own client. It carries the operators' keys, and changes nothing itself."""
        self.posted = request.method == "POST"
        self.fields = FormData()
        self.clock = wording.Clock(signed_in.zone if signed_in else UTC)

    @property
    def operator(self) -> Operator:
        assert self.signed_in, "only the pages that need no right are served to a stranger"
        return self.signed_in

    @property
    def client(self) -> Client:
        return self.operator.client

    @cached_property
    def collection(self) -> Collection:
        found = self.client.collection(self.request.path_params["collection"])
        self.operator.collection = found.name
        return found

    def may(self, right: str) -> bool:
        """Returns whether the operator has this right.

        That only chooses what to show, since the services check each call for themselves.
        """
        credential = self.operator.credential
        return administers_all(credential) if right == CREDENTIALS else credential.may(right)

    def asked(self, name: str) -> str:
        return self.request.query_params.get(name, "")

    def day(self, name: str) -> date | None:
        try:
            return date.fromisoformat(text) if (text := self.asked(name)) else None
        except ValueError:
            raise InvalidInputError("that is not a date; write it like 2031-03-31") from None

    def rows(self, everything: Sequence[T]) -> Sequence[T]:
        """Returns the part of a long list that is asked for."""
        return everything[(self.number() - 1) * ROWS :][:ROWS]

    def number(self) -> int:
        """Returns which page of a long list is asked for, counting from 1."""
        text = self.asked("page")
        return max(int(text), 1) if text.isdecimal() and len(text) < 8 else 1

    def keep_search(self) -> str:
        """Returns the id of the search that was posted, for the address of its results."""
        text = str(self.fields.get("search", "")).strip()[:_LONGEST_SEARCH]
        return text and self.operator.keep_search(text)

    def search(self) -> str:
        return self.operator.search(self.asked("search"))

    def form(self, kind: type[F], **initial: Any) -> F:
        return kind(self.fields if self.posted else None, data=initial, meta={"clock": self.clock})

    def guard(self) -> forms.Guard:
        meta = {"csrf_secret": self.request.app.state.csrf_secret, "csrf_context": self.request.session}
        return forms.Guard(self.fields, meta=meta)

    def subject(self) -> str:
        """Returns the name of the person whom the address is about."""
        tag = self.request.path_params.get("tag") or self.asked("person")
        if not (subject := self.collection.whois(tag)["subject"]):
            raise NotFoundError("that address is a group's, and not a person's")
        return subject

    def tag(self, subject: str) -> str:
        """Returns what stands for a person in an address. No name can be read from it once they are forgotten."""
        return tag_of(bytes.fromhex(self.collection.pseudonym(subject))).hex()

    def people(self, subjects: Iterable[str | None]) -> dict[str, Person]:
        """Returns the records of those who are enrolled."""
        found = {}
        for subject in filter(None, set(subjects)):
            with suppress(NotFoundError):
                found[subject] = self.collection.person(subject)
        return found

    def url(self, page: str, /, **values: object) -> str:
        """Returns a page's address.

        Values that the page's path has no place for go into the query, unless they are empty.
        """
        route = next(each for each in self.request.app.routes if each.name == page)
        known = {"collection": self.signed_in and self.signed_in.collection} | self.request.path_params | values
        path = route.url_path_for(page, **{name: known[name] for name in route.param_convertors})
        query = urlencode({name: each for name, each in values.items() if each and name not in route.param_convertors})
        return f"{path}?{query}" if query else str(path)

    def opened(self, names: Iterable[str]) -> Iterator[Collection]:
        """Yields each of these collections that can be read, and tells the operator of the others."""
        for name in names:
            try:
                yield self.client.collection(name)
            except (NotFoundError, ServiceError) as error:
                self.tell(f"The collection '{name}' could not be looked at. {wording.sentence(error)}", "warning")

    def tell(self, text: str, tone: str = "good") -> None:
        self.operator.notices.append(Notice(text, tone))

    def redirect(self, page: str, /, **values: object) -> Response:
        return RedirectResponse(self.url(page, **values), 303)

    def render(self, template: str, status: int | None = None, /, **values: Any) -> Response:
        """Renders a template.

        After a POST the status is 422 unless given, since a form comes back only if something is wrong with it.
        """
        notices: list[Notice] = []
        if self.signed_in:
            notices, self.signed_in.notices = self.signed_in.notices, []
        shared = {"page": self, "clock": self.clock, "url": self.url, "notices": notices, "CREDENTIALS": CREDENTIALS}
        tokens = {
            "csrf_token": cast(CSRFTokenField, self.guard()["csrf_token"]).current_token,
            "once": secrets.token_urlsafe(12),
        }
        html = _templates.get_template(f"{template}.html").render(shared | values, tokens=tokens, ROWS=ROWS)
        return HTMLResponse(html, status or (422 if self.posted else 200))
