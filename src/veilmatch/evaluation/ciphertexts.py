"""What a thief makes of a stored ciphertext, without the decryption key and with it."""

from collections.abc import Sequence

import numpy as np

from veilmatch.shared.arrays import Integers
from veilmatch.shared.encryption.formats import FRESH, PRIMES, SLOTS
from veilmatch.shared.encryption.lanes import Layout, centred
from veilmatch.shared.encryption.opening import SecretKey


def coefficient_vectors(ciphertexts: Sequence[bytes]) -> np.typing.NDArray[np.float32]:
    """Returns a row for each ciphertext, with each coefficient as a fraction of its prime, centred on zero."""
    primes = np.array(PRIMES[: FRESH.primes], np.float64)[:, None]
    rows = np.empty((len(ciphertexts), FRESH.words), np.float32)
    for row, coefficients in zip(rows, ciphertexts, strict=True):
        row[:] = (np.frombuffer(coefficients, "<u8").reshape(-1, FRESH.primes, SLOTS) / primes - 0.5).ravel()
    return rows


def decrypt_code(key: SecretKey, layout: Layout, ciphertext: bytes) -> Integers:
    """Returns what a thief of both the database and the decryption key gets."""
    signed = centred(layout.cut(key.decrypt(ciphertext, FRESH))[0])
    return np.asarray((signed + 1) // 2 if layout.signs else signed)
