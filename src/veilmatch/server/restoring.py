"""What restoring a server's backup has to check, and whom it must not bring back."""

import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

from veilmatch.server.storage.erasures import Erasable
from veilmatch.server.storage.store import Transaction
from veilmatch.shared import limits
from veilmatch.shared.errors import InvalidInputError, ServiceError
from veilmatch.shared.groups.design import AGGREGATES


def check_keys(backup: Transaction, has_key: Callable[[bytes], bool | None], file: Path) -> bool:
    """Refuses another deployment's backup, and one whose key was destroyed. Returns False if that cannot be told."""
    try:
        backup.keyring.check_seals()
    except ServiceError:
        raise InvalidInputError(f"{file} is the backup of another deployment; nothing was changed") from None
    held = [has_key(key.key_id) for _, key in backup.keyring.in_use]
    if False in held:
        raise InvalidInputError(
            f"{file} is under an encryption key that has been destroyed, so none of its encrypted templates could be "
            "used; restore a backup from after the last rotation. Nothing was changed"
        )
    return all(held)


def check_not_retired(backup: Transaction, live: Transaction, file: Path) -> None:
    """An upgrade does not count as a rotation here, since restoring is how one goes back to before it."""
    (saved, saved_key), (oldest, oldest_key) = backup.keyring.in_use[-1], live.keyring.in_use[-1]
    if saved_key.suite.old and not oldest_key.suite.old and saved == oldest - 1:
        warnings.warn("the key holder was not asked whether it still has this backup's key", stacklevel=4)
    elif saved < oldest:
        raise InvalidInputError(
            f"{file} is from before a rotation, and its key may have been destroyed; to have the running key holder "
            "asked, give a client's folder with --profile. Nothing was changed"
        )


def erased_since(backup: Transaction, live: Transaction, *, recorded: bool) -> dict[bytes, bytes]:
    """Returns the erasures that the backup does not have.

    Release 0.1 `recorded` none. So for one of its backups, whatever is gone from a collection that still exists counts.
    """
    known = backup.erasures.all()
    found = {id_: digest for id_, digest in live.erasures.all().items() if id_ not in known}
    if not recorded:
        present, collections = set(_everything(live)), live.collection_ids()
        gone = (each for each in _everything(backup) if each[1] in collections and each not in present)
        found |= {os.urandom(limits.ID_BYTES): live.erasures.digest(each) for each in gone}
    return found


def erase_again(restored: Transaction, erased: dict[bytes, bytes]) -> int:
    """Returns how many subjects, members and groups that took out."""
    restored.erasures.add(erased)
    digests, count = set(erased.values()), 0
    for kind, collection_id, pseudonym, member in [
        each for each in _everything(restored) if restored.erasures.digest(each) in digests
    ]:
        group = restored.group(collection_id, pseudonym)
        if kind == "subject":
            restored.revoke_subject(collection_id, pseudonym)
        elif kind == "group":
            group.delete()
        elif group.exists() and group.read().method not in AGGREGATES and group.place_of(member) is not None:
            group.remove_member(member)
        else:
            continue
        count += 1
    return count


def _everything(transaction: Transaction) -> Iterator[Erasable]:
    yield from (each.erasable() for each in transaction.all_groups())
    yield from transaction.erasures.people()
