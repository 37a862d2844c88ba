"""HistoryService: who passed which door when. It is a record of people's movements, so it is off unless asked for.

It holds tags, which name nobody once the server has forgotten them. A group's query records only the group's tag.
"""

import time

import sqlalchemy as sa

from veilmatch.keyholder.tables import history, history_settings
from veilmatch.service.authorisation import Target, every_collection, rpc
from veilmatch.service.database import Database
from veilmatch.shared import limits
from veilmatch.shared.access import ADMINISTER, TO_MANAGE, Credential
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.protocol.decisions import best_of
from veilmatch.shared.tags import tag_of
from veilmatch.v1 import people_pb2 as pb
from veilmatch.v1.common_pb2 import Decision, Signed

DESCRIPTOR = pb.DESCRIPTOR.services_by_name["HistoryService"]
_MICROSECONDS_A_DAY = 86_400 * 10**6
_SWEEP_SECONDS = 60
_DAYS = sa.select(history_settings.c.days).where(history_settings.c.collection == sa.bindparam("collection"))
_RECORD = sa.text(
    "INSERT INTO history (collection, at, credential, tag, signature) "
    "VALUES (:collection, :at, :credential, :tag, :signature) ON CONFLICT DO NOTHING"
)


def _its_tag(request: pb.ListHistoryRequest | pb.EraseHistoryRequest) -> Target:
    return Target(request.collection, [request.tag])


class History:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._swept_at = 0.0

    def record(self, signed: Signed, credential: str) -> None:
        """Records a match before its decision is sent, so nobody passes unrecorded.

        One that is sent twice counts once.
        """
        decision = Decision.FromString(signed.body)
        collection = decision.claim.collection
        if not (decision.token and self._database.lookup(_DAYS, collection=collection)):
            return
        with self._database.write() as connection:
            last = (
                connection.execute(sa.select(sa.func.max(history.c.at)).where(_in_collection(collection))).scalar() or 0
            )
            row = {"collection": collection, "at": max(_now(), last + 1), "credential": credential}
            tag = tag_of(decision.claim.pseudonym or best_of(decision))
            connection.execute(_RECORD, {**row, "tag": tag, "signature": signed.signature})
            # A non-match is written and deleted, so that it takes about as long as a match.
            if not (decision.accepted and connection.execute(_DAYS, {"collection": collection}).first()):
                connection.execute(history.delete().where(history.c.signature == signed.signature))

    def sweep(self) -> None:
        if abs(time.time() - self._swept_at) > _SWEEP_SECONDS:
            self._swept_at = time.time()
            for row in self._database.lookup(sa.select(history_settings)):
                with self._database.write() as connection:
                    connection.execute(
                        history.delete().where(_in_collection(row.collection), history.c.at < _earliest(row.days))
                    )

    @rpc(ADMINISTER, target=lambda request: Target(request.collection))
    def keep_history(self, request: pb.KeepHistoryRequest, caller: Credential) -> pb.KeepHistoryResponse:
        collection = limits.check_collection_name(request.collection)
        days = limits.check_range("the number of days", request.days, limits.HISTORY_DAYS)
        with self._database.write() as connection:
            connection.execute(history_settings.delete().where(history_settings.c.collection == collection))
            if days:
                connection.execute(history_settings.insert().values(collection=collection, days=days))
        self._erase(_in_collection(collection), history.c.at < _earliest(days) if days else sa.true())
        return pb.KeepHistoryResponse()

    @rpc(*TO_MANAGE, target=_its_tag)
    def list_history(self, request: pb.ListHistoryRequest, caller: Credential) -> pb.ListHistoryResponse:
        collection = limits.check_collection_name(request.collection)
        limit = limits.check_range("the number of passages", request.limit, range(limits.PAGE_SIZE + 1))
        with self._database.read() as connection:
            days = connection.execute(_DAYS, {"collection": collection}).scalar() or 0
            query = sa.select(history.c.at, history.c.credential, history.c.tag)
            query = query.where(_in_collection(collection), history.c.at >= max(request.since, _earliest(days)))
            if request.before:
                query = query.where(history.c.at < request.before)
            if request.tag:
                query = query.where(history.c.tag == request.tag)
            if request.credential:
                query = query.where(history.c.credential == limits.check_name("credential", request.credential))
            rows = connection.execute(query.order_by(history.c.at.desc()).limit(limit)).mappings()
            return pb.ListHistoryResponse(passages=[pb.Passage(**row) for row in rows], days=days)

    @rpc(*TO_MANAGE, target=_its_tag, long=True)
    def erase_history(self, request: pb.EraseHistoryRequest, caller: Credential) -> pb.EraseHistoryResponse:
        self._erase(_in_collection(limits.check_collection_name(request.collection)), history.c.tag == request.tag)
        return pb.EraseHistoryResponse()

    @rpc(ADMINISTER, target=every_collection)
    def retag_history(self, request: pb.RetagHistoryRequest, caller: Credential) -> pb.RetagHistoryResponse:
        if not 0 < len(request.old) == len(request.new) <= limits.PAGE_SIZE:
            raise InvalidInputError(f"give 1 to {limits.PAGE_SIZE:,} old tags, and as many new ones")
        pairs = [
            {"old": old, "new": limits.check_id("a tag", new)}
            for old, new in zip(request.old, request.new, strict=True)
        ]
        theirs = (
            _in_collection(limits.check_collection_name(request.collection)),
            history.c.tag == sa.bindparam("old"),
        )
        with self._database.write() as connection:
            connection.execute(history.update().where(*theirs).values(tag=sa.bindparam("new")), pairs)
        return pb.RetagHistoryResponse()

    def _erase(self, *where: sa.ColumnElement[bool]) -> None:
        with self._database.write() as connection:
            erased = connection.execute(history.delete().where(*where)).rowcount
        if erased:
            self._database.scrub()


def _in_collection(collection: str) -> sa.ColumnElement[bool]:
    return history.c.collection == collection


def _now() -> int:
    return time.time_ns() // 1_000


def _earliest(days: int) -> int:
    return _now() - days * _MICROSECONDS_A_DAY
