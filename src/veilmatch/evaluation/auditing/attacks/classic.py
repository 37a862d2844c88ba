"""The scoring functions of the linkability paper's Table VI, from one matrix product and the rows' sums."""

import numpy as np

from veilmatch.shared.arrays import Codes, Floats, Integers
from veilmatch.shared.schemes.base import REAL, agreements


def distances(templates: Codes, alphabet: int, first: Integers, second: Integers) -> dict[str, Floats]:
    """Measures each of these distances between pairs of templates, wherever it has a meaning.

    `euclidean`, `cosine` and `correlation` apply to all templates, and a ciphertext counts as its coefficients.
    `hamming` needs symbols, and the others need bits.
    """
    # 32 bits count bits exactly, and halve the work.
    rows = (
        templates.astype(np.float32) if alphabet == 2 or templates.dtype == np.float32 else templates.astype(np.float64)
    )
    gram, sums, length = rows @ rows.T, rows.sum(axis=1, dtype=np.float64), rows.shape[1]
    both, squares = gram[first, second].astype(np.float64), gram.diagonal().astype(np.float64)
    squared = np.maximum(squares[first] + squares[second] - 2 * both, 0)
    spread = squares - sums**2 / length
    found = {
        "euclidean": np.sqrt(squared),
        "cosine": 1 - _ratio(both, squares[first] * squares[second]),
        "correlation": 1 - _ratio(both - sums[first] * sums[second] / length, spread[first] * spread[second]),
    }
    if alphabet == REAL:
        return found
    if alphabet > 2:
        return {"hamming": 1 - agreements(templates, templates)[first, second] / length, **found}
    return {
        "hamming": squared / length,
        **found,
        "kulsinski": (squared - both + length) / (squared + length),
        "russell-rao": (length - both) / length,
        "sokal-michener": 2 * squared / (length + squared),
    }


def _ratio(product: Floats, squared_lengths: Floats) -> Floats:
    """Divides a product by the lengths. The result is 0 for a constant template, which has no direction."""
    return np.asarray(product / np.sqrt(np.where(squared_lengths > 0, squared_lengths, np.inf)))
