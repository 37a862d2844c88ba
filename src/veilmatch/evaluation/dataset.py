"""The data of an evaluation, and its split into people who are tested and people who set the thresholds."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from veilmatch.client.fitting.calibration import smallest_fmr
from veilmatch.evaluation import provenance
from veilmatch.evaluation.discarding import Discarding, discarding
from veilmatch.evaluation.population import synthesise
from veilmatch.inputs.embeddings import Embeddings, rows_by_subject, select
from veilmatch.shared import limits
from veilmatch.shared.arrays import Floats, Integers, Strings
from veilmatch.shared.errors import InvalidInputError

Reader = Callable[[Path, Path | None], Embeddings]

SUBJECTS = range(4, 100_000 + 1)
_FEWEST_IN_COHORT = 5
_SYNTHETIC_COHORT = 1_500


@dataclass(frozen=True, eq=False)
class People:
    """Samples in the order of their subjects, who are numbered from 0. Each has two or more."""

    names: Strings
    vectors: Floats
    person: Integers

    @property
    def first(self) -> Integers:
        """Returns the row of each subject's first sample."""
        return np.searchsorted(self.person, np.arange(len(self.names)))

    @property
    def later(self) -> Integers:
        """Returns the rows of all samples but each subject's first."""
        return np.flatnonzero(np.diff(self.person, prepend=-1) == 0)


@dataclass(frozen=True, eq=False)
class Dataset:
    source: str
    synthetic: bool
    tested: People
    cohort: Embeddings
    """Other people, on whom centring and thresholds are fitted."""
    photos: int = 0
    """How many photos the data were made of, if that is known."""
    failed: int = 0
    discarding: Discarding | None = None
    """The errors as poor photos are left out. It is known only for photos that were judged."""
    hashes: Mapping[str, str] = field(default_factory=dict)
    asked: int = 0
    """How many subjects the user asked for, or 0 if that was left to the default."""
    refusals: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """How many photos of each group of people failed, and how many it has."""

    @classmethod
    def load(
        cls,
        path: Path | None,
        labels: Path | None,
        subjects: int,
        samples: int,
        seed: int,
        read: Reader = Embeddings.read,
        **shape: Any,
    ) -> Self:
        """Loads up to `subjects` people with up to `samples` samples each, or without a file synthesises them."""
        check_sizes(subjects, samples)
        if path is None:
            if labels is not None:
                raise InvalidInputError("labels were given, but no file of embeddings")
            data = synthesise(subjects + max(_SYNTHETIC_COHORT, subjects // 2 + 1), seed, **shape)
            return cls.of("synthetic population", data, subjects, samples, seed, synthetic=True)
        found = cls.of(path.absolute().name, read_labelled(path, labels, read), subjects, samples, seed)
        return replace(found, hashes={**provenance.of_files([path, labels]), **found.hashes})

    @classmethod
    def of(
        cls, source: str, data: Embeddings, subjects: int, samples: int, seed: int, *, synthetic: bool = False
    ) -> Self:
        photos = len(data) + len(data.failures) if data.origin else 0
        hashes = {"the embeddings": provenance.of_rows(zip(data.subjects.tolist(), data.vectors, strict=True))}
        tested, cohort = split(data, subjects, samples, seed)
        return cls(
            source,
            synthetic,
            tested,
            cohort,
            photos,
            len(data.failures),
            discarding(data),
            hashes,
            refusals=data.refusals,
        )

    @property
    def cohort_people(self) -> int:
        return len(np.unique(self.cohort.subjects))

    @property
    def shortfall(self) -> list[str]:
        """Returns a note if the data have fewer people than were asked for."""
        said = (
            f"{self.asked:,} subjects were asked for, but only {len(self.tested.names):,} could be tested: each needs "
            "two samples, and a third of all people set the thresholds."
        )
        return [said] * (self.asked > len(self.tested.names))

    def supported_fmr(self, wanted: float) -> tuple[float, list[str]]:
        """Returns the target, or the lowest that the cohort supports, and notes on what the data are too few for."""
        lowest = smallest_fmr(self.cohort_people)
        if limits.check_rate("the target FMR", wanted) >= lowest:
            return wanted, self.shortfall
        return lowest, [
            *self.shortfall,
            f"{self.cohort_people:,} people are too few to set thresholds for an FMR of {wanted:g}, "
            f"so they were set for {lowest:g}.",
        ]

    def describe(self) -> dict[str, object]:
        return {
            "source": self.source,
            "synthetic": self.synthetic,
            "dimension": self.cohort.dimension,
            "subjects": len(self.tested.names),
            "samples": len(self.tested.vectors),
            "cohort_subjects": self.cohort_people,
            "extractor": self.cohort.origin.name if self.cohort.origin else None,
            "failure_to_acquire_rate": self.failed / self.photos if self.photos else None,
            "failures_by_group": {group: {"failed": n, "photos": of} for group, (n, of) in self.refusals.items()},
            "photo_quality": self.discarding and asdict(self.discarding),
        }


def check_sizes(subjects: int, samples: int) -> None:
    limits.check_range("the number of subjects", subjects, SUBJECTS)
    limits.check_range("the number of samples a subject", samples, range(2, 200 + 1))


def read_labelled(path: Path, labels: Path | None, read: Reader = Embeddings.read) -> Embeddings:
    data = read(path, labels)
    if not data.labelled and data.origin:
        raise InvalidInputError(f"{path} does not say whose each photo is; put each person's photos in a sub-folder")
    if not data.labelled:
        raise InvalidInputError(
            f"{path} does not say whose each embedding is; add a 'subject' column or a 'subjects' array, "
            "or give a file of subjects with --labels"
        )
    return data


def split(data: Embeddings, subjects: int, samples: int, seed: int) -> tuple[People, Embeddings]:
    """Splits the data into tested people and a cohort.

    At least a third of the people, and all who have one sample only, go to the cohort.

    `samples` is capped because one much-photographed person would otherwise supply most of the mated pairs.
    """
    rng = np.random.default_rng([seed, 2])
    rows = {name: rng.permutation(found)[:samples] for name, found in sorted(rows_by_subject(data).items())}
    candidates = [name for name, found in rows.items() if len(found) > 1]
    count = min(subjects, len(candidates), len(rows) - max(len(rows) // 3, _FEWEST_IN_COHORT))
    if count < SUBJECTS[0]:
        raise InvalidInputError(
            f"an evaluation needs {SUBJECTS[0]} people with two or more samples each, and {_FEWEST_IN_COHORT} others "
            f"to set thresholds on; these data have {len(rows):,} people, {len(candidates):,} of them with two or more"
        )
    names = rng.permutation(candidates)[:count]
    taken = [rows.pop(name) for name in names]
    person = np.repeat(np.arange(count), [len(each) for each in taken])
    return People(names, data.vectors[np.concatenate(taken)], person), select(data, np.concatenate(list(rows.values())))
