"""Repacking: moving templates into other ciphertexts, perhaps under a new key, with nobody seeing one.

1. The server adds a uniform pad to each stored row, and signs an order that says which lanes go where. The pad is a
   fresh encryption, so the sum shows no part of the stored ciphertext. It stays in the server's memory.
2. The client carries the order and the rows to the key holder. It learns the order, and nothing else.
3. The key holder carries an order out once, for the credential that it names. It decrypts the rows, moves the lanes,
   drops the others, and encrypts. All that it sees is uniform.
4. The client carries the new ciphertexts back. The server moves its pad in the same way, and subtracts it.

Each ciphertext is signed with the order's id and its own number, so the client cannot change, mix or reorder them.
"""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from veilmatch.shared import limits
from veilmatch.shared.arrays import Integers
from veilmatch.shared.encryption.encrypting import encrypt, subtract
from veilmatch.shared.encryption.formats import FRESH, PLAIN_MODULUS, SLOTS, Ciphertext, PublicKey
from veilmatch.shared.encryption.lanes import Layout
from veilmatch.shared.errors import Reason, RefusedError
from veilmatch.shared.keys import Key
from veilmatch.shared.protocol import results
from veilmatch.shared.protocol.parties import Client, KeyHolder, Server, Service
from veilmatch.shared.signing import open_signed
from veilmatch.v1 import maintenance_pb2 as pb
from veilmatch.v1.common_pb2 import Signed
from veilmatch.v1.keyholder_pb2 import RepackRequest, RepackResponse

_ALTERED = "the repacking was altered on its way: a part is forged, missing or out of order"


@dataclass(frozen=True)
class Source:
    """A stored row, and the lanes to take from it. Those of all sources go to places 0, 1 and so on of one block."""

    key: PublicKey
    lanes: Sequence[int]
    fetch: Callable[[], Ciphertext]


@dataclass(frozen=True)
class Pending:
    """What the server keeps while the key holder works. The pads are drawn from `seed`."""

    order: pb.RepackOrder
    key: PublicKey
    seed: Key


def begin(
    server: Server, credential: str, order: pb.RepackOrder, key: PublicKey, sources: Sequence[Source]
) -> tuple[Pending, Iterator[Signed]]:
    """Step 1. `order` has the collection and the layout of the new block, which is to be under `key`."""
    order.repack_id, order.key_id = os.urandom(limits.ID_BYTES), key.key_id
    order.credential, order.expires_at = credential, int(time.time()) + limits.STREAM_SECONDS
    order.sources.extend(pb.RepackSource(key_id=each.key.key_id, lanes=each.lanes) for each in sources)
    pending = Pending(order, key, Key.generate())
    padded = (each.fetch() + encrypt(each.key, pad) for each, pad in zip(sources, _pads(pending), strict=True))
    return pending, chain([server.signer.sign(order)], _signed(server, order, padded))


def carry(client: Client, collection: str, parcels: Iterable[Signed]) -> list[pb.FinishRepackRequest]:
    """Step 2, and the client's part of step 4."""
    repacked = client.repack(RepackRequest(parcel=each) for each in parcels)
    return [pb.FinishRepackRequest(parcel=each.parcel, collection=collection) for each in repacked]


def repack(keyholder: KeyHolder, requests: Iterable[RepackRequest], credential: str) -> Iterator[RepackResponse]:
    """Step 3."""
    parcels = (request.parcel for request in requests)
    if (order := open_signed(next(parcels, Signed()), pb.RepackOrder, keyholder.peer_keys)) is None:
        raise RefusedError(_ALTERED, Reason.RESULT_INVALID)
    results.spend(keyholder, order.repack_id, order, credential)
    rows = zip(order.sources, _checked(keyholder, order, parcels, len(order.sources)), strict=True)
    moved = _move(order, (keyholder.keys.decrypt(source.key_id, row, FRESH) for source, row in rows))
    key = keyholder.keys.public_key(order.key_id)
    for parcel in _signed(keyholder, order, (encrypt(key, slots) for slots in moved)):
        yield RepackResponse(parcel=parcel)


def read_id(server: Server, parcels: Iterator[Signed]) -> tuple[bytes, Iterator[Signed]]:
    """Returns the id of the repacking that the key holder's parcels answer, and all of the parcels."""
    if (item := open_signed(first := next(parcels, Signed()), pb.RepackItem, server.peer_keys)) is None:
        raise RefusedError(_ALTERED, Reason.RESULT_INVALID)
    return item.repack_id, chain([first], parcels)


def finish(server: Server, pending: Pending, parcels: Iterator[Signed], credential: str) -> list[Ciphertext]:
    """Step 4. Returns the new block's ciphertexts."""
    if pending.order.credential != credential:
        raise RefusedError("the repacking was begun by another credential", Reason.RESULT_INVALID)
    key, pads = pending.key, _move(pending.order, _pads(pending))
    parts = zip(_checked(server, pending.order, parcels, len(pads)), pads, strict=True)
    return [subtract(Ciphertext(key.suite, key.key_id, part), pad) for part, pad in parts]


def _pads(pending: Pending) -> Iterator[Integers]:
    for index in range(len(pending.order.sources)):
        yield pending.seed.derive("pad", index).draws().integers(PLAIN_MODULUS, SLOTS)


def _move(order: pb.RepackOrder, rows: Iterable[Integers]) -> list[Integers]:
    layout = Layout(order.code_length, signs=False)
    taken = [layout.cut(slots)[list(source.lanes)] for source, slots in zip(order.sources, rows, strict=True)]
    return layout.block(np.concatenate(taken), with_pieces=order.with_pieces)


def _signed(sender: Service, order: pb.RepackOrder, ciphertexts: Iterable[Ciphertext]) -> Iterator[Signed]:
    for index, each in enumerate(ciphertexts):
        yield sender.signer.sign(pb.RepackItem(repack_id=order.repack_id, index=index, coefficients=each.coefficients))


def _checked(receiver: Service, order: pb.RepackOrder, parcels: Iterator[Signed], count: int) -> Iterator[bytes]:
    for index in range(count):
        item = open_signed(next(parcels, Signed()), pb.RepackItem, receiver.peer_keys)
        if item is None or (item.repack_id, item.index) != (order.repack_id, index):
            raise RefusedError(_ALTERED, Reason.RESULT_INVALID)
        yield item.coefficients
