"""All that a collection holds on one person, in a form that can be handed to them."""

from datetime import datetime

from typing_extensions import TypedDict  # Pydantic takes no other before Python 3.12.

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
    credential: str
    templates: int
    kind: str
    forced: bool


class Left(TypedDict):
    at: str
    credential: str | None
    """Who removed them. It is None if they reached their end."""
    forgotten: bool


class Passed(TypedDict):
    at: str
    credential: str


class Records(TypedDict):
    """Times are in ISO 8601. A group that stores templates is given with the pseudonym that the person has in it."""

    collection: str
    scheme: str
    extractor: str | None
    subject: str
    pseudonym: str
    tag: str
    name_stored: bool
    display_name: str
    consent: str
    until: str | None
    templates: int
    enrolments: list[Stored]
    left: Left | None
    enrolled_groups: list[str]
    exact_groups: dict[str, str]
    aggregates: dict[str, str]
    unlisted_aggregates: list[str]
    history_days: int
    history: list[Passed]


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
    """This part needs the key holder."""
    found["history_days"] = history.days_kept(keys)
    passages = history.all_passages(keys, found["subject"]) if found["history_days"] else []
    found["history"] = [{"at": _written(each.at), "credential": each.credential} for each in passages]
    return found


def _written(moment: datetime) -> str:
    return moment.isoformat(timespec="seconds")
