"""Labels tell the client whether any comparison matched, but not how many did, which could single out a member.

The server locks three ranges for each comparison, which together hold every possible score. So the client opens
exactly one lock of each, and finds a label. The labels of non-matches are random, and add up to a secret base. A
match's label is larger by one secret step, so h matches add up to the base and h steps. Under the hash of each such
sum, a table has the pass, or `NO_MATCH` where h is 0.

The base must be secret. Without it the client could divide its sum by each possible h, and try the result on the table.
"""

import hashlib
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from veilmatch.shared.arrays import Integers, Words
from veilmatch.shared.encryption import locks
from veilmatch.shared.keys import DOMAIN, Key, frame

RANGES = 3
"""One range holds the scores that match, and two more lie below it."""
ZEROS = 32
"""A label is three numbers of 32 bits, and then this many zero bits. A pass ends in the same number of zeros."""
MOST_MATCHES = 2**16
"""The table ends here, so that it fits into a message. Only a threshold that lets anybody in could give more."""
NO_MATCH = bytes(16)
"""The table has this in place of the pass if nothing matched, which tells a non-match from garbled labels."""
_PRIME = 2**32 - 5


def range_starts(starts: Integers, ranges: int) -> Integers:
    """Returns where each comparison's first `ranges` ranges start (a in `locks`), numbered as `deal` numbers them."""
    return np.ravel(starts - (2**locks.LEVELS - 1) * np.arange(ranges)[:, None]) % locks.MODULUS


def deal(order: Integers, secret: bytes, result_id: bytes, *, if_none: bool = False) -> tuple[Words, bytes]:
    """Returns the label at each position of the lists, and the table that hides the pass `secret`.

    With n comparisons, number k × n + c in `order` is range k of comparison c. With `if_none`, the pass is for no
    match at all, and `NO_MATCH` stands for any. A client can hold a match back, but cannot get that pass by doing so.
    """
    count, draws = len(order) // RANGES, Key.generate().draws()
    step, shares = draws.integers(_PRIME, 3), draws.integers(_PRIME, 3 * count).reshape(count, 3)
    labels = np.zeros((RANGES * count, 4), "<u4")
    labels[:, :3] = np.concatenate([shares + step, *[shares] * (RANGES - 1)]) % _PRIME
    sums = shares.sum(axis=0) + np.arange(min(count, MOST_MATCHES) + 1)[:, None] * step
    table = np.frombuffer(b"".join(_mask(each, result_id) for each in sums), "<u8").reshape(-1, 2).copy()
    table[slice(1) if if_none else slice(1, None)] ^= np.frombuffer(secret, "<u8")
    return labels[order].view("<u8"), np.sort(table.view("S16").ravel()).tobytes()


def add_up(labels: Iterable[bytes]) -> Integers:
    """Returns the sum of the labels that the client has found. This is the client's first step."""
    total, coming = np.zeros(3, np.int64), iter(labels)
    while some := list(islice(coming, locks.AT_ONCE)):
        total += np.frombuffer(b"".join(some), "<u4").reshape(-1, 4)[:, :3].sum(axis=0, dtype=np.int64)
    return total


def look_up(total: Integers, table: bytes, result_id: bytes) -> Iterator[bytes]:
    """Yields each entry of the table that may be the pass or `NO_MATCH`. This is the client's second step."""
    entries = len(table) // 16
    return (each for _, each in locks.unlock(table[: 16 * entries], _mask(total, result_id) * entries, ZEROS))


def _mask(total: Integers, result_id: bytes) -> bytes:
    return hashlib.sha256(frame(DOMAIN, "labels", result_id, (total % _PRIME).astype("<u4").tobytes())).digest()[:16]
