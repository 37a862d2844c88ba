"""The EER of each finger vein extractor, by the cosine over all pairs.

    python benchmarks/veins.py FOLDER

Images of one finger share their path up to its last underscore, as 001/left/index_1.bmp and 001/left/index_2.bmp do.
A calibrated collection subtracts the population's mean, so the EER is also given after that.
"""

import sys
from pathlib import Path

import numpy as np

from veilmatch import Extractor
from veilmatch.evaluation import measures
from veilmatch.inputs.extractors.listing import list_photos
from veilmatch.shared.vectors import Preprocessing, unit


def main(folder: Path) -> None:
    paths = [each.path for each in list_photos(folder)]
    fingers = np.array([str(path).rpartition("_")[0] for path in paths])
    left, right = np.triu_indices(len(paths), 1)
    mated = fingers[left] == fingers[right]
    print(f"{len(paths):,} images of {len(set(fingers)):,} fingers")
    for name in ("wld", "wld-aligned"):
        maps = np.array(list(map(Extractor(name).embed, paths)))
        for how, vectors in (("as they are", unit(maps)), ("centred", Preprocessing.centring(maps).apply(maps))):
            scores = (vectors @ vectors.T)[left, right]
            print(f"{name}, {how}: EER {measures.eer(scores[mated], scores[~mated]).value:.1%}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
