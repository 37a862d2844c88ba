"""Credentials: how each door is doing, and issuing a key, revoking one, or lifting its limits."""

from datetime import timedelta
from typing import NamedTuple

from starlette.responses import Response
from wtforms import SelectChoice

from veilmatch import AlreadyExistsError, Credential, InvalidInputError
from veilmatch.console import forms
from veilmatch.console.admission import Section
from veilmatch.console.operators import Notice
from veilmatch.console.page import CREDENTIALS, Page
from veilmatch.console.wording import counted, sentence
from veilmatch.shared.access import ADMINISTER, ENROLL, MANAGE, QUERY, VERIFY, ended

section = Section("devices")


class _Role(NamedTuple):
    label: str
    description: str
    rights: tuple[str, ...]


_ROLES = {
    VERIFY: _Role("A door that is told a name", "It checks a face against a badge or a name.", (VERIFY,)),
    QUERY: _Role("A door that goes by face alone", "It can also search for whose a face is.", (QUERY,)),
    MANAGE: _Role(
        "Someone at reception", "They sign in here, to find, enrol and remove people.", (QUERY, ENROLL, MANAGE)
    ),
    ADMINISTER: _Role("An administrator", "They can also issue keys, in all collections.", (QUERY, ENROLL, ADMINISTER)),
}


@section.page("/devices", CREDENTIALS)
def devices(page: Page) -> Response:
    found = sorted(page.client.credentials(), key=lambda each: not (each.limited or each.unfinished_at))
    live = [each for each in found if each.unfinished_at or not ended(each)]
    return page.render(
        "devices",
        own=_own(page),
        doors=[each for each in live if _is_a_door(each)],
        others=[each for each in live if not _is_a_door(each)],
        past=[each for each in found if ended(each) and not each.unfinished_at],
    )


@section.page("/c/{collection}/issue", CREDENTIALS, "GET POST")
def issue(page: Page) -> Response:
    form, collection = page.form(forms.NewKey), page.collection
    form.role.choices = [SelectChoice(name, role.label) for name, role in _ROLES.items()]
    form.groups.choices = [
        SelectChoice(forms.EVERYONE, "Everyone who is enrolled"),
        *map(SelectChoice, collection.groups()),
    ]
    if page.posted and form.validate():
        name, chosen, is_a_door = form.name.data or "", form.groups.data or [], form.role.data in (VERIFY, QUERY)
        try:
            if is_a_door and (not chosen or (forms.EVERYONE in chosen and len(chosen) > 1)):
                raise InvalidInputError("choose whom the door admits: either everyone, or some groups")
            key = page.client.issue_api_key(
                name,
                rights=_ROLES[form.role.data].rights,
                collections=[] if form.role.data == ADMINISTER else [collection.name],
                groups=[each for each in chosen if is_a_door and each != forms.EVERYONE],
                until=page.clock.end_of(form.last_day.data),
            )
        except AlreadyExistsError:
            form.name.errors = ["A key of that name is in use. Choose another name, or revoke that key first."]
        except InvalidInputError as error:
            form.form_errors.append(sentence(error))
        else:
            page.operator.notices.append(Notice(f"Issued the key '{name}'.", api_key=key))
            return page.redirect("devices")
    return page.render("issue", form=form, hints={name: role.description for name, role in _ROLES.items()})


@section.page("/devices/{name}/revoke", CREDENTIALS, "GET POST")
def revoke(page: Page) -> Response:
    name = page.request.path_params["name"]
    if name == _own(page):
        raise InvalidInputError("the console itself runs on that credential; revoke it with `veilmatch access revoke`")
    if page.posted:
        page.client.revoke_credential(name)
        page.tell(f"Revoked '{name}'.")
        return page.redirect("devices")
    own = " It is your own key, so you will be signed out." * (name == page.operator.credential.name)
    return page.render(
        "confirm",
        title="Revoke a key",
        question=f"Revoke '{name}'?",
        detail=f"Whatever uses it stops working at once, and needs a new key to work again.{own}",
        action="Revoke the key",
        back=page.url("devices"),
    )


@section.page("/devices/{name}/lift", CREDENTIALS, "POST")
def lift(page: Page) -> Response:
    page.client.lift_limits(name := page.request.path_params["name"])
    page.tell(f"Lifted the limits on '{name}'.")
    return page.redirect("devices")


@section.page("/c/{collection}/enrolments/{name}", CREDENTIALS)
def enrolments(page: Page) -> Response:
    name, since = page.request.path_params["name"], page.day("since") or page.clock.today() - timedelta(days=7)
    found = page.collection.enrolments(name, page.clock.start_of(since))[::-1]
    shown = page.rows(found)
    people = page.people(each.subject for each in shown)
    return page.render("enrolments", name=name, since=since, found=found, shown=shown, people=people)


@section.page("/c/{collection}/enrolments/{name}/undo", CREDENTIALS, "GET POST")
def undo(page: Page) -> Response:
    name, since = page.request.path_params["name"], page.day("since") or page.clock.today()
    start = page.clock.start_of(since)
    touched = (page.collection.undo_enrolments if page.posted else page.collection.enrolments)(name, start)
    people = counted(len({each.subject for each in touched}), "person", "people")
    if page.posted:
        page.tell(f"Removed {people}.")
        return page.redirect("enrolments", since=since)
    return page.render(
        "confirm",
        title="Undo enrolments",
        question=f"Remove {people}?",
        detail=f"These are all whom '{name}' has enrolled, or given photos, since {page.clock.exactly(start)}. "
        "Each must enrol again to pass a door, even if they were enrolled before that.",
        action="Remove them",
        back=page.url("enrolments", since=since),
    )


def _own(page: Page) -> str:
    """Returns the name of the console's own credential, without which nobody could sign in."""
    return page.console.whoami().name


def _is_a_door(credential: Credential) -> bool:
    return not credential.may(MANAGE) and bool({VERIFY, QUERY, ENROLL} & set(credential.rights))
