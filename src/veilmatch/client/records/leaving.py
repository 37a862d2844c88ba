"""Revoking and forgetting, and keeping those who left from coming back with a file."""

import warnings
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property

from veilmatch.client import people
from veilmatch.client.collection_keys import CollectionKeys
from veilmatch.client.records import directory, history, holdings
from veilmatch.client.session import OnProgress, new_id
from veilmatch.client.upkeep import erasures, maintenance
from veilmatch.shared.pseudonyms import under_a_former_key
from veilmatch.shared.tags import tag_of
from veilmatch.v1.enrollment_pb2 import RevokeSubjectRequest
from veilmatch.v1.people_pb2 import ListDeparturesRequest


def revoke(
    keys: CollectionKeys, pseudonym: bytes, groups: Sequence[bytes], *, forget: bool = False, undo: bool = False
) -> None:
    """Revokes a subject.

    `groups` are the groups that store templates. The server cannot tell who a subject is in those, so it is told.
    """
    name = keys.pseudonyms.name_of("subject", pseudonym)
    request = RevokeSubjectRequest(
        request_id=new_id(),
        collection=keys.reference,
        pseudonym=pseudonym,
        member_tags=people.member_tags(keys, name, groups) if name else (),
        forget=forget,
        undo=undo,
    )
    stopped = keys.session.server.call(keys.session.enrollment.RevokeSubject, request).stopped
    for group in () if forget else stopped:  # The records that `forget` returns name the stopped aggregates.
        warnings.warn(
            f"the aggregate {keys.pseudonyms.reveal('group', group)!r} held them, so it admits nobody until it is made "
            "again with `veilmatch group create --replace`",
            stacklevel=3,
        )


def forget(keys: CollectionKeys, subject: str, progress: OnProgress) -> holdings.Records:
    """Returns what was held. Every step can be repeated, so a call that was cut off is finished by the next.

    The server comes first, so that the person is refused even while the key holder is down.
    """
    held, pseudonym = holdings.at_the_server(keys, subject), keys.pseudonyms.hide("subject", subject)
    if held["name_stored"]:
        with people.unless_gone():
            revoke(keys, pseudonym, people.groups_with_templates(keys), forget=True)
    erasures.hand_over(keys.session)  # Nobody is forgotten for good until the key holder has the record.
    holdings.add_history(keys, held)
    history.erase(keys, pseudonym)
    maintenance.compact(keys.session, keys.name, progress)
    return held


def undo(keys: CollectionKeys, credential: str, since: datetime) -> list[directory.Enrolment]:
    made, groups = list(directory.enrolments_by(keys, credential, since)), people.groups_with_templates(keys)
    for pseudonym in dict.fromkeys(each.pseudonym for each in made):
        with people.unless_gone():
            revoke(keys, pseudonym, groups, undo=True)
    erasures.after_a_change(keys.session)
    return [directory.enrolment_of(keys, each) for each in made]


class Departures:
    """The lists of who has left, and of whose time will run out.

    They are fetched whole, so the server learns no name that is looked up in them.
    """

    def __init__(self, keys: CollectionKeys) -> None:
        self._keys = keys

    def passing_over(self, names: Sequence[str]) -> list[str]:
        """Returns those who have not left, and warns of the others."""
        left = [name for name in names if self._tags[0] and self._has_left(name)]
        if left:
            warnings.warn(
                f"passed over {people.listed(left)}, who left; --bring-back (`bring_back=True`) takes them too",
                stacklevel=4,
            )
        gone = set(left)
        return [name for name in names if name not in gone]

    def ending_subject(self, name: str) -> bytes:
        """Returns their pseudonym as a subject if they have an end, and otherwise nothing."""
        pseudonym = self._keys.pseudonyms.hide("subject", name)
        return pseudonym if tag_of(pseudonym) in self._tags[1] else b""

    def _has_left(self, name: str) -> bool:
        keys, left = self._keys, self._tags[0]
        if tag_of(pseudonym := keys.pseudonyms.hide("subject", name)) in left:
            return True
        earlier = any(tag_of(under_a_former_key(key, name)) in left for key in keys.former_pseudonym_keys)
        return earlier and not people.enrolled(keys, [pseudonym])

    @cached_property
    def _tags(self) -> tuple[set[bytes], set[bytes]]:
        session, request = self._keys.session, ListDeparturesRequest(collection=self._keys.reference)
        pages = list(session.server.receive(session.people.ListDepartures, request, long=False))
        return {tag for page in pages for tag in page.left}, {tag for page in pages for tag in page.ending}
