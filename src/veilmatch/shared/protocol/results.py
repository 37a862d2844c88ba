"""Masked results, which a client carries from the server to the key holder and can neither read nor change.

The key holder decrypts a result only if all of these hold:

- Binding. The server signed it, for the credential that is calling, and it has not expired. The signature covers the
  claim, the threshold, and the sealed lanes and mask sums. That seal, under the link key, authenticates the products.
- Replay. It was never opened before, restarts included.
- Blame. The credential is not suspended. A failed check of the probe is a strike, and `strike_limit` of them suspend.
  Nothing else is a strike, since the caller is not to blame for what others have enrolled.

It uses the scores only if every part has come, in order, and the probe has passed `encryption.checks`.
"""

import hashlib
import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import chain

import numpy as np
from cryptography.exceptions import InvalidTag

from veilmatch.shared import limits
from veilmatch.shared.arrays import Floats
from veilmatch.shared.encryption.checks import FORGED, Opener
from veilmatch.shared.encryption.formats import Product, Reading
from veilmatch.shared.encryption.lanes import Layout
from veilmatch.shared.errors import Reason, RefusedError
from veilmatch.shared.keys import frame
from veilmatch.shared.protocol.parties import KeyHolder, Service
from veilmatch.shared.signing import open_signed
from veilmatch.v1 import common_pb2
from veilmatch.v1 import keyholder_pb2 as pb
from veilmatch.v1.maintenance_pb2 import RepackOrder

RESULT_SECONDS = 60
_CALLS = {
    common_pb2.PURPOSE_IDENTIFY: "Rank",
    common_pb2.PURPOSE_CHECK_TEMPLATES: "Inspect",
    common_pb2.PURPOSE_ENROLL: "Approve",
}
_Products = list[tuple[Product, Sequence[bytes]]]


def new_header(claim: common_pb2.Claim, credential: str, layout: Layout, threshold: float) -> pb.ResultHeader:
    return pb.ResultHeader(
        result_id=os.urandom(limits.ID_BYTES),
        claim=claim,
        credential=credential,
        expires_at=int(time.time()) + RESULT_SECONDS,
        code_length=layout.width,
        signs=layout.signs,
        threshold=threshold,
    )


def roster(pseudonyms: Iterable[bytes]) -> bytes:
    """Whose the scores of a product are, in a form that can be kept from one search to the next."""
    return pb.Opening(pseudonyms=pseudonyms).SerializeToString()


def sign(
    server: Service, header: pb.ResultHeader, products: Sequence[Product], rosters: Sequence[bytes] = ()
) -> pb.MaskedResult:
    """In a search, each product of scores has a `roster`."""
    openings, bodies = pb.Openings(), [each.coefficients for each in products]
    for index, product in enumerate(products):
        openings.openings.add(
            key_id=product.key_id,
            reading=pb.Reading.ValueType(product.reading),
            lane_width=product.lane_width,
            lanes=product.lanes.astype("<u2").tobytes(),
            mask_sums=product.mask_sums.astype("<i8").tobytes(),
        ).MergeFromString(rosters[index] if rosters else b"")
    header.sealed_openings = server.link_key.seal(openings.SerializeToString(), frame(header.result_id, *bodies))
    return pb.MaskedResult(header=server.signer.sign(header), products=bodies)


def read_header(result: pb.MaskedResult, server_keys: Iterable[bytes]) -> pb.ResultHeader:
    header = open_signed(result.header, pb.ResultHeader, server_keys)
    if header is None:
        raise RefusedError(
            "the result's signature does not hold: it was altered, or comes from another server", Reason.RESULT_INVALID
        )
    return header


def read(keyholder: Service, part: pb.MaskedResult, call: str) -> tuple[pb.ResultHeader, _Products]:
    """Returns the header, and each product with its pseudonyms, if all is as the server signed it for this call."""
    header = read_header(part, keyholder.peer_keys)
    if call != (right := _CALLS.get(header.claim.purpose, "Compare" if header.pass_digest else "Decide")):
        raise RefusedError(f"this kind of result goes to {right}", Reason.RESULT_INVALID)
    bodies = list(part.products)
    openings = _unsealed(keyholder, header, bodies)
    return header, [(_product(each, body), each.pseudonyms) for each, body in zip(openings, bodies, strict=True)]


def open_parts(
    keyholder: KeyHolder,
    parts: Iterable[pb.MaskedResult],
    credential: str,
    call: str,
    collect: Callable[[Sequence[bytes], Floats], object],
) -> pb.ResultHeader:
    """Gives `collect` each product's pseudonyms and inner products. They may be used only if this returns."""
    arriving = iter(parts)
    header, _ = first = read(keyholder, next(arriving, pb.MaskedResult()), call)
    spend(keyholder, header.result_id, header, credential)
    opener = Opener(layout_of(header))
    for index, (part, products) in enumerate(chain([first], (read(keyholder, each, call) for each in arriving))):
        if (part.result_id, part.part) != (header.result_id, index):
            break
        for each, pseudonyms in products:
            collect(pseudonyms, opener.open(each, keyholder.keys.decrypt(each.key_id, each.coefficients, each.shape)))
        if not part.more:
            _blame(keyholder, header.result_id, credential, forged=not opener.well_formed)
            return header
    raise RefusedError("the result was altered: a part is missing or out of order", Reason.RESULT_INVALID)


def layout_of(header: pb.ResultHeader) -> Layout:
    return Layout(header.code_length, header.signs)


def spend(
    keyholder: KeyHolder, once: bytes, signed: pb.ResultHeader | pb.Ticket | RepackOrder, credential: str
) -> None:
    """Refuses a result, ticket or order that is another credential's, has expired, or was used before."""
    if signed.credential != credential:
        raise RefusedError("the result was made for another credential", Reason.RESULT_INVALID)
    if time.time() > signed.expires_at:
        raise RefusedError(
            "the result has expired; query again, and if that fails too, compare the two services' clocks",
            Reason.RESULT_EXPIRED,
        )
    _blame(keyholder, once, credential, forged=False)
    if not keyholder.ledger.spend(once, signed.expires_at):
        raise RefusedError("the result is replayed: it was opened before; query again", Reason.RESULT_REPLAYED)


def _blame(keyholder: KeyHolder, result_id: bytes, credential: str, *, forged: bool) -> None:
    """This runs after decrypting too, so that probes sent all at once learn no more than probes sent in turn."""
    if forged and keyholder.ledger.add_strike(result_id, credential, keyholder.strike_limit):
        raise RefusedError(FORGED, Reason.PROBE_REFUSED)
    if forged or keyholder.ledger.strikes(credential) >= keyholder.strike_limit:
        raise RefusedError(
            f"credential '{credential}' is suspended for sending forged probes; the key holder's "
            "operator can lift that with `veilmatch access reinstate`",
            Reason.SUSPENDED,
        )


def _unsealed(keyholder: Service, header: pb.ResultHeader, bodies: Sequence[bytes]) -> Sequence[pb.Opening]:
    def under(associated: bytes) -> Sequence[pb.Opening]:
        return pb.Openings.FromString(keyholder.link_key.unseal(header.sealed_openings, associated)).openings

    with suppress(InvalidTag):
        return under(frame(header.result_id, *bodies))
    with suppress(InvalidTag):  # The key holder is upgraded first, and a server of release 0.1 seals digests instead.
        openings = under(header.result_id)
        if [each.digest for each in openings] == [hashlib.sha256(each).digest() for each in bodies]:
            return openings
    raise RefusedError("the result was altered after the server signed it", Reason.RESULT_INVALID)


def _product(opening: pb.Opening, coefficients: bytes) -> Product:
    lanes, sums = np.frombuffer(opening.lanes, "<u2").astype(np.int64), np.frombuffer(opening.mask_sums, "<i8")
    return Product(Reading(opening.reading), opening.key_id, opening.lane_width, lanes, sums, coefficients)
