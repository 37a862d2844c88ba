"""How many genuine people `identify` misses among 5,000, beside `verify`, computed in the clear from the codes of `he`.

python benchmarks/misses.py lfw.npz

Everyone's first sample is enrolled, and their next nine are probes. The people who are left over are the cohort that
sets both thresholds, for an FMR of 0.001 and an FPIR of 0.01.
"""

import sys

import numpy as np

from veilmatch import Embeddings
from veilmatch.client.fitting.calibration import calibrate
from veilmatch.shared.keys import Key
from veilmatch.shared.ranking import threshold_at
from veilmatch.shared.schemes.quantised import Quantised

GALLERY, CANDIDATES, DRAWS = 5_000, 5, 5


def misses(people: list[np.ndarray], key: Key) -> tuple[float, float]:
    enrolled, others = people[:GALLERY], [rows[:10] for rows in people[GALLERY:]]
    cohort = Embeddings(np.vstack(others), np.repeat(range(len(others)), list(map(len, others))))
    fitted = calibrate(scheme := Quantised(cohort.dimension), cohort, 0.001, key, 0.01)
    gallery, probes = (
        scheme.encode(fitted.preprocessing.apply(np.vstack([rows[part] for rows in enrolled])), key)
        for part in (np.s_[:1], np.s_[1:10])
    )
    scores = scheme.compare(gallery, probes)
    own = scores[np.repeat(range(GALLERY), [len(rows[1:10]) for rows in enrolled]), range(len(probes))]
    named = (own >= threshold_at(list(fitted.search_thresholds), GALLERY)) & ((scores > own).sum(axis=0) < CANDIDATES)
    return float(np.mean(own < fitted.threshold)), float(np.mean(~named))


if __name__ == "__main__":
    data = np.load(sys.argv[1])
    everyone = list(Embeddings(data["embeddings"], data["subjects"]).by_subject().values())
    orders = (np.random.default_rng(seed).permutation(len(everyone)) for seed in range(DRAWS))
    found = np.array([misses([everyone[each] for each in order], Key.generate()) for order in orders])
    for query, rates in zip(("verify", "identify"), found.T, strict=True):
        print(f"{query} misses {rates.mean():.1%}, from {rates.min():.1%} to {rates.max():.1%} in {DRAWS} draws")
