"""EnrollmentService's calls for groups and their members."""

from collections.abc import Sequence

from veilmatch.server import doors, records
from veilmatch.server.records import CollectionRecord, GroupRecord
from veilmatch.server.services.submission import Destination, Submissions
from veilmatch.server.storage.groups import StoredGroup
from veilmatch.server.storage.store import Store, Transaction
from veilmatch.service.authorisation import Target, its_collection, its_pseudonym, rpc
from veilmatch.shared import limits, wire
from veilmatch.shared.access import ENROLL, TO_MANAGE, TO_READ, Credential
from veilmatch.shared.encryption.formats import Suite
from veilmatch.shared.errors import (
    AlreadyExistsError,
    InvalidInputError,
    NotFoundError,
    Reason,
    RefusedError,
    UnavailableError,
)
from veilmatch.shared.groups import design
from veilmatch.shared.groups.aggregate import Aggregate
from veilmatch.shared.protocol.protection import Encrypted
from veilmatch.shared.ranking import threshold_at
from veilmatch.v1 import common_pb2, storage_pb2
from veilmatch.v1 import enrollment_pb2 as pb

_MOST_APART = 16
"""Past this many members in ciphertexts of their own, a query's result could outgrow a message."""


def _its_members(request: pb.CreateGroupRequest) -> Target:
    return Target(request.collection.name, [request.group.pseudonym, *request.listed_members[: limits.GROUP_SIZES[-1]]])


def _its_subjects(request: pb.AddSubjectsRequest) -> Target:
    return Target(request.collection.name, [request.pseudonym, *request.subjects[: limits.GROUP_SIZES[-1]]])


def _its_member(request: pb.AddMemberRequest | pb.RemoveMemberRequest) -> Target:
    return Target(request.collection.name, [request.pseudonym, request.member])


class GroupEnrollment:
    def __init__(self, store: Store, submissions: Submissions) -> None:
        self._store = store
        self._submissions = submissions

    @rpc(ENROLL, *TO_MANAGE, target=_its_members)
    def create_group(self, request: pb.CreateGroupRequest, caller: Credential) -> pb.CreateGroupResponse:
        group, members = request.group, request.listed_members
        pseudonym, key_id = (
            records.check_pseudonym(group.pseudonym),
            limits.check_id("the group's key id", group.key_id),
        )

        def change(transaction: Transaction) -> None:
            collection = CollectionRecord.load(transaction, request.collection)
            stored = transaction.group(collection.id, pseudonym)
            doors.check_may_change(caller, stored, enrolled=group.method == design.ENROLLED)
            if transaction.find_subject(collection.id, pseudonym):
                raise InvalidInputError(records.SHARED_PSEUDONYM)
            if request.replace and stored.exists():
                if stored.read().key_id == key_id:
                    raise InvalidInputError(design.UNCHANGEABLE)
                transaction.erase_group(stored)
            if group.method == design.ENROLLED:
                collection.searched_encrypted()
                stored.create(pb.Group(pseudonym=pseudonym, key_id=key_id, method=group.method))
                _add_subjects(transaction, collection, stored, members)
                return
            rows = self._representation(transaction, request, caller)
            stored.create(group)
            for position, row in enumerate(rows):
                stored.put_row(position, row)
            if (members or group.method == design.EXACT) and not group.size == len(members) == len(
                set(map(records.check_pseudonym, members))
            ):
                raise InvalidInputError("a group needs one distinct pseudonym for each member")
            ending = {each: request.ending_subjects.get(place) for place, each in enumerate(members)}
            _check_ending(transaction, collection.id, list(filter(None, ending.values())))
            stored.add_members({member: place for place, member in enumerate(members)}, ending=ending)

        return self._store.write_once(caller, request, pb.CreateGroupResponse, change)

    def _representation(
        self, transaction: Transaction, request: pb.CreateGroupRequest, caller: Credential
    ) -> Sequence[storage_pb2.Ciphertext | pb.Aggregate]:
        group, size = GroupRecord.parse(request.group, transaction.keyring), request.group.size
        records.check_new_thresholds(group.protection, request.group.thresholds)
        if group.set_aside:
            raise InvalidInputError("a new group has nothing that is set aside")
        if not isinstance(group.protection, Encrypted):
            Aggregate.from_wire(request.aggregate, group.layout.width)
            return [request.aggregate]
        if group.protection.keys[:1] != transaction.keyring.of(Suite.BGV)[:1]:
            raise RefusedError("a new group needs the newest BGV key; ask for its key id", Reason.KEY_MISMATCH)
        if group.exact:
            design.check_capacity(size, group.layout.width)
        arrangement = group.layout.packed(size) if group.exact else group.layout.singly()
        wanted = Destination(request.collection.id, request.group.pseudonym, arrangement)
        approved = self._submissions.approved(transaction, request.receipt, caller, wanted, group.protection.keys[0])
        return [wire.ciphertext_message(approved[at]) for at in arrangement.rows]  # Diagonals only served the checks.

    @rpc(*TO_READ, target=its_pseudonym, audited=False)
    def get_group(self, request: pb.GetGroupRequest, caller: Credential) -> pb.GetGroupResponse:
        with self._store.read() as transaction:
            collection = CollectionRecord.load(transaction, request.collection)
            group = (stored := transaction.group(collection.id, request.pseudonym)).read()
            group.encrypted_preprocessing = stored.encrypted_preprocessing()
            if group.method == design.ENROLLED:
                group.revision = collection.revision
                group.thresholds.append(threshold_at(collection.search_thresholds, stored.templates_of_members()))
            return pb.GetGroupResponse(group=group)

    @rpc(ENROLL, *TO_MANAGE, target=its_collection)
    def list_groups(self, request: pb.ListGroupsRequest, caller: Credential) -> pb.ListGroupsResponse:
        size = records.check_page_size(request.page_size)
        with self._store.read() as transaction:
            collection = CollectionRecord.load(transaction, request.collection)
            found = transaction.group_pseudonyms(collection.id, request.page_token, size)
            wanted = [
                each
                for each in found
                if not (
                    request.with_templates and transaction.group(collection.id, each).read().method == design.ENROLLED
                )
            ]
        return pb.ListGroupsResponse(pseudonyms=wanted, next_page_token=found[-1] if len(found) == size else b"")

    @rpc(ENROLL, *TO_MANAGE, target=its_pseudonym)
    def delete_group(self, request: pb.DeleteGroupRequest, caller: Credential) -> pb.DeleteGroupResponse:
        def change(transaction: Transaction) -> None:
            doors.check_may_change(caller, stored := _stored(transaction, request.collection, request.pseudonym))
            transaction.erase_group(stored)

        return self._store.write_once(caller, request, pb.DeleteGroupResponse, change)

    @rpc(ENROLL, target=_its_member)
    def add_member(self, request: pb.AddMemberRequest, caller: Credential) -> pb.AddMemberResponse:
        def change(transaction: Transaction) -> pb.AddMemberResponse:
            stored = _stored(transaction, request.collection, request.pseudonym)
            doors.check_may_change(caller, stored, members=True)
            _check_ending(transaction, request.collection.id, list(filter(None, [request.ending_subject])))
            if (message := stored.read()).method != design.EXACT:
                raise InvalidInputError(design.UNCHANGEABLE)
            group = GroupRecord.parse(message, transaction.keyring)
            assert isinstance(group.protection, Encrypted)
            if stored.place_of(records.check_pseudonym(request.member)) is not None:
                raise AlreadyExistsError("the member is in the group already; remove them first")
            design.check_capacity(message.size + 1, group.layout.width)
            apart = sum(position < 0 for position in group.places(stored))
            if request.key_id != group.key_id or apart >= _MOST_APART:
                raise UnavailableError("the group was made again, or must be repacked first", Reason.CONFLICT)
            wanted = Destination(request.collection.id, request.pseudonym, group.layout.singly())
            key = group.protection.keys[0]
            (template,) = self._submissions.approved(transaction, request.receipt, caller, wanted, key)
            size = stored.add_apart(request.member, wire.ciphertext_message(template), request.ending_subject)
            return pb.AddMemberResponse(size=size, repack_due=4 * (apart + 1) * group.layout.lanes >= size)

        return self._store.write_once(caller, request, pb.AddMemberResponse, change)

    @rpc(ENROLL, *TO_MANAGE, target=_its_subjects)
    def add_subjects(self, request: pb.AddSubjectsRequest, caller: Credential) -> pb.AddSubjectsResponse:
        def change(transaction: Transaction) -> None:
            collection = CollectionRecord.load(transaction, request.collection)
            if (stored := transaction.group(collection.id, request.pseudonym)).read().method != design.ENROLLED:
                raise InvalidInputError("this group stores its members' templates, so a new one needs a sample")
            doors.check_may_change(caller, stored, members=True)
            _add_subjects(transaction, collection, stored, request.subjects)

        return self._store.write_once(caller, request, pb.AddSubjectsResponse, change)

    @rpc(ENROLL, *TO_MANAGE, target=_its_member)
    def remove_member(self, request: pb.RemoveMemberRequest, caller: Credential) -> pb.RemoveMemberResponse:
        def change(transaction: Transaction) -> pb.RemoveMemberResponse:
            stored = _stored(transaction, request.collection, request.pseudonym)
            doors.check_may_change(caller, stored, members=True)
            if stored.read().method in design.AGGREGATES:
                raise InvalidInputError(design.UNCHANGEABLE)
            transaction.erasures.record(("member", request.collection.id, request.pseudonym, request.member))
            return pb.RemoveMemberResponse(size=stored.remove_member(request.member))

        return self._store.write_once(caller, request, pb.RemoveMemberResponse, change)

    @rpc(ENROLL, *TO_MANAGE, target=its_pseudonym)
    def update_group(self, request: pb.UpdateGroupRequest, caller: Credential) -> pb.UpdateGroupResponse:
        def change(transaction: Transaction) -> None:
            stored = _stored(transaction, request.collection, request.pseudonym)
            doors.check_may_change(caller, stored)
            if (group := stored.read()).key_id != request.key_id:
                raise RefusedError("the group was made again since it was read; read it again", Reason.KEY_MISMATCH)
            if group.method == design.ENROLLED:
                raise InvalidInputError(design.FOLLOWS_ITS_COLLECTION)
            group.thresholds[:], group.revision = request.thresholds, (group.revision + 1) % 2**32
            records.check_new_thresholds(GroupRecord.parse(group, transaction.keyring).protection, group.thresholds)
            stored.write_settings(group)
            transaction.erasures.append(transaction.erasures.thresholds_of_group(request.collection.id, group))

        return self._store.write_once(caller, request, pb.UpdateGroupResponse, change)

    @rpc(*TO_MANAGE, target=its_pseudonym)
    def find_member(self, request: pb.FindMemberRequest, caller: Credential) -> pb.FindMemberResponse:
        with self._store.read() as transaction:
            stored = _stored(transaction, request.collection, request.pseudonym)
            member = request.subject if (method := stored.read().method) == design.ENROLLED else request.member
            is_member = stored.place_of(member) is not None if _is_listed(stored) else None
            return pb.FindMemberResponse(is_member=is_member, method=method)

    @rpc(*TO_MANAGE, target=its_pseudonym)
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
    return (group := stored.read()).method not in design.AGGREGATES or group.stopped or bool(stored.members(b"", 1))


def _check_ending(transaction: Transaction, collection_id: bytes, subjects: list[bytes]) -> None:
    if subjects and len(transaction.enrolled(collection_id, subjects)) < len(set(subjects)):
        raise NotFoundError("a member has just left; try again", Reason.UNKNOWN_SUBJECT)


def _add_subjects(
    transaction: Transaction, collection: CollectionRecord, stored: StoredGroup, subjects: Sequence[bytes]
) -> None:
    limits.check_range("the number of subjects in one request", len(subjects), range(limits.SUBJECTS_A_REQUEST + 1))
    distinct = list(set(subjects))
    for page in (distinct[at : at + limits.PAGE_SIZE] for at in range(0, len(distinct), limits.PAGE_SIZE)):
        if len(transaction.enrolled(collection.id, page)) < len(page):
            raise NotFoundError("one of the subjects is not enrolled", Reason.UNKNOWN_SUBJECT)
        if stored.among_members(page):
            raise AlreadyExistsError("one of the subjects is in the group already")
    stored.add_members(dict.fromkeys(distinct, 0))
    stored.resize(len(distinct))
