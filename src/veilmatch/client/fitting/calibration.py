"""Fitting a collection's centring and threshold on a cohort from the population that it will serve."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
from scipy.special import ndtri

from veilmatch.inputs.cautions import far_below
from veilmatch.inputs.embeddings import Embeddings
from veilmatch.inputs.extractors.base import Origin
from veilmatch.shared import limits
from veilmatch.shared.arrays import Floats, Integers
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.keys import Key
from veilmatch.shared.ranking import GALLERY_SIZES
from veilmatch.shared.schemes.base import Scheme
from veilmatch.shared.schemes.quantised import Quantised
from veilmatch.shared.vectors import Preprocessing, unit

EXPECTED_ERRORS = 3
"""A rate cannot be told from zero in fewer than 3 / rate independent trials (the rule of three)."""
DEFAULT_FMR, DEFAULT_FPIR = 0.0001, 0.001
_KNOWN_FMR = 0.001
_FEWEST_TO_EXTRAPOLATE = 20
_LEAST_ROOM = 1e-9
_PAIRS_IN_THE_TAIL = 30
_FOLDS = 5
_MOST_ROWS = 3_000


@dataclass(frozen=True)
class Calibration:
    preprocessing: Preprocessing
    threshold: float
    search_thresholds: Floats
    size_at_fmr: float = 0
    """The target FPIR divided by the target FMR, or 0 if there are no targets."""


def smallest_fmr(people: int) -> float:
    """Returns the lowest target that so many people support. Further samples of the same people add little."""
    pairs = math.comb(min(people, _MOST_ROWS), 2)
    return rounded_up(EXPECTED_ERRORS / pairs) if people >= _FOLDS else 1.0


def rounded_up(rate: float) -> float:
    """Rounds a rate up to two digits, so that it can be typed back in."""
    digits = 1 - math.floor(math.log10(rate))
    return round(math.ceil(round(rate * 10.0**digits, 9)) / 10.0**digits, digits)


def thresholds_for(non_mated: Floats, rate: float | Floats) -> Floats:
    """Returns the lowest threshold at which a new non-mated score passes with probability at most `rate`.

    There is one for each row of scores, and for each rate if several are given.
    """
    allowed = np.maximum(np.floor(rate * (non_mated.shape[-1] + 1)).astype(np.int64) - 1, 0)
    highest = np.sort(np.partition(non_mated, first := -allowed.max() - 1)[..., first:])
    # A margin keeps out a score that ties with the last one that is refused, however its sum is rounded.
    return np.asarray(highest[..., -allowed - 1] + 1e-9)


def calibrate(
    scheme: Scheme,
    cohort: Embeddings,
    fmr: float | None,
    key: Key,
    fpir: float | None = None,
    kept: Preprocessing | None = None,
) -> Calibration:
    """Fits the thresholds on a cohort.

    Impostors are hashed with the claimed subject's key, as in use. A centring is fitted unless one is `kept`.

    An `fmr` that is given must be one that the cohort can show. The default is extrapolated if it is not.
    """
    target = DEFAULT_FMR if fmr is None else limits.check_rate("the target FMR", fmr)
    fpir = DEFAULT_FPIR if fpir is None else limits.check_rate("the target FPIR", fpir)
    vectors, person = balanced(cohort, _MOST_ROWS)
    people = int(person.max()) + 1
    if fmr is not None:
        _check_enough(people, fmr)
    elif people < _FEWEST_TO_EXTRAPOLATE:
        raise InvalidInputError(
            f"{people} people are too few to set a threshold; calibrate on at least {_FEWEST_TO_EXTRAPOLATE}, and "
            f"better on {_people_needed(target)}"
        )
    fold = person % _FOLDS
    scores = []
    for a, b in combinations_with_replacement(range(_FOLDS), 2):
        # People are pushed apart by a mean that they are part of, so each pair is centred on other people.
        centring = kept or Preprocessing.centring(vectors[(fold != a) & (fold != b)])
        trial_key = key.derive("calibration", a, b)
        left = scheme.encode(centring.apply(vectors[fold == a]), trial_key)
        right = left if a == b else scheme.encode(centring.apply(vectors[fold == b]), trial_key)
        order = person[fold == a][:, None] - person[fold == b]
        scores.append(scheme.compare(left, right)[order < 0 if a == b else order != 0])
    non_mated = np.concatenate(scores)
    threshold = float(thresholds_for(non_mated, target))
    if target < smallest_fmr(people):
        threshold = max(threshold, float(extended_thresholds(non_mated, people, np.array([target]))[0]))
        warnings.warn(
            f"{people} people are too few to show an FMR of {target:g}, so the thresholds are extrapolated, and may "
            f"let in more strangers than that or miss more people than need be; {_people_needed(target)} would show it",
            stacklevel=3,
        )
    # Among N templates, one comparison may pass at `fpir` / N.
    for_search = extended_thresholds(non_mated, people, fpir / GALLERY_SIZES)
    return Calibration(
        kept or Preprocessing.centring(vectors), threshold, np.clip(for_search, threshold, 1), fpir / target
    )


def extended_thresholds(non_mated: Floats, people: int, rates: Floats) -> Floats:
    """Returns a threshold for each of these falling rates. Past what so many people show, their tail is extended."""
    lowest = min(_PAIRS_IN_THE_TAIL / math.comb(people, 2), 0.03)
    inner, outer, *shown = thresholds_for(non_mated, np.array([10 * lowest, lowest, *rates[rates >= lowest]])).tolist()
    tail = _Tail(non_mated)
    power = max(tail.power, math.log10(tail.room(inner) / tail.room(outer)))
    return np.concatenate([shown, tail.raised(outer, rates[rates < lowest] / lowest, power)])


class _Tail:
    """A model of the highest non-mated scores, for rates past what a cohort shows.

    Among random directions in d dimensions, a share of about (1 − c²)^(d/2) have a cosine above c, and the cosine's
    variance is 1/d. Scores are first put on that scale.
    """

    def __init__(self, non_mated: Floats) -> None:
        self._mean = min(float(non_mated.mean()), 1 - 1e-9)
        self.power = 2 * float(non_mated.var()) / (1 - self._mean) ** 2

    def room(self, threshold: float) -> float:
        return max(1 - (max(threshold - self._mean, 0) / (1 - self._mean)) ** 2, 1e-12)

    def raised(self, threshold: float, shares: Floats, power: float) -> Floats:
        """Returns the thresholds that let in these shares of what `threshold` does."""
        return np.asarray(self._mean + (1 - self._mean) * np.sqrt(1 - self.room(threshold) * shares**power))


def uncalibrated(scheme: Scheme, threshold: float, origin: Origin | None = None, *, force: bool = False) -> Calibration:
    """Applies no centring. Unless forced, it refuses a threshold that is far too low for the scheme or for `origin`."""
    limits.check_threshold(threshold)
    codes = scheme.encode(unit(np.random.default_rng(0).normal(size=(40, scheme.dimension))), Key.generate())
    unrelated = scheme.compare(codes[:20], codes[20:])
    forcing = "or give --force (`force=True`)"
    if not force and origin and origin.threshold and threshold < _score_at(scheme, far_below(origin.threshold)):
        raise InvalidInputError(
            f"a threshold of {threshold:g} lets strangers in: the known one of {origin.name} is "
            f"{_score_at(scheme, origin.threshold):.3f} with {scheme.name}. A threshold is a similarity, so a distance "
            f"such as dlib's 0.6 does not carry over; use the known one, calibrate the collection, {forcing}"
        )
    if not force and (passing := (unrelated >= threshold).mean()) > 0.1:
        fault = (
            f"at a threshold of {threshold:g}, {scheme.name} accepts {passing:.0%} of unrelated random vectors, "
            f"which score {unrelated.mean():.2f} on average; calibrate the collection"
        )
        if passing > 0.25:
            raise InvalidInputError(f"{fault}, {forcing}")
        warnings.warn(fault, stacklevel=3)
    tail = _Tail(unrelated)
    for_search = tail.raised(threshold, 1 / GALLERY_SIZES, tail.power)
    if origin and origin.threshold is not None:
        known = _known_thresholds(scheme, origin, DEFAULT_FPIR / GALLERY_SIZES)
        for_search = moved(known.tolist(), known[0], threshold)
    for_search[0] = threshold
    return Calibration(Preprocessing.identity(scheme.dimension), float(threshold), np.clip(for_search, threshold, 1))


def from_extractor(scheme: Scheme, origin: Origin) -> Calibration:
    """Applies no centring, and takes the thresholds that the extractor is known to need for the default targets."""
    rates = np.array([DEFAULT_FMR if origin.strict_threshold else _KNOWN_FMR, *DEFAULT_FPIR / GALLERY_SIZES])
    threshold, *for_search = np.minimum(_known_thresholds(scheme, origin, rates), 1)
    size = DEFAULT_FPIR / DEFAULT_FMR if origin.strict_threshold else 0
    return Calibration(
        Preprocessing.identity(scheme.dimension), float(threshold), np.maximum(for_search, threshold), size
    )


def _known_thresholds(scheme: Scheme, origin: Origin, rates: Floats) -> Floats:
    """Extends the tail through an extractor's two known thresholds, as `extended_thresholds` does for a cohort.

    With only one, strangers' cosines are taken to be normal around 0. That errs on the strict side if they are higher.
    A hash blurs scores, which spreads those of strangers further, so its thresholds are raised by as much.
    """
    assert origin.threshold is not None
    usual, rates = max(origin.threshold, 0), np.array([_KNOWN_FMR, _KNOWN_FMR / 10, *rates])
    deviates, room = -ndtri(rates), 1 - usual**2
    power = (
        math.log10(room / (1 - strict**2)) if (strict := origin.strict_threshold) else 2 * (usual / deviates[0]) ** 2
    )
    cosines = np.sqrt(1 - room * (rates / _KNOWN_FMR) ** power).round(9)
    if isinstance(scheme, Quantised):
        return np.asarray(cosines[2:])
    tried = np.linspace(cosines[0], cosines.max(), 4)
    samples = np.array([_scores_at(scheme, each) for each in tried])
    scores, blur = (np.interp(cosines, tried, each) for each in (samples.mean(axis=1), samples.std(axis=1)))
    spread = (scores[1] - scores[0]) / (deviates[1] - deviates[0])
    return np.asarray(scores + deviates * (np.hypot(spread, blur) - spread))[2:]


def _score_at(scheme: Scheme, cosine: float) -> float:
    """Returns the mean score that the scheme gives two vectors with this cosine."""
    return cosine if isinstance(scheme, Quantised) else float(_scores_at(scheme, cosine).mean())


def _scores_at(scheme: Scheme, cosine: float) -> Floats:
    left, other = unit(np.random.default_rng(0).normal(size=(2, 400, scheme.dimension)))
    right = cosine * left + math.sqrt(1 - cosine**2) * unit(other - left * (left * other).sum(axis=1, keepdims=True))
    key = Key(bytes(32)).derive("known threshold")
    return scheme.compare(scheme.encode(left, key), scheme.encode(right, key)).diagonal()


def check_reachable(fitted: Calibration) -> Calibration:
    if fitted.threshold > 1:
        raise InvalidInputError("no threshold gives that FMR: different subjects here have the same embedding")
    return fitted


def moved(search_thresholds: Sequence[float], old: float, new: float) -> Floats:
    """Scales the thresholds of a search with that of verification: if 0.4 becomes 0.5, then 0.7 becomes 0.75.

    At 1 they keep their proportions within a gap below 1 that no score falls into, so that they can be scaled back.
    """
    before, after = (min(each, 1 - _LEAST_ROOM) for each in (old, new))
    return np.asarray(np.clip(1 - (1 - np.array(search_thresholds)) * (1 - after) / (1 - before), after, 1))


def balanced(cohort: Embeddings, count: int) -> tuple[Floats, Integers]:
    """Returns at most `count` embeddings, and a number from 0 up for the person of each.

    Everyone's first sample is taken, then everyone's second, up to the tenth, so that nobody dominates.
    """
    person = np.unique(cohort.subjects, return_inverse=True)[1]
    order = np.argsort(person, kind="stable")
    turn = np.arange(len(person)) - np.searchsorted(person[order], person[order])
    # Sorted names may be sorted by site or by department. The shuffle is fixed and has nothing to hide.
    shuffled = np.random.default_rng(0).permutation(len(person))
    by_turn = shuffled[np.argsort(turn[shuffled], kind="stable")]
    rows = order[by_turn[turn[by_turn] < 10][:count]]
    return cohort.vectors[rows], np.unique(person[rows], return_inverse=True)[1]


def _people_needed(fmr: float) -> int:
    return next(count for count in range(_FOLDS, _MOST_ROWS + 1) if smallest_fmr(count) <= fmr)


def _check_enough(people: int, fmr: float) -> None:
    if fmr >= smallest_fmr(people):
        return
    if fmr < smallest_fmr(_MOST_ROWS):
        raise InvalidInputError(
            f"the lowest FMR that can be calibrated is {smallest_fmr(_MOST_ROWS):g}; set a threshold instead"
        )
    needed = _people_needed(fmr)
    way_out = f", or aim for an FMR of {smallest_fmr(people):g} or more" if people >= _FOLDS else ""
    raise InvalidInputError(
        f"{people} people are too few to set a threshold for an FMR of {fmr:g}; calibrate on at least {needed}{way_out}"
    )
