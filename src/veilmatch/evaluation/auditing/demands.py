"""Accuracy, irreversibility and renewability.

Each subject has one key here, as in the server. An encrypted score equals the plain one exactly, so codes are
compared in the clear.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from veilmatch.client.fitting import calibration
from veilmatch.evaluation.auditing import calls, plugins
from veilmatch.evaluation.auditing.adversaries import Knows, Who
from veilmatch.evaluation.bare_schemes import Unprotected
from veilmatch.evaluation.measures.accuracy import Accuracy
from veilmatch.evaluation.measures.error_rates import ErrorRates
from veilmatch.evaluation.measures.rates import Rate
from veilmatch.evaluation.measures.scores import Scores
from veilmatch.inputs.embeddings import Embeddings
from veilmatch.shared.arrays import Codes, Floats, Integers
from veilmatch.shared.keys import Key
from veilmatch.shared.schemes.base import Scheme
from veilmatch.shared.schemes.index_of_max import RandomPermutations
from veilmatch.shared.vectors import Preprocessing

_IMPOSTORS = 24
_COHORT_ROWS = 3_000
_PAIRS_PAST_THE_THRESHOLD = 100
_PEOPLE_A_KEY = (100, 500)
_STANDARD_ERRORS = 3.5
"""The standard errors by which reconstructions must be nearer to their own embeddings than to other people's."""
_USELESS_ERROR_RATE = 0.2
_USELESS_FNMR = 0.9


@dataclass(frozen=True, eq=False)
class Operation:
    """How a scheme is run: what is done to embeddings first, and from which score on it accepts."""

    preprocessing: Preprocessing
    threshold: float
    yes_or_no: bool = False


def set_up(scheme: Scheme, cohort: Embeddings, fmr: float, secret: Key) -> Operation:
    """Fits a scheme's preprocessing and threshold.

    A shipped scheme is calibrated as a collection is. Another may be slow, so it compares no more than needed.
    """
    if calls.shipped(scheme) or isinstance(scheme, Unprotected):
        fitted = calibration.calibrate(scheme, cohort, fmr, secret)
        return Operation(fitted.preprocessing, fitted.threshold)
    vectors, person = calibration.balanced(cohort, _COHORT_ROWS)
    preprocessing, rng, non_mated, own = Preprocessing.centring(vectors), np.random.default_rng(0), [], []
    wanted = min(_PAIRS_PAST_THE_THRESHOLD / fmr, len(vectors) ** 2)
    count = min(int(np.clip(np.sqrt(wanted) / 3, *_PEOPLE_A_KEY)), len(vectors))
    for number in range(math.ceil(wanted / count**2)):
        key, rows = secret.derive("calibration", number), rng.permutation(len(vectors))[:count]
        chosen = preprocessing.apply(vectors[rows])
        scores = calls.match(scheme, calls.encode(scheme, chosen, key), chosen, key)
        non_mated.append(scores[person[rows, None] != person[rows]])
        own.append(scores.diagonal())
    if np.isin(np.concatenate(non_mated + own), (0, 1)).all():
        return Operation(preprocessing, 0.5, yes_or_no=True)
    return Operation(preprocessing, float(calibration.thresholds_for(np.concatenate(non_mated), fmr)))


@dataclass(frozen=True, eq=False)
class DemandTask:
    scheme: plugins.Source
    secret: Key
    person: Integers
    vectors: Floats = field(repr=False)
    guesses: Mapping[Who, Floats] = field(repr=False)
    """What each adversary made of each subject's first sample."""


@dataclass(frozen=True, eq=False)
class SubjectTrial:
    subject: int
    probes: Integers
    """The subject of each probe."""
    scores: Floats
    reconstructions: Mapping[Who, tuple[float, float, float]]
    """The cosine to the embedding and to other people's, and the score against the renewed template, which has
    another sample and another key."""
    revoked_score: float
    """The score of the old template, sent as it is as a probe, against the renewed one."""
    errors: Mapping[str, str]
    """The exception that cost each figure. A score that it cost, or that cannot be taken, is NaN."""


def try_subjects(task: DemandTask) -> list[SubjectTrial]:
    scheme = plugins.load_scheme(task.scheme, task.vectors.shape[1])
    with plugins.reporting_user_errors(task.scheme):
        return [_try_subject(scheme, task, *each) for each in enumerate(np.unique(task.person).tolist())]


def _try_subject(scheme: Scheme, task: DemandTask, number: int, subject: int) -> SubjectTrial:
    own, others = np.flatnonzero(task.person == subject), np.flatnonzero(task.person != subject)
    rows = np.concatenate([own[1:], np.random.default_rng(subject).permutation(others)[:_IMPOSTORS]])
    old_key, new_key = (task.secret.derive("subject", subject, version) for version in (1, 2))
    old = calls.encode(scheme, task.vectors[own[:1]], old_key)
    scores = calls.match(scheme, old, task.vectors[rows], old_key)[0]
    renewed, reconstructions, errors = calls.encode(scheme, task.vectors[own[1:2]], new_key), {}, {}

    def against_renewed(figure: str, matcher: Callable[[Scheme, Codes, Codes, Key], Floats], probe: Codes) -> float:
        try:
            return float(matcher(scheme, renewed, probe, new_key)[0, 0])
        except Exception as error:
            errors[figure] = calls.describe(error)
            return np.nan

    for who, guesses in task.guesses.items():
        cosines = task.vectors @ (guess := guesses[number])
        cosines = np.abs(cosines) if isinstance(scheme, RandomPermutations) else cosines
        figure = f"whether a reconstruction by '{who[0]}' passes"
        score = against_renewed(figure, calls.match, guess[None]) if guess.any() else -np.inf
        reconstructions[who] = float(cosines[own[0]]), float(cosines[others].mean()), score
    is_a_probe = not calls.overrides(scheme, "encode_probes")
    revoked = against_renewed("whether a revoked template passes", calls.compare, old) if is_a_probe else np.nan
    return SubjectTrial(subject, task.person[rows], scores, reconstructions, revoked, errors)


@dataclass(frozen=True)
class Reconstructed:
    attack: str
    knows: Knows
    cosine: float
    """The median cosine between an embedding and its reconstruction."""
    passes: Rate | None


class Demands:
    def __init__(self, trials: Sequence[SubjectTrial], operation: Operation) -> None:
        claimed = np.concatenate([np.full(len(trial.probes), trial.subject) for trial in trials])
        scores = Scores.of_pairs(
            np.concatenate([trial.scores for trial in trials]),
            claimed,
            np.concatenate([trial.probes for trial in trials]),
        )
        self.threshold = threshold = operation.threshold
        self.accuracy = None if operation.yes_or_no else Accuracy(scores)
        self.eer = ErrorRates(scores).eer()[1] if self.accuracy else None
        self.fnmr = Rate.of(scores.mated.scores < threshold, scores.mated.subjects)
        self.fmr = Rate.of(scores.non_mated.scores >= threshold, scores.non_mated.subjects)
        self.revoked_passes = self._passing(np.array([trial.revoked_score for trial in trials]))
        self.errors = {figure: error for trial in trials for figure, error in trial.errors.items()}
        self.reconstructions: list[Reconstructed] = []
        self.failed_inversions: list[str] = []
        """The inversions that did no better than a guess, which says nothing of the scheme."""
        for who in dict.fromkeys(who for trial in trials for who in trial.reconstructions):
            own, others, score = np.transpose([found for t in trials if (found := t.reconstructions.get(who))])
            if (own - others).mean() > _STANDARD_ERRORS * (own - others).std() / np.sqrt(len(own)):
                self.reconstructions.append(Reconstructed(*who, float(np.median(own)), self._passing(score)))
            else:
                self.failed_inversions.append(who[0])

    def _passing(self, scores: Floats) -> Rate | None:
        """Returns the share of scores that pass.

        An exception is not counted as a refusal, so it leaves the rate unknown, unless other tries did pass.
        """
        passed = scores >= self.threshold
        return Rate.of(passed[~np.isnan(scores)], None) if passed.any() or not np.isnan(scores).any() else None

    def best_reconstruction(self, knows: Knows) -> Reconstructed | None:
        """Returns the nearest reconstruction, with the most passes that any had.

        Whoever has the keys can also do without them.
        """
        found = [each for each in self.reconstructions if each.knows in (knows, "templates")]
        if not found:
            return None
        nearest = max(found, key=lambda each: each.cosine)
        rates = [each.passes for each in found if each.passes]
        return replace(nearest, passes=max(rates, key=lambda rate: rate.value, default=None))

    @property
    def useless(self) -> bool:
        """Whether the scheme fails to tell its own users from others."""
        errors = (self.fmr.value + self.fnmr.value) / 2 if self.eer is None else self.eer.value
        return errors > _USELESS_ERROR_RATE or self.fnmr.value > _USELESS_FNMR
