"""What restoring a server's backup has to check, and what it must not bring back."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from veilmatch.server.storage.erasures import Erasable, named, thresholds_of, token
from veilmatch.server.storage.store import Transaction
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.groups.design import AGGREGATES, ENROLLED
from veilmatch.shared.keys import Key
from veilmatch.v1.storage_pb2 import Change


@dataclass(frozen=True)
class Affected:
    """Names what a restore has changed: a collection, a group, a subject, or a group's member.

    All but the collection are named by their pseudonyms.
    """

    collection: str
    collection_id: bytes
    group: bytes = b""
    subject: bytes = b""
    member: bytes = b""


def check_keys(backup: Transaction, has_key: Callable[[bytes], bool | None], file: Path) -> bool:
    """Refuses a backup whose key was destroyed. Returns False if that cannot be told."""
    held = [has_key(key.key_id) for _, key in backup.keyring.in_use]
    if False in held:
        raise InvalidInputError(
            f"{file} is under an encryption key that has been destroyed, so none of its encrypted templates could be "
            "used; restore a backup from after the last rotation. Nothing was changed"
        )
    return all(held)


def check_not_retired(backup: Transaction, live: Transaction, file: Path) -> None:
    """Refuses a backup from before a rotation. An upgrade does not count as one, since a restore is how to undo it."""
    (saved, saved_key), (oldest, oldest_key) = backup.keyring.in_use[-1], live.keyring.in_use[-1]
    if saved_key.suite.old and not oldest_key.suite.old and saved == oldest - 1:
        warnings.warn("the key holder was not asked whether it still has this backup's key", stacklevel=4)
    elif saved < oldest:
        raise InvalidInputError(
            f"{file} is from before a rotation, and its key may have been destroyed; to have the running key holder "
            "asked, give a client's folder with --profile. Nothing was changed"
        )


def catch_up(
    backup: Transaction,
    live: Transaction | None,
    copied: Mapping[bytes, bytes],
    earlier_keys: Sequence[Key],
    *,
    recorded: bool,
    bring_back: bool,
) -> tuple[list[Affected], list[Affected]]:
    """Applies to the backup the later changes that the live database and the key holder's copy have recorded.

    Returns whom that dropped, and whose thresholds it raised. Release 0.1 `recorded` no erasures. So for one of its
    backups, whatever is gone from a collection that still exists counts as erased.
    """
    record, read = backup.erasures, _reader(backup, earlier_keys)
    known = record.all()
    # An earlier restore that could not ask the key holder has undone entries that it never saw.
    undone = max((id_ for id_, entry in known.items() if not read(id_, entry).digest), default=b"")
    since = {id_: entry for id_, entry in copied.items() if id_ > undone} | (live.erasures.all() if live else {})
    since = {id_: since[id_] for id_ in sorted(since.keys() - known.keys())}
    changes = [read(*each) for each in since.items()]
    record.add(since)
    if bring_back:
        record.append(Change())
        return [], []
    erased = {each.digest for each in changes if not each.thresholds}
    if live and not recorded:
        present, collections = set(_everything(live)), live.names_by_id()
        gone = [each for each in _everything(backup) if each[1] in collections and each not in present]
        record.record(*gone)
        erased.update(map(record.digest, gone))
    latest = {each.digest: each for each in (*changes, *(_thresholds(live) if live else ())) if each.thresholds}
    dropped = list(_erase_again(backup, erased))
    backup.repeat_leavings(changes)
    return dropped, list(_raise_thresholds(backup, latest))


def revoke_again(backup: Transaction, copied: Mapping[bytes, bytes], earlier_keys: Sequence[Key]) -> list[str]:
    """Revokes the backup's credentials that were revoked since, whatever else is brought back. Returns their names."""
    record, read = backup.erasures, _reader(backup, earlier_keys)
    ended = {read(*each).digest for each in copied.items()}
    revoked = {each: name for each, name in record.live_tokens().items() if record.digest(token(each)) in ended}
    for each in revoked:
        record.revoke(each)
    return sorted(revoked.values())


def _reader(backup: Transaction, earlier_keys: Sequence[Key]) -> Callable[[bytes, bytes], Change]:
    """Returns a function that reads an entry under any storage key, and gives it the digest under today's key."""
    record, collections = backup.erasures, backup.names_by_id()
    earlier, todays = list(map(record.under, earlier_keys)), {}
    if earlier:
        everything = (*_everything(backup), *map(named, collections.values()), *map(thresholds_of, collections))
        everything += tuple(map(token, record.live_tokens()))
        todays = {old.digest(each): record.digest(each) for each in everything for old in earlier}

    def read(id_: bytes, entry: bytes) -> Change:
        for each in (record, *earlier):
            if (change := each.read(id_, entry)) is not None:
                change.digest = todays.get(change.digest, change.digest)
                return change
        raise InvalidInputError(
            "the record of erasures was altered, is another deployment's, or is under a storage key from after this "
            "keys.json; nothing was changed"
        )

    return read


def _erase_again(restored: Transaction, erased: set[bytes]) -> Iterator[Affected]:
    for collection_id, name in (names := restored.names_by_id()).items():
        if restored.erasures.digest(named(name)) in erased:
            restored.delete_collection(name)
            yield Affected(name, collection_id)
    for kind, collection_id, pseudonym, member in [
        each for each in _everything(restored) if restored.erasures.digest(each) in erased
    ]:
        group, where = restored.group(collection_id, pseudonym), (names[collection_id], collection_id)
        if kind == "subject":
            restored.revoke_subject(collection_id, pseudonym)
            yield Affected(*where, subject=pseudonym)
        elif kind == "group":
            group.delete()
            yield Affected(*where, pseudonym)
        elif group.exists() and (method := group.read().method) not in AGGREGATES and group.among_members([member]):
            group.remove_member(member)
            yield Affected(*where, pseudonym, *((member, b"") if method == ENROLLED else (b"", member)))


def _thresholds(transaction: Transaction) -> Iterator[Change]:
    for collection_id, name in transaction.names_by_id().items():
        yield transaction.erasures.thresholds_of_collection(transaction.collection(name))
        for stored in transaction.groups_of(collection_id):
            yield transaction.erasures.thresholds_of_group(collection_id, stored.read())


def _raise_thresholds(restored: Transaction, latest: Mapping[bytes, Change]) -> Iterator[Affected]:
    """Sets each threshold to the stricter of the backup's and the latest, and yields what that has changed."""

    def raised(saved: Change) -> tuple[Sequence[float], int] | None:
        newer = latest.get(saved.digest, saved)
        stricter = [max(pair) for pair in zip(saved.thresholds, newer.thresholds, strict=True)]
        return None if stricter == list(saved.thresholds) else (stricter, (newer.revision + 1) % 2**32)

    for collection_id, name in restored.names_by_id().items():
        if new := raised(restored.erasures.thresholds_of_collection(collection := restored.collection(name))):
            (collection.threshold, collection.size_at_fmr, *collection.search_thresholds[:]), collection.revision = new
            restored.update_collection(collection)
            yield Affected(name, collection_id)
        for stored in restored.groups_of(collection_id):
            if new := raised(restored.erasures.thresholds_of_group(collection_id, group := stored.read())):
                group.thresholds[:], group.revision = new
                stored.write_settings(group)
                yield Affected(name, collection_id, group.pseudonym)


def _everything(transaction: Transaction) -> Iterator[Erasable]:
    yield from (each.erasable() for each in transaction.all_groups())
    yield from transaction.erasures.people()
