"""Schemes and adversaries by name, users' own included, and errors that point at users' code."""

import importlib
import importlib.util
import shlex
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

from veilmatch.evaluation import provenance
from veilmatch.evaluation.auditing import calls, programs
from veilmatch.evaluation.auditing.adversaries import Adversary, Inversion
from veilmatch.evaluation.auditing.programs import Command
from veilmatch.evaluation.bare_schemes import Unprotected
from veilmatch.shared import schemes
from veilmatch.shared.errors import InvalidInputError, ServiceError, VeilmatchError
from veilmatch.shared.keys import Key
from veilmatch.shared.schemes.base import REAL, Scheme
from veilmatch.shared.vectors import unit

T = TypeVar("T", Scheme, Adversary)
Source = str | type | Command
"""A shipped scheme's name, `module:Class`, `path/file.py:Class`, a class, or a program."""
_LARGEST_ALPHABET = 2**53
_folders: list[str] = []
"""The folders from which users' files were loaded, the latest first."""


def load_scheme(source: Source, dimension: int) -> Scheme:
    if isinstance(source, str) and ":" not in source:
        return (Unprotected if source.lower() == Unprotected.name else schemes.named(source.lower()))(dimension)
    with reporting_user_errors(source):
        scheme = programs.start(source, dimension) if isinstance(source, Command) else _load(source, Scheme)(dimension)  # type: ignore[type-abstract]
        if not isinstance(scheme.alphabet, int | np.integer) or not (
            scheme.alphabet == REAL or 2 <= scheme.alphabet <= _LARGEST_ALPHABET
        ):
            raise InvalidInputError(f"{scheme.name}: `alphabet` must be the number of symbols, or 0 for real numbers")
        scheme.alphabet = int(scheme.alphabet)  # type: ignore[misc]
        vectors, key = unit(np.random.default_rng(0).normal(size=(2, dimension))), Key(bytes(32))
        calls.match(scheme, calls.encode(scheme, vectors, key)[:1], vectors, key)
    return scheme


def load_adversary(source: Source) -> type[Adversary]:
    kind = _load(source, Adversary)  # type: ignore[type-abstract]
    if kind.knows not in ("templates", "keys"):
        raise InvalidInputError(f'{kind.name}.knows must be "templates" or "keys"')
    return kind


def labelled(sources: Sequence[Source], names: Sequence[str]) -> dict[str, Source]:
    """Returns each distinct source under its name. Where two share a name, a user's also says where it is from."""
    distinct = {_identity(source): (name, source) for source, name in zip(sources, names, strict=True)}
    counts, found = Counter(name for name, _ in distinct.values()), {}
    for number, (name, source) in enumerate(distinct.values(), 1):
        where = f"class {number}" if isinstance(source, type) else source
        found[f"{name} ({where})" if counts[name] > 1 and is_users(source) else name] = source
    return found


def hashes(source: Source) -> dict[str, str]:
    """Returns the SHA-256 of the files that define a plug-in and its base classes, or that its command names."""
    if isinstance(source, Command):
        return provenance.of_files(map(Path, shlex.split(source.line)))
    found, ours = dict[str, str](), {*Scheme.__mro__, *Inversion.__mro__}
    for kind in (each for each in _find(source).__mro__ if each not in ours):
        file = getattr(sys.modules.get(kind.__module__), "__file__", None)
        found |= provenance.of_files([Path(file)] if file else []) or {f"the class {kind.__name__}": "it has no file"}
    return found


def is_users(source: Source) -> bool:
    return not isinstance(source, str) or ":" in source


@contextmanager
def reporting_user_errors(source: Source) -> Iterator[None]:
    """Turns an exception from a user's code into a message with the line that raised it, which can leave a worker."""
    try:
        yield
    except VeilmatchError:
        raise
    except Exception as error:
        if not is_users(source):
            raise
        raise InvalidInputError(calls.describe(error)) from error


@contextmanager
def recording_errors(source: Source, figure: str, errors: dict[str, str]) -> Iterator[None]:
    """Catches an exception from a user's scheme, and notes in `errors` that this figure is lost. The audit goes on."""
    try:
        yield
    except (BrokenExecutor, CancelledError, ServiceError):
        raise
    except Exception as error:
        if not is_users(source):
            raise
        errors[figure] = calls.describe(error)


def _identity(source: Source) -> object:
    if not isinstance(source, str):
        return source
    location, _, attribute = source.rpartition(":")
    return (_file(location) or location, attribute) if location else attribute.lower()


def _file(location: str) -> str | None:
    if location.endswith(".py"):
        return str(Path(location).resolve())
    return getattr(sys.modules.get(location), "__file__", None)


def _load(source: Source, base: type[T]) -> type[T]:
    if isinstance(source, str) and not source.rpartition(":")[0]:
        raise InvalidInputError(f"name your {base.__name__.lower()} as module:Class or file.py:Class, not {source!r}")
    if not (isinstance(kind := _find(source), type) and issubclass(kind, base)):
        raise InvalidInputError(f"{source} must be a subclass of veilmatch.{base.__name__}")
    if "name" not in vars(kind):
        kind.name = kind.__name__
    return kind


def _find(source: Source) -> Any:
    if not isinstance(source, str):
        return source
    location, _, attribute = source.rpartition(":")
    with reporting_user_errors(source):
        return getattr(_import(location), attribute)


def _import(location: str) -> ModuleType:
    if not location.endswith(".py"):
        _enter(Path.cwd())
        return importlib.import_module(location)
    path = Path(location).resolve()
    if not path.is_file():
        raise InvalidInputError(f"there is no file {location}")
    _enter(path.parent)
    # Under its own name, the module is the one that the files beside it import. That name may be a library's, though.
    found = importlib.util.find_spec(path.stem) if path.stem.isidentifier() else None
    if found and found.origin == str(path):
        return importlib.import_module(path.stem)
    if (name := f"plug-in {path}") not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec
        assert spec.loader
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    return sys.modules[name]


def _enter(folder: Path) -> None:
    """Makes imports find this folder's files, and not those of the same names in another plug-in's folder."""
    if _folders[:1] == [str(folder)]:
        return
    others = [each for each in _folders if each != str(folder)]
    for name, module in list(sys.modules.items()):
        top, file = name.partition(".")[0], getattr(module, "__dict__", {}).get("__file__") or ""
        theirs = any(file.startswith((f"{each}/{top}.py", f"{each}/{top}/")) for each in others)
        if theirs and ((folder / f"{top}.py").exists() or (folder / top).is_dir()):
            del sys.modules[name]
    _folders[:] = [str(folder), *others]
    sys.path[:] = [*(each for each in sys.path if each not in _folders), *_folders]
    importlib.invalidate_caches()
