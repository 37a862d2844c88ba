"""The server's part: multiply slot by slot, and mask. It needs only the public key, and learns nothing."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from veilmatch.shared.arrays import Integers
from veilmatch.shared.encryption import seal
from veilmatch.shared.encryption.formats import (
    MASKED_CODE,
    PLAIN_MODULUS,
    RESULT,
    SLOTS,
    Ciphertext,
    Product,
    PublicKey,
    Reading,
    Suite,
)
from veilmatch.shared.encryption.lanes import Layout, length_checks
from veilmatch.shared.encryption.stock import Stock
from veilmatch.shared.errors import Reason, RefusedError
from veilmatch.shared.keys import SYSTEM_DRAWS

Row = tuple[Ciphertext, Integers | None]
"""A stored ciphertext with the lanes to reveal, or None if all hold one template."""
_MOST_MASKS = 128
_CHECKS_OF_A_PACKED_TEMPLATE = 8
"""It lies in one lane, so each check of its length takes a product."""


def check_key(ciphertext: Ciphertext, key: PublicKey) -> Ciphertext:
    """SEAL itself would accept a ciphertext of another key without an error."""
    if (ciphertext.suite, ciphertext.key_id) != (key.suite, key.key_id):
        raise RefusedError(
            f"the ciphertext has the key id {ciphertext.key_id.hex()} ({ciphertext.suite}), but "
            f"{key.key_id.hex()} ({key.suite}) is in use here; use a profile of this deployment",
            Reason.KEY_MISMATCH,
        )
    return ciphertext


@dataclass(frozen=True, eq=False)
class Loaded:
    """A code's ciphertexts, ready to multiply: one, or its pieces.

    Winograd (1968) halves the multiplications of an inner product: ac + bd = (a + d)(b + c) − ab − cd. The last two
    terms each depend on one side alone, and `paired` is their sum for this side, made once. In BGV the outcome is
    the very same ciphertext.
    """

    pieces: list[seal.Native]
    paired: seal.Native | None = None


class Multiplier:
    """Makes masked products under one key. `prepare_one` makes a mask ahead."""

    def __init__(self, key: PublicKey) -> None:
        self._key = key
        self._engine = seal.engine(key.suite)
        self._masks = Stock(self._make_mask, _MOST_MASKS)
        self._zeros = Stock(lambda: seal.zero(key), _MOST_MASKS)

    def prepare_one(self) -> bool:
        """Makes one mask. Returns False, and makes none, if enough are ready."""
        return self._masks.add_one() | self._zeros.add_one()

    def load(self, ciphertexts: Iterable[Ciphertext], *, often: bool = False) -> Loaded:
        """Loads a code into SEAL. If it will be multiplied `often`, half of that work is done now."""
        pieces = [self._engine.load(check_key(each, self._key).coefficients) for each in ciphertexts]
        if not often or len(pieces) == 1 or self._key.suite is not Suite.BGV:
            return Loaded(pieces)
        paired = self._engine.empty()
        self._engine.evaluator.multiply(pieces[0], pieces[1], paired)
        self._add_products(paired, zip(pieces[2::2], pieces[3::2], strict=False))
        return Loaded(pieces, paired)

    def checks(self, layout: Layout, code: Loaded, lanes: Integers | None = None) -> list[Product]:
        """Returns the products by which the key holder tells whether a code is well formed.

        The code fills every lane, as a probe does, unless `lanes` names those that hold stored templates.
        """
        lane, ones = _lane(layout, code), np.ones(layout.width, np.int64)
        in_use = [layout.spread(ones)] if len(code.pieces) == 1 else layout.spread_pieces(ones)
        found, repeats = [], _CHECKS_OF_A_PACKED_TEMPLATE
        if lanes is None:
            lanes, repeats = np.arange(lane.lanes), length_checks(lane.lanes)
            found = [self._equal_lanes(lane, code)] if lane.lanes > 1 else []
        if not layout.signs:
            return found + [self._lengths(lane, code, in_use, lanes) for _ in range(repeats)]
        # The plain modulus is prime, so a slot whose square is 1 holds ±1. The squares say nothing else.
        slots = lane.cut(np.arange(SLOTS))[lanes].ravel()
        return found + [
            self._masked(Loaded([piece]), Loaded([piece]), Reading.SQUARES, 1, slots[used[slots] == 1])
            for piece, used in zip(code.pieces, in_use, strict=True)
        ]

    def _lengths(self, lane: Layout, code: Loaded, in_use: Sequence[Integers], lanes: Integers) -> Product:
        shifted = [self._engine.empty() for _ in code.pieces]
        for piece, used, target in zip(code.pieces, in_use, shifted, strict=True):
            # Huge entries can be chosen whose squares wrap to the right length. A secret r shifts that by r·probe.
            # Where an honest probe holds 0, r is uniform, so that anything else there is caught.
            secret = SYSTEM_DRAWS.integers(3, SLOTS) - 1
            secret[used == 0] = SYSTEM_DRAWS.integers(PLAIN_MODULUS, int((used == 0).sum()))
            self._engine.evaluator.add_plain(piece, self._engine.encode(secret), target)
        return self._masked(code, Loaded(shifted), Reading.LENGTHS, lane.width, lanes)

    def _equal_lanes(self, lane: Layout, code: Loaded) -> Product:
        """The code under a uniform mask that is the same in every lane.

        Pieces are first added up with secret, uniform weights. If the lanes of any piece differ, then so do those of
        the sum, except with a chance of one in the plain modulus.
        """
        engine, total, term = self._engine, self._zeros.take(), self._engine.empty()
        mask = SYSTEM_DRAWS.integers(PLAIN_MODULUS, SLOTS)
        lane.cut(mask)[1:] = lane.cut(mask)[0]
        engine.evaluator.add_plain_inplace(total, engine.encode(mask))
        engine.evaluator.add_inplace(total, code.pieces[0])
        weights = 1 + SYSTEM_DRAWS.integers(PLAIN_MODULUS - 1, len(code.pieces) - 1)
        for piece, weight in zip(code.pieces[1:], weights.tolist(), strict=True):
            engine.evaluator.multiply_plain(piece, engine.constant(weight), term)
            engine.evaluator.add_inplace(total, term)
        engine.evaluator.mod_switch_to_next_inplace(total)
        lanes = np.arange(lane.lanes)
        return Product(Reading.LANES, self._key.key_id, lane.width, lanes, lanes[:0], engine.dump(total, MASKED_CODE))

    def scores(self, layout: Layout, probe: Loaded, stored: Loaded, lanes: Integers | None) -> Product:
        """Multiplies with the templates in `lanes` or, if that is None, with one template that fills every lane."""
        lane = _lane(layout, probe)
        if lanes is None:
            return self._masked(probe, stored, Reading.COPIES, lane.width, np.arange(lane.lanes))
        return self._masked(probe, stored, Reading.SCORES, lane.width, lanes)

    def _add_products(self, total: seal.Native, pairs: Iterable[tuple[seal.Native, seal.Native]]) -> None:
        evaluator, product = self._engine.evaluator, self._engine.empty()
        for one, other in pairs:
            evaluator.multiply(one, other, product)
            evaluator.add_inplace(total, product)

    def _add_inner_product(self, total: seal.Native, left: Loaded, right: Loaded) -> None:
        pairs = list(zip(left.pieces, right.pieces, strict=True))
        if left.paired is not None and right.paired is not None:
            evaluator, one, other = self._engine.evaluator, self._engine.empty(), self._engine.empty()
            while len(pairs) > 1:
                (a, c), (b, d), *pairs = pairs
                evaluator.add(a, d, one)
                evaluator.add(b, c, other)
                evaluator.multiply_inplace(one, other)
                evaluator.add_inplace(total, one)
            evaluator.sub_inplace(total, left.paired)
            evaluator.sub_inplace(total, right.paired)
        self._add_products(total, pairs)

    def _masked(self, left: Loaded, right: Loaded, reading: Reading, width: int, lanes: Integers) -> Product:
        # The mask is a fresh encryption. Otherwise the client, who knows its probe, could divide the template out.
        mask, total = self._masks.take()
        self._add_inner_product(total, left, right)
        # Dropping a prime halves the result, and buries the noise that depends on the inputs under rounding noise.
        self._engine.evaluator.mod_switch_to_next_inplace(total)
        sums = Layout(width, signs=False).sums(mask)[lanes]
        return Product(reading, self._key.key_id, width, lanes, sums, self._engine.dump(total, RESULT))

    def _make_mask(self) -> tuple[Integers, seal.Native]:
        mask, native = SYSTEM_DRAWS.integers(PLAIN_MODULUS, SLOTS), seal.zero(self._key)
        self._engine.evaluator.add_plain_inplace(native, self._engine.encode(mask))
        return mask, native

    def row_scores(self, layout: Layout, probe: Ciphertext, rows: Sequence[Row]) -> list[Product]:
        loaded = self.load([probe])
        return [self.scores(layout, loaded, self.load([row]), lanes) for row, lanes in rows]

    def match(self, layout: Layout, probe: Ciphertext, rows: Sequence[Row]) -> list[Product]:
        """Returns all that the key holder needs for a verification: the probe's checks, and then the scores."""
        return [*self.checks(layout, self.load([probe])), *self.row_scores(layout, probe, rows)]


def _lane(layout: Layout, probe: Loaded) -> Layout:
    return layout if len(probe.pieces) == 1 else layout.piece
