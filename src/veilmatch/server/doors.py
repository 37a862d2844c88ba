"""Credentials that are limited to groups: whom they admit, and who may change a group that opens a door."""

from veilmatch.server.storage.groups import StoredGroup
from veilmatch.server.storage.store import Transaction
from veilmatch.shared.access import MANAGE, Credential
from veilmatch.shared.errors import NotFoundError, Reason, RefusedError
from veilmatch.shared.groups.design import ENROLLED


def check_group(caller: Credential, group: bytes) -> None:
    if caller.groups and group.hex() not in caller.groups:
        raise RefusedError(f"credential '{caller.name}' is limited to other groups", Reason.NOT_ALLOWED)


def enrolled_groups(transaction: Transaction, collection_id: bytes, caller: Credential) -> list[bytes]:
    """Returns the caller's groups of enrolled people.

    Of other groups, the server cannot tell which subjects are in them.
    """
    own = transaction.groups_among(collection_id, list(map(bytes.fromhex, caller.groups)))
    return [each for each in own if transaction.group(collection_id, each).read().method == ENROLLED]


def check_subject(transaction: Transaction, collection_id: bytes, caller: Credential, subject: bytes) -> None:
    if caller.groups and not any(
        transaction.group(collection_id, each).among_members([subject])
        for each in enrolled_groups(transaction, collection_id, caller)
    ):
        raise NotFoundError(
            f"the subject is in no group of enrolled people that credential '{caller.name}' is for",
            Reason.UNKNOWN_MEMBER,
        )


def check_may_change(caller: Credential, stored: StoredGroup, *, members: bool = False, enrolled: bool = False) -> None:
    """Raises unless the caller may change this group.

    Whoever changes a group decides who passes its doors, which is more than the right to enrol gives.

    `members` is for a change of the members alone, and `enrolled` for making a group of enrolled people.
    """
    if caller.may(MANAGE) or (members and stored.pseudonym.hex() in caller.groups):
        return
    enrolled = enrolled or (stored.exists() and stored.read().method == ENROLLED)
    if caller.groups or enrolled or stored.is_named_by_a_credential():
        raise RefusedError(
            f"credential '{caller.name}' may not change this group; that needs the right `manage` or, to add and "
            "remove members, a credential that was issued with --group for it",
            Reason.NOT_ALLOWED,
        )
