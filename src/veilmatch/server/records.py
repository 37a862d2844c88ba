"""Collections, codes and groups from outside, parsed and checked before they are stored or compared."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from veilmatch.server.storage.groups import StoredGroup
from veilmatch.server.storage.keyring import Keyring
from veilmatch.server.storage.store import Transaction
from veilmatch.shared import limits, ranking, schemes, wire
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
_PSEUDONYM_BYTES = range(16, 16 + 256 + 1)


@dataclass(frozen=True)
class CollectionRecord:
    name: str
    id: bytes
    scheme: Scheme
    keyed: bool
    """Whether each subject has a key of their own, so that it cannot be searched."""
    threshold: float
    search_thresholds: Sequence[float]
    protection: Protection
    revision: int

    @classmethod
    def parse(cls, message: enrollment_pb2.Collection, keyring: Keyring) -> Self:
        scheme = schemes.named(message.scheme)(message.dimension, message.code_length)
        if len(message.search_thresholds) != len(ranking.GALLERY_SIZES):
            raise InvalidInputError(f"a collection needs {len(ranking.GALLERY_SIZES)} search thresholds")
        return cls(
            limits.check_collection_name(message.name),
            limits.check_id("the collection's id", message.id),
            scheme,
            scheme.keyed and not message.shared_key,
            limits.check_threshold(message.threshold),
            list(map(limits.check_threshold, message.search_thresholds)),
            protection_of(scheme, keyring.of),
            message.revision,
        )

    @classmethod
    def load(cls, transaction: Transaction, reference: common_pb2.CollectionRef) -> Self:
        collection = cls.parse(transaction.collection(reference.name), transaction.keyring)
        if reference.id != collection.id:
            raise RefusedError(
                f"collection '{collection.name}' was deleted and made again under another key id; open it again",
                Reason.KEY_MISMATCH,
            )
        return collection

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


def check_pseudonym(pseudonym: bytes) -> bytes:
    limits.check_range("the pseudonym's length in bytes", len(pseudonym), _PSEUDONYM_BYTES)
    return pseudonym


def check_page_size(wanted: int) -> int:
    return limits.check_range("page_size", wanted, range(limits.PAGE_SIZE + 1)) or 100


@dataclass(frozen=True)
class GroupRecord:
    key_id: bytes
    exact: bool
    layout: Layout
    threshold: float
    protection: Protection
    revision: int

    @classmethod
    def parse(cls, message: enrollment_pb2.Group, keyring: Keyring) -> Self:
        check_pseudonym(message.pseudonym)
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
        return cls(
            limits.check_id("the group's key id", message.key_id),
            exact,
            Layout(length, signs=False),
            ranking.threshold_at(message.thresholds, message.size),
            group_protection(message, keyring.find),
            message.revision,
        )

    def rows(self, stored: StoredGroup) -> list[Row]:
        """Returns the group's ciphertexts, which for an exact group are in the order of its members' places."""
        blocks = {position: wire.parse_ciphertext(block) for position, block in stored.blocks().items()}
        if not self.exact:
            return [(blocks[0], None)]
        places = stored.places(self.layout.lanes).items()
        return [(blocks[position], np.array(held) % self.layout.lanes) for position, held in places]

    def reference(self, stored: StoredGroup) -> Reference:
        if isinstance(self.protection, Encrypted):
            return EncryptedReference(self.protection, self.threshold, {self.protection.keys[0]: self.rows(stored)})
        aggregate = Aggregate.from_wire(stored.aggregate(), self.layout.width)
        return HashedReference(self.protection, self.threshold, lambda probe: aggregate.score(probe[None])[0])
