"""The server's part: multiply slot by slot, and mask. It needs only the public key, and learns nothing."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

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
from veilmatch.shared.keys import SYSTEM_DRAWS, Key

Block = tuple[Words, Integers | None]
"""A stored code as `arrange` gives it, with the lanes to reveal, or None if all hold one template."""
T = TypeVar("T")
_MOST_MASKS, _MOST_SHIFTS, _MOST_STOCKS = 64, 4, 16
_ONE_LANE = Layout(SLOTS, signs=False)
_CHECKS_OF_A_PACKED_TEMPLATE = 8
"""It lies in one lane, so each check of its length takes a product."""


def arrange(key: PublicKey, code: Sequence[Ciphertext]) -> Words:
    """A code's ciphertexts, one or its pieces, in the order in which they are multiplied."""
    return _interleaved(_pieces(key, code))


class Multiplier:
    """Makes masked products under one key, from any thread. SEAL holds the GIL, so its calls go through `run`."""

    def __init__(self, key: PublicKey, run: Callable[..., Any] = operator.call) -> None:
        self._key = key
        self._zero: Callable[[], bytes] = partial(run, partial(seal.last_zero, key))
        self._stocks: dict[object, Stock[Any]] = {}
        arithmetic, call = (fused, operator.call) if key.suite is Suite.BGV else (bfv, run)
        self._products: Callable[[Words, Sequence[Words]], list[Words]] = partial(call, arithmetic.products)
        self._drop_prime: Callable[[Words], Words] = partial(call, arithmetic.drop_prime)
        self._plaintext: Callable[[Integers, int], Words] = partial(call, arithmetic.plaintext)

    def prepare_one(self) -> bool:
        """Makes one mask or secret shift, which no query has a part in. Returns False if enough are ready."""
        return any(each.add_one() for each in self._stocks.values())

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
        pieces, lane = _pieces(self._key, code), layout if len(code) == 1 else layout.piece
        found, repeats = [], _CHECKS_OF_A_PACKED_TEMPLATE
        if lanes is None:
            lanes, repeats = np.arange(lane.lanes), length_checks(lane.lanes)
            found = [self._equal_lanes(lane, pieces)] if lane.lanes > 1 else []
        if not layout.signs:
            return found + [self._lengths(layout, lane, pieces, lanes) for _ in range(repeats)]
        # The plain modulus is prime, so a slot whose square is 1 holds ±1. The squares say nothing else.
        slots = lane.cut(np.arange(SLOTS))[lanes].ravel()
        return found + [
            self._masked(self._product(piece[None], piece[None]), Reading.SQUARES, 1, slots[used[slots] == 1])
            for piece, used in zip(pieces, _in_use(layout, len(pieces)), strict=True)
        ]

    def _lengths(self, layout: Layout, lane: Layout, pieces: Words, lanes: Integers) -> Product:
        shifted = pieces.copy()
        shifted[:, 0] = add(pieces[:, 0], self._take(_MOST_SHIFTS, self._shift, layout, len(pieces)))
        return self._masked(self._product(pieces, shifted), Reading.LENGTHS, lane.width, lanes)

    def _equal_lanes(self, lane: Layout, pieces: Words) -> Product:
        """The code under a uniform mask that is the same in every lane.

        Pieces are first added up with secret, uniform weights. If the lanes of any piece differ, then so do those of
        the sum, except with a chance of one in the plain modulus.
        """
        (_, mask), lanes = self._take(_MOST_MASKS, self._mask, lane), np.arange(lane.lanes)
        weights = 1 + SYSTEM_DRAWS.integers(PLAIN_MODULUS - 1, len(pieces) - 1)
        total = self._drop_prime(fused.weighted_sum(pieces, [1, *weights.tolist()]))
        return Product(Reading.LANES, self._key.key_id, lane.width, lanes, lanes[:0], _hidden(total, mask))

    def _product(self, left: Words, right: Words) -> Words:
        return self._products(_interleaved(left), [_interleaved(right)])[0]

    def _masked(self, product: Words, reading: Reading, width: int, lanes: Integers) -> Product:
        slots, mask = self._take(_MOST_MASKS, self._mask, _ONE_LANE)
        sums = Layout(width, signs=False).sums(slots)[lanes]
        return Product(reading, self._key.key_id, width, lanes, sums, _hidden(product, mask))

    def _mask(self, lane: Layout) -> tuple[Integers, Words]:
        """Uniform slots that are the same in every lane, and a fresh encryption of them.

        If it were not fresh, the client, who knows its probe, could divide the template out of a result.
        """
        slots = Key.generate().draws().integers(PLAIN_MODULUS, SLOTS)
        lane.cut(slots)[1:] = lane.cut(slots)[0]
        fresh = MASKED_CODE.view(self._zero()).copy()
        fresh[0] = add(fresh[0], self._plaintext(slots, MASKED_CODE.primes))
        return slots, fresh

    def _shift(self, layout: Layout, pieces: int) -> Words:
        """Huge entries can be chosen whose squares wrap to the right length. A secret r shifts that by r·probe.

        Where an honest probe holds 0, r is uniform, so that anything else there is caught.
        """
        unused, draws = np.array(_in_use(layout, pieces)) == 0, Key.generate().draws()
        secret = draws.integers(3, unused.size).reshape(unused.shape) - 1
        secret[unused] = draws.integers(PLAIN_MODULUS, int(unused.sum()))
        return np.array([self._plaintext(each, FRESH.primes) for each in secret])

    def _take(self, most: int, make: Callable[..., T], *arguments: object) -> T:
        """One that was made ahead, if there is one. Only the latest kinds are kept in stock."""
        stock: Stock[T] | None = self._stocks.get(kind := (make, *arguments))
        if stock is None:
            stock = Stock(partial(make, *arguments), most)
            self._stocks = dict([(kind, stock), *self._stocks.items()][:_MOST_STOCKS])
        return stock.take()


def _hidden(ciphertext: Words, mask: Words) -> bytes:
    return b"".join([add(ciphertext[:2], mask).data, ciphertext[2:].data])


def _in_use(layout: Layout, pieces: int) -> list[Integers]:
    """For each ciphertext of a code, 1 in the slots that hold a symbol."""
    ones = np.ones(layout.width, np.int64)
    return [layout.spread(ones)] if pieces == 1 else layout.spread_pieces(ones)


def _pieces(key: PublicKey, code: Sequence[Ciphertext]) -> Words:
    return np.array([FRESH.view(check_key(each, key).coefficients) for each in code])


def _interleaved(pieces: Words) -> Words:
    return np.ascontiguousarray(pieces.transpose(2, 3, 0, 1))
