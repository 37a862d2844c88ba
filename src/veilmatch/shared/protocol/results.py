"""Results on their way from the server to the key holder, through a client who can neither read nor change them."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from veilmatch.service.rate_limits import Guard
from veilmatch.shared import limits
from veilmatch.shared.encryption.formats import Product, Reading
from veilmatch.shared.encryption.lanes import Layout
from veilmatch.shared.errors import Reason, RefusedError
from veilmatch.shared.keys import Key
from veilmatch.shared.protocol.decisions import Decider
from veilmatch.shared.signing import open_signed
from veilmatch.v1 import common_pb2
from veilmatch.v1 import keyholder_pb2 as pb

RESULT_SECONDS = 60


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


@dataclass(frozen=True)
class Answers:
    """How the server counts queries, and signs what it says to them."""

    decider: Decider
    attempts: Guard
    link_key: Key

    def result(
        self, header: pb.ResultHeader, products: Sequence[Product], pseudonyms: Sequence[bytes] = ()
    ) -> pb.MaskedResult:
        """In a search, `pseudonyms` says whose the scores of the one product are."""
        openings = pb.Openings()
        for product in products:
            openings.openings.add(
                digest=product.digest,
                key_id=product.key_id,
                reading=pb.Reading.ValueType(product.reading),
                lane_width=product.lane_width,
                lanes=product.lanes.astype("<u2").tobytes(),
                mask_sums=product.mask_sums.astype("<i8").tobytes(),
                pseudonyms=pseudonyms,
            )
        header.sealed_openings = self.link_key.seal(openings.SerializeToString(), header.result_id)
        return pb.MaskedResult(
            header=self.decider.signer.sign(header), products=[each.coefficients for each in products]
        )


def read_result(
    result: pb.MaskedResult, server_key: bytes, link_key: Key
) -> tuple[pb.ResultHeader, list[tuple[Product, Sequence[bytes]]]]:
    """The header, and each product with its pseudonyms, if all is as the server signed it."""
    header = open_signed(result.header, pb.ResultHeader, [server_key])
    if header is None:
        raise RefusedError(
            "the result's signature does not hold: it was altered, or comes from another server", Reason.RESULT_INVALID
        )
    openings = pb.Openings.FromString(link_key.unseal(header.sealed_openings, header.result_id)).openings
    products = [_product(each, coefficients) for each, coefficients in zip(openings, result.products, strict=False)]
    signed_for = [each.digest for each in openings]
    if len(result.products) != len(openings) or [each.digest for each in products] != signed_for:
        raise RefusedError("the result was altered after the server signed it", Reason.RESULT_INVALID)
    return header, [(product, opening.pseudonyms) for product, opening in zip(products, openings, strict=True)]


def _product(opening: pb.Opening, coefficients: bytes) -> Product:
    lanes, sums = np.frombuffer(opening.lanes, "<u2").astype(np.int64), np.frombuffer(opening.mask_sums, "<i8")
    return Product(Reading(opening.reading), opening.key_id, opening.lane_width, lanes, sums, coefficients)
