"""The demands of ISO/IEC 24745 beside unlinkability: accuracy kept, irreversibility and renewability.

Each subject has one key here, as in the server. An encrypted score equals the plain one exactly, so codes are
compared in the clear.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from veilmatch.client.fitting import calibration
from veilmatch.evaluation.auditing import calls, keyed, linking, plugins
from veilmatch.evaluation.auditing.adversaries import Inversion, Knows
from veilmatch.evaluation.auditing.linking import Who
from veilmatch.evaluation.bare_schemes import Unprotected
from veilmatch.evaluation.measures.accuracy import Accuracy
from veilmatch.evaluation.measures.rates import Rate
from veilmatch.inputs.embeddings import Embeddings
from veilmatch.inputs.scores import Scores
from veilmatch.shared.arrays import Floats, Integers
from veilmatch.shared.keys import Key
from veilmatch.shared.schemes.base import Scheme
from veilmatch.shared.schemes.index_of_max import RandomPermutations
from veilmatch.shared.vectors import Preprocessing, unit

_IMPOSTORS = 24
_COHORT_ROWS = 3_000
_PAIRS_PAST_THE_THRESHOLD = 100
_PEOPLE_A_KEY = (100, 500)
_SURE = 3.5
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
    """A shipped scheme is calibrated as a collection is. Another may be slow, so it compares no more than needed."""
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
    setting: linking.Setting
    person: Integers
    vectors: Floats = field(repr=False)
    guesses: Mapping[str, Floats] = field(repr=False)
    """What tuned attacks made of each subject's first sample, without any key."""
    probe: bool
    """Whether to try `probing`, which is costly."""


@dataclass(frozen=True, eq=False)
class SubjectTrial:
    subject: int
    probes: Integers
    """The subject of each probe."""
    scores: Floats
    reconstructions: Mapping[Who, tuple[float, float, float]]
    """The cosine to the embedding and to other people's, and the score against the renewed template, which has
    another sample and another key."""
    revoked_score: float | None
    """Of the old template, sent as it is as a probe, against the renewed one. None if a template is no probe."""


def try_subjects(task: DemandTask) -> list[SubjectTrial]:
    setting, trials = task.setting, []
    scheme = plugins.load_scheme(setting.scheme, task.vectors.shape[1])
    with plugins.blaming(setting.scheme, *setting.own_adversaries.values()):
        inversions = {
            who: each
            for who, each in linking.enlist(scheme, setting.own_adversaries, with_keys=True).items()
            if isinstance(each, Inversion) and not (scheme.suite and each.knows == "templates")
            if task.probe or not isinstance(each, keyed.Probing)
        }
        for number, subject in enumerate(np.unique(task.person).tolist()):
            own, others = np.flatnonzero(task.person == subject), np.flatnonzero(task.person != subject)
            rows = np.concatenate([own[1:], np.random.default_rng(subject).permutation(others)[:_IMPOSTORS]])
            old_key, new_key = (setting.secret.derive("subject", subject, version) for version in (1, 2))
            old = calls.encode(scheme, task.vectors[own[:1]], old_key)
            renewed = calls.encode(scheme, task.vectors[own[1:2]], new_key)
            guesses: dict[Who, Floats] = {
                (name, "templates"): unit(all_[number]) for name, all_ in task.guesses.items()
            }
            for who, each in inversions.items():
                guesses[who] = each.view(calls.as_given(old), old_key if each.knows == "keys" else None)[0]
            reconstructions = {}
            for who, guess in guesses.items():
                cosines = task.vectors @ guess
                cosines = np.abs(cosines) if isinstance(scheme, RandomPermutations) else cosines
                score = calls.match(scheme, renewed, guess[None], new_key)[0, 0] if guess.any() else -np.inf
                reconstructions[who] = float(cosines[own[0]]), float(cosines[others].mean()), float(score)
            revoked = None
            if not calls.overrides(scheme, "encode_probes"):
                revoked = float(calls.compare(scheme, renewed, old, new_key)[0, 0])
            scores = calls.match(scheme, old, task.vectors[rows], old_key)[0]
            trials.append(SubjectTrial(subject, task.person[rows], scores, reconstructions, revoked))
    return trials


@dataclass(frozen=True)
class Reconstructed:
    attack: str
    knows: Knows
    cosine: float
    """The median, between an embedding and its reconstruction."""
    passes: Rate


class Demands:
    def __init__(self, trials: Sequence[SubjectTrial], operation: Operation, *, keyless: bool) -> None:
        """`keyless` is for a scheme that has no key of any kind, so that every inversion does without one."""
        claimed = np.concatenate([np.full(len(trial.probes), trial.subject) for trial in trials])
        scores = Scores.of_pairs(
            np.concatenate([trial.scores for trial in trials]),
            claimed,
            np.concatenate([trial.probes for trial in trials]),
        )
        self.threshold = threshold = operation.threshold
        self.accuracy = None if operation.yes_or_no else Accuracy(scores)
        self.eer = self.accuracy.eer().value if self.accuracy else None
        self.fnmr = Rate.of(scores.mated.scores < threshold, scores.mated.subjects)
        self.fmr = Rate.of(scores.non_mated.scores >= threshold, scores.non_mated.subjects)
        revoked = [trial.revoked_score >= threshold for trial in trials if trial.revoked_score is not None]
        self.revoked_passes = Rate.of(np.array(revoked), None) if revoked else None
        self.reconstructions: list[Reconstructed] = []
        self.failed_inversions: list[str] = []
        """Those that did no better than a guess, which says nothing of the scheme."""
        for name, knows in dict.fromkeys(who for trial in trials for who in trial.reconstructions):
            own, others, score = np.transpose(
                [found for t in trials if (found := t.reconstructions.get((name, knows)))]
            )
            if (own - others).mean() > _SURE * (own - others).std() / np.sqrt(len(own)):
                passes = Rate.of(score >= threshold, None)
                self.reconstructions.append(
                    Reconstructed(name, "templates" if keyless else knows, float(np.median(own)), passes)
                )
            else:
                self.failed_inversions.append(name)

    def best_reconstruction(self, knows: Knows) -> Reconstructed | None:
        """The nearest, with the most passes that any had. Whoever has the keys can also do without them."""
        found = [each for each in self.reconstructions if each.knows in (knows, "templates")]
        if not found:
            return None
        nearest = max(found, key=lambda each: each.cosine)
        return replace(nearest, passes=max((each.passes for each in found), key=lambda rate: rate.value))

    @property
    def useless(self) -> bool:
        """Whether the scheme fails to tell its own users from others."""
        errors = (self.fmr.value + self.fnmr.value) / 2 if self.eer is None else self.eer
        return errors > _USELESS_ERROR_RATE or self.fnmr.value > _USELESS_FNMR
