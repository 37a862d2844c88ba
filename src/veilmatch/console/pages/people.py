"""Finding someone, their record and their groups, handing over what is held on them, and removing them."""

import json
from contextlib import suppress

from starlette.responses import Response

from veilmatch import InvalidInputError, UnavailableError
from veilmatch.console import forms
from veilmatch.console.admission import Section
from veilmatch.console.page import ROWS, Page
from veilmatch.console.pages.groups import of_enrolled_people
from veilmatch.console.wording import name_of, sentence
from veilmatch.shared.access import MANAGE

section = Section("people")
_PASSAGES = 5


@section.page("/c/{collection}/people", MANAGE, "GET POST")
def people(page: Page) -> Response:
    if page.posted:
        return page.redirect("people", search=page.keep_search())
    search = page.search()
    found = page.collection.people(search, offset=(page.number() - 1) * ROWS, limit=ROWS)
    if found.total and not found.people:
        return page.redirect("people", search=page.asked("search"))
    return page.render("people", found=found, search=search, leaver=not found.total and _has_left(page, search))


@section.page("/c/{collection}/people/{tag}", MANAGE, "GET POST")
def person(page: Page) -> Response:
    """Shows a person. Posting to this page changes their groups."""
    collection, subject = page.collection, page.subject()
    found = page.people([subject]).get(subject)
    form = page.form(forms.Memberships, groups=found.groups if found else [])
    forms.offer(form.groups, of_enrolled_people(collection))
    if page.posted and found and form.validate():
        # Only what this operator changed is changed, and not what a colleague has done since the page was shown.
        shown, wanted = set(page.fields.getlist("shown")), set(form.groups.data or ())
        for name in sorted(set(found.groups) & shown - wanted):
            collection.group(name).remove(subject)
        for name in sorted(wanted - shown):
            collection.group(name).add(subject)
        page.tell(f"Saved the groups of {name_of(found)}.")
        return page.redirect("person")
    passages, days = None, None
    with suppress(UnavailableError):  # The key holder keeps the history, and the rest does without it.
        days = collection.history_days()
        passages = collection.history(subject=subject, limit=_PASSAGES) if days else []
    return page.render("person", subject=subject, person=found, form=form, passages=passages, history_days=days)


@section.page("/c/{collection}/people/{tag}/edit", MANAGE, "GET POST")
def edit(page: Page) -> Response:
    found = page.collection.person(page.subject())
    last_day = page.clock.date_of(found.until)
    form = page.form(forms.Details, display_name=found.display_name, consent=found.consent, last_day=last_day)
    if page.posted and form.validate():
        until = found.until if form.last_day.data == last_day else page.clock.end_of(form.last_day.data)
        try:
            found = page.collection.update_person(
                found.subject, display_name=form.display_name.data or "", consent=form.consent.data or "", until=until
            )
        except InvalidInputError as error:
            form.form_errors.append(sentence(error))
        else:
            page.tell(f"Saved the details of {name_of(found)}.")
            return page.redirect("person")
    return page.render("edit", person=found, form=form)


@section.page("/c/{collection}/people/{tag}/records", MANAGE)
def records(page: Page) -> Response:
    held = page.collection.records(page.subject())
    if page.asked("as") != "json":
        return page.render("records", held=held)
    attachment = {"Content-Disposition": 'attachment; filename="records.json"'}
    return Response(json.dumps(held, indent=2, ensure_ascii=False), headers=attachment, media_type="application/json")


@section.page("/c/{collection}/people/{tag}/remove", MANAGE, "GET POST")
def remove(page: Page) -> Response:
    """Revokes or erases a person.

    The form carries the name, since after an erasure that was cut off the address no longer leads to it.
    """
    collection, form = page.collection, page.form(forms.Leaving)
    subject = str(page.fields.get("subject", ""))
    if not subject or page.tag(subject) != page.request.path_params["tag"]:
        subject = page.subject()
    found = page.people([subject]).get(subject)
    name = name_of(found) if found else subject
    if not (page.posted and form.validate()):
        return page.render("remove", name=name, subject=subject, person=found, form=form)
    if form.how.data == "revoke":
        collection.revoke(subject)
        page.tell(f"Removed {name}. No door of '{collection.name}' admits them now.")
    else:
        aggregates = collection.forget(subject)["aggregates"]
        page.operators.forget_searches()
        page.tell(f"Erased {name}. No door of '{collection.name}' admits them now.")
        for group in aggregates:
            page.tell(f"The group '{group}' admits nobody until an administrator makes it again.", "warning")
    for other in page.opened(name for name in page.client.collections() if name != collection.name):
        if alike := other.spelling(subject):
            advice = "If that is them, remove them there too."
            page.tell(f"The collection '{other.name}' still has {alike}. {advice}", "warning")
    return page.redirect("people")


def _has_left(page: Page, name: str) -> bool:
    """Returns whether someone of this name has left.

    No list has those who left. Unless they were erased, they are found by their whole name.
    """
    try:
        return bool(page.collection.whois(page.tag(name))["subject"])
    except InvalidInputError:
        return False
