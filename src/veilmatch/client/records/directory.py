"""Reading and changing people's records. The server can read no name, so a list or a search fetches them all."""

import heapq
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from veilmatch.client import people
from veilmatch.client.collection_keys import CollectionKeys
from veilmatch.client.records.details import Changes, Details, encrypt_details, open_details
from veilmatch.client.session import new_id
from veilmatch.shared import access, limits
from veilmatch.shared.errors import InvalidInputError, NotFoundError, Reason
from veilmatch.shared.pseudonyms import folded
from veilmatch.v1 import people_pb2 as pb
from veilmatch.v1.enrollment_pb2 import Record, Subject

_MARKS = re.compile("[\u0300-\u036f]+")


@dataclass(frozen=True)
class Person:
    """The record of one enrolled person."""

    subject: str
    """The name or id under which the person is enrolled."""
    display_name: str
    """The name to show for the person. It is empty if none was given."""
    consent: str
    """A note of the person's consent. It is empty if none was given."""
    until: datetime | None
    """When the person is refused and then erased, or None if no end is set."""
    templates: int
    """The number of the person's templates."""
    enrolled_at: datetime | None
    """When the person was enrolled, or None if an earlier release enrolled them."""
    enrolled_by: str | None
    """The credential that enrolled the person, or None if an earlier release did."""
    groups: list[str]
    """The names of the groups of enrolled people that the person is in."""
    pseudonym: str
    """The pseudonym that stands for the person in decisions, in hex."""


@dataclass(frozen=True)
class People:
    """One page of a list of people."""

    people: list[Person]
    """The people on this page, in the order of their names."""
    total: int
    """How many people were found, on all pages."""


@dataclass(frozen=True)
class Enrolment:
    """One write of a subject's templates."""

    subject: str
    """The name of the subject who was enrolled."""
    at: datetime
    """When the templates were stored."""
    credential: str
    """The name of the credential that stored them."""
    templates: int
    """The number of templates that were stored."""
    kind: str
    """Whether the subject was 'new', or their templates were 'added' or 'replaced'."""
    forced: bool
    """Whether the checks against mixing people up were skipped."""


def page(keys: CollectionKeys, search: str, offset: int, limit: int) -> People:
    limits.check_range("the number of people on a page", limit, range(1, limits.PAGE_SIZE + 1))
    limits.check_range("the offset", offset, range(2**31))
    if not isinstance(search, str) or len(search) > limits.NAME_BYTES:
        raise InvalidInputError(f"a search must be text of up to {limits.NAME_BYTES} characters")
    words, found = [_search_form(each) for each in search.split()], []
    for name, pseudonym, encrypted in _everyone(keys, with_details=bool(words)):
        text = _search_form(f"{name} {open_details(keys, pseudonym, encrypted).display_name}" if encrypted else name)
        for word in words:  # This loop runs for everyone, and `all` would take a third of its time.
            if word not in text:
                break
        else:
            found.append((text, name, pseudonym))
    wanted = [pseudonym for *_, pseudonym in heapq.nsmallest(offset + limit, found)[offset:]]
    return People([person_of(keys, each) for each in fetch(keys, wanted) if each.template_count], len(found))


def fetch(keys: CollectionKeys, pseudonyms: Sequence[bytes]) -> Sequence[pb.Person]:
    request = pb.GetPeopleRequest(collection=keys.reference, pseudonyms=pseudonyms)
    return keys.session.server.call(keys.session.people.GetPeople, request).people


def enrolled_person(keys: CollectionKeys, pseudonym: bytes) -> pb.Person:
    for each in fetch(keys, [pseudonym]):
        if each.template_count:
            return each
    raise NotFoundError("the subject is not enrolled", Reason.UNKNOWN_SUBJECT)


def person_of(keys: CollectionKeys, message: pb.Person) -> Person:
    details = open_details(keys, message.pseudonym, message.encrypted_details)
    first = next((each for each in message.enrolments if each.kind == "new"), None)
    return Person(
        subject=keys.pseudonyms.reveal("subject", message.pseudonym),
        display_name=details.display_name,
        consent=details.consent,
        until=access.from_seconds(message.until),
        templates=message.template_count,
        enrolled_at=access.from_microseconds(first.at) if first else None,
        enrolled_by=first.credential if first else None,
        groups=sorted(keys.pseudonyms.reveal("group", each) for each in message.groups),
        pseudonym=message.pseudonym.hex(),
    )


def record_of(
    keys: CollectionKeys, subject: str, changes: Changes, *, enrolled: bool, groups: Sequence[bytes] | None = None
) -> Record:
    """Returns the record to send to the server.

    `groups` are the groups that store templates, if they have been listed already.
    """
    pseudonym = keys.pseudonyms.hide("subject", subject)
    record = Record(until=changes.seconds(), likeness=keys.pseudonyms.likeness(subject))
    if changes.has_details:
        earlier = (
            open_details(keys, pseudonym, enrolled_person(keys, pseudonym).encrypted_details) if enrolled else Details()
        )
        record.encrypted_details = encrypt_details(keys, pseudonym, changes.details(earlier))
    if record.until:
        groups = people.groups_with_templates(keys) if groups is None else groups
        record.member_tags.extend(people.member_tags(keys, subject, groups))
    return record


def update(keys: CollectionKeys, subject: str, changes: Changes) -> None:
    request = pb.UpdatePersonRequest(
        request_id=new_id(),
        collection=keys.reference,
        pseudonym=keys.pseudonyms.hide("subject", subject),
        record=record_of(keys, subject, changes, enrolled=True),
    )
    keys.session.server.call(keys.session.people.UpdatePerson, request)


def enrolments_by(keys: CollectionKeys, credential: str, since: datetime) -> Iterator[pb.Enrolment]:
    request = pb.ListEnrolmentsRequest(
        collection=keys.reference,
        credential=limits.check_name("credential", credential),
        since=access.in_microseconds(since, "since"),
    )
    for response in keys.session.server.receive(keys.session.people.ListEnrolments, request, long=False):
        yield from response.enrolments


def enrolment_of(keys: CollectionKeys, message: pb.Enrolment) -> Enrolment:
    subject, at = keys.pseudonyms.reveal("subject", message.pseudonym), access.from_microseconds(message.at)
    return Enrolment(subject, at, message.credential, message.templates, message.kind, message.forced)


def look_alikes(keys: CollectionKeys, names: Sequence[str]) -> dict[str, list[str]]:
    """Returns, for each of these names that has any, the enrolled names that look like it. That includes itself."""
    enrolled: dict[str, list[str]] = {}
    for start in range(0, len(names), limits.PAGE_SIZE):
        asked = sorted(map(keys.pseudonyms.likeness, names[start : start + limits.PAGE_SIZE]))
        request = pb.FindAlikeRequest(collection=keys.reference, likenesses=asked)
        for pseudonym in keys.session.server.call(keys.session.people.FindAlike, request).pseudonyms:
            name = keys.pseudonyms.reveal("subject", pseudonym)
            enrolled.setdefault(folded(name), []).append(name)
    return {name: sorted(set(enrolled[folded(name)])) for name in names if folded(name) in enrolled}


def add_likenesses(keys: CollectionKeys) -> None:
    """Lets the names that an earlier release enrolled be found by their look-alikes."""
    subjects = [
        Subject(pseudonym=pseudonym, record=Record(likeness=keys.pseudonyms.likeness(name)))
        for name, pseudonym, _ in _everyone(keys, without_likeness=True)
    ]
    for start in range(0, len(subjects), limits.PAGE_SIZE):
        request = pb.SetLikenessesRequest(
            collection=keys.reference, subjects=subjects[start : start + limits.PAGE_SIZE]
        )
        keys.session.server.call(keys.session.people.SetLikenesses, request)


def _everyone(
    keys: CollectionKeys, *, with_details: bool = False, without_likeness: bool = False
) -> Iterator[tuple[str, bytes, bytes]]:
    """Yields each subject's name, pseudonym and encrypted details."""
    request = pb.ListNamesRequest(
        collection=keys.reference, with_details=with_details, without_likeness=without_likeness
    )
    reveal = keys.pseudonyms.reveal
    for response in keys.session.server.receive(keys.session.people.ListNames, request, long=False):
        for pseudonym, encrypted in zip(response.pseudonyms, response.encrypted_details, strict=True):
            yield reveal("subject", pseudonym), pseudonym, encrypted


def _search_form(text: str) -> str:
    """Returns it without case and accents."""
    return text.lower() if text.isascii() else _MARKS.sub("", unicodedata.normalize("NFKD", text.casefold()))
