"""Who passed which door when, in a collection that keeps that."""

from contextlib import suppress
from datetime import datetime

from starlette.responses import Response

from veilmatch import InvalidInputError
from veilmatch.console import forms
from veilmatch.console.admission import Section
from veilmatch.console.page import ROWS, Page
from veilmatch.console.wording import counted, sentence
from veilmatch.shared.access import ADMINISTER, MANAGE

section = Section("history")


@section.page("/c/{collection}/history", MANAGE)
def history(page: Page) -> Response:
    collection, subject = page.collection, page.subject() if page.asked("person") else None
    days, door = collection.history_days(), page.asked("door").strip() or None
    found = collection.history(subject=subject, credential=door, before=_before(page), limit=ROWS + 1) if days else []
    passages = found[:ROWS]
    return page.render(
        "history",
        days=days,
        subject=subject,
        passages=passages,
        people=page.people([subject, *(each.subject for each in passages)]),
        older=passages[-1].at.isoformat() if len(found) > ROWS else None,
    )


@section.page("/c/{collection}/history/keep", ADMINISTER, "GET POST")
def keep_history(page: Page) -> Response:
    form = page.form(forms.Keeping, days=page.collection.history_days() or None)
    if page.posted and form.validate():
        try:
            page.collection.keep_history(days := form.days.data or 0)
        except InvalidInputError as error:
            form.days.errors = [sentence(error)]
        else:
            page.tell(f"The history is kept for {counted(days, 'day')}." if days else "The history is off, and erased.")
            return page.redirect("history")
    return page.render("keep_history", form=form)


def _before(page: Page) -> datetime | None:
    with suppress(ValueError):
        return datetime.fromisoformat(page.asked("before"))
    return page.clock.end_of(page.day("day"))
