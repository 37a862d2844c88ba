"""The server's part: multiply slot by slot, and conceal. It needs only public keys, and learns nothing."""

import dataclasses
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from veilmatch.shared.arrays import Integers, Words
from veilmatch.shared.encryption import bfv, ring
from veilmatch.shared.encryption.encrypting import Cover, cover, ternary
from veilmatch.shared.encryption.formats import (
    PLAIN_MODULUS,
    RESULT,
    SLOTS,
    Ciphertext,
    Product,
    PublicKey,
    Reading,
    Row,
)
from veilmatch.shared.encryption.lanes import Arrangement, Layout, lane_sums
from veilmatch.shared.encryption.stock import Take
from veilmatch.shared.keys import Key

_MOST_FREE_CHECKS = 64
"""A short code has more lanes than it needs checks. Up to this many are used, since they take no further product."""


class Multiplier:
    """Makes concealed products under one key, from any thread. SEAL holds the GIL, so its calls go through `run`."""

    def __init__(self, key: PublicKey, run: Callable[..., Any] = operator.call, take: Take = operator.call) -> None:
        self._key = key
        self._take = take
        self._products: Callable[[Words, Sequence[Words]], list[Words]] = (
            ring.products if key.suite.is_bgv else partial(run, bfv.products)
        )

    def row_scores(self, layout: Layout, probe: Ciphertext, rows: Sequence[Row]) -> list[Product]:
        blocks = [(ring.interleaved([row.words]), lanes) for row, lanes in rows]
        return self.scores(layout.lane_width, ring.interleaved([probe.words]), blocks)

    def scores(self, lane_width: int, probe: Words, blocks: Sequence[tuple[Words, Integers]]) -> list[Product]:
        """Returns the probe's concealed product with each block, which comes with the lanes to reveal.

        The probe's rotations and each block's diagonals must be interleaved.
        """
        products = self._products(probe, [block for block, _ in blocks])
        return [
            self._concealed(product, Reading.SCORES, lane_width, lanes)
            for product, (_, lanes) in zip(products, blocks, strict=True)
        ]

    def checks(self, arrangement: Arrangement, ciphertexts: Sequence[Ciphertext], times: int) -> Iterator[Product]:
        """Yields the products by which the key holder checks the length of each code that many times.

        A code of signs is checked once, which is exact: only ±1 squares to 1 modulo a prime.
        """
        layout, count = arrangement.layout, arrangement.count
        if arrangement.diagonals and not layout.signs:
            diagonals = [ciphertexts[at].words for at in arrangement.diagonals]
            yield from self._lengths(diagonals, arrangement.step, np.arange(count), times)
            return
        for row in arrangement.rows:
            words, repeats = ciphertexts[row].words, times
            if arrangement.rotations:
                codes = np.arange(row * layout.lanes, min((row + 1) * layout.lanes, count))
            else:  # The code is in every lane, and each lane is another check.
                codes, repeats = (
                    np.full(1 if layout.signs else min(layout.lanes, _MOST_FREE_CHECKS), row),
                    -(-times // layout.lanes),
                )
            if layout.signs:
                slots = layout.cut(np.arange(SLOTS))[: len(codes)].ravel()
                product = self._concealed(self._square([words]), Reading.SQUARES, 1, slots)
                yield dataclasses.replace(product, codes=codes.repeat(layout.width))
            else:
                yield from self._lengths([words], layout.lane_width, codes, repeats)

    def _lengths(self, parts: Sequence[Words], lane_width: int, codes: Integers, times: int) -> Iterator[Product]:
        """Yields products whose lanes sum to code · (code + r), for a secret r.

        A forger could choose huge entries whose squares wrap round to the right length, but r · code then shifts that
        length.
        """
        square, draws = self._square(parts), Key.generate().draws()
        for _ in range(times):
            total = square.copy()
            for part in parts:
                ring.multiply_add(ring.encode(self._key.suite, ternary(draws)), part, total)
            product = self._concealed(total, Reading.LENGTHS, lane_width, np.arange(len(codes)))
            yield dataclasses.replace(product, codes=codes)

    def _square(self, parts: Sequence[Words]) -> Words:
        return self._products(both := ring.interleaved(parts), [both])[0]

    def _concealed(self, product: Words, reading: Reading, lane_width: int, lanes: Integers) -> Product:
        own: Cover = self._take(_new_cover, self._key)
        sums = lane_sums(own.mask, lane_width)[lanes] % PLAIN_MODULUS
        return Product(reading, self._key.key_id, lane_width, lanes, sums, own.conceal(product))


def _new_cover(key: PublicKey) -> Cover:
    mask = Key.generate().draws().integers(PLAIN_MODULUS, SLOTS)
    return cover(key, RESULT.polynomials, mask)
