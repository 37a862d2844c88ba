"""The forms. They check what a person can put right at once, and leave every rule about names to the SDK."""

import re
from collections.abc import Iterable
from datetime import date
from typing import Any

from wtforms import (
    BooleanField,
    DateField,
    Form,
    HiddenField,
    IntegerField,
    PasswordField,
    RadioField,
    SelectChoice,
    SelectMultipleField,
    StringField,
    ValidationError,
)
from wtforms.csrf.session import SessionCSRF
from wtforms.validators import DataRequired, InputRequired, Optional, Regexp

EVERYONE = ""
"""The choice that admits everyone. It is listed among a door's groups, and is no group's name."""


def offer(field: SelectMultipleField, names: Iterable[str]) -> None:
    field.choices = [SelectChoice(name) for name in names]


def _trimmed(text: str | None) -> str:
    return (text or "").strip()


def _text(label: str, description: str = "", *validators: Any) -> StringField:
    return StringField(label, validators, [_trimmed], description)


def _last_day(description: str) -> DateField:
    def not_past(form: Form, field: DateField) -> None:
        if field.data and not form.meta.clock.today() <= field.data < date(9999, 1, 1):
            raise ValidationError("Choose today, or a later day.")

    return DateField("Last day", [Optional(), not_past], description=description)


class Guard(Form):
    """The form with only the CSRF token. Every POST is checked against it, before its page sees it."""

    class Meta:
        csrf = True
        csrf_class = SessionCSRF
        csrf_time_limit = None  # The token ends with its session.


class SignIn(Form):
    key = PasswordField("Your key", [DataRequired("Paste your key.")], [_trimmed])
    zone = HiddenField()


class Details(Form):
    display_name = _text("Display name", "It is shown in place of the name or number.")
    consent = _text("Note of consent", "How and when they agreed to the use of their face.")
    last_day = _last_day("After it they are refused, and then erased.")


class Enrolment(Details):
    subject = _text(
        "Name or staff number", "Doors know them by this, and it cannot be changed.", DataRequired("Give a name.")
    )
    groups = SelectMultipleField("Groups", description="A door can be limited to some groups.")
    force = BooleanField("I have checked that this is another person, such as a twin")


class MorePhotos(Form):
    replace = BooleanField("Delete the earlier templates, and keep only these")
    force = BooleanField("I have checked who this is, and the photos are theirs")


class Memberships(Form):
    groups = SelectMultipleField("Groups")


class Leaving(Form):
    how = RadioField(
        "What should be kept?",
        choices=[SelectChoice("forget", "Erase everything"), SelectChoice("revoke", "Keep their name and history")],
        default="forget",
    )


class NewGroup(Form):
    name = _text("Name of the group", "", DataRequired("Give the group a name."))


class NewKey(Form):
    name = _text(
        "Name",
        "Such as door-3, or the operator's own name. It appears in the history and in the logs.",
        DataRequired("Give the key a name."),
        Regexp(
            r"[A-Za-z0-9][\w.-]{0,63}\Z", re.ASCII, "Use up to 64 letters and digits, with - . or _ in place of spaces."
        ),
    )
    role = RadioField("What is it for?", default="verify")
    groups = SelectMultipleField("Whom does the door admit?")
    last_day = _last_day("After it the key stops working.")


class Keeping(Form):
    days = IntegerField(
        "Days to keep",
        [InputRequired("Give a number of days.")],
        description="Whatever is older is erased. 0 turns the history off, and erases all of it.",
    )
