"""The whole of `group evaluate`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from veilmatch.client.fitting.cohort import people_needed
from veilmatch.evaluation.dataset import Dataset
from veilmatch.evaluation.groups.baselines import BASELINES
from veilmatch.evaluation.groups.experiment import Contender, Participants, Result, draw_participants, run_experiment
from veilmatch.evaluation.parallel import all_cores
from veilmatch.shared import limits
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.groups.design import AGGREGATES, EXACT, METHODS, Design
from veilmatch.shared.progress import Progress, silent

SIZES = (4, 8, 16, 32, 64)
_TRADE_OFF_SIZE = 16
_TRADE_OFF_RUNS = 3
_IN_THE_PAPER = ("dense", "sparse")


@dataclass(frozen=True)
class Protocol:
    methods: Sequence[str] = ()
    sizes: Sequence[int] = ()
    runs: int = 20
    rate: float = 0.05
    encrypted: bool | None = None
    """If None, the paper's two codes are tried in the clear, as it has them, and the two-sided code encrypted."""
    length: int | None = None
    surjection: str = "types"
    dimension: int | None = None
    seed: int = 0
    scheduler: str | None = None

    def contender(self, name: str) -> Contender:
        if name in BASELINES:
            return name
        if name not in METHODS:
            raise InvalidInputError(
                f"there is no group method {name[:40]!r}; choose from {', '.join([*METHODS, *BASELINES])}"
            )
        encrypted = name not in _IN_THE_PAPER if self.encrypted is None else self.encrypted
        return Design(EXACT) if name == EXACT else Design(name, encrypted, self.length, self.surjection)


@dataclass(frozen=True, eq=False)
class Evaluation:
    draws: Sequence[Participants]
    results: list[Result]
    shorter_codes: list[Result]
    fewer_symbols: list[Result]
    """Two ways to store less, for one aggregate at one size."""
    notes: list[str]


def others_needed(rate: float) -> int:
    """Returns how many people are needed beside the members: a cohort, and a third as many impostors."""
    return people_needed(limits.check_rate("the target false positive rate", rate)) * 4 // 3 + 1


def draw_runs(data: Dataset, runs: int, rate: float, dimension: int | None, seed: int) -> list[Participants]:
    if data.cohort_people < (needed := others_needed(rate)):
        raise InvalidInputError(
            f"a false positive rate of {rate:g} takes {needed:,} people beside the members, to set thresholds and to "
            f"play impostors, and there are {data.cohort_people:,}; give more people, fewer --subjects, or a higher "
            "rate"
        )
    rng = np.random.default_rng([seed, 6])
    return [draw_participants(data, rate, dimension, rng) for _ in range(runs)]


def evaluate(data: Dataset, protocol: Protocol, progress: Progress = silent) -> Evaluation:
    contenders = [protocol.contender(name) for name in dict.fromkeys(protocol.methods or [*METHODS, *BASELINES])]
    people = len(data.tested.names)
    wanted = sorted(
        {limits.check_range("a group's size", size, limits.GROUP_SIZES) for size in protocol.sizes or SIZES}
    )
    if not (sizes := [size for size in wanted if size <= people]):
        raise InvalidInputError(
            f"a group of {wanted[0]:,} needs that many people with two samples, and there are {people:,}"
        )
    notes = []
    if sizes != wanted:
        notes.append(f"Groups of more than {people:,} were not tried: there are no more people with two samples.")
    draws = draw_runs(data, protocol.runs, protocol.rate, protocol.dimension, protocol.seed)
    aggregates = [each for each in contenders if isinstance(each, Design) and each.method in AGGREGATES]
    with all_cores(protocol.scheduler) as pool:
        run = partial(run_experiment, pool, rate=protocol.rate, seed=protocol.seed, progress=progress)
        results = run(draws, contenders, sizes)
        if not aggregates:
            return Evaluation(draws, results, [], [], notes)
        size = min(sizes, key=lambda size: abs(size - _TRADE_OFF_SIZE))
        shorter, fewer = _smaller_designs(aggregates[0], size, draws[0].enrolled.shape[1])
        tried = run(draws[:_TRADE_OFF_RUNS], shorter + fewer, [size])
    whole = tried[len(shorter) - 1]
    return Evaluation(draws, results, tried[: len(shorter)], [*tried[len(shorter) :], whole], notes)


def _smaller_designs(design: Design, size: int, dimension: int) -> tuple[list[Design], list[Design]]:
    """Returns two lists of designs: with shorter codes, up to the whole one, and with fewer symbols."""
    length, like = design.code_length(dimension), partial(Design, design.method, design.encrypted)
    return (
        [like(length // share) for share in (8, 4, 2, 1) if length // share in limits.CODE_LENGTHS],
        [like(length, f"optimal:{count}") for count in (2, 4, 8) if count <= size <= 1_024],
    )
