"""Reading and setting a collection's history, which the key holder keeps by tags."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from veilmatch.client import people
from veilmatch.client.collection_keys import CollectionKeys
from veilmatch.client.session import Session
from veilmatch.shared import access, limits
from veilmatch.shared.tags import tag_of
from veilmatch.v1 import people_pb2 as pb


@dataclass(frozen=True)
class Passage:
    """One query that ended in a match."""

    at: datetime
    """When the query was decided."""
    credential: str
    """The name of the credential that made the query, such as a door's."""
    subject: str | None
    """Who passed. It is None for a group's query, and for someone who was erased when their time ran out."""
    group: str | None
    """The group that was asked, or None if the query was not a group's."""


def keep(session: Session, collection: str, days: int) -> None:
    request = pb.KeepHistoryRequest(
        collection=collection, days=limits.check_range("the number of days", days, limits.HISTORY_DAYS)
    )
    session.keyholder.call(session.history.KeepHistory, request, long=True)


def days_kept(session: Session, collection: str) -> int:
    return session.keyholder.call(session.history.ListHistory, pb.ListHistoryRequest(collection=collection)).days


def passages(
    keys: CollectionKeys,
    subject: str | None,
    credential: str | None,
    since: datetime | None,
    before: datetime | None,
    limit: int,
) -> list[Passage]:
    request = pb.ListHistoryRequest(
        collection=keys.name,
        tag=b"" if subject is None else tag_of(keys.pseudonyms.hide("subject", subject)),
        credential="" if credential is None else limits.check_name("credential", credential),
        since=0 if since is None else access.in_microseconds(since, "since"),
        before=0 if before is None else max(access.in_microseconds(before, "before"), 1),
        limit=limits.check_range("the number of passages", limit, range(1, limits.PAGE_SIZE + 1)),
    )
    found = keys.session.keyholder.call(keys.session.history.ListHistory, request).passages
    pseudonyms, name_of = people.resolve(keys, {each.tag for each in found}), keys.pseudonyms.name_of
    return [
        Passage(
            access.from_microseconds(each.at),
            each.credential,
            name_of("subject", pseudonyms.get(each.tag, b"")),
            name_of("group", pseudonyms.get(each.tag, b"")),
        )
        for each in found
    ]


def all_passages(keys: CollectionKeys, subject: str) -> list[Passage]:
    found: list[Passage] = []
    while some := passages(keys, subject, None, None, found[-1].at if found else None, limits.PAGE_SIZE):
        found += some
    return found


def retag(session: Session, collection: str, changes: Sequence[tuple[bytes, bytes]]) -> None:
    """Moves the history from each old pseudonym to the new. The key holder is told nothing unless it keeps one."""
    if days_kept(session, collection):
        for start in range(0, len(changes), limits.PAGE_SIZE):
            old, new = (map(tag_of, each) for each in zip(*changes[start : start + limits.PAGE_SIZE], strict=True))
            request = pb.RetagHistoryRequest(collection=collection, old=old, new=new)
            session.keyholder.call(session.history.RetagHistory, request)


def erase(keys: CollectionKeys, pseudonym: bytes) -> None:
    request = pb.EraseHistoryRequest(collection=keys.name, tag=tag_of(pseudonym))
    keys.session.keyholder.call(keys.session.history.EraseHistory, request, long=True)
