"""Protected templates of any length as one array, and the ways in which an adversary can read them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from veilmatch.evaluation.auditing import framing
from veilmatch.shared.arrays import Codes, Integers
from veilmatch.shared.schemes.base import REAL

_MOST_BITS = 4_096
"""Symbols are also read bit by bit if that makes no more bits than this."""


def filled(rows: Iterable[Any]) -> tuple[Codes, Integers]:
    """Returns the rows in one array, filled up with zeros, and the length of each. Bytes become their bits."""
    if isinstance(rows, np.ndarray) and rows.dtype != object and rows.size:
        return rows, np.full(len(rows), rows.shape[1])
    arrays = [
        np.unpackbits(np.frombuffer(row, np.uint8)) if isinstance(row, bytes) else np.asarray(row) for row in rows
    ]
    lengths, flat = np.array([len(row) for row in arrays]), np.concatenate(arrays)
    values = np.zeros((len(arrays), max(lengths.max(), 1)), np.float64 if flat.dtype.kind == "f" else np.int64)
    values[np.arange(values.shape[1]) < lengths[:, None]] = flat
    return values, lengths


@dataclass(frozen=True, eq=False)
class Templates:
    values: Codes
    """One template a row. A short one is filled up with zeros."""
    lengths: Integers
    alphabet: int

    @classmethod
    def of(cls, rows: Iterable[Any], alphabet: int) -> "Templates":
        values, lengths = filled(rows)
        kind = np.float64 if alphabet == REAL else np.min_scalar_type(alphabet - 1)
        return cls(values.astype(kind), lengths, alphabet)

    @classmethod
    def joined(cls, parts: Sequence["Templates"]) -> "Templates":
        width = max(part.width for part in parts)
        values = np.concatenate([part.resized(width).values for part in parts])
        return cls(values, np.concatenate([part.lengths for part in parts]), parts[0].alphabet)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Integers | slice) -> "Templates":
        return Templates(self.values[rows], self.lengths[rows], self.alphabet)

    @property
    def width(self) -> int:
        return int(self.values.shape[1])

    @property
    def ragged(self) -> bool:
        return bool(np.ptp(self.lengths))

    @property
    def present(self) -> Codes:
        """Returns which entries of `values` belong to a template, and are not filling."""
        return np.asarray(np.arange(self.width) < self.lengths[:, None])

    @property
    def unit_name(self) -> str:
        return {REAL: "real numbers", 2: "bits"}.get(self.alphabet, f"symbols of {self.alphabet:,} kinds")

    def describe(self) -> str:
        shortest = f"{self.lengths.min():,} to " * self.ragged
        return f"{shortest}{self.lengths.max():,} {self.unit_name}"

    def resized(self, width: int) -> "Templates":
        """Returns the templates cut or filled up to this width.

        `lengths` stays, since an adversary can see it either way.
        """
        if width <= self.width:
            return Templates(self.values[:, :width], self.lengths, self.alphabet)
        return Templates(np.pad(self.values, ((0, 0), (0, width - self.width))), self.lengths, self.alphabet)

    def numbers(self) -> Codes:
        """Returns real numbers as they are, and bits and symbols as evenly spaced numbers about zero."""
        if self.alphabet == REAL:
            return self.values
        return np.asarray((self.values.astype(np.float32) * 2 / (self.alphabet - 1) - 1) * self.present)

    def indicators(self) -> Codes:
        """Returns an array of templates × symbols × positions, with 1 where the symbol stands."""
        return np.asarray(self.values[:, None] == np.arange(self.alphabet)[:, None], np.float32)

    def phases(self) -> Codes:
        """Returns symbols as roots of unity, so that adding an offset becomes a multiplication.

        Bits and real numbers come as from `numbers`.
        """
        if self.alphabet in (REAL, 2):
            return self.numbers()
        angles = (self.values * (2 * np.pi / self.alphabet)).astype(np.float32)
        return np.asarray((np.cos(angles) + 1j * np.sin(angles)) * self.present)


Reading = Callable[[Templates], Templates]


def readings(sample: Templates, frames: framing.Framing | None = None) -> dict[str, Reading]:
    """Returns each way to read templates like these, by the words that name it. The most natural one is first."""
    found: dict[str, Reading] = {"": as_they_are}
    if sample.alphabet == 2 and not (sample.lengths % 8).any() and not sample.width % 8:
        found["read as bytes"] = _as_bytes
        if not (frames or (sample.lengths % 32).any()) and _hold_floats(sample):
            found = {"read as 32-bit floats": _as_floats, **found}
    bits = (sample.alphabet - 1).bit_length()
    if bits > 1 and sample.alphabet == 2**bits and sample.width * bits <= _MOST_BITS:
        found["read as bits"] = _as_bits
    if sample.ragged and sample.lengths.max() <= sample.width:
        found["read from the end"] = _backwards
    if frames:
        longest = frames.fields(*_octets(sample))[1].max(axis=0)
        found[f"read as the lengths of {frames}"] = partial(field_sizes, frames=frames)
        found[f"lined up as {frames}"] = partial(_lined_up, frames=frames, longest=longest)
    return found


def framing_of(sample: Templates) -> framing.Framing | None:
    are_bytes = 2 < sample.alphabet <= 256 or (sample.alphabet == 2 and not (sample.lengths % 8).any())
    return framing.find(*_octets(sample)) if are_bytes else None


def field_sizes(templates: Templates, frames: framing.Framing) -> Templates:
    return Templates.of(frames.fields(*_octets(templates))[1], REAL)


def _lined_up(templates: Templates, frames: framing.Framing, longest: Integers) -> Templates:
    """Fills each field up with zeros to its longest, so that it has the same place in every record."""
    data, sizes = _octets(templates)
    field = np.repeat(np.arange(len(longest)), longest)[: _MOST_BITS // 8]
    offset = np.arange(len(field)) - np.searchsorted(field, field)
    starts, lengths = (each[:, field] for each in frames.fields(data, sizes))
    values = np.take_along_axis(data, np.minimum(starts + offset, data.shape[1] - 1), axis=1) * (offset < lengths)
    return Templates.of(values, 256)


def _octets(templates: Templates) -> tuple[Codes, Integers]:
    templates = _as_bytes(templates) if templates.alphabet == 2 else templates
    return templates.values, np.minimum(templates.lengths, templates.width)


def as_they_are(templates: Templates) -> Templates:
    return templates


def _as_bytes(bits: Templates) -> Templates:
    return Templates(np.packbits(bits.values, axis=1), bits.lengths // 8, 256)


def _as_floats(bits: Templates) -> Templates:
    values = np.ascontiguousarray(np.packbits(bits.values, axis=1)).view("<f4")
    return Templates(np.nan_to_num(values).astype(np.float64), bits.lengths // 32, REAL)


def _hold_floats(bits: Templates) -> bool:
    """Returns whether these bits look like floats.

    Other bytes, read as floats, soon give an enormous number or one that is all but zero.
    """
    sizes = np.abs(_as_floats(bits).values)
    return bool(sizes.max() < 1e9 and np.median(sizes.max(axis=1)) > 1e-6)


def _as_bits(symbols: Templates) -> Templates:
    count = (symbols.alphabet - 1).bit_length()
    bits = symbols.values[:, :, None] >> np.arange(count, dtype=np.uint8)[::-1] & 1
    return Templates(bits.reshape(len(symbols), -1).astype(np.uint8), symbols.lengths * count, 2)


def _backwards(templates: Templates) -> Templates:
    places = (templates.lengths[:, None] - 1 - np.arange(templates.width)).clip(0, templates.width - 1)
    values = np.take_along_axis(templates.values, places, axis=1) * templates.present
    return Templates(values, templates.lengths, templates.alphabet)
