"""Repacking: moving templates into other ciphertexts, perhaps under a new key or suite, with nobody seeing one.

It is `splitting` with the roles swapped, so that nothing is multiplied that the key holder was free to choose.

1. The server adds a pad to each stored row, conceals the sum, and signs an order that says which lanes go where. The
   pads stay in its memory.
2. The key holder carries an order out once, for the credential that it names. It decrypts the rows, moves the lanes,
   and drops the others. It encrypts them from a fresh seed, and signs the hash. All that it sees is uniform.
3. The client gets the padded templates and the seed. It encrypts them again, compares the hash, and sends its own
   ciphertexts to the server. All that it sees is uniform too.
4. The server compares the hash as well. It adds fresh randomness, moves its pads in the same way, and subtracts them.
   It leaves the pad on the lane of anyone who has left meanwhile, and forgets it, which erases them.

Templates of an old suite were a client's free choice, so they also need `approval` before they are stored.
"""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from veilmatch.shared import limits, wire
from veilmatch.shared.arrays import Booleans, Integers
from veilmatch.shared.encryption.formats import PLAIN_MODULUS, ROW_WITH_PAD, SLOTS, Ciphertext, PublicKey, Suite
from veilmatch.shared.encryption.lanes import Arrangement, Layout
from veilmatch.shared.errors import Reason, RefusedError
from veilmatch.shared.keys import Key
from veilmatch.shared.protocol import results, splitting
from veilmatch.shared.protocol.parties import Client, KeyHolder, Server
from veilmatch.shared.signing import open_signed
from veilmatch.v1 import maintenance_pb2 as pb
from veilmatch.v1.common_pb2 import Signed
from veilmatch.v1.keyholder_pb2 import RepackRequest, RepackResponse
from veilmatch.v1.sealed_pb2 import Disclosure

_ALTERED = "the repacking was altered on its way: a part is forged, missing or out of order"
_MARGIN = 2**9
"""A pad for an old suite stays this far from 0 and from the plain modulus, so that no honest value wraps round.

The pad must work as a plain integer, since a residue modulo the old plain modulus means nothing modulo the new one.
"""


@dataclass(frozen=True)
class Source:
    """A stored row, and the lanes to take from it.

    The lanes of all sources go to places 0, 1 and so on of one block.
    """

    key: PublicKey
    lanes: Sequence[int]
    fetch: Callable[[], Ciphertext]


@dataclass(frozen=True)
class Repacking:
    """What the server keeps while the others work. The new ciphertexts are to be under `key`."""

    key: PublicKey
    arrangement: Arrangement
    taken: Sequence[tuple[Suite, Sequence[int]]]
    id: bytes = field(default_factory=lambda: os.urandom(limits.ID_BYTES))
    secret: Key = field(default_factory=Key.generate)

    @property
    def upgrades(self) -> bool:
        return any(suite.old for suite, _ in self.taken)

    def pads(self) -> Iterator[Integers]:
        draws = self.secret.draws()
        for suite, _ in self.taken:
            margin = _MARGIN * suite.old
            yield margin + draws.integers(suite.plain_modulus - 2 * margin, SLOTS)

    def without_pads(self, padded: Sequence[bytes], staying: Booleans | bool = True) -> list[Ciphertext]:
        """Takes the pads off the new ciphertexts (step 4). `staying` says whether each template is still wanted."""
        pads = _moved(self.arrangement.layout, self.taken, self.pads())
        return splitting.add(self.key, self.arrangement, -pads * np.reshape(staying, (-1, 1)), iter(padded))


def begin(
    server: Server,
    credential: str,
    collection: str,
    key: PublicKey,
    arrangement: Arrangement,
    sources: Sequence[Source],
) -> tuple[Repacking, Iterator[Signed]]:
    """Returns what the server keeps, and the signed order followed by the padded rows (step 1)."""
    from veilmatch.shared.encryption.encrypting import conceal  # It loads Numba, which a client may do without.

    repacking = Repacking(key, arrangement, [(each.key.suite, each.lanes) for each in sources])
    order = pb.RepackOrder(
        repack_id=repacking.id,
        credential=credential,
        expires_at=int(time.time()) + limits.STREAM_SECONDS,
        key_id=key.key_id,
        sources=[pb.RepackSource(key_id=each.key.key_id, lanes=each.lanes) for each in sources],
        collection=collection,
        arrangement=wire.arrangement_message(arrangement),
    )
    items = (
        pb.RepackItem(repack_id=repacking.id, index=index, coefficients=conceal(each.key, each.fetch().words, pad))
        for index, (each, pad) in enumerate(zip(sources, repacking.pads(), strict=True))
    )
    return repacking, map(server.signer.sign, chain([order], items))


def repack(keyholder: KeyHolder, requests: Iterable[RepackRequest], credential: str) -> RepackResponse:
    """Decrypts the padded rows, moves their lanes, and signs the hash of their new encryption (step 2)."""
    parcels, keys = (request.parcel for request in requests), keyholder.keys
    if (order := open_signed(next(parcels, Signed()), pb.RepackOrder, keyholder.peer_keys)) is None:
        raise RefusedError(_ALTERED, Reason.RESULT_INVALID)
    results.check_bearer(order, credential)
    results.spend(keyholder, order.repack_id, order.expires_at)

    def rows() -> Iterator[Integers]:
        for index, source in enumerate(order.sources):
            item = open_signed(next(parcels, Signed()), pb.RepackItem, keyholder.peer_keys)
            if item is None or (item.repack_id, item.index) != (order.repack_id, index):
                raise RefusedError(_ALTERED, Reason.RESULT_INVALID)
            yield keys.decrypt(source.key_id, item.coefficients, ROW_WITH_PAD)

    arrangement = wire.parse_arrangement(order.arrangement)
    taken = [(keys.public_key(each.key_id).suite, each.lanes) for each in order.sources]
    disclosure = Disclosure(
        pads=wire.write_numbers(_moved(arrangement.layout, taken, rows())), seed=Key.generate().secret
    )
    digest = splitting.digest(splitting.encryptions([keys.public_key(order.key_id)], arrangement, disclosure))
    signed = keyholder.signer.sign(pb.Repacked(repack_id=order.repack_id, ciphertexts_digest=digest))
    return RepackResponse(repacked=signed, disclosure=disclosure)


def carry(client: Client, parcels: Iterator[Signed]) -> list[pb.FinishRepackRequest]:
    """Takes the order to the key holder, and returns the requests that bring the server the new rows (step 3)."""
    order = pb.RepackOrder.FromString((first := next(parcels)).body)
    response = client.repack(RepackRequest(parcel=each) for each in chain([first], parcels))
    keys, arrangement = [client.public_key(order.key_id)], wire.parse_arrangement(order.arrangement)
    ciphertexts = list(splitting.encryptions(keys, arrangement, response.disclosure))
    _check_digest(read_repacked(response.repacked, client.keyholder_keys), ciphertexts)
    head = pb.FinishRepackRequest(collection=order.collection, repacked=response.repacked)
    return [head, *(pb.FinishRepackRequest(ciphertexts=some) for some in splitting.in_messages(ciphertexts))]


def read_repacked(signed: Signed, keyholder_keys: Iterable[bytes]) -> pb.Repacked:
    if (repacked := open_signed(signed, pb.Repacked, keyholder_keys)) is None:
        raise RefusedError(_ALTERED, Reason.RESULT_INVALID)
    return repacked


def receive(repacking: Repacking, repacked: pb.Repacked, requests: Iterable[pb.FinishRepackRequest]) -> list[bytes]:
    """Checks and returns the new ciphertexts, which still have their pads (step 4)."""
    padded = splitting.read_ciphertexts(
        (one for each in requests for one in each.ciphertexts), len(repacking.arrangement)
    )
    _check_digest(repacked, padded)
    return [splitting.refreshed(repacking.key, each) for each in padded]


def _check_digest(repacked: pb.Repacked, ciphertexts: Iterable[bytes]) -> None:
    if splitting.digest(ciphertexts) != repacked.ciphertexts_digest:
        raise RefusedError(
            "the repacked rows are not the encryption of what the key holder has shown", Reason.RESULT_INVALID
        )


def _moved(layout: Layout, taken: Sequence[tuple[Suite, Sequence[int]]], rows: Iterable[Integers]) -> Integers:
    lanes = [layout.under(suite).cut(slots)[list(some)] for (suite, some), slots in zip(taken, rows, strict=True)]
    return np.concatenate(lanes) % PLAIN_MODULUS
