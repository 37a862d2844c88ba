"""How many strangers pass if both photos are spoiled alike, with the check and without it.

    python benchmarks/poor_photos.py ORL --extractor onnx --model-dir DIR [--every N] [--plain-only]

ORL has a sub-folder for each person. The threshold is the cosine that 1% of strangers' plain photos reach. A pair with
a refused photo counts as one that did not pass. With `--plain-only`, any folder of photos can be given, and the
reasons for its refusals are counted. Of several faces, the largest is taken.
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image
from spoiling import KINDS, Spoil

from veilmatch import Extractor, UnusablePhotoError
from veilmatch.inputs.extractors.base import Acquired
from veilmatch.inputs.extractors.extractor import acquire
from veilmatch.inputs.extractors.listing import Entry, list_photos
from veilmatch.shared.arrays import Booleans, Floats
from veilmatch.shared.vectors import unit


def embedded(extractor: Extractor, photos: list[Entry], spoil: Spoil) -> tuple[Floats, list[str]]:
    """Returns unit embeddings, which are NaN where no face was found, and the reason for each refusal or else ''."""
    found = []
    for photo in photos:
        try:
            found.append(acquire(extractor, spoil(Image.open(photo.path))))
        except UnusablePhotoError as error:
            found.append(Acquired(np.full(1, np.nan), fault=str(error)))
    return unit(np.array(np.broadcast_arrays(*(each.vector for each in found)))), [each.fault for each in found]


def strangers(photos: list[Entry]) -> Booleans:
    subjects = np.array([each.subject for each in photos])
    return np.asarray(subjects[:, None] != subjects)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("photos", type=Path)
    parser.add_argument("--extractor", default="sface", choices=("sface", "onnx", "dlib"))
    parser.add_argument("--model-dir")
    parser.add_argument("--every", type=int, default=1, help="Spoil only every so many photos.")
    parser.add_argument("--plain-only", action="store_true")
    given = parser.parse_args()
    extractor = Extractor(given.extractor, model_dir=given.model_dir, largest_face=True, allow_poor_photos=True)
    photos = list_photos(given.photos)[:: given.every if given.plain_only else 1]
    plain, faults = embedded(extractor, photos, lambda photo: photo)
    print(f"{np.mean(list(map(bool, faults))):.2%} of {len(photos):,} plain photos are refused")
    for fault, count in Counter(each.partition(";")[0].partition(":")[0] for each in faults if each).most_common():
        print(f"{count:6} {fault}")
    if given.plain_only:
        return
    threshold = np.nanquantile((plain @ plain.T)[strangers(photos)], 0.99)
    photos, apart = photos[:: given.every], strangers(photos[:: given.every])
    print(f"threshold {threshold:.3f}, {len(photos)} photos a kind\n{'':26} refused  pass without  with the check")
    for kind, spoil in KINDS.items():
        vectors, faults = embedded(extractor, photos, spoil)
        kept, passing = np.array(faults) == "", vectors @ vectors.T >= threshold
        checked = passing & kept & kept[:, None]
        print(
            f"{kind:26} {1 - kept.mean():7.0%} {passing[apart].mean():13.1%} {checked[apart].mean():15.1%}", flush=True
        )


if __name__ == "__main__":
    main()
