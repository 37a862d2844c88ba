"""Groups and their members. Groups that store templates are shown, but are made with the command line."""

from starlette.responses import Response

from veilmatch import AlreadyExistsError, Collection, InvalidInputError, NotFoundError
from veilmatch.console import forms
from veilmatch.console.admission import Section
from veilmatch.console.page import CREDENTIALS, Page
from veilmatch.console.wording import name_of, sentence
from veilmatch.shared.access import MANAGE, ended
from veilmatch.shared.groups.design import ENROLLED, EXACT

section = Section("groups")
_CANDIDATES = 6


def of_enrolled_people(collection: Collection) -> list[str]:
    return [name for name in collection.groups() if collection.group(name).method == ENROLLED]


@section.page("/c/{collection}/groups", MANAGE, "GET POST")
def groups(page: Page) -> Response:
    collection, form = page.collection, page.form(forms.NewGroup)
    if page.posted and form.validate():
        try:
            made = collection.create_group(form.name.data or "", subjects=[])
        except InvalidInputError as error:
            exists = isinstance(error, AlreadyExistsError)
            form.name.errors = ["There is a group of that name already." if exists else sentence(error)]
        else:
            page.tell(f"Made the group '{made.name}'.")
            return page.redirect("group", name=made.name)
    return page.render("groups", groups=list(map(collection.group, collection.groups())), form=form, doors=_doors(page))


@section.page("/c/{collection}/group", MANAGE, "GET POST")
def group(page: Page) -> Response:
    """Shows a group. Posting to this page searches for people to add."""
    found = page.collection.group(page.asked("name"))
    if page.posted:
        return page.redirect("group", name=found.name, search=page.keep_search())
    members, search = found.members() if found.method in (ENROLLED, EXACT) else [], page.search()
    shown = page.rows(members)
    if members and not shown:
        return page.redirect("group", name=found.name)
    return page.render(
        "group",
        group=found,
        changeable=found.method == ENROLLED,
        total=len(members),
        members=shown,
        people=page.people(shown),
        search=search,
        candidates=page.collection.people(search, limit=_CANDIDATES) if search else None,
        doors=_doors(page),
    )


@section.page("/c/{collection}/group/members", MANAGE, "POST")
def change_members(page: Page) -> Response:
    found, adding = page.collection.group(page.asked("name")), "add" in page.fields
    if not (subject := page.collection.whois(str(page.fields.get("add" if adding else "remove", "")))["subject"]):
        raise NotFoundError("there is no such person")
    (found.add if adding else found.remove)(subject)
    name = name_of(person) if (person := page.people([subject]).get(subject)) else subject
    page.tell(f"Added {name} to '{found.name}'." if adding else f"Took {name} out of '{found.name}'.")
    return page.redirect("group", name=found.name, page=page.asked("page"))


@section.page("/c/{collection}/group/delete", MANAGE, "GET POST")
def delete_group(page: Page) -> Response:
    found = page.collection.group(page.asked("name"))
    if page.posted:
        page.collection.delete_group(found.name)
        page.tell(f"Deleted the group '{found.name}'.")
        return page.redirect("groups")
    return page.render(
        "confirm",
        title="Delete a group",
        question=f"Delete the group '{found.name}'?",
        detail="Its members stay enrolled, but a door that admits only this group will admit nobody.",
        action="Delete the group",
        back=page.url("group", name=found.name),
    )


def _doors(page: Page) -> dict[str, list[str]] | None:
    """Returns the names of the live keys that are limited to each group, if the operator may know them."""
    if not page.may(CREDENTIALS):
        return None
    doors: dict[str, list[str]] = {}
    for each in page.client.credentials():
        for name in each.groups if each.collections == (page.collection.name,) and not ended(each) else ():
            doors.setdefault(name, []).append(each.name)
    return doors
