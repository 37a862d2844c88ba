"""Figures 1 to 3 and Table II of the linkability paper, whose scores are Gaussian."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.stats import norm

from veilmatch.evaluation.measures import published, roc_bound
from veilmatch.evaluation.measures.distributions import Distributions
from veilmatch.evaluation.measures.leakage import cross_fit
from veilmatch.evaluation.measures.scores import Scores
from veilmatch.evaluation.reports.document import Chart
from veilmatch.evaluation.reproduction.exhibits import FORMULAS, Claim, Exhibit, Row

_PRINTED_DIGITS = 0.00005
_GRID = np.linspace(-12, 14, 26_001)
_FMR = np.linspace(0, 1, 201)
_BOUNDED = (0.1, 0.3, 0.5, 0.7, 0.9)


@dataclass(frozen=True)
class _Printed:
    """The mean and standard deviation of each class, then M, and Dsys by ω."""

    name: str
    mated: tuple[float, float]
    non_mated: tuple[float, float]
    linkability: float
    d_sys: dict[float, float]


_FIGURE_2 = (
    _Printed("2a", (1.1, 0.5), (1, 0.5), 0.1077, {0.1: 0.0, 1: 0.0434, 10: 0.8188}),
    _Printed("2b", (1.5, 0.5), (1, 0.5), 0.4626, {0.1: 0.0063, 1: 0.2890, 10: 0.8357}),
    _Printed("2c", (2.0, 0.5), (1, 0.5), 0.7450, {0.1: 0.2265, 1: 0.6111, 10: 0.8941}),
    _Printed("2d", (2.5, 0.5), (1, 0.5), 0.8980, {0.1: 0.6027, 1: 0.8310, 10: 0.9507}),
)
_FIGURE_3 = (
    _Printed("3a", (1, 0.5), (1, 1.75), 0.6177, {1: 0.3902}),
    _Printed("3b", (1.7, 0.5), (1, 0.5), 0.5988, {1: 0.4289}),
)


class _Case:
    """Exact values by integration, and what the estimators make of a sample."""

    def __init__(self, printed: _Printed, count: int, rng: np.random.Generator) -> None:
        self.printed, classes = printed, (printed.mated, printed.non_mated)
        self.label = f"{printed.name}: " + ", ".join(f"N({mean:g}, {deviation:g})" for mean, deviation in classes)
        self.densities = [norm.pdf(_GRID, *each) for each in classes]
        mated, non_mated = (each / each.sum() for each in self.densities)
        self.exact = Distributions(mated, non_mated, _GRID)
        self.linkability = float(np.log2(np.maximum(mated, non_mated).sum()))
        sample = Scores.of(rng.normal(*printed.mated, count), rng.normal(*printed.non_mated, count))
        fit = cross_fit(sample, 0)
        estimated = Distributions.estimate(fit)
        values = {
            "M": (
                printed.linkability,
                self.linkability,
                fit.held_out.linkability(1).value,
                published.linkability(sample),
            )
        }
        for omega, value in printed.d_sys.items():
            found = (self.exact.d_sys(omega), estimated.d_sys(omega), published.d_sys(sample, omega))
            values[f"Dsys, ω = {omega:g}"] = (value, *found)
        self.gaps = [exact - value for value, exact, _, _ in values.values()]
        self.rows: list[Row] = [
            {"case": self.label, "measure": name}
            | dict(zip(("printed", "exact", "estimated", "fixed_bins"), each, strict=True))
            for name, each in values.items()
        ]

    def above_bound(self) -> float:
        """Returns how far the best test's ROC rises above the bound. At 0 it touches."""
        fmr, tmr = self.exact.roc()
        return float((tmr - (fmr + 2**self.linkability - 1)).max())


def exhibits(count: int, seed: int) -> list[Exhibit]:
    rng = np.random.default_rng([seed, 9])
    four, two = ([_Case(each, count, rng) for each in cases] for cases in (_FIGURE_2, _FIGURE_3))
    data = f"{FORMULAS} The two estimates are of {count:,} synthetic scores a class."
    return [_figure_1(), _figure_2(four, data), _table_ii(four, data), _figure_3(two, data)]


def _figure_1() -> Exhibit:
    def draw() -> list[Chart]:
        from veilmatch.evaluation.reports import charts

        curves = {f"M = {value}": (_FMR, roc_bound(value, _FMR)) for value in _BOUNDED}
        return [
            charts.lines(
                "Bounds on any test", "false match rate", "true match rate", curves | {"a guess": (_FMR, _FMR)}
            )
        ]

    gain = float(roc_bound(0.0162, 0) - roc_bound(0.0007, 0))
    claim = Claim(
        "From M = 0.0007 to 0.0162, an adversary can gain 0.0108 (section IV-C).",
        f"{gain:.4f}",
        abs(gain - 0.0108) <= _PRINTED_DIGITS,
        "Our bound is that of Lemma 3, so the printed gain does not follow from it.",
    )
    rows: list[Row] = [{"case": f"M = {value}", "advantage": float(roc_bound(value, 0))} for value in _BOUNDED]
    return Exhibit("linkability", "Figure 1", "Bounds on the ROC", FORMULAS, {"Lemma 3": rows}, [claim], charts=draw)


def _figure_2(cases: list[_Case], data: str) -> Exhibit:
    highest = [case.above_bound() for case in cases]
    claims = [
        Claim(
            "The best test's ROC stays under the bound.",
            f"It touches it, to within {max(map(abs, highest)):.6f}.",
            max(highest) < 1e-9,
            "No test can pass the bound, so the integration has failed.",
        ),
        _as_printed([case.gaps[0] for case in cases]),
    ]
    tables = {"Maximal linkability": [case.rows[0] for case in cases]}
    return Exhibit(
        "linkability", "Figure 2", "Four Gaussian systems", data, tables, claims, charts=partial(_draw, cases)
    )


def _table_ii(cases: list[_Case], data: str) -> Exhibit:
    spread = [cases[0].exact.d_sys(omega) for omega in (0.1, 10)]
    claims = [
        Claim(
            "Dsys calls one system unlinkable or linkable, depending on ω.",
            f"For 2a it goes from {spread[0]:.2f} to {spread[1]:.2f}.",
            spread[0] < 0.5 < spread[1],
            "Our Dsys does not depend on ω as equation 23 says.",
        ),
        _as_printed([gap for case in cases for gap in case.gaps]),
    ]
    tables = {"Both measures": [row for case in cases for row in case.rows]}
    remark = "The second parameter of N is read as a standard deviation. Only that fits the printed values."
    return Exhibit("linkability", "Table II", "Dsys depends on the prior", data, tables, claims, [remark])


def _figure_3(cases: list[_Case], data: str) -> Exhibit:
    (first, second), (low, high) = (case.linkability for case in cases), (case.exact.d_sys(1) for case in cases)
    claims = [
        Claim(
            "M ranks 3a above 3b, and Dsys ranks it below.",
            f"M is {first:.3f} and {second:.3f}; Dsys is {low:.3f} and {high:.3f}.",
            first > second and low < high,
            "The order of the printed values is an effect of their bins.",
        ),
        _as_printed([gap for case in cases for gap in case.gaps]),
    ]
    tables = {"Both measures": [row for case in cases for row in case.rows]}
    return Exhibit(
        "linkability", "Figure 3", "The measures can disagree", data, tables, claims, charts=partial(_draw, cases)
    )


def _as_printed(gaps: list[float]) -> Claim:
    largest = max(gaps, key=abs)
    return Claim(
        "The values, to four decimals.",
        f"Up to {abs(largest):.4f} {'higher' if largest > 0 else 'lower'}.",
        abs(largest) <= _PRINTED_DIGITS,
        "The exact values are integrals. The paper's are estimates from histograms of a sample, which add noise and "
        "lose whatever the two classes differ by within a bin.",
    )


def _draw(cases: list[_Case]) -> list[Chart]:
    from veilmatch.evaluation.reports import charts

    drawn = []
    for case in cases:
        shown = np.flatnonzero(np.max(case.densities, axis=0) > 1e-3)[::20]
        densities = {
            name: (_GRID[shown], each[shown]) for name, each in zip(("mated", "non-mated"), case.densities, strict=True)
        }
        roc = {
            "best test": (_FMR, np.interp(_FMR, *case.exact.roc())),
            "bound": (_FMR, roc_bound(case.linkability, _FMR)),
            "a guess": (_FMR, _FMR),
        }
        drawn += [
            charts.lines(case.label, "score", "density", densities),
            charts.lines(f"{case.printed.name}: ROC", "false match rate", "true match rate", roc),
        ]
    return drawn
