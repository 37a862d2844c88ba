"""The server's part: multiply slot by slot, and mask. It needs only the public key, and learns nothing."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from veilmatch.shared.arrays import Integers, Words
from veilmatch.shared.encryption import bfv, fused, seal
from veilmatch.shared.encryption.formats import (
    FRESH,
    MASKED_CODE,
    PLAIN_MODULUS,
    SLOTS,
    Ciphertext,
    Product,
    PublicKey,
    Reading,
    Row,
    Suite,
    add,
    check_key,
)
from veilmatch.shared.encryption.lanes import Layout, length_checks
from veilmatch.shared.encryption.stock import Stock
from veilmatch.shared.keys import SYSTEM_DRAWS

Block = tuple[Words, Integers | None]
"""A stored code as `arrange` gives it, with the lanes to reveal, or None if all hold one template."""
_MOST_ZEROS = 64
_CHECKS_OF_A_PACKED_TEMPLATE = 8
"""It lies in one lane, so each check of its length takes a product."""


def arrange(key: PublicKey, code: Sequence[Ciphertext]) -> Words:
    """A code's ciphertexts, one or its pieces, in the order in which they are multiplied."""
    return _interleaved(_pieces(key, code))


class Multiplier:
    """Makes masked products under one key, from any thread. SEAL holds the GIL, so its calls go through `run`."""

    def __init__(self, key: PublicKey, run: Callable[..., Any] = operator.call) -> None:
        self._key = key
        self._zeros: Stock[bytes] = Stock(partial(run, seal.last_zero, key), _MOST_ZEROS)
        arithmetic, call = (fused, operator.call) if key.suite is Suite.BGV else (bfv, run)
        self._products: Callable[[Words, Sequence[Words]], list[Words]] = partial(call, arithmetic.products)
        self._drop_prime: Callable[[Words], Words] = partial(call, arithmetic.drop_prime)
        self._plaintext: Callable[[Integers, int], Words] = partial(call, arithmetic.plaintext)

    def prepare_one(self) -> bool:
        """Makes one mask's encryption of zero. Returns False, and makes none, if enough are ready."""
        return self._zeros.add_one()

    def match(self, layout: Layout, probe: Ciphertext, rows: Sequence[Row]) -> list[Product]:
        """Returns all that the key holder needs for a verification: the probe's checks, and then the scores."""
        return [*self.checks(layout, [probe]), *self.row_scores(layout, probe, rows)]

    def row_scores(self, layout: Layout, probe: Ciphertext, rows: Sequence[Row]) -> list[Product]:
        arranged = arrange(self._key, [probe])
        return self.scores(layout, arranged, [(arrange(self._key, [row]), lanes) for row, lanes in rows])

    def scores(self, layout: Layout, probe: Words, blocks: Sequence[Block]) -> list[Product]:
        lane = layout if probe.shape[2] == 1 else layout.piece
        return [
            self._masked(product, Reading.COPIES, lane.width, np.arange(lane.lanes))
            if lanes is None
            else self._masked(product, Reading.SCORES, lane.width, lanes)
            for product, (_, lanes) in zip(self._products(probe, [each for each, _ in blocks]), blocks, strict=True)
        ]

    def checks(self, layout: Layout, code: Sequence[Ciphertext], lanes: Integers | None = None) -> list[Product]:
        """Returns the products by which the key holder tells whether a code is well formed.

        The code fills every lane, as a probe does, unless `lanes` names those that hold stored templates.
        """
        pieces, ones = _pieces(self._key, code), np.ones(layout.width, np.int64)
        lane, in_use = (layout, [layout.spread(ones)]) if len(code) == 1 else (layout.piece, layout.spread_pieces(ones))
        found, repeats = [], _CHECKS_OF_A_PACKED_TEMPLATE
        if lanes is None:
            lanes, repeats = np.arange(lane.lanes), length_checks(lane.lanes)
            found = [self._equal_lanes(lane, pieces)] if lane.lanes > 1 else []
        if not layout.signs:
            return found + [self._lengths(lane, pieces, in_use, lanes) for _ in range(repeats)]
        # The plain modulus is prime, so a slot whose square is 1 holds ±1. The squares say nothing else.
        slots = lane.cut(np.arange(SLOTS))[lanes].ravel()
        return found + [
            self._masked(self._product(piece[None], piece[None]), Reading.SQUARES, 1, slots[used[slots] == 1])
            for piece, used in zip(pieces, in_use, strict=True)
        ]

    def _lengths(self, lane: Layout, pieces: Words, in_use: Sequence[Integers], lanes: Integers) -> Product:
        shifted = pieces.copy()
        for piece, used in zip(shifted, in_use, strict=True):
            # Huge entries can be chosen whose squares wrap to the right length. A secret r shifts that by r·probe.
            # Where an honest probe holds 0, r is uniform, so that anything else there is caught.
            secret = SYSTEM_DRAWS.integers(3, SLOTS) - 1
            secret[used == 0] = SYSTEM_DRAWS.integers(PLAIN_MODULUS, int((used == 0).sum()))
            piece[0] = add(piece[0], self._plaintext(secret, FRESH.primes))
        return self._masked(self._product(pieces, shifted), Reading.LENGTHS, lane.width, lanes)

    def _equal_lanes(self, lane: Layout, pieces: Words) -> Product:
        """The code under a uniform mask that is the same in every lane.

        Pieces are first added up with secret, uniform weights. If the lanes of any piece differ, then so do those of
        the sum, except with a chance of one in the plain modulus.
        """
        mask, lanes = SYSTEM_DRAWS.integers(PLAIN_MODULUS, SLOTS), np.arange(lane.lanes)
        lane.cut(mask)[1:] = lane.cut(mask)[0]
        weights = 1 + SYSTEM_DRAWS.integers(PLAIN_MODULUS - 1, len(pieces) - 1)
        total = self._drop_prime(fused.weighted_sum(pieces, [1, *weights.tolist()]))
        return Product(Reading.LANES, self._key.key_id, lane.width, lanes, lanes[:0], self._hidden(total, mask))

    def _product(self, left: Words, right: Words) -> Words:
        return self._products(_interleaved(left), [_interleaved(right)])[0]

    def _masked(self, product: Words, reading: Reading, width: int, lanes: Integers) -> Product:
        mask = SYSTEM_DRAWS.integers(PLAIN_MODULUS, SLOTS)
        sums = Layout(width, signs=False).sums(mask)[lanes]
        return Product(reading, self._key.key_id, width, lanes, sums, self._hidden(product, mask))

    def _hidden(self, ciphertext: Words, mask: Integers) -> bytes:
        """The mask is a fresh encryption. Otherwise the client, who knows its probe, could divide the template out."""
        fresh = add(ciphertext[:2], MASKED_CODE.view(self._zeros.take()))
        fresh[0] = add(fresh[0], self._plaintext(mask, MASKED_CODE.primes))
        return b"".join([fresh.data, ciphertext[2:].data])


def _pieces(key: PublicKey, code: Sequence[Ciphertext]) -> Words:
    return np.array([FRESH.view(check_key(each, key).coefficients) for each in code])


def _interleaved(pieces: Words) -> Words:
    return np.ascontiguousarray(pieces.transpose(2, 3, 0, 1))
