"""Embedding many photos. One that fails is recorded, and stops nothing."""

import hashlib
import os
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from veilmatch.inputs.extractors.base import Acquired, Failure, Origin
from veilmatch.inputs.extractors.extractor import Extractor, acquire, model_of, recipe_of
from veilmatch.inputs.extractors.listing import Entry
from veilmatch.inputs.extractors.recipes import FACES
from veilmatch.shared.arrays import Floats
from veilmatch.shared.errors import InvalidInputError, ModelError, UnusablePhotoError
from veilmatch.shared.keys import frame
from veilmatch.shared.progress import Progress, silent
from veilmatch.shared.workers import start_workers

_Outcome = Acquired | str
_Choice = tuple[str, Path | None, bool, bool]
"""An extractor's arguments, from which a worker makes its own."""
_AHEAD = 2
"""The number of batches that are queued for each worker, so that none of them waits."""
_LARGEST_BATCH = 16
"""Handing small photos over one by one would add a fifth to their time."""


@dataclass(frozen=True, eq=False)
class Embedded:
    origin: Origin
    entries: list[Entry]
    stamps: list[str]
    vectors: NDArray[np.float32] = field(repr=False)
    quality: Floats
    failures: list[Failure]
    reused: int
    refusals: dict[str, tuple[int, int]]
    """For each group, how many photos failed, and of how many."""

    @property
    def subjects(self) -> list[str] | None:
        return [entry.subject for entry in self.entries if entry.subject] or None


def embed_all(
    entries: Sequence[Entry],
    extractor: Extractor,
    workers: int = 0,
    progress: Progress = silent,
    known: Mapping[str, Acquired] | None = None,
    record: Callable[[str, Acquired], None] = lambda *_: None,
) -> Embedded:
    """With no `workers`, this process does the work. `known` and `record` hold embeddings by their photo's stamp."""
    origin = recipe_of(extractor).origin
    done = {stamp: each for stamp, each in (known or {}).items() if _reusable(each, extractor)}
    stamps = [_stamp(entry.path, origin, extractor.largest_face) for entry in entries]
    wanted = {stamp: entry.path for stamp, entry in zip(stamps, entries, strict=True) if stamp not in done}
    reused, reasons, paths = sum(stamp in done for stamp in stamps), {}, list(wanted.values())
    outcomes = _in_workers(paths, extractor, workers) if workers else (_attempt(extractor, path) for path in paths)
    with closing(outcomes):
        for outcome, stamp in zip(progress(outcomes, "Embedding photos", len(paths)), wanted, strict=True):
            if isinstance(outcome, str):
                reasons[stamp] = outcome
            else:
                done[stamp] = outcome
                record(stamp, outcome)
    lengths = Counter(len(done[stamp].vector) for stamp in stamps if stamp not in reasons)
    if not lengths:
        raise InvalidInputError(f"no photo could be used; the first, {entries[0].path}: {reasons[stamps[0]]}")
    for stamp in stamps:
        if stamp not in reasons and len(done[stamp].vector) != max(lengths, key=lengths.__getitem__):
            reasons[stamp] = "its size differs from most of the others; give images from one sensor"
    kept = [row for row, stamp in enumerate(stamps) if stamp not in reasons]
    photos, used = Counter(each.group for each in entries), Counter(entries[row].group for row in kept)
    return Embedded(
        origin,
        [entries[row] for row in kept],
        [stamps[row] for row in kept],
        np.array([done[stamps[row]].vector for row in kept], np.float32),
        np.array([done[stamps[row]].quality for row in kept]),
        [
            Failure(str(entry.path), entry.subject or "", reasons[stamp])
            for entry, stamp in zip(entries, stamps, strict=True)
            if stamp in reasons
        ],
        reused,
        {group: (count - used[group], count) for group, count in sorted(photos.items()) if group},
    )


def _reusable(known: Acquired, extractor: Extractor) -> bool:
    """A photo is read again if it was never judged, or if it is poor and poor photos are no longer allowed."""
    lowest = -np.inf if extractor.allow_poor_photos else 0
    return known.quality >= lowest or extractor.name not in FACES


def _stamp(path: Path, origin: Origin, largest_face: bool) -> str:
    """Returns a stamp that changes with the photo, and with all else that could change its embedding or refusal."""
    try:
        status = path.stat()
        version = f"{status.st_size} {status.st_mtime_ns}" + " check 2" * (origin.name in FACES)
    except (OSError, ValueError):
        version = ""
    return hashlib.sha256(frame(origin.digest, int(largest_face), os.fsencode(path.absolute()), version)).hexdigest()


def _attempt(extractor: Extractor, path: Path) -> _Outcome:
    try:
        acquired = acquire(extractor, path)
    except UnusablePhotoError as error:
        return str(error)
    return replace(acquired, vector=acquired.vector.astype(np.float32))


def _in_workers(paths: list[Path], extractor: Extractor, workers: int) -> Generator[_Outcome, None, None]:
    """Yields the results in order. If a worker dies, its photos are tried one by one, to find the one at fault."""
    waiting = deque(paths)
    choice = (extractor.name, extractor.model_dir, extractor.largest_face, extractor.allow_poor_photos)
    while waiting:
        count = min(workers, len(waiting))
        ahead, size = _AHEAD * count, min(1 + len(waiting) // (32 * count), _LARGEST_BATCH)
        try:
            yield from _until_broken(waiting, choice, count, ahead, size)
        except BrokenExecutor:
            suspects = deque(waiting.popleft() for _ in range(min(ahead * size, len(waiting))))
            while suspects:
                try:
                    yield from _until_broken(suspects, choice, workers=1, ahead=1, size=1)
                except BrokenExecutor:
                    suspects.popleft()
                    yield "reading it crashed a worker, perhaps for lack of memory; save it again, or smaller"


def _until_broken(waiting: deque[Path], choice: _Choice, workers: int, ahead: int, size: int) -> Iterator[_Outcome]:
    """A path leaves `waiting` only once its outcome is known."""
    pool = start_workers(workers, partial(threadpool_limits, 1))
    try:
        try:
            for loading in [pool.submit(_load, choice) for _ in range(workers)]:
                loading.result()
        except BrokenExecutor:
            raise ModelError(f"loading the {choice[0]} model crashed; check its files and the memory") from None
        paths = list(waiting)
        batches = (pool.submit(_work, choice, paths[start : start + size]) for start in range(0, len(paths), size))
        pending = deque(islice(batches, ahead))
        while pending:
            for outcome in pending.popleft().result():
                waiting.popleft()
                yield outcome
            pending.extend(islice(batches, 1))
    finally:
        pool.shutdown(cancel_futures=True)


@cache
def _extractor(choice: _Choice) -> Extractor:
    name, model_dir, largest_face, allow_poor_photos = choice
    return Extractor(name, model_dir=model_dir, largest_face=largest_face, allow_poor_photos=allow_poor_photos)


def _load(choice: _Choice) -> None:
    model_of(_extractor(choice))


def _work(choice: _Choice, paths: list[Path]) -> list[_Outcome]:
    return [_attempt(_extractor(choice), path) for path in paths]
