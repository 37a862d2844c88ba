"""The JSON of the calls that an HR system makes."""

from typing import Annotated, Literal

from pydantic import Field

from veilmatch import Credential, Enrolment, Passage, Person, Records
from veilmatch.gateway.bodies import Answer, Body, Consent, DisplayName, Documented, Name, Time
from veilmatch.shared import limits

_Limit = Annotated[int, Field(ge=1, le=limits.PAGE_SIZE)]


class Nothing(Body):
    """An empty object."""


class OfSubject(Body):
    subject: Name
    """The person's name or id."""


class OfGroup(Body):
    group: Name
    """The group's name."""


class OfCredential(Body):
    credential: Name
    """The credential's name."""


class Search(Body):
    search: str = Field(default="", max_length=limits.NAME_BYTES)
    """Words that a person's name or display name must contain. Leave it out to list everyone."""
    offset: int = Field(default=0, ge=0)
    """How many people to skip, for a later page."""
    limit: _Limit = 50
    """The most people on the page, up to 1,000. The default is 50."""


class Update(OfSubject):
    """A field that is left out stays as it is, and null removes it."""

    display_name: DisplayName | None = None
    """The name to show for the person."""
    consent: Consent | None = None
    """A note of the person's consent, in at most 500 bytes."""
    until: Time | None = None
    """When the person is refused and then erased, in ISO 8601 with a zone."""


class Since(OfCredential):
    since: Time
    """The earliest time of an enrolment, in ISO 8601 with a zone."""


class AskHistory(Body):
    subject: Name | None = None
    """Only this person's passages are listed."""
    credential: Name | None = None
    """Only the passages at this credential, such as a door's, are listed."""
    since: Time | None = None
    """The earliest time to list, in ISO 8601 with a zone."""
    before: Time | None = None
    """Only earlier passages are listed. For the next page, give the last passage's `at`."""
    limit: _Limit = 100
    """The most passages to list, up to 1,000. The default is 100."""


class KeepHistory(Body):
    days: int = Field(ge=0, le=limits.HISTORY_DAYS[-1])
    """For how many days to keep the history. With 0 none is kept, and all of it is erased."""


class IssueKey(OfCredential):
    rights: list[Literal["verify", "query", "enroll", "manage"]] = Field(min_length=1)
    """What the key may do."""
    groups: list[Name] = Field(default=[])
    """If any groups are named, the key admits only their members."""
    until: Time | None = None
    """When the key expires, in ISO 8601 with a zone."""


class Page(Answer):
    people: list[Person]
    """The people on this page, in the order of their names."""
    total: int
    """How many people were found, on all pages."""


class Found(Answer):
    person: Person
    """The person's record."""


class Held(Answer):
    records: Records
    """All that is held on the person, or was until they were erased."""


class Enrolments(Answer):
    enrolments: list[Enrolment]
    """The enrolments that the credential made."""


class History(Answer):
    days: int
    """For how many days the history is kept, or 0 if the collection keeps none."""
    passages: list[Passage]
    """The queries that ended in a match, newest first."""


class GroupSummary(Documented):
    name: str
    """The group's name."""
    method: str
    """The kind of group: `enrolled`, `exact`, or an aggregate's `two-sided`, `sparse` or `dense`."""
    members: int
    """The number of members."""
    stopped: bool
    """Whether it is an aggregate that held a leaver, and must be made again."""


class Groups(Answer):
    groups: list[GroupSummary]
    """The collection's groups, in the order of their names."""


class Members(Answer):
    subjects: list[str]
    """The members' names, in order."""


class Keys(Answer):
    credentials: list[Credential]
    """The credentials that work in this collection."""


class Issued(Answer):
    api_key: str
    """The new API key. It is shown only this once."""
