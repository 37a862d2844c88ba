"""Collections, codes and groups from outside, parsed and checked before they are stored or compared."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from veilmatch.server.storage.groups import StoredGroup
from veilmatch.server.storage.keyring import Keyring
from veilmatch.server.storage.store import Transaction
from veilmatch.shared import access, limits, ranking, schemes, wire
from veilmatch.shared.arrays import Integers
from veilmatch.shared.encryption.formats import Row
from veilmatch.shared.encryption.lanes import Layout
from veilmatch.shared.errors import InvalidInputError, Reason, RefusedError
from veilmatch.shared.groups import design
from veilmatch.shared.groups.aggregate import Aggregate
from veilmatch.shared.protocol.protection import Encrypted, Protection, group_protection, protection_of
from veilmatch.shared.protocol.verification import EncryptedReference, HashedReference, Reference
from veilmatch.shared.schemes.base import Scheme
from veilmatch.v1 import common_pb2, enrollment_pb2

SHARED_PSEUDONYM = (
    "a group and a subject cannot share a pseudonym, or the group's decisions would pass for the subject's"
)
SET_ASIDE = "was malformed when it was upgraded, and is set aside"


@dataclass(frozen=True)
class CollectionRecord:
    name: str
    id: bytes
    scheme: Scheme
    keyed: bool
    """True if each subject has a key of their own, so that the collection cannot be searched."""
    threshold: float
    search_thresholds: Sequence[float]
    protection: Protection
    revision: int
    size_at_fmr: float

    @classmethod
    def parse(cls, message: enrollment_pb2.Collection, keyring: Keyring) -> Self:
        scheme = schemes.named(message.scheme)(message.dimension, message.code_length)
        if len(message.search_thresholds) != len(ranking.GALLERY_SIZES):
            raise InvalidInputError(f"a collection needs {len(ranking.GALLERY_SIZES)} search thresholds")
        if not 0 <= message.size_at_fmr < math.inf:
            raise InvalidInputError("size_at_fmr must be a number from 0 up")
        return cls(
            limits.check_collection_name(message.name),
            limits.check_id("the collection's id", message.id),
            scheme,
            scheme.keyed and not message.shared_key,
            limits.check_threshold(message.threshold),
            list(map(limits.check_threshold, message.search_thresholds)),
            protection_of(scheme, keyring.of),
            message.revision,
            message.size_at_fmr,
        )

    @classmethod
    def load(cls, transaction: Transaction, reference: common_pb2.CollectionRef) -> Self:
        collection = cls.parse(transaction.collection(reference.name), transaction.keyring)
        if reference.id != collection.id:
            raise RefusedError(
                f"collection '{collection.name}' was made again, or its secret was replaced; open it again",
                Reason.KEY_MISMATCH,
            )
        return collection

    def threshold_for(self, templates: int) -> float:
        return ranking.subject_threshold(self.threshold, self.search_thresholds, self.size_at_fmr, templates)

    def searched_encrypted(self) -> Encrypted:
        """Returns the protection of a collection that can have groups of enrolled people."""
        if self.keyed or not isinstance(self.protection, Encrypted):
            raise InvalidInputError(
                "a group of enrolled people needs a collection that is encrypted and can be searched, such as one of "
                "the scheme 'he'; here, make the group from its members' samples"
            )
        return self.protection

    def check_key_id(self, key_id: bytes) -> bytes:
        if self.keyed:
            return limits.check_id("the code's key id", key_id)
        if key_id:
            raise InvalidInputError("a code of this collection has no key id of its own")
        return key_id


def check_key_id(code: common_pb2.ProtectedCode, expected: bytes) -> None:
    if code.key_id != expected:
        raise RefusedError(
            "the code was made under another key id than the one in use; ask for the current one and try again",
            Reason.KEY_MISMATCH,
        )


def check_new_thresholds(protection: Protection, thresholds: Sequence[float]) -> None:
    """Checks thresholds before they are stored.

    A bad one that an earlier release has stored is refused only by queries, so that it can be read and changed.
    """
    if isinstance(protection, Encrypted):
        limits.check_encrypted_threshold(min(thresholds))


def check_pseudonym(pseudonym: bytes) -> bytes:
    limits.check_range("the pseudonym's length in bytes", len(pseudonym), limits.PSEUDONYM_BYTES)
    return pseudonym


def check_record(record: enrollment_pb2.Record) -> enrollment_pb2.Record:
    limits.check_range(
        "the size of the encrypted details", len(record.encrypted_details), limits.ENCRYPTED_DETAILS_BYTES
    )
    if until := access.from_seconds(record.until):
        access.check_until(until)
    if record.likeness:
        limits.check_id("the likeness", record.likeness)
    check_member_tags(record.member_tags)
    return record


def check_member_tags(tags: Sequence[bytes]) -> Sequence[bytes]:
    limits.check_range("the number of a person's member tags", len(tags), range(limits.SUBJECTS_A_REQUEST + 1))
    return tags


def check_page_size(wanted: int) -> int:
    return limits.check_range("page_size", wanted, range(limits.PAGE_SIZE + 1)) or 100


@dataclass(frozen=True)
class GroupRecord:
    """A group that stores a representation of its own, unlike a group of enrolled people."""

    key_id: bytes
    exact: bool
    layout: Layout
    threshold: float
    protection: Protection
    set_aside: Sequence[int]

    @classmethod
    def parse(cls, message: enrollment_pb2.Group, keyring: Keyring) -> Self:
        check_pseudonym(message.pseudonym)
        if message.stopped:
            raise InvalidInputError(
                "this aggregate held someone who has left, so it admits nobody until it is made again with `veilmatch "
                "group create --replace`",
                Reason.GROUP_STOPPED,
            )
        exact = design.check_method(message.method) == design.EXACT
        limits.check_range(
            "the number of members", message.size, range(limits.GROUP_SIZES.stop) if exact else limits.GROUP_SIZES
        )
        length = limits.check_range("the code's length", message.code_length, range(2, limits.CODE_LENGTHS.stop))
        if len(message.thresholds) != (len(design.THRESHOLD_SIZES) if exact else 1) or not all(
            map(math.isfinite, message.thresholds)
        ):
            raise InvalidInputError("an aggregate needs one finite threshold, and an exact group needs 13")
        if exact and not message.encryption_key_id:
            raise RefusedError("an exact group needs the id of an encryption key", Reason.KEY_MISMATCH)
        protection = group_protection(message, keyring.find)
        return cls(
            limits.check_id("the group's key id", message.key_id),
            exact,
            protection.layout if isinstance(protection, Encrypted) else Layout(length, signs=False),
            ranking.threshold_at(message.thresholds, message.size),
            protection,
            list(message.set_aside),
        )

    def places(self, stored: StoredGroup) -> dict[int, Integers]:
        """Returns the places of its templates in order, by the position of the ciphertext that holds them."""
        held = stored.places(self.layout.lanes) if self.exact else {0: [0]}
        return {position: np.array(places) for position, places in held.items()}

    def rows(self, stored: StoredGroup) -> list[Row]:
        """Returns its ciphertexts, each with the lanes of the templates that can match."""
        stored_rows, usable = (
            stored.rows(),
            {at: held[~np.isin(held, self.set_aside)] for at, held in self.places(stored).items()},
        )
        return [
            (wire.parse_ciphertext(stored_rows[at]), held % self.layout.lanes)
            for at, held in usable.items()
            if len(held)
        ]

    def reference(self, stored: StoredGroup) -> Reference:
        if not isinstance(self.protection, Encrypted):
            aggregate = Aggregate.from_wire(stored.aggregate(), self.layout.width)
            return HashedReference(self.protection, self.threshold, lambda probe: aggregate.score(probe[None])[0])
        if self.set_aside and not self.exact:
            raise InvalidInputError(f"the group's aggregate {SET_ASIDE}; make the group again")
        return EncryptedReference(self.protection, self.threshold, {self.protection.keys[0]: self.rows(stored)})
