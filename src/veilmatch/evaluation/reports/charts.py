"""Charts as SVG. Each is small enough to read at a phone's width."""

import io
from collections.abc import Callable, Mapping, Sequence
from itertools import cycle

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter, PercentFormatter
from numpy.typing import ArrayLike
from scipy.special import ndtri

from veilmatch.evaluation.measures.accuracy import DetCurve
from veilmatch.evaluation.measures.rates import Rate
from veilmatch.evaluation.measures.scores import Scores
from veilmatch.evaluation.reports.document import Chart

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6b4c9a", "#8c6d31", "#444444", "#b2182b")
DASHES = ("-", "--", "-.", ":")


def chart(title: str, x: str, y: str, draw: Callable[[Axes], object], height: float = 3.2) -> Chart:
    style = {
        "font.size": 10,
        "text.parse_math": False,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.axisbelow": True,
        "svg.hashsalt": "veilmatch",
    }
    with mpl.rc_context(style):  # type: ignore[arg-type]
        figure = Figure((5, height), layout="constrained")
        axes = figure.subplots()
        axes.set_prop_cycle(color=COLOURS)
        axes.grid(color="#e6eaef")
        draw(axes)
        axes.set_title(title, loc="left", fontsize=11, fontweight="bold")
        axes.set(xlabel=x, ylabel=y)
        if labels := axes.get_legend_handles_labels()[1]:
            columns = 3 if max(map(len, labels)) < 16 else 2
            figure.legend(loc="outside lower center", ncols=columns, frameon=False, fontsize=9)
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return Chart(f"{title}: {y} against {x}" if y else f"{title}: {x}", svg.getvalue())


def lines(title: str, x: str, y: str, series: Mapping[str, tuple[ArrayLike, ArrayLike]]) -> Chart:
    def draw(axes: Axes) -> None:
        for (label, points), dashes in zip(series.items(), cycle(DASHES)):
            axes.plot(*points, label=label, linestyle=dashes)

    return chart(title, x, y, draw)


def distributions(title: str, scores: Scores, threshold: float | None = None, x: str = "score") -> Chart:
    def draw(axes: Axes) -> None:
        ends = np.concatenate([np.quantile(side.scores, [0.001, 0.999], method="nearest") for side in scores.sides])
        low, high = (ends.min(), ends.max()) if np.ptp(ends) else (ends[0] - 0.5, ends[0] + 0.5)
        count = int(np.clip(np.sqrt(min(len(side.scores) for side in scores.sides)), 15, 80))
        # Where scores come in steps, each bin holds a whole number of steps, or the bars would form a comb.
        steps = np.diff(np.unique(np.concatenate([side.scores[:20_000] for side in scores.sides]).round(9)))
        step = max(float(np.median(steps)) if len(steps) else 0, (high - low) / 1e6)
        width = step * max(round((high - low) / count / step), 1)
        edges = np.arange(low - step / 2, high + width, width)
        for label, side, colour in zip(("mated", "non-mated"), scores.sides, COLOURS, strict=False):
            shares = np.histogram(side.scores, edges)[0] / len(side.scores)
            axes.stairs(shares, edges, fill=True, alpha=0.55, color=colour, label=label)
        if threshold is not None:
            axes.axvline(threshold, color="#1c2430", linestyle="--", linewidth=1, label="threshold")
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.locator_params(axis="x", nbins=6)

    return chart(title, x, "share of pairs", draw, 2.8)


def det(
    title: str, curves: Mapping[str, DetCurve], names: tuple[str, str] = ("false match rate", "false non-match rate")
) -> Chart:
    def draw(axes: Axes) -> None:
        for index, (label, curve) in enumerate(curves.items()):
            points = ndtri(np.clip([curve.fmr, curve.fnmr], 1e-9, 1 - 1e-9))
            # A rate of 0 has no place on these axes, so the legend says why such a curve is missing.
            remark = "" if (curve.fmr + curve.fnmr).all() else " (no overlap)"
            axes.plot(*points, label=label + remark, linestyle=DASHES[index % len(DASHES)])
        for axis, set_limits, rates in (
            (axes.xaxis, axes.set_xlim, np.concatenate([curve.fmr for curve in curves.values()])),
            (axes.yaxis, axes.set_ylim, np.concatenate([curve.fnmr for curve in curves.values()])),
        ):
            ticks = np.array([1e-5, 1e-4, 0.001, 0.01, 0.05, 0.2, 0.5, 0.8])
            axis.set_ticks(ndtri(ticks), [f"{100 * tick:g}" for tick in ticks])
            worst = max(np.maximum(curve.fmr, curve.fnmr).min() for curve in curves.values())
            lowest = np.clip(rates[rates > 0].min(initial=1) / 2, 1e-5, 0.01)
            set_limits(ndtri(lowest), ndtri(0.5 if worst < 0.3 else 0.9))

    return chart(title, f"{names[0]} (%)", f"{names[1]} (%)", draw, 4)


def rates_against(
    title: str, x: str, y: str, series: Mapping[str, Mapping[int, Rate]], target: float | None = None
) -> Chart:
    def draw(axes: Axes) -> None:
        for label, rates in series.items():
            (line,) = axes.plot(
                list(rates), [rate.value for rate in rates.values()], marker="o", markersize=4, label=label
            )
            low, high = zip(*(rate.interval() for rate in rates.values()), strict=True)
            axes.fill_between(list(rates), low, high, color=line.get_color(), alpha=0.13, linewidth=0)
        if target is not None:
            axes.axhline(target, color="#1c2430", linestyle="--", linewidth=1, label="target")
        sizes = sorted({size for rates in series.values() for size in rates})
        axes.set_xscale("log")
        # Labels that would collide are left out.
        sizes = [size for size, above in zip(sizes, [*sizes[1:], np.inf], strict=True) if above > 1.4 * size]
        axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
        axes.minorticks_off()
        axes.set_ylim(bottom=0)
        axes.yaxis.set_major_formatter(PercentFormatter(1))

    return chart(title, x, y, draw, 3.3 + 0.1 * len(series))


def bars(title: str, x: str, values: Mapping[str, float], labels: Sequence[str], *, logarithmic: bool = False) -> Chart:
    def draw(axes: Axes) -> None:
        axes.bar_label(axes.barh(list(values), list(values.values()), height=0.6), labels, padding=3, fontsize=9)
        axes.invert_yaxis()
        axes.grid(axis="y", visible=False)
        if logarithmic:
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))
            axes.xaxis.set_minor_formatter(NullFormatter())
            axes.set_xlim(10, 10 * max(values.values()))
        else:
            axes.margins(x=0.2)

    return chart(title, x, "", draw, 1.1 + 0.32 * len(values))
