"""Symbols as bytes, in as few whole bits each as their alphabet allows."""

from collections.abc import Sequence

import numpy as np

from veilmatch.shared.arrays import Codes, Integers
from veilmatch.shared.errors import InvalidInputError


def _shifts(alphabet: int) -> Integers:
    return np.arange((alphabet - 1).bit_length(), dtype=np.int64)[::-1]


def pack(symbols: Integers, alphabet: int) -> bytes:
    return np.packbits((symbols[:, None] >> _shifts(alphabet)) & 1).tobytes()


def unpack(packed: bytes, alphabet: int, length: int) -> Integers:
    return np.asarray(unpack_rows([packed], alphabet, length)[0], np.int64)


def unpack_rows(codes: Sequence[bytes], alphabet: int, length: int) -> Codes:
    """Returns a row of symbols for each code, in the narrowest type that holds them."""
    width = len(_shifts(alphabet))
    expected = -(-length * width // 8)
    for packed in codes:
        if len(packed) != expected:
            raise InvalidInputError(f"a code of {length:,} symbols takes {expected:,} bytes, not {len(packed):,}")
    rows = np.frombuffer(b"".join(codes), np.uint8).reshape(len(codes), expected)
    bits = np.unpackbits(rows, axis=1, count=length * width)
    symbols = bits[:, ::width].astype(np.min_scalar_type(alphabet - 1))
    for place in range(1, width):
        symbols += symbols + bits[:, place::width]
    if symbols.max(initial=0) >= alphabet:
        raise InvalidInputError(f"the code holds a symbol outside its alphabet of {alphabet}")
    return symbols
