"""The key holder's copy of the server's record of erasures, which it cannot read.

The copy is not `whole` after this database was upgraded or restored, until a client brings the server's last entry.
"""

import sqlalchemy as sa

from veilmatch.keyholder.tables import erasures, erasures_state
from veilmatch.service.database import Database
from veilmatch.shared import limits
from veilmatch.shared.errors import Reason, UnavailableError
from veilmatch.v1 import keyholder_pb2 as pb

_KEEP = sa.text("INSERT INTO erasures (id, sealed) VALUES (:id, :sealed) ON CONFLICT DO NOTHING")


class ErasureCopy:
    def __init__(self, database: Database) -> None:
        self._database = database

    def last_id(self) -> bytes:
        return bytes(self._database.lookup(sa.select(erasures_state.c.last_id))[0].last_id)

    def keep(self, page: pb.ErasurePage) -> None:
        with self._database.write() as connection:
            if page.after and not connection.execute(sa.select(erasures).where(erasures.c.id == page.after)).first():
                raise UnavailableError("the key holder lacks the erasures before these; begin again", Reason.CONFLICT)
            if page.entries:
                connection.execute(_KEEP, [{"id": each.id, "sealed": each.encrypted} for each in page.entries])
            last_id = page.entries[-1].id if page.entries else page.after
            connection.execute(erasures_state.update().values(last_id=last_id, whole=page.last))

    def after(self, id_: bytes) -> pb.ListErasuresResponse:
        query = sa.select(erasures).where(erasures.c.id > id_).order_by(erasures.c.id).limit(limits.PAGE_SIZE)
        with self._database.read() as connection:
            entries = [pb.Erasure(id=row.id, encrypted=row.sealed) for row in connection.execute(query)]
            whole = connection.execute(sa.select(erasures_state.c.whole)).scalar_one()
        return pb.ListErasuresResponse(entries=entries, whole=bool(whole))
