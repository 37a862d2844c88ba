"""Bringing what an earlier release stored up to date, and saying what then needs an administrator's hand."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from veilmatch.client import people
from veilmatch.client.collection_keys import CollectionKeys
from veilmatch.client.decisions import JWKS, DecisionKeys, jwks_of
from veilmatch.client.session import OnProgress, Session
from veilmatch.client.upkeep import maintenance
from veilmatch.shared import schemes
from veilmatch.shared.errors import InvalidInputError, NotFoundError
from veilmatch.shared.folders import replace_file
from veilmatch.v1 import enrollment_pb2 as pb

Finding = dict[str, str | None]
NEGATIVE_THRESHOLD, STILL_A_MEMBER = "threshold below 0", "revoked but still a member"


def upgrade(session: Session, collections: Callable[[], Sequence[str]], progress: OnProgress) -> list[Finding]:
    """Upgrades what is stored, and returns what needs attention.

    The findings are read from what is stored, so a run that follows one which was cut off names them all.
    """
    if session.profile.folder:
        _add_jwks(session.profile.folder)
    if maintenance.has_old_keys(session):
        if any(session.has_key(key.key_id) is False for key in session.keys_in_use()[1].keys):
            raise InvalidInputError(
                "the key holder lacks a key that the server's database needs, as when a backup was restored after "
                "`veilmatch keys destroy`; restore a later backup of the server, or the key holder's from that time"
            )
        maintenance.rotate(session, collections, progress)
    found: list[Finding] = []
    for name in collections():
        with suppress(NotFoundError):  # It was deleted meanwhile.
            found += ({"collection": name, **each} for each in _findings(session, name))
    return found


def _add_jwks(profile: Path) -> None:
    """Writes `jwks.json` into a profile that lacks it.

    The keys are read anew, since `keys trust` may have changed them while this client was open.
    """
    try:
        if not (profile / JWKS).exists():
            replace_file(profile / JWKS, jwks_of(DecisionKeys.load(profile).keyholder_keys))
    except OSError as error:
        warnings.warn(
            f"cannot write {profile / JWKS}: {error.strerror}; to get it, run this again with a copy of the profile",
            stacklevel=4,
        )


def _findings(session: Session, name: str) -> Iterator[Finding]:
    collection = session.collection(name)
    keys = CollectionKeys(session, collection)
    yield from people.named_faults(keys, maintenance.set_aside(session, keys.reference))
    if schemes.named(collection.scheme).suite and min(collection.threshold, *collection.search_thresholds) < 0:
        yield {"subject": None, "group": None, "fault": NEGATIVE_THRESHOLD}
    for group_name, pseudonym in people.groups(keys):
        request = pb.GetGroupRequest(collection=keys.reference, pseudonym=pseudonym)
        group = session.server.call(session.enrollment.GetGroup, request).group
        if group.encryption_key_id and min(group.thresholds) < 0:
            yield {"subject": None, "group": group_name, "fault": NEGATIVE_THRESHOLD}
    yield from _revoked_members(keys)


def _revoked_members(keys: CollectionKeys) -> list[Finding]:
    """Finds those whom release 0.2 revoked and left in a group. That may have been meant, so they are not removed.

    The server is asked only about members who are not enrolled, so it learns of no subject which groups they are in.
    """
    session, members = keys.session, list[tuple[bytes, str, str]]()
    for group, within in people.groups(keys, with_templates=True):
        request = pb.ListMembersRequest(collection=keys.reference, pseudonym=within)
        with suppress(InvalidInputError):  # It is an aggregate without a list, or was deleted meanwhile.
            for each in (
                each for page in session.pages(session.enrollment.ListMembers, request) for each in page.members
            ):
                if name := keys.pseudonyms.name_of("member", each, within):
                    members.append((keys.pseudonyms.hide("subject", name), name, group))
    pages = session.pages(session.enrollment.ListSubjects, pb.ListSubjectsRequest(collection=keys.reference))
    enrolled = {each.pseudonym for page in pages for each in page.subjects} if members else set()
    revoked = people.enrolled(keys, sorted({each for each, *_ in members} - enrolled), revoked_earlier=True)
    return [
        {"subject": name, "group": group, "fault": STILL_A_MEMBER} for each, name, group in members if each in revoked
    ]
