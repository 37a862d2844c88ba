"""`embed` on one core and on two, beside the time of the bare models.

    python benchmarks/embed.py PHOTOS --extractor onnx --model-dir DIR --copies 5

PHOTOS has a sub-folder for each person. `--copies` lists each photo several times, so that a small set lasts long
enough to stand for a large one. `embed` is timed as a whole command, start-up included. The bare models get pixels
that are already decoded, and are timed in two ways: on the very calls that `embed` makes, and on the least that
anyone could make, which is one detection on the whole photo and one embedding. These are compared in CPU time.
Rounds take turns, so that a machine whose speed drifts treats all alike, and each figure is their median.

The cost of the quality check is the time of `Extractor.embed` over its time with every measure replaced by a constant.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import running

from veilmatch import Extractor, UnusablePhotoError
from veilmatch.inputs.extractors.base import Effort
from veilmatch.inputs.extractors.decoding import decode
from veilmatch.inputs.extractors.extractor import model_of
from veilmatch.inputs.extractors.listing import list_photos
from veilmatch.inputs.extractors.quality import defects
from veilmatch.inputs.extractors.quality.measure import Measure
from veilmatch.inputs.extractors.quality.recognisability import Recognisability


class Stopwatch:
    """Stands in for a library's object, and adds up the time spent in its calls."""

    def __init__(self, inner: Any) -> None:
        self.inner, self.seconds = inner, 0.0

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return partial(self._timed, getattr(self.inner, name))

    def __call__(self, *arguments: Any) -> Any:
        return self._timed(self.inner, *arguments)

    def _timed(self, call: Callable[..., Any], *arguments: Any) -> Any:
        start = time.process_time()
        result = call(*arguments)
        self.seconds += time.process_time() - start
        return result


def bare_seconds(extractor: Extractor, photos: list[Path]) -> tuple[float, float]:
    """Returns the seconds inside the libraries: for the calls that `embed` makes, and for the fewest calls that would
    do."""
    model: Any = model_of(extractor)
    detector = model._detectors._idle[0] = Stopwatch(model._detectors._idle[0])
    places = (
        [(model, "_landmarks"), (model, "_embedder")] if extractor.name == "dlib" else [(model._embedder, "_session")]
    )
    others = [Stopwatch(getattr(*place)) for place in places]
    for place, watch in zip(places, others, strict=True):
        setattr(*place, watch)
    whole = 0.0
    for photo in photos:
        try:
            image = decode(photo)
            model.embed(image, False, Effort())
        except UnusablePhotoError:
            continue
        before = detector.seconds
        model.detect(np.asarray(image))
        whole, detector.seconds = whole + detector.seconds - before, before
    rest = sum(watch.seconds for watch in others)
    return detector.seconds + rest, whole + rest


def check_seconds(extractor: Extractor, photos: list[Path]) -> tuple[float, float, float]:
    """Returns the time to embed the photos with the check and without it, and the check's share of loading."""
    model: Any = model_of(extractor)
    checked, unchecked, calibration = Stopwatch(extractor.embed), Stopwatch(extractor.embed), Stopwatch(Recognisability)
    calibration(model.describe, model._frame, 0)
    for photo in photos:
        with suppress(UnusablePhotoError):
            checked(photo)
            with (
                mock.patch.multiple(defects, patch_of=lambda *_: None, likeness=lambda _: 1, measures=lambda _: []),
                mock.patch.multiple(Recognisability, measures=lambda *_: [Measure(1, 0, 1, "")]),
            ):
                unchecked(photo)
    return checked.seconds, unchecked.seconds, calibration.seconds


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("photos", type=Path)
    parser.add_argument("--extractor", default="sface", choices=("sface", "onnx", "dlib"))
    parser.add_argument("--model-dir")
    parser.add_argument("--copies", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    cores, rounds = sorted(os.sched_getaffinity(0)), []
    choice = ["--extractor", given.extractor, *(["--model-dir", given.model_dir] if given.model_dir else [])]
    with tempfile.TemporaryDirectory() as folder:
        photos = []
        for number, entry in enumerate(list_photos(given.photos) * given.copies):
            photos.append(Path(folder, "photos", entry.subject or "", f"{number}{entry.path.suffix}"))
            photos[-1].parent.mkdir(parents=True, exist_ok=True)
            photos[-1].symlink_to(entry.path.resolve())

        def embed(count: int) -> running.Usage:
            os.sched_setaffinity(0, cores[-count:])
            (out := Path(folder, "out.npz")).unlink(missing_ok=True)
            return running.veilmatch("embed", Path(folder, "photos"), "--out", out, *choice, every=0.1)

        for _ in range(given.rounds):
            both, single = embed(2), embed(1)
            bare = bare_seconds(Extractor(given.extractor, model_dir=given.model_dir), photos)
            check = check_seconds(Extractor(given.extractor, model_dir=given.model_dir), photos[:200])
            rounds.append([single.wall_seconds, both.wall_seconds, single.cpu_seconds, *bare, *check])
    one, two, cpu, same, fewest, checked, unchecked, calibration = np.median(rounds, axis=0)
    print(f"{len(photos):,} photos by {given.extractor}: {one:.1f} s on one core, with {cpu:.1f} s of CPU")
    print(f"two cores: {two:.1f} s, which is {one / two:.2f} times as fast")
    print(f"the models, on the same calls: {same:.1f} s of CPU, to which embed adds {cpu / same - 1:.0%}")
    print(f"one detection and one embedding a photo: {fewest:.1f} s, to which embed adds {cpu / fewest - 1:.0%}")
    print(f"with the check: {checked / unchecked:.2f} times as long a photo, and {calibration:.2f} s more to load")


if __name__ == "__main__":
    main()
