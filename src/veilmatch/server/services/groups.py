"""EnrollmentService's calls for groups and their members."""

from collections.abc import Sequence
from itertools import chain

from veilmatch.server import records
from veilmatch.server.records import CollectionRecord, GroupRecord
from veilmatch.server.storage.groups import StoredGroup
from veilmatch.server.storage.store import Store, Transaction
from veilmatch.service.authorisation import Target, its_collection, its_pseudonym, rpc
from veilmatch.shared import limits, wire
from veilmatch.shared.access import ADMINISTER, ENROLL, RIGHTS, Credential
from veilmatch.shared.encryption.formats import PublicKey, Suite
from veilmatch.shared.errors import (
    AlreadyExistsError,
    InvalidInputError,
    Reason,
    RefusedError,
    UnavailableError,
)
from veilmatch.shared.groups import design
from veilmatch.shared.groups.aggregate import Aggregate
from veilmatch.shared.protocol.protection import Encrypted
from veilmatch.v1 import common_pb2
from veilmatch.v1 import enrollment_pb2 as pb

_MOST_APART = 32
"""Past this many, a query's result would outgrow a message. A client that never repacks then has its new members
added together, and still never into a packed row."""


def _its_members(request: pb.CreateGroupRequest) -> Target:
    members = request.members.pseudonyms[: limits.GROUP_SIZES[-1]]
    return Target(request.collection.name, [request.group.pseudonym, *members])


def _its_member(request: pb.AddMemberRequest | pb.RemoveMemberRequest) -> Target:
    return Target(request.collection.name, [request.pseudonym, request.member])


class GroupEnrollment:
    def __init__(self, store: Store) -> None:
        self._store = store

    @rpc(ENROLL, target=_its_members)
    def create_group(self, request: pb.CreateGroupRequest, caller: Credential) -> pb.CreateGroupResponse:
        def change(transaction: Transaction) -> None:
            group = GroupRecord.parse(request.group, transaction.keyring)
            blocks = _checked_blocks(request, group, transaction.keyring.of(Suite.BGV)[0])
            stored = _stored(transaction, request.collection, request.group.pseudonym)
            if transaction.find_subject(request.collection.id, request.group.pseudonym):
                raise InvalidInputError(records.SHARED_PSEUDONYM)
            if request.replace and stored.exists():
                if stored.read().key_id == request.group.key_id:
                    raise InvalidInputError(design.UNCHANGEABLE)
                _erase(transaction, stored)
            stored.create(request.group)
            for position, block in enumerate(blocks):
                stored.put_block(position, block)
            members = request.members.pseudonyms if group.exact else request.listed_members
            if (members or group.exact) and not request.group.size == len(members) == len(
                set(map(records.check_pseudonym, members))
            ):
                raise InvalidInputError("a group needs one distinct pseudonym for each member")
            stored.add_members({member: place for place, member in enumerate(members)})

        return self._store.write_once(caller, request, pb.CreateGroupResponse, change)

    @rpc(*RIGHTS, target=its_pseudonym, audited=False)
    def get_group(self, request: pb.GetGroupRequest, caller: Credential) -> pb.GetGroupResponse:
        with self._store.read() as transaction:
            stored = _stored(transaction, request.collection, request.pseudonym)
            group = stored.read()
            group.sealed_preprocessing = stored.sealed_preprocessing()
            return pb.GetGroupResponse(group=group, next_place=stored.next_place())

    @rpc(ENROLL, ADMINISTER, target=its_collection)
    def list_groups(self, request: pb.ListGroupsRequest, caller: Credential) -> pb.ListGroupsResponse:
        size = records.check_page_size(request.page_size)
        with self._store.read() as transaction:
            collection = CollectionRecord.load(transaction, request.collection)
            found = transaction.group_pseudonyms(collection.id, request.page_token, size)
        return pb.ListGroupsResponse(pseudonyms=found, next_page_token=found[-1] if len(found) == size else b"")

    @rpc(ENROLL, target=its_pseudonym)
    def delete_group(self, request: pb.DeleteGroupRequest, caller: Credential) -> pb.DeleteGroupResponse:
        def change(transaction: Transaction) -> None:
            _erase(transaction, _stored(transaction, request.collection, request.pseudonym))

        return self._store.write_once(caller, request, pb.DeleteGroupResponse, change)

    @rpc(ENROLL, target=_its_member)
    def add_member(self, request: pb.AddMemberRequest, caller: Credential) -> pb.AddMemberResponse:
        def change(transaction: Transaction) -> pb.AddMemberResponse:
            stored = _stored(transaction, request.collection, request.pseudonym)
            group, protection = _exact(transaction, stored, design.UNCHANGEABLE)
            if stored.place_of(records.check_pseudonym(request.member)) is not None:
                raise AlreadyExistsError("the member is in the group already; remove them first")
            sent = (request.template.key_id, request.template.ciphertext.key_id, request.place)
            if sent != (group.key_id, protection.keys[0].key_id, stored.next_place()):
                raise UnavailableError("the group has changed since it was read; read it again", Reason.CONFLICT)
            lanes = group.layout.lanes
            held = stored.places(lanes)
            places = [request.place, *chain(*held.values())]
            rows = len({place // lanes for place in places})
            if len(places) > limits.GROUP_SIZES[-1] or rows > limits.BLOCKS_PER_GROUP:
                raise InvalidInputError(
                    f"the group is full, with {len(places) - 1:,} members; compact the collection to win back the "
                    "places of removed members, or split it"
                )
            block, position = protection.read(request.template), -1 - request.place
            apart = [each for each in held if each < 0]
            if len(apart) >= _MOST_APART and held[apart[-1]][0] // lanes == request.place // lanes:
                position = apart[-1]
                block += wire.parse_ciphertext(stored.block(position))
            stored.put_block(position, wire.ciphertext_message(block))
            stored.add_members({request.member: request.place}, apart_in=position)
            stored.update(len(places), request.place + 1)
            return pb.AddMemberResponse(size=len(places), repack_due=4 * (len(apart) + 1) >= rows)

        return self._store.write_once(caller, request, pb.AddMemberResponse, change)

    @rpc(ENROLL, target=_its_member)
    def remove_member(self, request: pb.RemoveMemberRequest, caller: Credential) -> pb.RemoveMemberResponse:
        def change(transaction: Transaction) -> pb.RemoveMemberResponse:
            stored = _stored(transaction, request.collection, request.pseudonym)
            group, _ = _exact(transaction, stored, design.UNCHANGEABLE)
            transaction.erasures.record(("member", request.collection.id, request.pseudonym, request.member))
            return pb.RemoveMemberResponse(size=stored.remove_member(request.member, group.layout.lanes))

        return self._store.write_once(caller, request, pb.RemoveMemberResponse, change)

    @rpc(ENROLL, ADMINISTER, target=its_pseudonym)
    def update_group(self, request: pb.UpdateGroupRequest, caller: Credential) -> pb.UpdateGroupResponse:
        def change(transaction: Transaction) -> None:
            stored = _stored(transaction, request.collection, request.pseudonym)
            if (group := stored.read()).key_id != request.key_id:
                raise RefusedError("the group was made again since it was read; read it again", Reason.KEY_MISMATCH)
            group.thresholds[:], group.revision = request.thresholds, (group.revision + 1) % 2**32
            GroupRecord.parse(group, transaction.keyring)
            stored.write_settings(group)

        return self._store.write_once(caller, request, pb.UpdateGroupResponse, change)

    @rpc(ADMINISTER, target=its_pseudonym)
    def find_member(self, request: pb.FindMemberRequest, caller: Credential) -> pb.FindMemberResponse:
        with self._store.read() as transaction:
            stored = _stored(transaction, request.collection, request.pseudonym)
            is_member = stored.place_of(request.member) is not None if _is_listed(stored) else None
            return pb.FindMemberResponse(is_member=is_member, exact=stored.read().method == design.EXACT)

    @rpc(ADMINISTER, target=its_pseudonym)
    def list_members(self, request: pb.ListMembersRequest, caller: Credential) -> pb.ListMembersResponse:
        size = records.check_page_size(request.page_size)
        with self._store.read() as transaction:
            stored = _stored(transaction, request.collection, request.pseudonym)
            if not _is_listed(stored):
                raise InvalidInputError("this aggregate does not record who its members are")
            found = stored.members(request.page_token, size)
        return pb.ListMembersResponse(members=found, next_page_token=found[-1] if len(found) == size else b"")


def _stored(transaction: Transaction, collection: common_pb2.CollectionRef, pseudonym: bytes) -> StoredGroup:
    return transaction.group(CollectionRecord.load(transaction, collection).id, pseudonym)


def _is_listed(stored: StoredGroup) -> bool:
    return stored.read().method == design.EXACT or bool(stored.members(b"", 1))


def _erase(transaction: Transaction, stored: StoredGroup) -> None:
    """It may hold someone who is to be forgotten, so a restore must not bring it back."""
    transaction.erasures.record(stored.erasable())
    stored.delete()


def _exact(transaction: Transaction, stored: StoredGroup, otherwise: str) -> tuple[GroupRecord, Encrypted]:
    group = GroupRecord.parse(stored.read(), transaction.keyring)
    if not group.exact or not isinstance(group.protection, Encrypted):
        raise InvalidInputError(otherwise)
    return group, group.protection


def _checked_blocks(
    request: pb.CreateGroupRequest, group: GroupRecord, newest: PublicKey
) -> Sequence[common_pb2.Ciphertext | pb.Aggregate]:
    expected = "members" if group.exact else "weights" if request.group.encryption_key_id else "aggregate"
    if request.WhichOneof("representation") != expected:
        raise InvalidInputError(f"this kind of group needs `{expected}` as its representation")
    if not isinstance(group.protection, Encrypted):
        Aggregate.from_wire(request.aggregate, group.layout.width)
        return [request.aggregate]
    if group.protection.keys[0] != newest:
        raise RefusedError("a new group needs the newest BGV key; ask for its key id", Reason.KEY_MISMATCH)
    blocks = list(request.members.blocks) if group.exact else [request.weights]
    if group.exact:
        design.check_capacity(request.group.size, group.layout.width)
        if len(blocks) != group.layout.row_count(request.group.size):
            raise InvalidInputError("an exact group needs as few blocks as hold all its members")
    for block in blocks:
        group.protection.read_ciphertext(block)
    return blocks
