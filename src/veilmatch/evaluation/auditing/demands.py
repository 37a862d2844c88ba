"""The demands of ISO/IEC 24745 beside unlinkability: accuracy kept, irreversibility and renewability.

Each subject has one key here, as in the server. An encrypted score equals the plain one exactly, so codes are
compared in the clear.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from veilmatch.evaluation.auditing import inversion, plugins
from veilmatch.evaluation.measures.accuracy import Accuracy
from veilmatch.evaluation.measures.rates import Rate
from veilmatch.inputs.scores import Scores
from veilmatch.shared.arrays import Floats, Integers
from veilmatch.shared.keys import Key
from veilmatch.shared.schemes.index_of_max import RandomPermutations

_IMPOSTORS = 24


@dataclass(frozen=True, eq=False)
class DemandTask:
    scheme: str
    person: Integers
    vectors: Floats = field(repr=False)
    secret: Key


@dataclass(frozen=True, eq=False)
class SubjectTrial:
    subject: int
    probes: Integers
    """The subject of each probe."""
    scores: Floats
    reconstruction_cosine: float
    reconstruction_score: float
    """Of the reconstruction against the renewed template, which has another sample and another key."""
    revoked_score: float
    """Of the old template, sent as it is as a probe, against the renewed one."""


def try_subjects(task: DemandTask) -> list[SubjectTrial]:
    scheme, trials = plugins.load_scheme(task.scheme, task.vectors.shape[1]), []
    with plugins.blaming(task.scheme):
        for subject in np.unique(task.person).tolist():
            own, others = np.flatnonzero(task.person == subject), np.flatnonzero(task.person != subject)
            rows = np.concatenate([own, np.random.default_rng(subject).permutation(others)[:_IMPOSTORS]])
            old_key, new_key = (task.secret.derive("subject", subject, version) for version in (1, 2))
            codes = plugins.encode(scheme, task.vectors[rows], old_key)
            guess = inversion.reconstruct(scheme, codes[:1], old_key)
            renewed = plugins.encode(scheme, np.vstack([task.vectors[own[1:2]], guess]), new_key)
            cosine = float(guess[0] @ task.vectors[own[0]])
            trials.append(
                SubjectTrial(
                    subject,
                    task.person[rows[1:]],
                    scheme.compare(codes[:1], codes[1:])[0],
                    abs(cosine) if isinstance(scheme, RandomPermutations) else cosine,
                    float(scheme.compare(renewed[:1], renewed[1:])[0, 0]),
                    float(scheme.compare(renewed[:1], codes[:1])[0, 0]),
                )
            )
    return trials


class Demands:
    def __init__(self, trials: Sequence[SubjectTrial], threshold: float) -> None:
        claimed = np.concatenate([np.full(len(trial.probes), trial.subject) for trial in trials])
        scores = Scores.of_pairs(
            np.concatenate([trial.scores for trial in trials]),
            claimed,
            np.concatenate([trial.probes for trial in trials]),
        )
        self.threshold = threshold
        self.accuracy = Accuracy(scores)
        self.eer = self.accuracy.eer().value
        self.fnmr = Rate.of(scores.mated.scores < threshold, scores.mated.subjects)
        self.fmr = Rate.of(scores.non_mated.scores >= threshold, scores.non_mated.subjects)
        self.reconstruction_cosine = float(np.median([trial.reconstruction_cosine for trial in trials]))
        self.reconstruction_passes = Rate.of(
            np.array([trial.reconstruction_score >= threshold for trial in trials]), None
        )
        self.revoked_passes = Rate.of(np.array([trial.revoked_score >= threshold for trial in trials]), None)
