"""Schemes and adversaries by name, users' own included, and checks of what users' code returns."""

import importlib
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import numpy as np

from veilmatch.evaluation.auditing.adversaries import Adversary
from veilmatch.evaluation.bare_schemes import Unprotected
from veilmatch.shared import schemes
from veilmatch.shared.arrays import Codes, Floats
from veilmatch.shared.errors import InvalidInputError, VeilmatchError
from veilmatch.shared.keys import Key
from veilmatch.shared.schemes.base import REAL, Scheme

T = TypeVar("T", Scheme, Adversary)


def load_scheme(name: str, dimension: int) -> Scheme:
    if ":" not in name:
        return (Unprotected if name.lower() == Unprotected.name else schemes.named(name.lower()))(dimension)
    kind = _load(name, Scheme)  # type: ignore[type-abstract]
    with blaming(name):
        scheme = kind(dimension)
        codes = encode(scheme, np.eye(2, dimension), Key(bytes(32)))
        checked_scores(scheme.compare(codes[:1], codes), (1, 2), f"{name}.compare")
    return scheme


def load_adversary(name: str) -> type[Adversary]:
    kind = _load(name, Adversary)  # type: ignore[type-abstract]
    if kind.knows not in ("templates", "keys"):
        raise InvalidInputError(f'{name}.knows must be "templates" or "keys"')
    return kind


def encode(scheme: Scheme, vectors: Floats, key: Key) -> Codes:
    codes = np.asarray(scheme.encode(vectors, key))
    if type(scheme) in schemes.available().values():
        return codes
    if codes.ndim != 2 or len(codes) != len(vectors) or codes.dtype.kind not in "biuf" or not codes.size:
        raise InvalidInputError(f"{scheme.name}: encode must return one row of numbers for each of the vectors")
    if scheme.alphabet == REAL:
        if not np.isfinite(codes).all():
            raise InvalidInputError(f"{scheme.name}: encode returned NaN or infinity")
    elif not ((codes >= 0) & (codes < scheme.alphabet) & (codes % 1 == 0)).all():
        raise InvalidInputError(
            f"{scheme.name}: encode must return whole numbers from 0 to {scheme.alphabet - 1}; "
            "set `alphabet` to the number of symbols, or to 0 for real numbers"
        )
    return codes.astype(np.float64 if scheme.alphabet == REAL else np.int64)


def checked_scores(scores: object, shape: tuple[int, int], source: str) -> Floats:
    matrix = np.asarray(scores, np.float64)
    if matrix.shape != shape:
        raise InvalidInputError(f"{source} must return a score for each two rows, of shape {shape}, not {matrix.shape}")
    if not np.isfinite(matrix).all():
        raise InvalidInputError(f"{source} returned NaN or infinity")
    return matrix


@contextmanager
def blaming(*names: str) -> Iterator[None]:
    """If any of these is a user's class, an exception is reported as theirs, with the line that raised it."""
    theirs = [name for name in names if ":" in name]
    try:
        yield
    except VeilmatchError:
        raise
    except Exception as error:
        if not theirs:
            raise
        files = {getattr(sys.modules.get(_module(name)), "__file__", None) for name in theirs}
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in files]
        place = f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else " or ".join(theirs)
        raise InvalidInputError(f"{place}: {type(error).__name__}: {error}") from None


def _module(name: str) -> str:
    location = name.rpartition(":")[0]
    return Path(location).stem if location.endswith(".py") else location


def _load(name: str, base: type[T]) -> type[T]:
    """`name` is `module:Class`, with the module importable from here, or `path/file.py:Class`."""
    location, _, attribute = name.rpartition(":")
    if not location:
        raise InvalidInputError(f"name your {base.__name__.lower()} as module:Class or file.py:Class, not {name!r}")
    folder = str((Path(location).parent if location.endswith(".py") else Path()).resolve())
    if folder not in sys.path:
        sys.path.append(folder)
    with blaming(name):
        kind = getattr(importlib.import_module(_module(name)), attribute)
    if not (isinstance(kind, type) and issubclass(kind, base)):
        raise InvalidInputError(f"{name} must be a subclass of veilmatch.{base.__name__}")
    if "name" not in vars(kind):
        kind.name = attribute
    return kind
