"""How codes lie in a ciphertext's slots: whole, in rows, or cut into pieces for a search."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from veilmatch.shared.arrays import Integers
from veilmatch.shared.encryption.formats import PLAIN_MODULUS, SLOTS

SCALE = 250
"""The length to which a real vector is scaled before it is rounded."""
LENGTH_TOLERANCE = 0.01
"""How far the squared length of a rounded vector may be from `SCALE` squared."""
MOST_PIECES = 32
"""More pieces make a search faster and its probe larger, and use up more of the noise budget."""


@dataclass(frozen=True)
class Layout:
    """A code of `width` symbols in each whole lane. With `signs`, its bits are written as ±1."""

    width: int
    signs: bool

    @property
    def lanes(self) -> int:
        return SLOTS // self.width

    @property
    def squared_length(self) -> int:
        return self.width if self.signs else SCALE**2

    @property
    def largest_product(self) -> int:
        """No two honest codes have an inner product beyond this (Cauchy and Schwarz)."""
        return self.width if self.signs else int(SCALE**2 * (1 + LENGTH_TOLERANCE))

    def spread(self, code: Integers) -> Integers:
        return self.place(np.broadcast_to(code, (self.lanes, self.width)))

    def place(self, codes: Integers, first_lane: int = 0) -> Integers:
        """Returns slots with one code in each lane from `first_lane` on, and zeros elsewhere."""
        slots = np.zeros(SLOTS, np.int64)
        self.cut(slots)[first_lane : first_lane + len(codes)] = self.values(codes)
        return slots

    def values(self, codes: Integers) -> Integers:
        return np.asarray(2 * codes - 1 if self.signs else codes)

    def rows(self, codes: Integers) -> list[Integers]:
        """Returns the slots of as few ciphertexts as can hold the codes, one in each lane."""
        return [self.place(codes[start : start + self.lanes]) for start in range(0, len(codes), self.lanes)]

    def row_count(self, codes: int) -> int:
        return -(-codes // self.lanes)

    def lanes_by_row(self, places: Iterable[int]) -> dict[int, Integers]:
        """Returns the lanes of these places, by the number of their row, in order."""
        rows, lanes = np.divmod(np.array(sorted(places), np.int64), self.lanes)
        return {row: lanes[rows == row] for row in dict.fromkeys(rows.tolist())}

    @property
    def piece(self) -> "Layout":
        """The layout of each ciphertext of a search, whose lanes hold one piece of a code each."""
        return Layout(-(-self.width // MOST_PIECES), signs=False)

    @property
    def piece_count(self) -> int:
        return -(-self.width // self.piece.width)

    @property
    def block_size(self) -> int:
        """The number of templates that are searched with one product."""
        return self.piece.lanes

    def pieces(self, codes: Integers) -> list[Integers]:
        """Cuts up to `block_size` codes into pieces. The j-th ciphertext's slots hold piece j of every code."""
        values = np.pad(self.values(codes), ((0, 0), (0, -self.width % self.piece.width)))
        return [self.piece.place(each) for each in np.hsplit(values, self.piece_count)]

    def piece_positions(self, codes: int) -> range:
        """Where the pieces are among the ciphertexts of a block of this many codes."""
        return range(self.row_count(codes), self.row_count(codes) + self.piece_count)

    def spread_pieces(self, code: Integers) -> list[Integers]:
        return self.pieces(np.broadcast_to(code, (self.block_size, self.width)))

    def block(self, codes: Integers, *, with_pieces: bool) -> list[Integers]:
        """The slots of a block's ciphertexts: rows to verify with, and then pieces to search."""
        return [*self.rows(codes), *(self.pieces(codes) if with_pieces else ())]

    def cut(self, slots: Integers) -> Integers:
        """A view of the data slots, one row a lane."""
        return slots[: self.lanes * self.width].reshape(self.lanes, self.width)

    def sums(self, slots: Integers) -> Integers:
        return centred(self.cut(slots).sum(axis=1))


def length_checks(lanes: int) -> int:
    """How many products it takes to check a probe's length at least 16 times, with one check in each lane."""
    return -(-16 // lanes)


def centred(values: Integers) -> Integers:
    """The residues nearest to zero."""
    half = PLAIN_MODULUS // 2
    return np.asarray((values + half) % PLAIN_MODULUS - half)
