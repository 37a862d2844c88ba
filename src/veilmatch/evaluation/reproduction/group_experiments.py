"""Figures 3 and 4 of the group paper, by the code of `group evaluate`. The paper draws them, and prints no rates."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from veilmatch.evaluation.dataset import Dataset
from veilmatch.evaluation.groups.baselines import BASELINES
from veilmatch.evaluation.groups.evaluate import SIZES, draw_runs, others_needed
from veilmatch.evaluation.groups.experiment import Contender, run_experiment
from veilmatch.evaluation.groups.theory import figures, induced_channel
from veilmatch.evaluation.measures.rates import Rate
from veilmatch.evaluation.reports.document import Chart
from veilmatch.evaluation.reproduction.exhibits import Claim, Exhibit, Row, all_hold, at_least
from veilmatch.evaluation.reproduction.stand_ins import StandIns, stood_in
from veilmatch.shared import limits
from veilmatch.shared.groups.design import Design
from veilmatch.shared.progress import Progress

_RATE, _SIZE = 0.05, 16
_SYMBOLS = (2, 3, 4, 8)


@dataclass(frozen=True)
class _Printed:
    name: str
    members: int
    dimension: int
    correlation: float


_SETS = (_Printed("LFW", 1_680, 512, 0.68), _Printed("CFP", 400, 256, 0.78), _Printed("FEI", 150, 128, 0.83))


class _Set:
    """Both experiments on one data set. Every rate is of members missed when exactly 5% of impostors pass."""

    def __init__(self, index: int, pool: Executor, stand_ins: StandIns, progress: Progress) -> None:
        self.printed = _SETS[index]
        data, self.source = _choose(index, stand_ins)
        draws = draw_runs(data, stand_ins.effort.runs, _RATE, None, stand_ins.seed)
        self.dimension = draws[0].enrolled.shape[1]
        self.correlation, self.ratio = np.mean(
            [(each.correlation, each.signal_to_noise) for each in draws], axis=0
        ).tolist()

        def run(contenders: Sequence[Contender], sizes: Sequence[int]) -> list[dict[int, Rate]]:
            found = iter(run_experiment(pool, draws, contenders, sizes, _RATE, stand_ins.seed, progress))
            return [{size: next(found).misses_at(_RATE) for size in sizes} for _ in contenders]

        contenders: dict[str, Contender] = {
            "dense": Design("dense", False),
            "sparse": Design("sparse", False),
            **{name: name for name in BASELINES},
        }
        self.by_size = dict(zip(contenders, run(list(contenders.values()), SIZES), strict=True))

        length, channel = (
            Design("dense").code_length(self.dimension),
            induced_channel(0, 0, draws[0].cohort.correlation),
        )
        whole = figures(_SIZE, channel).compactness
        self.nats = [length * figures(_SIZE, channel, surjection=f"greedy:{count}").compactness for count in _SYMBOLS]
        self.lengths = [max(round(each / whole), limits.CODE_LENGTHS[0]) for each in self.nats]
        self.whole_nats = length * whole
        shortest = max(length // 8, limits.CODE_LENGTHS[0])
        variants = [Design("dense", False, length, f"greedy:{count}") for count in _SYMBOLS]
        variants += [Design("dense", False, each) for each in self.lengths]
        variants += [Design(method, False, shortest) for method in ("dense", "sparse")]
        rates = [each[_SIZE] for each in run(variants, [_SIZE])]
        self.merged, self.shortened, self.at_shortest = rates[: len(_SYMBOLS)], rates[len(_SYMBOLS) : -2], rates[-2:]

    def dense(self, size: int) -> Rate:
        return self.by_size["dense"][size]

    def best_baseline(self, size: int) -> Rate:
        return min((self.by_size[name][size] for name in BASELINES), key=lambda rate: rate.value)

    def lead(self, size: int) -> float:
        """Returns how much lower the dense code's error is than the best baseline's."""
        return self.best_baseline(size).value - self.dense(size).value


def _outweighs(more: Sequence[Rate], less: Sequence[Rate]) -> bool | None:
    """Whether the first rates add up to at least the second, with their intervals combined as if independent."""
    gap = sum(rate.value for rate in more) - sum(rate.value for rate in less)
    margin = math.hypot(*((high - low) / 2 for low, high in (rate.interval() for rate in (*more, *less))))
    return at_least((gap - margin, gap + margin), 0)


def _choose(index: int, stand_ins: StandIns) -> tuple[Dataset, str]:
    printed, given, effort, note = _SETS[index], stand_ins.face(index), stand_ins.effort, ""
    if given:
        data = stand_ins.split(given, effort.members)
        if len(data.tested.names) >= SIZES[-1] and data.cohort_people >= others_needed(_RATE):
            return data, stood_in(data, printed.name)
        note = f" {given.name} has too few people: it takes {SIZES[-1]} members and {others_needed(_RATE)} others."
    members, dimension = min(printed.members, effort.members), printed.dimension // effort.shrink
    data = stand_ins.synthetic(6 + index, members, dimension, printed.correlation)
    return data, stood_in(data, printed.name) + note


def exhibits(pool: Executor, stand_ins: StandIns, progress: Progress) -> list[Exhibit]:
    sets = [_Set(index, pool, stand_ins, progress) for index in range(len(_SETS))]
    data = " ".join(each.source for each in sets) + f" Each had {stand_ins.effort.runs} runs."
    return [_figure_3(sets, data), _figure_4(sets, data)]


def _figure_3(sets: list[_Set], data: str) -> Exhibit:
    def draw() -> list[Chart]:
        from veilmatch.evaluation.reports import charts

        return [
            charts.rates_against(f"For {each.printed.name}", "members in a group", "missed at 5% let in", each.by_size)
            for each in sets
        ]

    about: list[Row] = [
        {
            "case": f"For {each.printed.name}",
            "printed_dimension": each.printed.dimension,
            "dimension": each.dimension,
            "printed_correlation": each.printed.correlation,
            "correlation": each.correlation,
            "signal_to_noise": round(each.ratio),
        }
        for each in sets
    ]
    tables: dict[str, list[Row]] = {"The data": about}
    for each in sets:
        tables[f"Members missed, for {each.printed.name}"] = [
            {"case": name, **{f"n = {size}": rate for size, rate in rates.items()}}
            for name, rates in each.by_size.items()
        ]
    remark = "The paper draws its rates and prints none, so ours are held against what it says of them."
    return Exhibit("groups", "Figure 3", "Against four baselines", data, tables, _size_claims(sets), [remark], draw)


def _size_claims(sets: list[_Set]) -> list[Claim]:
    points = [(each, size) for each in sets for size in SIZES]
    beaten = sum(each.lead(size) < 0 for each, size in points)
    growing = sum(each.lead(SIZES[-1]) > each.lead(SIZES[0]) for each in sets)
    sparser = sum(each.by_size["sparse"][size].value < each.by_size["dense"][size].value for each, size in points)
    short = sum(each.at_shortest[0].value <= each.at_shortest[1].value for each in sets)
    easiest = [each.printed.name for each in sorted(sets, key=lambda each: each.by_size["dense"][_SIZE].value)]
    by_ratio = sorted(sets, key=lambda each: -each.ratio)
    clearest = [each.printed.name for each in by_ratio]
    return [
        Claim(
            "The dense code misses no more members than any baseline.",
            f"At {len(points) - beaten} of {len(points)} points.",
            all_hold(_outweighs([each.best_baseline(size)], [each.dense(size)]) for each, size in points),
            "The learned baselines fit their rotation to the very groups that are tested, which helps most where "
            "there are few groups for the dimension. We did not check those two against their own paper.",
        ),
        Claim(
            "Its lead grows with the group.",
            f"From n = {SIZES[0]} to {SIZES[-1]}, in {growing} of {len(sets)} data sets.",
            all_hold(
                _outweighs(
                    [each.best_baseline(SIZES[-1]), each.dense(SIZES[0])],
                    [each.best_baseline(SIZES[0]), each.dense(SIZES[-1])],
                )
                for each in sets
            ),
            "Once a group is too large for the dimension, every method nears the 95% that a guess would miss, and "
            "so the lead shrinks again.",
        ),
        Claim(
            "A sparse code does no better than a dense one.",
            f"At m = 8d it does better at {sparser} of {len(points)} points.",
            all_hold(_outweighs([each.by_size["sparse"][size]], [each.dense(size)]) for each, size in points),
            "The paper's model takes symbols to be independent, which past m = d they are not, and a dense code's "
            f"are the more alike. At m = d and n = {_SIZE}, dense does as well or better in {short} of {len(sets)} "
            "data sets.",
        ),
        Claim(
            "The signal-to-noise ratio, and not the correlation, says which data are easy (section V-D).",
            f"Easiest first: {', '.join(easiest)}. By that ratio: {', '.join(clearest)}.",
            all_hold(_outweighs([hard.dense(_SIZE)], [easy.dense(_SIZE)]) for easy, hard in pairwise(by_ratio)),
            "The ratio uses the mean correlation only, and leaves out how widely people's own samples vary about it.",
        ),
    ]


def _figure_4(sets: list[_Set], data: str) -> Exhibit:
    def draw() -> list[Chart]:
        from veilmatch.evaluation.reports import charts

        drawn = []
        for each in sets:
            nats, whole = [round(value) for value in (*each.nats, each.whole_nats)], each.by_size["dense"][_SIZE]
            ways = {"fewer symbols": each.merged, "a shorter code": each.shortened}
            series = {way: dict(zip(nats, [*rates, whole], strict=True)) for way, rates in ways.items()}
            title = f"For {each.printed.name}, n = {_SIZE}"
            drawn.append(charts.rates_against(title, "size mC (nats)", "missed at 5% let in", series))
        return drawn

    rows: list[Row] = [
        {
            "case": f"For {each.printed.name}",
            "nats": round(nats),
            "symbols": count,
            "merged": merged,
            "length": length,
            "shortened": shortened,
        }
        for each in sets
        for count, nats, length, merged, shortened in zip(
            _SYMBOLS, each.nats, each.lengths, each.merged, each.shortened, strict=True
        )
    ]
    gains = [b.value - a.value for each in sets for a, b in zip(each.merged, each.shortened, strict=True)]
    claim = Claim(
        "At one size, fewer symbols do a little better than a shorter code.",
        f"At {sum(gain > 0 for gain in gains)} of {len(gains)} points, "
        f"and by {100 * np.mean(gains):.1f} points on average.",
        _outweighs([rate for each in sets for rate in each.shortened], [rate for each in sets for rate in each.merged]),
        "The difference is small, and on these data it goes the other way.",
    )
    tables = {f"Members missed, n = {_SIZE}": rows}
    return Exhibit("groups", "Figure 4", "Two ways to store less", data, tables, [claim], charts=draw)
