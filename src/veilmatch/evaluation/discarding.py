"""How errors fall as the poorest photos are left out, which is known as the error-versus-discard characteristic."""

from dataclasses import dataclass

import numpy as np

from veilmatch.client.fitting.calibration import thresholds_for
from veilmatch.inputs.embeddings import Embeddings, rows_by_subject
from veilmatch.shared.arrays import Booleans, Integers
from veilmatch.shared.vectors import unit

SHARES = (0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3)
FMR = 0.01
_MOST_PHOTOS = 2_000


@dataclass(frozen=True)
class Remainder:
    """The errors among the photos that are left. A rate is None if no pair of its kind is left."""

    left_out: float
    """The share of the photos that are left out."""
    lowest_quality: float
    by_the_check: bool
    """Whether exactly those photos are left out that the check refuses."""
    mated: int
    non_mated: int
    fnmr: float | None
    fmr: float | None


@dataclass(frozen=True)
class Discarding:
    photos: int
    threshold: float
    remainders: list[Remainder]


def discarding(data: Embeddings) -> Discarding | None:
    """Compares all pairs by their plain cosine. Returns None unless every photo was judged.

    The threshold stays fixed, as it does in use. It is set on the better half of the photos, because poor photos of
    strangers match each other, and would raise it until they seemed to do no harm.
    """
    if np.isnan(data.quality).any():
        return None
    rows = _whole_subjects(data)
    vectors, quality, subjects = unit(data.vectors[rows]), data.quality[rows], data.subjects[rows]
    left, right = np.triu_indices(len(rows), 1)
    scores, mated = (vectors @ vectors.T)[left, right], (subjects[:, None] == subjects)[left, right]
    poorer = np.minimum(quality[left], quality[right])
    strangers = scores[~mated & (poorer >= np.median(quality))]
    if not strangers.size:
        return None
    threshold = float(thresholds_for(strangers, FMR))
    accepted = scores >= threshold

    def remainder(lowest: float, by_the_check: bool) -> Remainder:
        genuine, impostor = (accepted[kind & (poorer >= lowest)] for kind in (mated, ~mated))
        left_out = float((quality < lowest).mean())
        return Remainder(left_out, lowest, by_the_check, genuine.size, impostor.size, _rate(~genuine), _rate(impostor))

    cuts = dict.fromkeys(np.quantile(quality, SHARES, method="higher").tolist(), False)
    if quality.min() < 0 <= quality.max():
        cuts[float(quality[quality >= 0].min())] = True
    return Discarding(len(rows), threshold, [remainder(*cut) for cut in sorted(cuts.items())])


def _whole_subjects(data: Embeddings) -> Integers:
    """Returns the rows of as many subjects as can be compared quickly, with at most 10 photos of each."""
    people = list(rows_by_subject(data).values())
    rng = np.random.default_rng(0)
    return np.concatenate([rng.permutation(people[each])[:10] for each in rng.permutation(len(people))])[:_MOST_PHOTOS]


def _rate(errors: Booleans) -> float | None:
    return float(errors.mean()) if errors.size else None
