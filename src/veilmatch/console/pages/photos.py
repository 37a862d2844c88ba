"""The pages that take photos: enrolling someone for good or for a day, adding photos later, and finding by face.

A photo lasts as long as its request. If a form comes back, it carries its photos, so that none is taken twice.
"""

import base64
import binascii

from starlette.responses import Response
from wtforms import Form

from veilmatch import DuplicateError, InvalidInputError, UnusablePhotoError, VeilmatchError
from veilmatch.console import forms
from veilmatch.console.admission import Section
from veilmatch.console.page import Page
from veilmatch.console.pages.groups import of_enrolled_people
from veilmatch.console.wording import counted, name_of, sentence
from veilmatch.shared.access import ENROLL, MANAGE, QUERY
from veilmatch.shared.arrays import Floats
from veilmatch.shared.errors import Reason
from veilmatch.shared.limits import TEMPLATES_PER_SUBJECT

section = Section("people")
_WORDS = {
    Reason.SAMPLES_DIFFER: "These photos do not all show the same person. Remove those that are someone else's.",
    Reason.NOT_THE_SUBJECT: "This is not the face that is enrolled. Check that you have opened the right person.",
    Reason.DUPLICATE_FACE: "This face is enrolled already, under another name.",
    Reason.TOO_MANY_TEMPLATES: f"One person can have {TEMPLATES_PER_SUBJECT} photos. Use fewer, or replace them.",
}
_CAN_BE_FORCED = (Reason.NOT_THE_SUBJECT, Reason.DUPLICATE_FACE)


@section.page("/c/{collection}/enrol", ENROLL, "GET POST")
def enrol(page: Page) -> Response:
    collection, visitor, manages = page.collection, bool(page.asked("visitor")), page.may(MANAGE)
    form, photos = page.form(forms.Enrolment, last_day=page.clock.today() if visitor else None), _photos(page)
    forms.offer(form.groups, of_enrolled_people(collection) if manages else page.operator.credential.groups)
    form.last_day.flags.required = visitor
    error, others = None, []
    if page.posted and form.validate():
        subject, until = form.subject.data or "", page.clock.end_of(form.last_day.data)
        try:
            if visitor and not until:
                form.last_day.errors = ["A visitor needs a last day."]
            elif taken := collection.spelling(subject):
                form.subject.errors = [f"{taken} is enrolled already. If this is someone else, add an initial."]
                others = [taken]
            else:
                collection.enroll(
                    subject,
                    *_embedded(page, photos),
                    until=until,
                    display_name=form.display_name.data,
                    consent=form.consent.data,
                    unique=True,
                    force=form.force.data,
                )
                ends = f", {page.clock.until(until)}" if until else ""
                page.tell(f"Enrolled {form.display_name.data or subject}{ends}.")
                _join(page, subject, form.groups.data or [])
                return page.redirect("person", tag=page.tag(subject)) if manages else page.redirect("enrol")
        except InvalidInputError as refusal:
            error, others = refusal, list(refusal.subjects) if isinstance(refusal, DuplicateError) else []
    return _render(page, "enrol", form, photos, error, visitor=visitor, others=page.people(others if manages else []))


@section.page("/c/{collection}/people/{tag}/photos", ENROLL, "GET POST")
def more_photos(page: Page) -> Response:
    person, form, photos = page.collection.person(page.subject()), page.form(forms.MorePhotos), _photos(page)
    error = None
    if page.posted and form.validate():
        try:
            count = page.collection.enroll(
                person.subject, *_embedded(page, photos), replace=form.replace.data, force=form.force.data
            )
        except InvalidInputError as refusal:
            error = refusal
        else:
            page.tell(f"{name_of(person)} now has {counted(count, 'template')}.")
            return page.redirect("person")
    return _render(page, "more_photos", form, photos, error, person=person)


@section.page("/c/{collection}/by-face", QUERY, "GET POST")
def by_face(page: Page) -> Response:
    form, found, error = page.form(Form), None, None
    if page.posted:
        try:
            found = page.collection.identify(_embedded(page, _photos(page)[-1:])[0]).subjects
        except InvalidInputError as refusal:
            error = refusal
    _explain(form, error)
    people = page.people(found if found and page.may(MANAGE) else [])
    return page.render("by_face", 422 if error else 200, form=form, found=found, people=people)


def _join(page: Page, subject: str, groups: list[str]) -> None:
    """Adds a newcomer to groups. They are enrolled by now, so a failure here must not look like a failed enrolment."""
    for name in groups:
        try:
            page.collection.group(name).add(subject)
        except VeilmatchError as error:
            page.tell(f"They could not be added to the group '{name}'. {sentence(error)}", "warning")


def _photos(page: Page) -> list[bytes]:
    """Returns files as well as data URLs as bytes, since the SDK would take other text for the path of a file."""
    try:
        found = [
            base64.b64decode(each.rpartition(",")[2]) if isinstance(each, str) else each.file.read()
            for each in page.fields.getlist("photo")
        ]
    except (binascii.Error, ValueError):
        raise InvalidInputError("a photo was damaged on its way; take it again") from None
    return list(dict.fromkeys(filter(None, found)))


def _embedded(page: Page, photos: list[bytes]) -> list[Floats]:
    """Returns the photos' embeddings.

    Unusable photos are taken out of the list, so that the operator need not work out which they are.
    """
    if not photos:
        raise InvalidInputError("take a photo, or choose one")
    if len(photos) > TEMPLATES_PER_SUBJECT:
        raise InvalidInputError("there are too many photos", Reason.TOO_MANY_TEMPLATES)
    found, faults = [], []
    for number, photo in enumerate(given := list(photos), 1):
        try:
            found.append(page.collection.embed(photo))
        except UnusablePhotoError as error:
            which, why = f"Photo {number}" if len(given) > 1 else "The photo", str(error).removeprefix("the photo: ")
            faults.append(f"{which} cannot be used, and was taken out. {sentence(why)}")
            photos.remove(photo)
    if faults:
        raise UnusablePhotoError(" ".join(faults))
    return found


def _explain(form: Form, error: VeilmatchError | None) -> None:
    if error:
        form.form_errors.append(_WORDS.get(error.reason) or sentence(error))


def _render(
    page: Page, template: str, form: Form, photos: list[bytes], error: VeilmatchError | None, **values: object
) -> Response:
    _explain(form, error)
    urls = [f"data:image/jpeg;base64,{base64.b64encode(each).decode()}" for each in photos]
    forcible = bool(error and error.reason in _CAN_BE_FORCED and page.may(MANAGE))
    return page.render(template, form=form, photos=urls, forcible=forcible, **values)
