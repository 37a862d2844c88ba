"""Times, numbers and errors, as the pages say them."""

import re
from dataclasses import dataclass
from datetime import date, datetime, time, tzinfo

from veilmatch import Credential, Person
from veilmatch.shared.access import ADMINISTER, ENROLL, GATEWAY, MANAGE, PACK, QUERY, VERIFY

_END_OF_DAY = time(23, 59, 59)
_RIGHTS = {
    VERIFY: "checks a name",
    QUERY: "finds a face",
    ENROLL: "enrols",
    GATEWAY: "gateway",
    PACK: "packer",
}


@dataclass(frozen=True)
class Clock:
    """Tells the time where the operator is."""

    zone: tzinfo

    def now(self) -> datetime:
        return datetime.now(self.zone)

    def today(self) -> date:
        return self.now().date()

    def date_of(self, moment: datetime | None) -> date | None:
        return moment.astimezone(self.zone).date() if moment else None

    def start_of(self, day: date) -> datetime:
        return datetime.combine(day, time(), self.zone)

    def end_of(self, day: date | None) -> datetime | None:
        return datetime.combine(day, _END_OF_DAY, self.zone) if day else None

    def day(self, moment: datetime) -> str:
        day = moment.astimezone(self.zone).date()
        near = {-1: "yesterday", 0: "today", 1: "tomorrow"}
        return near.get((day - self.today()).days, f"{day.day} {day:%b %Y}")

    def moment(self, moment: datetime) -> str:
        return f"{self.day(moment)}, {moment.astimezone(self.zone):%H:%M}"

    def exactly(self, moment: datetime | str) -> str:
        """Spells a moment out in full, for a page that is printed and read on another day."""
        local = (datetime.fromisoformat(moment) if isinstance(moment, str) else moment).astimezone(self.zone)
        return f"{local.day} {local:%b %Y, %H:%M %Z}"

    def until(self, moment: datetime) -> str:
        if moment.astimezone(self.zone).time() != _END_OF_DAY:
            return f"until {self.moment(moment)}"
        return "today only" if self.date_of(moment) == self.today() else f"through {self.day(moment)}"

    def zone_name(self) -> str:
        return str(getattr(self.zone, "key", None) or self.now().tzname()).replace("_", " ")


def sentence(error: object) -> str:
    """Makes a sentence of one of the SDK's messages, which begin in lower case and have no full stop."""
    text = capital(str(error))
    return text if text.endswith((".", "?")) else f"{text}."


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def counted(number: int, one: str, many: str = "") -> str:
    return f"{number:,} {one if number == 1 else many or f'{one}s'}"


def name_of(person: Person) -> str:
    return person.display_name or person.subject


def role(credential: Credential) -> str:
    """Says what a credential is for, where the command line would list its rights."""
    if credential.may(MANAGE):
        return "Administrator" if credential.may(ADMINISTER) else "Manages people"
    return capital(", ".join(words for right, words in _RIGHTS.items() if right in credential.rights))


def initials(name: str) -> str:
    letters: list[str] = re.findall(r"(?<!\S)\w", name) or ["?"]
    return (letters[0] + letters[-1] * (len(letters) > 1)).upper()


FILTERS = {each.__name__: each for each in (sentence, capital, counted, name_of, role, initials)}
