"""Masked results, which a client carries from the server to the key holder and can neither read nor change.

The key holder decrypts nothing of a result unless all of these hold:

- Binding. The server signed its header, for the credential that is calling and for this kind of call, and it has not
  expired. Each part is authenticated, with its number, under a key that the two services derive for this result.
- Encryption. The client's ciphertexts are the encryptions of the pads that it shows (`splitting`). For a template
  that is stored, or `approved`, that was checked when it came.
- Replay. No result of those ciphertexts was opened before, restarts included.

It uses the scores only if every part has come, in order, with all the checks of the length that are due.
"""

import os
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, pairwise

import numpy as np
from cryptography.exceptions import InvalidTag

from veilmatch.shared import limits, wire
from veilmatch.shared.arrays import Integers
from veilmatch.shared.encryption.checks import Tally, checks_needed, sums_of
from veilmatch.shared.encryption.formats import RESULT, Product, Reading
from veilmatch.shared.errors import Reason, RefusedError
from veilmatch.shared.keys import Key, frame
from veilmatch.shared.protocol import splitting
from veilmatch.shared.protocol.parties import KeyHolder, Server, Service
from veilmatch.shared.signing import open_signed
from veilmatch.v1 import keyholder_pb2 as pb
from veilmatch.v1.common_pb2 import PURPOSE_CHECK_TEMPLATES, PURPOSE_ENROLL, Claim, Fault
from veilmatch.v1.maintenance_pb2 import RepackOrder

RESULT_SECONDS = 60
PRODUCTS_A_PART = 8


@dataclass(frozen=True, eq=False)
class Opened:
    """All that the key holder takes from a result."""

    header: pb.ResultHeader
    faults: dict[int, Fault.ValueType]
    values: Integers
    """For each comparison, the score plus the server's offset."""
    rosters: list[tuple[int, bytes]]
    """For each product of scores, the number of its comparisons and its roster."""


def new_header(server: Server, claim: Claim, credential: str, codes: splitting.Joined) -> pb.ResultHeader:
    return pb.ResultHeader(
        result_id=os.urandom(limits.ID_BYTES),
        claim=claim,
        credential=credential,
        expires_at=int(time.time()) + RESULT_SECONDS,
        arrangement=wire.arrangement_message(codes.arrangement),
        key_ids=[key.key_id for key in codes.ciphertexts],
        ciphertexts_digest=codes.digest,
        link_key_id=next(iter(server.link_keys)),
        approved=codes.approved,
    )


def checks(server: Server, header: pb.ResultHeader, codes: splitting.Joined) -> Iterator[Product]:
    times = checks_needed(codes.arrangement, enrolling=header.claim.purpose == PURPOSE_ENROLL)
    for key, ciphertexts in codes.ciphertexts.items():
        yield from server.multiplier(key).checks(codes.arrangement, ciphertexts, times)


def key_of(service: Service, header: pb.ResultHeader, purpose: str) -> Key:
    if header.link_key_id not in service.link_keys:
        raise RefusedError(
            "the server has not been told the key holder's present key; its operator must run `veilmatch keys trust`",
            Reason.RESULT_INVALID,
        )
    return service.link_keys[header.link_key_id].derive(purpose, header.result_id)


def write(
    server: Service, header: pb.ResultHeader, products: Iterable[Product], size: int = PRODUCTS_A_PART
) -> Iterator[pb.MaskedResult]:
    """Yields the parts, of `size` products each, as the products are made. There is at least one product."""
    key, coming = key_of(server, header, "openings"), iter(products)
    batches = chain(iter(lambda: list(islice(coming, size)), []), [[]])
    for number, (some, following) in enumerate(pairwise(batches)):
        bodies, last = [each.coefficients for each in some], not following
        encrypted = key.encrypt(
            pb.Openings(openings=map(_opening, some)).SerializeToString(), frame(number, int(last), *bodies)
        )
        signed = None if number else server.signer.sign(header)
        yield pb.MaskedResult(header=signed, products=bodies, encrypted_openings=encrypted, last=last)


def open_result(
    keyholder: KeyHolder,
    requests: Iterator[pb.CompareRequest] | Iterator[pb.ApproveRequest],
    credential: str,
    purposes: Collection[int],
) -> Opened:
    """Checks and decrypts a result. It reads the requests up to the one with the last part."""
    first = next(requests, pb.ApproveRequest())
    if (header := open_signed(first.result.header, pb.ResultHeader, keyholder.peer_keys)) is None:
        raise RefusedError(
            "the result's signature does not hold: it was altered, or comes from another server", Reason.RESULT_INVALID
        )
    if header.claim.purpose not in purposes:
        raise RefusedError("this kind of result goes to another call", Reason.RESULT_INVALID)
    check_bearer(header, credential)
    arrangement = wire.parse_arrangement(header.arrangement)
    if header.claim.purpose != PURPOSE_CHECK_TEMPLATES and not header.approved:
        keys = [keyholder.keys.public_key(key_id) for key_id in header.key_ids]
        splitting.check(keys, arrangement, first.disclosure, header.ciphertexts_digest)
    spend(keyholder, header.ciphertexts_digest or header.result_id, header.expires_at)

    tally, values, rosters = (
        Tally(arrangement, enrolling=header.claim.purpose == PURPOSE_ENROLL),
        [np.empty(0, int)],
        [],
    )
    for product in read(keyholder, header, chain([first.result], (each.result for each in requests))):
        sums = sums_of(product, keyholder.keys.decrypt(product.key_id, product.coefficients, RESULT))
        if product.reading is Reading.SCORES:
            values.append(sums)
            rosters.append((len(sums), product.roster))
        else:
            tally.add(product, sums)
    return Opened(header, tally.faults(header.key_ids), np.concatenate(values), rosters)


def read(keyholder: Service, header: pb.ResultHeader, parts: Iterable[pb.MaskedResult]) -> Iterator[Product]:
    key = key_of(keyholder, header, "openings")
    for number, part in enumerate(parts):
        bodies: Sequence[bytes] = list(part.products)
        try:
            openings = pb.Openings.FromString(
                key.decrypt(part.encrypted_openings, frame(number, int(part.last), *bodies))
            )
        except InvalidTag:
            break
        yield from map(_product, openings.openings, bodies)
        if part.last:
            return
    raise RefusedError("the result was altered: a part is changed, missing or out of order", Reason.RESULT_INVALID)


def check_bearer(signed: pb.ResultHeader | RepackOrder, credential: str) -> None:
    if signed.credential != credential:
        raise RefusedError("the result was made for another credential", Reason.RESULT_INVALID)
    if time.time() > signed.expires_at:
        raise RefusedError(
            "the result has expired; query again, and if that fails too, compare the two services' clocks",
            Reason.RESULT_EXPIRED,
        )


def spend(keyholder: KeyHolder, name: bytes, expires_at: int) -> None:
    if not keyholder.spend_result(name, expires_at):
        raise RefusedError("the result is replayed: it was opened before; query again", Reason.RESULT_REPLAYED)


def _opening(product: Product) -> pb.Opening:
    return pb.Opening(
        key_id=product.key_id,
        reading=pb.Reading.ValueType(product.reading),
        lane_width=product.lane_width,
        lanes=wire.write_numbers(product.lanes),
        mask_sums=wire.write_numbers(product.mask_sums),
        codes=wire.write_numbers(product.codes),
        roster=product.roster,
    )


def _product(opening: pb.Opening, coefficients: bytes) -> Product:
    lanes, sums, codes = map(wire.read_numbers, (opening.lanes, opening.mask_sums, opening.codes))
    reading = Reading(opening.reading)
    return Product(reading, opening.key_id, opening.lane_width, lanes, sums, coefficients, codes, opening.roster)
