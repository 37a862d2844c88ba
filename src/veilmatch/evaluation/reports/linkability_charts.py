"""Charts of linkability."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

from veilmatch.evaluation.measures import roc_bound
from veilmatch.evaluation.measures.assessment import Assessment
from veilmatch.evaluation.measures.leakage import Linkability
from veilmatch.evaluation.reports.charts import COLOURS, chart
from veilmatch.evaluation.reports.document import Chart


def roc(title: str, assessment: Assessment) -> Chart:
    def draw(axes: Axes) -> None:
        fmr, found = np.linspace(0, 1, 201), assessment.linkability
        axes.plot(*assessment.distributions.roc(), label="reached")
        axes.plot(fmr, roc_bound(found.value, fmr), linestyle=":", color=COLOURS[1], label="this score's limit")
        low, high = roc_bound(found.lower, fmr), roc_bound(found.upper, fmr)
        axes.fill_between(fmr, low, high, color=COLOURS[1], alpha=0.13, linewidth=0)
        axes.plot([0, 1], [0, 1], linestyle="--", linewidth=1, color="#566170", label="a guess")

    return chart(title, "non-mated pairs linked", "mated pairs linked", draw, 3.4)


def local(title: str, assessment: Assessment, omega: float, x: str) -> Chart:
    def draw(axes: Axes) -> None:
        axes.plot(assessment.distributions.scores, assessment.distributions.local(omega), marker=".", markersize=4)
        axes.set_ylim(-0.03, 1.03)

    return chart(title, x, f"D(s) at ω = {omega:g}", draw)


def epsilon_delta(title: str, assessment: Assessment) -> Chart:
    def draw(axes: Axes) -> None:
        epsilon = np.linspace(0, 5, 101)
        axes.plot(epsilon, assessment.distributions.delta(epsilon))
        axes.set_ylim(bottom=0)

    return chart(title, "ε", "δ", draw)


def intervals(title: str, series: Mapping[str, Mapping[str, Linkability]]) -> Chart:
    """Draws one row for each name, in one colour for each series."""
    names = list(dict.fromkeys(name for found in series.values() for name in found))

    def draw(axes: Axes) -> None:
        for index, (label, found) in enumerate(series.items()):
            rows = [names.index(name) + 0.25 * (index - (len(series) - 1) / 2) for name in found]
            _error_bars(axes, found.values(), rows, "os"[index % 2], label)
        axes.set_yticks(range(len(names)), names)
        axes.set(xlim=(-0.03, 1.03), ylim=(len(names) - 0.5, -0.5))

    return chart(title, "linkability reached, with its 95% interval", "", draw, 1.5 + 0.3 * len(names))


def beside_printed(title: str, ours: Mapping[str, Linkability], printed: Mapping[str, float]) -> Chart:
    def draw(axes: Axes) -> None:
        _error_bars(axes, ours.values(), range(len(ours)), "o", "ours, with its interval")
        axes.plot([printed[name] for name in ours], range(len(ours)), "x", markersize=8, zorder=3, label="printed")
        axes.set_yticks(range(len(ours)), list(ours))
        axes.set_ylim(len(ours) - 0.5, -0.5)

    return chart(title, "maximal linkability", "", draw, 1.5 + 0.3 * len(ours))


def _error_bars(axes: Axes, found: Collection[Linkability], rows: Sequence[float], marker: str, label: str) -> None:
    errors = np.transpose([(each.value - each.lower, each.upper - each.value) for each in found])
    axes.errorbar([each.value for each in found], rows, xerr=errors, fmt=marker, markersize=5, capsize=2, label=label)
