"""Finds how a record is cut into fields, so that fields can be compared although their places differ.

Two kinds of framing are known: a length before each field, and a separator between fields.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from veilmatch.shared.arrays import Codes, Integers

_FORMS = ("a byte", *(f"{size} bytes, {end}-endian" for size in (2, 4) for end in ("big", "little")), "a varint")
_HEADERS, _UNITS, _GAPS = range(41), (1, 2, 3, 4, 8), (0, 1, 2, 3, 4, 8, 12, 16, 28, 32, -1, -2, -4)
"""What is tried: the bytes before the first length; the bytes that a length counts in; and the bytes of a field that
its length leaves out, such as a type, a nonce or a tag. Those are negative if a length counts itself."""
_LONGEST_TRAILER = 63
_MOST_FIELDS = 512
_RECORDS = 24
_FEWEST_WITHOUT_AN_END = 8


@dataclass(frozen=True)
class LengthPrefixes:
    header: int
    form: int
    unit: int
    gap: int
    trailer: int
    count: int
    """The most fields that are read."""

    def __str__(self) -> str:
        return f"fields that each follow their length in {_FORMS[self.form]}, from byte {self.header} on"

    def fields(self, data: Codes, sizes: Integers) -> tuple[Integers, Integers]:
        """Returns where each field of each record starts, and its bytes. A field that is missing has none."""
        rows, at, found = np.arange(len(data)), np.full(len(data), self.header), []
        values, widths = (each[self.form] for each in _numbers(data))
        for _ in range(self.count):
            inside = np.minimum(at, data.shape[1])
            start = at + widths[rows, inside]
            at = start + np.maximum(values[rows, inside] * self.unit + self.gap, 0)
            found.append((start, np.where(at - max(self.gap, 0) <= sizes - self.trailer, at - start, 0)))
        starts, lengths = np.transpose(found, (1, 2, 0))
        return starts, lengths


@dataclass(frozen=True)
class Separators:
    byte: int
    count: int

    def __str__(self) -> str:
        return f"fields that the byte {self.byte:#04x} separates"

    def fields(self, data: Codes, sizes: Integers) -> tuple[Integers, Integers]:
        places = np.arange(data.shape[1] + self.count)
        marked = np.pad(data == self.byte, ((0, 0), (0, self.count))) | (places >= sizes[:, None])
        ends = np.argsort(~marked, axis=1, kind="stable")[:, : self.count]
        starts = np.pad(ends[:, :-1] + 1, ((0, 0), (1, 0)))
        return starts, ends - starts


Framing = LengthPrefixes | Separators


def find(data: Codes, sizes: Integers) -> Framing | None:
    """Looks for a way in which records are cut into fields.

    `data` has the bytes of a record in each row, and `sizes` says how many of them are its own.
    """
    rows = np.unique(np.linspace(0, len(data) - 1, _RECORDS).astype(int))
    data, sizes = data[rows], np.minimum(sizes[rows], data.shape[1])
    found: list[Framing] = [*_length_prefixes(data, sizes), *_separators(data, sizes)]
    for framing in found:
        if np.count_nonzero(np.ptp(framing.fields(data, sizes)[1], axis=0)) > 1:
            return framing
    return None


def _numbers(data: Codes) -> tuple[Integers, Integers]:
    """Returns, by form, record and place, the number that stands there and the bytes that it takes."""
    filled = np.pad(data, ((0, 0), (0, 4))).astype(np.int64)
    a, b, c, d = (filled[:, shift : shift + data.shape[1] + 1] for shift in range(4))
    varint = np.where(a < 128, a, a - 128 | b << 7)
    values = np.array(
        [a, a << 8 | b, b << 8 | a, a << 24 | b << 16 | c << 8 | d, d << 24 | c << 16 | b << 8 | a, varint]
    )
    return values, np.array([*(np.full_like(a, width) for width in (1, 2, 2, 4, 4)), 1 + (a >= 128)])


def _length_prefixes(data: Codes, sizes: Integers) -> list[LengthPrefixes]:
    """Walks each record in every way, and returns the likeliest of the ways that hold.

    A way holds if it comes to the same distance from the end in every record. Records that are filled up with random
    bytes have no such end, so a way also holds if it goes far on lengths that are much smaller than the other bytes.
    """
    ways = np.array(list(product(_HEADERS, range(len(_FORMS)), _UNITS, _GAPS)))
    values, widths = _numbers(data)
    ends, counts = np.full(len(ways), -1), np.empty((len(ways), 0), np.int64)
    for row, size in enumerate(sizes):
        reached, count = _walk(ways, values[:, row], widths[:, row], size)
        ends, counts = ends & reached, np.column_stack([counts, count])
        holds = ((ends != 0) & (count > 1)) | (counts.min(axis=1) >= _FEWEST_WITHOUT_AN_END)
        ways, ends, counts = ways[holds], ends[holds], counts[holds]
    found, typical = [], data.sum() / max(sizes.sum(), 1)
    for at in np.lexsort((-counts.min(axis=1), ends == 0))[:8]:
        end, (header, form, unit, gap) = int(ends[at]), ways[at].tolist()
        trailer, count = ((end & -end).bit_length() - 1, counts[at].max()) if end else (0, counts[at].min())
        framing = LengthPrefixes(header, form, unit, gap, trailer, int(count))
        if end or np.median(framing.fields(data, sizes)[1] - gap) / unit < typical / 4:
            found.append(framing)
    return found


def _walk(ways: Integers, values: Integers, widths: Integers, size: int) -> tuple[Integers, Integers]:
    """Returns for each way a bit for every distance from the record's end at which a field ends, and how many fit."""
    reached, count = np.zeros((2, len(ways)), np.int64)
    going = np.flatnonzero(ways[:, 0] < size)
    at = ways[going, 0]
    for _ in range(_MOST_FIELDS):
        _, form, unit, gap = ways[going].T
        length = values[form, at] * unit + gap
        at = at + widths[form, at] + length
        left = size - at + np.maximum(gap, 0)  # The last field may lack the gap, where that is the next one's type.
        fits = (left >= 0) & (length >= 0)
        count[going] += fits
        reached[going] |= (fits & (left < _LONGEST_TRAILER)).astype(np.int64) << left.clip(0, _LONGEST_TRAILER - 1)
        going, at = (each[fits & (at < size)] for each in (going, at))
        if not len(going):
            break
    return reached, count


def _separators(data: Codes, sizes: Integers) -> list[Separators]:
    """Returns the bytes that may separate fields.

    A separator stands equally often in nearly every record. Now and then a field holds one by chance.
    """
    counts = np.array([np.bincount(row[:size], minlength=256) for row, size in zip(data, sizes, strict=True)])
    least = counts.min(axis=0)
    steady = np.flatnonzero((least > 1) & (least < _MOST_FIELDS) & ((counts == least).mean(axis=0) >= 0.5))
    return [Separators(int(byte), int(least[byte]) + 1) for byte in sorted(steady, key=lambda byte: -least[byte])]
