"""KeyHolderService's calls that decrypt. They decrypt only what passes all of these, in this order:

1. The server signed it, and the ciphertexts are the ones that it signed for.
2. It was made for the credential that is calling, and has not expired.
3. The credential is not suspended, and it was never opened before.

A search is answered only when all its parts have come, in order, and so have been checked.
"""

import logging
import math
import threading
import time
from collections.abc import Iterator, Sequence
from itertools import chain

from veilmatch.keyholder.folder import KeyHolderKeys
from veilmatch.keyholder.key_store import Vault
from veilmatch.keyholder.ledger import Ledger
from veilmatch.shared.access import Credential
from veilmatch.shared.arrays import Floats, Integers
from veilmatch.shared.encryption.encrypting import encrypt
from veilmatch.shared.encryption.formats import FRESH
from veilmatch.shared.encryption.lanes import Layout
from veilmatch.shared.encryption.opening import Opener
from veilmatch.shared.encryption.repacking import Move
from veilmatch.shared.errors import Reason, RefusedError
from veilmatch.shared.keys import Key
from veilmatch.shared.protocol import repacking
from veilmatch.shared.protocol.decisions import Decider
from veilmatch.shared.protocol.results import read_result
from veilmatch.shared.ranking import Ranking
from veilmatch.shared.signing import open_signed
from veilmatch.v1 import common_pb2, maintenance_pb2
from veilmatch.v1 import keyholder_pb2 as pb

DESCRIPTOR = pb.DESCRIPTOR.services_by_name["KeyHolderService"]
_Scores = Iterator[tuple[Sequence[bytes], Floats]]
_log = logging.getLogger(__name__)


class KeyHolderService:
    def __init__(self, keys: KeyHolderKeys, vault: Vault, ledger: Ledger, decider: Decider) -> None:
        self._server_key = keys.server_public_key
        self._link_key = Key(keys.link_key)
        self._vault = vault
        self._ledger = ledger
        self._decider = decider
        # Forged probes sent all at once must not slip in between the count and the refusal that raises it.
        self._one_at_a_time = threading.Lock()

    def decide(self, request: pb.DecideRequest, caller: Credential) -> pb.DecideResponse:
        header, opened = self._open(iter([request.result]), caller, search=False)
        best = max((score for _, scores in opened for score in scores.tolist()), default=-math.inf)
        decision = self._decider.verification(header.claim, caller, best, header.threshold)
        return pb.DecideResponse(decision=decision)

    def rank(self, requests: Iterator[pb.RankRequest], caller: Credential) -> pb.RankResponse:
        header, opened = self._open((request.result for request in requests), caller, search=True)
        ranking = Ranking(header.threshold, header.limit)
        for pseudonyms, scores in opened:
            ranking.add(pseudonyms, scores)
        decision = self._decider.search(header.claim, caller, ranking)
        return pb.RankResponse(decision=decision)

    def repack(self, requests: Iterator[pb.RepackRequest], caller: Credential) -> Iterator[pb.RepackResponse]:
        arriving = (request.parcel for request in requests)
        order = open_signed(next(arriving, common_pb2.Signed()), maintenance_pb2.RepackOrder, [self._server_key])
        if order is None:
            raise RefusedError(repacking.INCOMPLETE, Reason.RESULT_INVALID)
        self._spend(order.repack_id, order.credential, order.expires_at, caller)
        items = repacking.unwrap(arriving, self._server_key, order.repack_id)

        def padded_slots(source: maintenance_pb2.RepackSource) -> Integers:
            if (item := next(items, None)) is None:
                raise RefusedError(repacking.INCOMPLETE, Reason.RESULT_INVALID)
            return self._vault.pair(source.key_id)[1].decrypt(item.coefficients, FRESH)

        key = self._vault.pair(order.key_id)[0]
        move = Move(order.code_length, [source.lanes for source in order.sources], order.with_pieces)
        encrypted = (encrypt(key, slots) for slots in move.apply(map(padded_slots, order.sources)))
        for parcel in repacking.wrap(self._decider.signer, order.repack_id, encrypted):
            yield pb.RepackResponse(parcel=parcel)

    def _open(
        self, results: Iterator[pb.MaskedResult], caller: Credential, *, search: bool
    ) -> tuple[pb.ResultHeader, _Scores]:
        """The scores may be used only if they are read to their end, where a forged probe is refused."""
        parts = (read_result(result, self._server_key, self._link_key) for result in results)
        first = next(parts, None)
        if first is None or (first[0].claim.purpose == common_pb2.PURPOSE_IDENTIFY) != search:
            raise RefusedError("a search's result goes to Rank, and any other to Decide", Reason.RESULT_INVALID)
        header = first[0]
        self._spend(header.result_id, header.credential, header.expires_at, caller)
        layout = Layout(header.code_length, header.signs)

        def scores() -> _Scores:
            opener = Opener(layout)
            for index, (part, products) in enumerate(chain([first], parts)):
                if (part.result_id, part.part) != (header.result_id, index):
                    break
                for product, pseudonyms in products:
                    yield pseudonyms, opener.open(self._vault.pair(product.key_id)[1], product) / layout.squared_length
                if not part.more:
                    return self._finish(opener, header.result_id, caller)
            raise RefusedError("the result was altered: a part is missing or out of order", Reason.RESULT_INVALID)

        return header, scores()

    def _spend(self, result_id: bytes, credential: str, expires_at: int, caller: Credential) -> None:
        if credential != caller.name:
            raise RefusedError("the result was made for another credential", Reason.RESULT_INVALID)
        if time.time() > expires_at:
            raise RefusedError(
                "the result has expired; query again, and if that fails too, compare the two services' clocks",
                Reason.RESULT_EXPIRED,
            )
        self._ledger.spend(result_id, expires_at, caller.name)

    def _finish(self, opener: Opener, result_id: bytes, caller: Credential) -> None:
        with self._one_at_a_time:
            self._ledger.check_not_suspended(caller.name)
            try:
                opener.finish()
            except RefusedError:
                self._ledger.record_forgery(result_id, caller.name)
                _log.warning("credential '%s' sent a forged probe", caller.name)
                raise
