"""All that a collection holds on one person, in a form that can be handed to them."""

from datetime import datetime

from typing_extensions import TypedDict  # Pydantic takes no other TypedDict before Python 3.12.

from veilmatch.client import people
from veilmatch.client.collection_keys import CollectionKeys
from veilmatch.client.records import directory, history
from veilmatch.shared.access import from_microseconds, from_seconds
from veilmatch.shared.groups.design import EXACT
from veilmatch.shared.tags import tag_of
from veilmatch.v1.enrollment_pb2 import FindMemberRequest
from veilmatch.v1.people_pb2 import Person


class Stored(TypedDict):
    """One write of the person's templates."""

    at: str
    """When the templates were stored."""
    credential: str
    """The name of the credential that stored them."""
    templates: int
    """The number of templates that were stored."""
    kind: str
    """Whether the subject was 'new', or their templates were 'added' or 'replaced'."""
    forced: bool
    """Whether the checks against mixing people up were skipped."""


class Left(TypedDict):
    """How a person left the collection."""

    at: str
    """When the person left."""
    credential: str | None
    """The credential that removed the person, or None if their time ran out."""
    forgotten: bool
    """Whether the person's name was erased too."""


class Passed(TypedDict):
    """One query in which the person matched."""

    at: str
    """When the query was decided."""
    credential: str
    """The name of the credential that made the query, such as a door's."""


class Records(TypedDict):
    """All that a collection holds on one person, as a dictionary. Times are in ISO 8601."""

    collection: str
    """The collection's name."""
    scheme: str
    """The scheme that protects the collection's templates."""
    extractor: str | None
    """The extractor that embeds the collection's photos, or None if it takes no photos."""
    subject: str
    """The name or id that was asked about."""
    pseudonym: str
    """The pseudonym that stands for the person in decisions, in hex."""
    tag: str
    """The first 16 bytes of the pseudonym, in hex. It stands for the person in the audit logs."""
    name_stored: bool
    """Whether the server still has the person's name, in encrypted form."""
    display_name: str
    """The name to show for the person. It is empty if none is held."""
    consent: str
    """A note of the person's consent. It is empty if none is held."""
    until: str | None
    """When the person is refused and then erased, or None if no end is set."""
    templates: int
    """The number of the person's templates."""
    enrolments: list[Stored]
    """Each write of the person's templates, with its `at`, `credential`, `templates`, `kind` and `forced`."""
    left: Left | None
    """When the person left (`at`), who removed them (`credential`), and whether they were `forgotten`.

    It is None if they have not left.
    """
    enrolled_groups: list[str]
    """The names of the groups of enrolled people that the person is in."""
    exact_groups: dict[str, str]
    """The exact groups that hold the person, each with the person's pseudonym in that group."""
    aggregates: dict[str, str]
    """The aggregates that hold the person, each with the person's pseudonym in that group."""
    unlisted_aggregates: list[str]
    """The aggregates that have no list of members, and so may or may not hold the person."""
    history_days: int
    """For how many days the collection keeps its history, or 0 if it keeps none."""
    history: list[Passed]
    """Each query in which the person matched, newest first, with its `at` and `credential`."""


def at_the_server(keys: CollectionKeys, subject: str) -> Records:
    """Returns all but the history."""
    pseudonym = keys.pseudonyms.hide("subject", subject)
    message = next(iter(directory.fetch(keys, [pseudonym])), Person(pseudonym=pseudonym))
    person, left = directory.person_of(keys, message), message.left
    ended = from_seconds(left.at)
    found = Records(
        collection=keys.name,
        scheme=keys.scheme,
        extractor=keys.origin.name if keys.origin else None,
        subject=subject,
        pseudonym=pseudonym.hex(),
        tag=tag_of(pseudonym).hex(),
        name_stored=bool(person.templates or (left.at and not left.forgotten)),
        display_name=person.display_name,
        consent=person.consent,
        until=_written(person.until) if person.until else None,
        templates=person.templates,
        enrolments=[
            Stored(
                at=_written(from_microseconds(each.at)),
                credential=each.credential,
                templates=each.templates,
                kind=each.kind,
                forced=each.forced,
            )
            for each in message.enrolments
        ],
        left=Left(at=_written(ended), credential=left.credential or None, forgotten=left.forgotten) if ended else None,
        enrolled_groups=person.groups,
        exact_groups={},
        aggregates={},
        unlisted_aggregates=[],
        history_days=0,
        history=[],
    )
    for name, group in sorted(people.groups(keys, with_templates=True)):
        member = keys.pseudonyms.hide("member", subject, group)
        request = FindMemberRequest(collection=keys.reference, pseudonym=group, member=member)
        with people.unless_gone():
            answer = keys.session.server.call(keys.session.enrollment.FindMember, request)
            if not answer.HasField("is_member"):
                found["unlisted_aggregates"].append(name)
            elif answer.is_member:
                found["exact_groups" if answer.method == EXACT else "aggregates"][name] = member.hex()
                found["name_stored"] = True
    return found


def add_history(keys: CollectionKeys, found: Records) -> Records:
    """Adds the person's history, which comes from the key holder."""
    found["history_days"] = history.days_kept(keys.session, keys.name)
    passages = history.all_passages(keys, found["subject"]) if found["history_days"] else []
    found["history"] = [{"at": _written(each.at), "credential": each.credential} for each in passages]
    return found


def _written(moment: datetime) -> str:
    return moment.isoformat(timespec="seconds")
