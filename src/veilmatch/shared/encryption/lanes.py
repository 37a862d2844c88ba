"""How codes lie in the slots of ciphertexts: one to a ciphertext, side by side in rows, or in diagonals."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from veilmatch.shared import limits
from veilmatch.shared.arrays import Integers
from veilmatch.shared.encryption.formats import PLAIN_MODULUS, ROTATION_STEPS, SLOTS, Suite

SCALE = 250
"""The length to which a real vector is scaled before it is rounded."""
MOST_ROTATIONS = 128
"""More rotations would overflow the kernel's sums of 128 bits."""
ROWS_A_BLOCK = 32
"""A block that has no diagonals holds this many rows."""
ROTATIONS_A_PRODUCT = 3.5
"""Concealing, carrying and decrypting one product costs about as much as this many rotations."""


@dataclass(frozen=True)
class Layout:
    """A code of `width` symbols lies at the start of a lane. With `signs`, its bits are written as ±1."""

    width: int
    signs: bool
    filled: bool = True
    """True if lanes are filled up with zeros to a power of two, so that rotations keep them whole.

    The old suites did not fill them up.
    """

    def under(self, suite: Suite) -> "Layout":
        return replace(self, filled=not suite.old)

    @property
    def lane_width(self) -> int:
        return 1 << (self.width - 1).bit_length() if self.filled else self.width

    @property
    def lanes(self) -> int:
        return SLOTS // self.lane_width

    @property
    def squared_length(self) -> int:
        return self.width if self.signs else SCALE**2

    def values(self, codes: Integers) -> Integers:
        return np.asarray(2 * codes - 1 if self.signs else codes)

    def cut(self, slots: Integers) -> Integers:
        """Returns a view of the slots that can hold a symbol, with one row for each lane."""
        return slots[: self.lanes * self.lane_width].reshape(self.lanes, -1)[:, : self.width]

    def lanes_by_row(self, places: Iterable[int]) -> dict[int, Integers]:
        """Returns the lanes of these places, by the number of their row, in order."""
        rows, lanes = np.divmod(np.array(sorted(places), np.int64), self.lanes)
        return {row: lanes[rows == row] for row in dict.fromkeys(rows.tolist())}

    @property
    def rotations(self) -> list[int]:
        """The numbers of diagonals that a block can have, smallest first. With 1, its rows serve as its diagonals."""
        possible = [self.lane_width // step for step in ROTATION_STEPS[::-1]] if self.lanes > 1 else []
        return [1, *(each for each in possible if 1 < each <= MOST_ROTATIONS)]

    def block_size(self, gallery: int, *, searchable: bool = True) -> int:
        """Returns the number of templates in a block that makes it cheapest to search `gallery` templates."""
        if not searchable or self.rotations == [1]:
            return min(ROWS_A_BLOCK * self.lanes, limits.BATCH)
        sizes = [each * self.lanes for each in self.rotations if each * self.lanes >= limits.TEMPLATES_PER_SUBJECT]
        return min(sizes, key=lambda size: size / self.lanes + ROTATIONS_A_PRODUCT * -(-gallery // size))

    def singly(self, count: int = 1) -> "Arrangement":
        return Arrangement(self, count, rotations=0)

    def packed(self, count: int, *, diagonals: bool = True) -> "Arrangement":
        """Returns the arrangement of a block, with as few diagonals as hold all of its templates."""
        fitting = (each for each in self.rotations if diagonals and each * self.lanes >= count)
        return Arrangement(self, count, next(fitting, 1))


@dataclass(frozen=True)
class Arrangement:
    """The ciphertexts that hold `count` codes.

    With 0 `rotations`, each code fills all lanes of a ciphertext of its own. Otherwise the codes lie in rows, one in
    each lane. With more than 1, that many diagonals follow the rows and hold the codes once more.
    """

    layout: Layout
    count: int
    rotations: int

    @property
    def rows(self) -> range:
        return range(-(-self.count // self.layout.lanes) if self.rotations else self.count)

    @property
    def diagonals(self) -> range:
        return range(len(self.rows), len(self))

    @property
    def step(self) -> int:
        """The number of slots that a template has in each diagonal. Diagonal j meets the probe rotated by j steps."""
        return self.layout.lane_width // max(self.rotations, 1)

    def __len__(self) -> int:
        return len(self.rows) + self.rotations * (self.rotations > 1)

    def slots(self, values: Integers) -> Iterator[Integers]:
        """Yields the slots of each ciphertext. It is linear in the values, so each party can spread its own share."""
        lanes, turns = self.layout.lanes, self.rotations
        whole = np.zeros(
            (max(len(self.rows), turns) * lanes if turns else self.count, self.layout.lane_width), np.int64
        )
        whole[: self.count, : self.layout.width] = values
        if not turns:
            yield from (np.tile(code, lanes) for code in whole)
            return
        yield from whole.reshape(-1, SLOTS)[: len(self.rows)]
        templates = np.arange(len(whole))
        for turn in range(len(self.diagonals)):
            yield whole.reshape(-1, self.step).take(templates * turns + (templates + turn) % turns, axis=0).ravel()


def lane_sums(slots: Integers, width: int) -> Integers:
    return np.asarray(np.einsum("ij->i", slots.reshape(-1, width)))


def centred(values: Integers, modulus: int = PLAIN_MODULUS) -> Integers:
    """Returns the residues nearest to zero."""
    return np.asarray((values + modulus // 2) % modulus - modulus // 2)
