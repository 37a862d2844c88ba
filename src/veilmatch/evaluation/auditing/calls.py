"""Calls of a scheme that may be a user's, with checks of what it returns."""

import traceback
from pathlib import Path
from typing import Any

import numpy as np

from veilmatch.evaluation.auditing.templates import filled
from veilmatch.shared import schemes
from veilmatch.shared.arrays import Codes, Floats
from veilmatch.shared.errors import InvalidInputError, VeilmatchError
from veilmatch.shared.keys import Key
from veilmatch.shared.schemes.base import REAL, Scheme

_LONGEST_TEMPLATE = 2**20
_NOT_USERS = (
    f"{Path(__file__).parents[2]}/",
    *(f"{Path(str(each.__file__)).parent}/" for each in (np, traceback)),
    "<frozen",
)


def describe(error: Exception) -> str:
    """Returns an exception in one line, with the last line that it passed of the file that the audit had called."""
    if isinstance(error, VeilmatchError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [each for each in frames if not each.filename.startswith(_NOT_USERS)]
    places = [f"{each.filename}, line {each.lineno}: " for each in theirs if each.filename == theirs[0].filename]
    return f"{''.join(places[-1:])}{type(error).__name__}: {str(error)[:300]}".removesuffix(": ")


def shipped(scheme: Scheme) -> bool:
    return type(scheme) in schemes.available().values()


def overrides(scheme: Scheme, *methods: str) -> bool:
    """Whether the scheme has its own version of any of these."""
    return any(getattr(type(scheme), method) is not getattr(Scheme, method) for method in methods)


def encode(scheme: Scheme, vectors: Floats, key: Key) -> Codes:
    """Returns a scheme's codes as a matrix or, for bytes and for rows of unequal length, as an array of objects."""
    if shipped(scheme):
        return scheme.encode(vectors, key)
    codes = _rows(scheme.encode(vectors.copy(), key), len(vectors), f"{scheme.name}: encode")
    if codes.dtype == object and isinstance(codes[0], bytes):
        scheme.alphabet = 2  # type: ignore[misc]  # Bytes are read as bits, whatever the class says.
        return codes
    values = filled(codes)[0]
    if scheme.alphabet == REAL:
        if not np.isfinite(values).all():
            raise InvalidInputError(f"{scheme.name}: encode returned NaN or infinity")
    elif not ((values >= 0) & (values < scheme.alphabet) & (values % 1 == 0)).all():
        raise InvalidInputError(
            f"{scheme.name}: encode must return whole numbers from 0 to {scheme.alphabet - 1}; "
            "set `alphabet` to the number of symbols, or to 0 for real numbers"
        )
    return codes if codes.dtype == object else codes.astype(np.float64 if scheme.alphabet == REAL else np.int64)


def match(scheme: Scheme, templates: Codes, vectors: Floats, key: Key) -> Floats:
    """Returns the scheme's score for each template against a probe of each vector."""
    if not overrides(scheme, "encode_probes"):
        return compare(scheme, templates, encode(scheme, vectors, key), key)
    probes = _rows(scheme.encode_probes(vectors.copy(), key), len(vectors), f"{scheme.name}: encode_probes")
    return compare(scheme, templates, probes, key)


def compare(scheme: Scheme, templates: Codes, probes: Codes, key: Key | None) -> Floats:
    """Returns the scheme's score of each template with each probe.

    `key` may be None only if the scheme does not compare with it.
    """
    if overrides(scheme, "compare_with_key"):
        assert key is not None
        scores = scheme.compare_with_key(as_given(templates), as_given(probes), key)
    elif overrides(scheme, "compare") or (
        templates.ndim == 2 and templates.size and templates.shape[1:] == probes.shape[1:]
    ):
        scores = scheme.compare(as_given(templates), as_given(probes))
    else:
        both = filled([*templates, *probes])[0]
        scores = scheme.compare(both[: len(templates)], both[len(templates) :])
    return checked(scores, (len(templates), len(probes)), f"{scheme.name}.compare", "a score for each two rows")


def as_given(codes: Codes) -> Any:
    """Returns what users' code gets: a matrix, or the list that their scheme returned."""
    return list(codes) if codes.dtype == object else codes


def as_array(codes: Any) -> Codes:
    """Returns a matrix if the rows allow it, and otherwise an array of objects."""
    irregular = isinstance(codes, list) and (isinstance(codes[0], bytes) or len(set(map(np.shape, codes))) > 1)
    return np.fromiter(codes, object, len(codes)) if irregular else np.asarray(codes)


def checked(result: object, shape: tuple[int, int], source: str, what: str) -> Floats:
    matrix = np.asarray(result, np.float64)
    if matrix.shape != shape:
        raise InvalidInputError(f"{source} must return {what}, of shape {shape}, not {matrix.shape}")
    if not np.isfinite(matrix).all():
        raise InvalidInputError(f"{source} returned NaN or infinity")
    return matrix


def _rows(result: Any, count: int, source: str) -> Codes:
    if isinstance(result, np.ndarray) and result.dtype != object:
        usable = result.ndim == 2 and result.dtype.kind in "biuf"
    else:
        rows = result if np.iterable(result) else ()
        result = [bytes(row) if isinstance(row, bytes | bytearray | memoryview) else np.asarray(row) for row in rows]
        usable = all(isinstance(row, bytes) for row in result) or all(
            isinstance(row, np.ndarray) and row.ndim == 1 and row.dtype.kind in "biuf" for row in result
        )
    if not usable or len(result) != count:
        raise InvalidInputError(f"{source} must return one row of numbers for each of the vectors, or bytes for each")
    if max(map(len, result)) > _LONGEST_TEMPLATE:
        raise InvalidInputError(f"{source} returned more than {_LONGEST_TEMPLATE:,} values or bytes for one vector")
    return as_array(result)
