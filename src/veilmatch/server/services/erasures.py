"""MaintenanceService's call that gives out the record of erasures, for a client to carry to the key holder."""

from veilmatch.server.storage.store import Store
from veilmatch.service.authorisation import no_collection, rpc
from veilmatch.shared import limits
from veilmatch.shared.access import TO_PACK, Credential
from veilmatch.shared.protocol.erasures import encrypt_page
from veilmatch.shared.protocol.parties import Server
from veilmatch.v1 import maintenance_pb2 as pb
from veilmatch.v1.keyholder_pb2 import Erasure, ErasurePage


class ErasureExport:
    def __init__(self, server: Server, store: Store) -> None:
        self._server = server
        self._store = store

    @rpc(*TO_PACK, target=no_collection, audited=False)
    def export_erasures(self, request: pb.ExportErasuresRequest, caller: Credential) -> pb.ExportErasuresResponse:
        with self._store.read() as transaction:
            after = request.after if transaction.erasures.has(request.after) else b""
            found = transaction.erasures.after(after, limits.PAGE_SIZE)
        entries = [Erasure(id=id_, encrypted=entry) for id_, entry in found.items()]
        page = ErasurePage(after=after, entries=entries, last=len(entries) < limits.PAGE_SIZE)
        return pb.ExportErasuresResponse(encrypted_page=encrypt_page(self._server, page), last=page.last)
