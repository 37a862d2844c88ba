"""One person across a collection and its groups: what is held on them, forgetting them, and whose a pseudonym is."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypedDict

from veilmatch.client.collection_keys import CollectionKeys
from veilmatch.client.session import OnProgress, new_id
from veilmatch.client.upkeep import erasures, maintenance
from veilmatch.shared import limits
from veilmatch.shared.errors import InvalidInputError, NotFoundError, Reason
from veilmatch.shared.groups.design import ENROLLED, EXACT
from veilmatch.v1 import enrollment_pb2 as pb
from veilmatch.v1.common_pb2 import FAULT_TOO_LONG
from veilmatch.v1.maintenance_pb2 import Owner


class Records(TypedDict):
    """The groups are given by name, each with the pseudonym that the person has, or would have, in it."""

    subject: str
    pseudonym: str
    templates: int
    enrolled_groups: list[str]
    exact_groups: dict[str, str]
    aggregates: dict[str, str]
    unlisted_aggregates: list[str]


def records(keys: CollectionKeys, subject: str) -> Records:
    session, pseudonym = keys.session, keys.pseudonyms.hide("subject", subject)
    found = Records(
        subject=subject,
        pseudonym=pseudonym.hex(),
        templates=0,
        enrolled_groups=[],
        exact_groups={},
        aggregates={},
        unlisted_aggregates=[],
    )
    with _unless_gone():
        request = pb.GetSubjectRequest(collection=keys.reference, pseudonym=pseudonym)
        found["templates"] = session.server.call(session.enrollment.GetSubject, request).subject.template_count
    for name, group in sorted(groups(keys)):
        asked = pb.FindMemberRequest(
            collection=keys.reference,
            pseudonym=group,
            member=keys.pseudonyms.hide("member", subject, group),
            subject=pseudonym,
        )
        with _unless_gone():
            answer = session.server.call(session.enrollment.FindMember, asked)
            if not answer.HasField("is_member"):
                found["unlisted_aggregates"].append(name)
            elif answer.is_member and answer.method == ENROLLED:
                found["enrolled_groups"].append(name)
            elif answer.is_member:
                found["exact_groups" if answer.method == EXACT else "aggregates"][name] = asked.member.hex()
    return found


def forget(keys: CollectionKeys, subject: str, progress: OnProgress) -> Records:
    """Returns what was held. Every step can be repeated, so a call that was cut off is finished by the next."""
    session, held = keys.session, records(keys, subject)
    if held["templates"]:
        with _unless_gone():
            revoke(keys, bytes.fromhex(held["pseudonym"]))
    for name, group in groups(keys):
        if member := held["exact_groups"].get(name):
            request = pb.RemoveMemberRequest(
                request_id=new_id(), collection=keys.reference, pseudonym=group, member=bytes.fromhex(member)
            )
            with _unless_gone():
                session.server.call(session.enrollment.RemoveMember, request)
    erasures.hand_over(session)  # Nobody is forgotten for good until the key holder has the record.
    maintenance.compact(session, keys.name, progress)
    return held


def revoke(keys: CollectionKeys, pseudonym: bytes) -> None:
    request = pb.RevokeSubjectRequest(request_id=new_id(), collection=keys.reference, pseudonym=pseudonym)
    keys.session.server.call(keys.session.enrollment.RevokeSubject, request)


def whose(keys: CollectionKeys, pseudonym: str) -> dict[str, str | None]:
    """Returns the `subject` or member, and the `group`, that a pseudonym stands for. One of them may be None."""
    hidden = parse_pseudonym(pseudonym)
    subject, group = keys.pseudonyms.name_of("subject", hidden), keys.pseudonyms.name_of("group", hidden)
    if subject or group:
        return {"subject": subject, "group": group}
    for group, within in groups(keys):
        if subject := keys.pseudonyms.name_of("member", hidden, within):
            return {"subject": subject, "group": group}
    raise NotFoundError(
        f"that is no pseudonym of collection '{keys.name}'; check that it is whole, and which collection the log names",
        Reason.UNKNOWN_SUBJECT,
    )


def parse_pseudonym(text: str) -> bytes:
    """It may have been copied from a log with its quotes."""
    if not re.fullmatch(r"([0-9a-fA-F]{2})+", digits := text.strip(" \t\r\n\"'[],")):
        raise InvalidInputError("a pseudonym is written in hex, as in the audit log")
    return bytes.fromhex(digits)


def named_faults(keys: CollectionKeys, owners: Iterable[Owner]) -> list[dict[str, str | None]]:
    """Returns each faulty template's `subject` (or member), `group` and `fault`, once for each such combination."""
    name, found = keys.pseudonyms.reveal, {(each.group, each.pseudonym, each.fault): None for each in owners}
    return [
        {
            "subject": (name("member", whose, group) if group else name("subject", whose)) or None,
            "group": name("group", group) or None,
            "fault": "too long" if fault == FAULT_TOO_LONG else "malformed",
        }
        for group, whose, fault in found
    ]


def check_enrolled(keys: CollectionKeys, names: Iterable[str]) -> list[bytes]:
    """Returns these subjects' pseudonyms, or names those who are not enrolled."""
    asked = {keys.pseudonyms.hide("subject", name): name for name in names}
    if missing := sorted(asked[each] for each in asked.keys() - enrolled(keys, list(asked))):
        more = f" and {len(missing) - 5:,} more" * (len(missing) > 5)
        raise NotFoundError(
            f"collection '{keys.name}' has no subject {', '.join(map(repr, missing[:5]))}{more}; enrol them first, or "
            "check the spelling",
            Reason.UNKNOWN_SUBJECT,
        )
    return sorted(asked)  # The server must not learn the order of a file.


def enrolled(keys: CollectionKeys, pseudonyms: list[bytes]) -> set[bytes]:
    found: set[bytes] = set()
    for start in range(0, len(pseudonyms), limits.PAGE_SIZE):
        request = pb.FindSubjectsRequest(
            collection=keys.reference, pseudonyms=pseudonyms[start : start + limits.PAGE_SIZE]
        )
        found.update(keys.session.server.call(keys.session.enrollment.FindSubjects, request).pseudonyms)
    return found


def groups(keys: CollectionKeys) -> Iterator[tuple[str, bytes]]:
    for page in keys.session.pages(keys.session.enrollment.ListGroups, pb.ListGroupsRequest(collection=keys.reference)):
        yield from ((keys.pseudonyms.reveal("group", each), each) for each in page.pseudonyms)


@contextmanager
def _unless_gone() -> Iterator[None]:
    """A subject, group or member may be absent, or go meanwhile. The collection may not."""
    try:
        yield
    except NotFoundError as error:
        if error.reason is Reason.UNKNOWN_COLLECTION:
            raise
