"""Names and pseudonyms across a collection and its groups: who is enrolled, and whose a pseudonym or a tag is."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager

from veilmatch.client.collection_keys import CollectionKeys
from veilmatch.shared import limits
from veilmatch.shared.errors import InvalidInputError, NotFoundError, Reason
from veilmatch.shared.tags import TAG_BYTES, tag_of
from veilmatch.v1 import enrollment_pb2 as pb
from veilmatch.v1.common_pb2 import FAULT_TOO_LONG
from veilmatch.v1.maintenance_pb2 import Owner
from veilmatch.v1.people_pb2 import ResolveTagsRequest

_NAMES_SHOWN = 5


def whose(keys: CollectionKeys, pseudonym: str) -> dict[str, str | None]:
    """Returns the `subject` or member, and the `group`, that a pseudonym stands for. One of them may be None."""
    hidden = parse_pseudonym(keys, pseudonym)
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


def parse_pseudonym(keys: CollectionKeys, text: str) -> bytes:
    """Returns the pseudonym that a text stands for.

    The text may be a tag, and may have been copied from a log with its quotes.
    """
    if not re.fullmatch(r"([0-9a-fA-F]{2})+", digits := text.strip(" \t\r\n\"'[],")):
        raise InvalidInputError("a pseudonym is written in hex, as in the audit log")
    if len(given := bytes.fromhex(digits)) != TAG_BYTES:
        return given
    if found := resolve(keys, [given]):
        return found[given]
    raise NotFoundError(
        f"collection '{keys.name}' knows nobody by that tag: they were forgotten, or never enrolled, or the log names "
        "another collection",
        Reason.UNKNOWN_SUBJECT,
    )


def resolve(keys: CollectionKeys, tags: Collection[bytes]) -> dict[bytes, bytes]:
    """Returns the pseudonyms that the server still has, by their tags."""
    request = ResolveTagsRequest(collection=keys.reference, tags=tags)
    found = keys.session.server.call(keys.session.people.ResolveTags, request).pseudonyms if tags else ()
    return {tag_of(each): each for each in found}


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" * (len(names) > _NAMES_SHOWN)
    return ", ".join(map(repr, names[:_NAMES_SHOWN])) + more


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
        raise NotFoundError(
            f"collection '{keys.name}' has no subject {listed(missing)}; enrol them first, or check the spelling",
            Reason.UNKNOWN_SUBJECT,
        )
    return sorted(asked)  # The server must not learn the order of a file.


def enrolled(keys: CollectionKeys, pseudonyms: list[bytes], *, revoked_earlier: bool = False) -> set[bytes]:
    """Returns those of these subjects who are enrolled, or else those whom release 0.2 revoked."""
    found: set[bytes] = set()
    for start in range(0, len(pseudonyms), limits.PAGE_SIZE):
        request = pb.FindSubjectsRequest(
            collection=keys.reference,
            pseudonyms=pseudonyms[start : start + limits.PAGE_SIZE],
            revoked_earlier=revoked_earlier,
        )
        found.update(keys.session.server.call(keys.session.enrollment.FindSubjects, request).pseudonyms)
    return found


def groups_with_templates(keys: CollectionKeys) -> list[bytes]:
    return [group for _, group in groups(keys, with_templates=True)]


def member_tags(keys: CollectionKeys, name: str, within: Iterable[bytes]) -> list[bytes]:
    return [tag_of(keys.pseudonyms.hide("member", name, group)) for group in within]


def groups(keys: CollectionKeys, *, with_templates: bool = False) -> Iterator[tuple[str, bytes]]:
    request = pb.ListGroupsRequest(collection=keys.reference, with_templates=with_templates)
    for page in keys.session.pages(keys.session.enrollment.ListGroups, request):
        yield from ((keys.pseudonyms.reveal("group", each), each) for each in page.pseudonyms)


@contextmanager
def unless_gone() -> Iterator[None]:
    """Ignores the error that a subject, group or member is not found. A missing collection still raises."""
    try:
        yield
    except NotFoundError as error:
        if error.reason is Reason.UNKNOWN_COLLECTION:
            raise
