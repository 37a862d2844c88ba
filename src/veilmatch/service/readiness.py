"""ReadinessService, which tells a client what would make its queries fail though the service answers."""

import math
import threading
import time
from collections.abc import Sequence

from veilmatch.service.authorisation import no_collection, rpc
from veilmatch.service.database import Database
from veilmatch.shared.access import RIGHTS, Credential
from veilmatch.shared.errors import UnavailableError
from veilmatch.v1 import readiness_pb2 as pb

DESCRIPTOR = pb.DESCRIPTOR.services_by_name["ReadinessService"]


class Readiness:
    def __init__(self, databases: Sequence[Database]) -> None:
        self._databases = databases
        self._lock = threading.Lock()
        self._can_write, self._tried_at = False, -math.inf

    @rpc(*RIGHTS, target=no_collection, audited=False)
    def get_readiness(self, request: pb.GetReadinessRequest, caller: Credential) -> pb.GetReadinessResponse:
        with self._lock:
            if time.monotonic() - self._tried_at > 1:
                self._can_write, self._tried_at = self._try_writing(), time.monotonic()
        return pb.GetReadinessResponse(clock=time.time(), can_write=self._can_write)

    def _try_writing(self) -> bool:
        try:
            for database in self._databases:
                database.check_writable()
        except UnavailableError:
            return False
        return True
