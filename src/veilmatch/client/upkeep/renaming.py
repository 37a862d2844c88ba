"""Moving a collection from an earlier secret to the one that the profile has for it now."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from cryptography.exceptions import InvalidTag

from veilmatch.client import stored_preprocessing
from veilmatch.client.collection_keys import CollectionKeys
from veilmatch.client.records import details
from veilmatch.client.session import Session, new_id
from veilmatch.shared.errors import Reason, RefusedError
from veilmatch.shared.keys import Key
from veilmatch.shared.protocol.renaming import digest_of, in_pages
from veilmatch.shared.pseudonyms import Kind, under_a_former_key
from veilmatch.v1 import renaming_pb2 as pb
from veilmatch.v1.enrollment_pb2 import Collection, Group
from veilmatch.v1.renaming_pb2_grpc import RenamingServiceStub


@dataclass(frozen=True)
class Change:
    """A subject or a group has the `new` pseudonym, where it once had the `old`."""

    kind: Kind
    old: bytes
    new: bytes


class Renaming:
    """One snapshot of a collection, opened with whichever of the profile's secrets it is under."""

    def __init__(self, session: Session, name: str) -> None:
        self._session, self._stub = session, RenamingServiceStub(session.server.channel)
        self._collection = session.collection(name)
        self._old = CollectionKeys(session, self._collection, self._opening_key())
        pages = session.server.receive(self._stub.ListEntries, pb.ListEntriesRequest(collection=self._old.reference))
        self._entries = [entry for page in pages for entry in page.entries]

    @property
    def lost_subjects(self) -> int:
        return sum(each.lost and not each.HasField("group") for each in self._entries)

    @property
    def lost_groups(self) -> list[str]:
        lost = (each for each in self._entries if each.lost and each.HasField("group"))
        return sorted(self._old.pseudonyms.reveal("group", each.pseudonym) for each in lost)

    def carry_out(self) -> list[Change]:
        """Returns the changes from every earlier secret, so that the list also serves whoever missed the last one."""
        old, session, moved = self._old, self._session, Collection()
        moved.CopyFrom(self._collection)
        moved.id = new_id()
        new, former = CollectionKeys(session, moved), [*old.former_pseudonym_keys, old.pseudonyms.key]
        stored_preprocessing.reencrypt(moved, old.key, new.key, former_keys=former)
        first = pb.RenameRequest(
            request_id=new_id(),
            collection=old.reference,
            id=moved.id,
            encrypted_preprocessing=moved.encrypted_preprocessing,
            digest=digest_of(self._entries),
        )
        pages = in_pages(self._renamed(each, new) for each in self._entries)
        session.server.send(self._stub.Rename, [first, *(pb.RenameRequest(entries=page) for page in pages)])
        return list(self._changes(new, former))

    def _opening_key(self) -> Key:
        for key in self._session.profile.earlier_keys(self._collection.name, self._collection.id):
            with suppress(RefusedError):
                stored_preprocessing.decrypt_origin(self._collection, key)
                return key
        raise RefusedError(
            f"collection '{self._collection.name}' is under a secret that this profile has never had",
            Reason.KEY_MISMATCH,
        )

    def _renamed(self, entry: pb.Entry, new: CollectionKeys) -> pb.Entry:
        """Returns an entry under the new secret.

        What some client has made up cannot be read, and stays as it is, so that it can still be removed.
        """
        old, kind = self._old, _kind_of(entry)
        within = [entry.within] if entry.within else []
        renamed = pb.Entry(pseudonym=entry.pseudonym, encrypted=entry.encrypted)
        if (name := old.pseudonyms.name_of(kind, entry.pseudonym, *within)) is None:
            return renamed
        within = [self._renamed(pb.Entry(pseudonym=each, group=Group()), new).pseudonym for each in within]
        renamed.pseudonym = new.pseudonyms.hide(kind, name, *within)
        if kind == "subject":
            renamed.likeness = new.pseudonyms.likeness(name)
        with suppress(InvalidTag, ValueError, RefusedError):
            if kind == "subject" and entry.encrypted:
                renamed.encrypted = details.reencrypted(entry.encrypted, old, entry.pseudonym, new, renamed.pseudonym)
            elif entry.encrypted:
                entry.group.encrypted_preprocessing = entry.encrypted
                stored_preprocessing.reencrypt(entry.group, old.key, new.key, pseudonym=renamed.pseudonym)
                renamed.encrypted = entry.group.encrypted_preprocessing
        return renamed

    def _changes(self, new: CollectionKeys, former: list[bytes]) -> Iterator[Change]:
        for entry in (each for each in self._entries if not each.within):
            if name := self._old.pseudonyms.name_of(kind := _kind_of(entry), entry.pseudonym):
                present = new.pseudonyms.hide(kind, name)
                yield from (Change(kind, under_a_former_key(key, name, kind), present) for key in former)


def _kind_of(entry: pb.Entry) -> Kind:
    return "member" if entry.within else "group" if entry.HasField("group") else "subject"
