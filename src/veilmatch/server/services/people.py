"""PeopleService. The server can read no name, so it hands out what a client needs to sort and search them."""

from collections.abc import Iterator
from contextlib import contextmanager

from veilmatch.server import records
from veilmatch.server.records import CollectionRecord
from veilmatch.server.storage.people import People
from veilmatch.server.storage.store import Store, Transaction
from veilmatch.service.authorisation import Target, its_collection, its_pseudonym, rpc
from veilmatch.shared import limits
from veilmatch.shared.access import ADMINISTER, ENROLL, TO_MANAGE, TO_READ, Credential
from veilmatch.shared.tags import tag_of
from veilmatch.v1 import people_pb2 as pb
from veilmatch.v1.common_pb2 import CollectionRef

DESCRIPTOR = pb.DESCRIPTOR.services_by_name["PeopleService"]


def _its_people(request: pb.GetPeopleRequest) -> Target:
    return Target(request.collection.name, request.pseudonyms[: limits.PAGE_SIZE])


class PeopleService:
    def __init__(self, store: Store) -> None:
        self._store = store

    @rpc(*TO_MANAGE, target=its_collection)
    def list_names(self, request: pb.ListNamesRequest, caller: Credential) -> Iterator[pb.ListNamesResponse]:
        with self._reading(request.collection) as people:
            for rows in people.names(with_details=request.with_details, without_likeness=request.without_likeness):
                pseudonyms, details = zip(*rows, strict=True)
                yield pb.ListNamesResponse(pseudonyms=pseudonyms, encrypted_details=details)

    @rpc(*TO_MANAGE, target=_its_people)
    def get_people(self, request: pb.GetPeopleRequest, caller: Credential) -> pb.GetPeopleResponse:
        records.check_page_size(len(request.pseudonyms))
        with self._reading(request.collection) as people:
            return pb.GetPeopleResponse(people=people.records(list(request.pseudonyms)))

    @rpc(*TO_MANAGE, target=its_pseudonym)
    def update_person(self, request: pb.UpdatePersonRequest, caller: Credential) -> pb.UpdatePersonResponse:
        def change(transaction: Transaction) -> None:
            collection = CollectionRecord.load(transaction, request.collection)
            transaction.subject(collection.id, request.pseudonym)
            transaction.people(collection.id).write(request.pseudonym, records.check_record(request.record))

        self._store.end_overdue()
        return self._store.write_once(caller, request, pb.UpdatePersonResponse, change)

    @rpc(*TO_READ, target=its_collection, audited=False)
    def find_alike(self, request: pb.FindAlikeRequest, caller: Credential) -> pb.FindAlikeResponse:
        records.check_page_size(len(request.likenesses))
        with self._reading(request.collection) as people:
            return pb.FindAlikeResponse(pseudonyms=people.alike(list(request.likenesses)))

    @rpc(ADMINISTER, target=its_collection)
    def set_likenesses(self, request: pb.SetLikenessesRequest, caller: Credential) -> pb.SetLikenessesResponse:
        records.check_page_size(len(request.subjects))
        with self._store.write() as transaction:
            people = transaction.people(CollectionRecord.load(transaction, request.collection).id)
            for each in request.subjects:
                people.set_likeness(each.pseudonym, limits.check_id("the likeness", each.record.likeness))
        return pb.SetLikenessesResponse()

    @rpc(*TO_MANAGE, target=lambda request: Target(request.collection.name, credential=request.credential))
    def list_enrolments(
        self, request: pb.ListEnrolmentsRequest, caller: Credential
    ) -> Iterator[pb.ListEnrolmentsResponse]:
        with self._reading(request.collection) as people:
            for some in people.enrolments_by(limits.check_name("credential", request.credential), request.since):
                yield pb.ListEnrolmentsResponse(enrolments=some)

    @rpc(ENROLL, *TO_MANAGE, target=its_collection, audited=False)
    def list_departures(
        self, request: pb.ListDeparturesRequest, caller: Credential
    ) -> Iterator[pb.ListDeparturesResponse]:
        with self._reading(request.collection) as people:
            yield from (pb.ListDeparturesResponse(left=some) for some in people.tags_of_leavers())
            yield from (pb.ListDeparturesResponse(ending=map(tag_of, some)) for some in people.with_an_end())

    @rpc(*TO_MANAGE, target=its_collection)
    def resolve_tags(self, request: pb.ResolveTagsRequest, caller: Credential) -> pb.ResolveTagsResponse:
        records.check_page_size(len(request.tags))
        with self._reading(request.collection) as people:
            return pb.ResolveTagsResponse(pseudonyms=filter(None, map(people.pseudonym_of, set(request.tags))))

    @contextmanager
    def _reading(self, collection: CollectionRef) -> Iterator[People]:
        self._store.end_overdue()
        with self._store.read() as transaction:
            yield transaction.people(CollectionRecord.load(transaction, collection).id)
