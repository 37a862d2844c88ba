"""The JSON of the calls that an HR system makes."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from veilmatch import Credential, Enrolment, Passage, Person, Records
from veilmatch.gateway.bodies import Answer, Body, Consent, DisplayName, Name, Time
from veilmatch.shared import limits

_Limit = Annotated[int, Field(ge=1, le=limits.PAGE_SIZE)]


class Nothing(Body):
    """An empty object."""


class OfSubject(Body):
    subject: Name


class OfGroup(Body):
    group: Name


class OfCredential(Body):
    credential: Name


class Search(Body):
    search: str = Field(default="", max_length=limits.NAME_BYTES, description="Parts of a name or a display name.")
    offset: int = Field(default=0, ge=0)
    limit: _Limit = 50


class Update(OfSubject):
    """A field that is left out stays as it is, and null removes it."""

    display_name: DisplayName | None = None
    consent: Consent | None = None
    until: Time | None = None


class Since(OfCredential):
    since: Time


class AskHistory(Body):
    subject: Name | None = None
    credential: Name | None = None
    since: Time | None = None
    before: Time | None = Field(default=None, description="For the next page, the last passage's `at`.")
    limit: _Limit = 100


class KeepHistory(Body):
    days: int = Field(ge=0, le=limits.HISTORY_DAYS[-1], description="With 0 none is kept, and all is erased.")


class IssueKey(OfCredential):
    rights: list[Literal["verify", "query", "enroll", "manage"]] = Field(min_length=1)
    groups: list[Name] = Field(default=[], description="It then admits only their members.")
    until: Time | None = None


class Page(Answer):
    people: list[Person]
    total: int = Field(description="How many were found, on all pages.")


class Found(Answer):
    person: Person


class Held(Answer):
    records: Records


class Enrolments(Answer):
    enrolments: list[Enrolment]


class History(Answer):
    days: int = Field(description="For how long it is kept. It is 0 if the collection keeps none.")
    passages: list[Passage]


class GroupSummary(BaseModel):
    name: str
    method: str
    members: int
    stopped: bool = Field(description="Whether it is an aggregate that held a leaver, and must be made again.")


class Groups(Answer):
    groups: list[GroupSummary]


class Members(Answer):
    subjects: list[str]


class Keys(Answer):
    credentials: list[Credential]


class Issued(Answer):
    api_key: str = Field(description="It is shown this once.")
