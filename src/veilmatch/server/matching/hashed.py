"""Hashed templates as a search keeps them: bits stay packed, so that comparing is XOR and counting."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from veilmatch.shared import packing
from veilmatch.shared.arrays import Codes, Floats
from veilmatch.shared.schemes.base import Scheme
from veilmatch.shared.schemes.bloom import Bloom


def columns(scheme: Scheme, packed: Sequence[bytes]) -> Codes:
    """Returns one column for each code. An entry is a symbol, a Bloom filter, or 64 bits."""
    rows: Codes = packing.unpack_rows(packed, scheme.alphabet, scheme.length)
    if scheme.alphabet == 2:
        word = np.dtype(np.uint16 if isinstance(scheme, Bloom) else np.uint64)
        rows = np.packbits(np.pad(rows, ((0, 0), (0, -scheme.length % (8 * word.itemsize)))), axis=1).view(word)
    return np.ascontiguousarray(rows.T)


def scorer(scheme: Scheme, packed: bytes) -> Callable[[Codes], Floats]:
    """Returns a function that scores this probe against the `columns` of templates, as `scheme.compare` would."""
    probe, length = columns(scheme, [packed]), scheme.length

    def total(counts: Any) -> Floats:
        return np.asarray(counts.sum(axis=0, dtype=np.uint16), np.float64)

    def filters(templates: Codes) -> Floats:
        weights = np.maximum(_ones(templates) + _ones(probe), 1)
        return np.asarray(np.round(2 * (_ones(templates & probe) / weights).mean(axis=0), 12))

    if isinstance(scheme, Bloom):
        return filters
    if scheme.alphabet == 2:
        return lambda templates: (length - 2 * total(_ones(templates ^ probe))) / length
    return lambda templates: total(templates == probe) / length


_ones = np.bitwise_count
