"""The data that stand in for the papers', and how much of them is used."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from veilmatch.evaluation.dataset import Dataset, Reader, read_labelled
from veilmatch.evaluation.population import synthesise
from veilmatch.inputs.embeddings import Embeddings
from veilmatch.shared.errors import InvalidInputError

_SYNTHETIC_SAMPLES = 4


@dataclass(frozen=True)
class Effort:
    gaussian_scores: int
    correlations: int
    linked_subjects: int
    samples: int
    with_keys: bool
    members: int
    cohort: int
    runs: int
    shrink: int
    """Divides the dimensions of the synthetic populations for groups."""


FULL = Effort(1_000_000, 26, 600, 10, with_keys=True, members=1_680, cohort=1_500, runs=20, shrink=1)
QUICK = Effort(200_000, 11, 64, 3, with_keys=False, members=320, cohort=400, runs=2, shrink=4)


@dataclass(frozen=True, eq=False)
class Given:
    """One of the user's files."""

    name: str
    embeddings: Embeddings = field(repr=False)

    @classmethod
    def read(cls, path: Path, read: Reader) -> "Given":
        return cls(path.absolute().name, read_labelled(path, None, read))


@dataclass(frozen=True, eq=False)
class StandIns:
    faces: Sequence[Given]
    """The files that stand, in order, for the first paper's three extractors and the second's three data sets."""
    voice: Given | None
    vein: Given | None
    effort: Effort
    seed: int

    def __post_init__(self) -> None:
        for given in filter(None, (*self.faces, self.voice, self.vein)):
            self.split(given, self.effort.linked_subjects)  # A file that is too small is refused before any work.

    def face(self, index: int) -> Given | None:
        return self.faces[index] if index < len(self.faces) else None

    def split(self, given: Given, subjects: int) -> Dataset:
        try:
            return Dataset.of(given.name, given.embeddings, subjects, self.effort.samples, self.seed)
        except InvalidInputError as error:
            raise InvalidInputError(f"{given.name}: {error}") from None

    def synthetic(self, number: int, subjects: int, dimension: int = 128, correlation: float = 0.66) -> Dataset:
        """Returns a synthetic data set. Each `number` is a population of its own."""
        people = synthesise(
            subjects + max(self.effort.cohort, subjects // 2 + 1),
            100 * self.seed + number,
            samples=_SYNTHETIC_SAMPLES,
            dimension=dimension,
            correlation=correlation,
        )
        return Dataset.of(f"synthetic {number}", people, subjects, self.effort.samples, self.seed, synthetic=True)


def stood_in(data: Dataset, original: str) -> str:
    source = f"a synthetic population, '{data.source}'" if data.synthetic else data.source
    return (
        f"For {original}: {source} ({len(data.tested.names):,} subjects, {len(data.tested.vectors):,} samples, "
        f"{data.cohort.dimension:,} dimensions)."
    )
