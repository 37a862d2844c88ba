"""Figures 1 and 2 of the group paper."""

import math
from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq, minimize_scalar
from scipy.special import gammaln, ndtr

from veilmatch.evaluation.groups.theory import Channel, Figures, best_thresholds, figures, induced_channel
from veilmatch.evaluation.reports.document import Chart
from veilmatch.evaluation.reproduction.exhibits import FORMULAS, Claim, Exhibit, Row

_SURJECTIONS = ("types", "all-1", "majority")
_ALPHA, _BETA = 1.338, 0.580
_POISSON_ENTROPY = _ALPHA * (1 - math.log(_ALPHA)) + math.exp(-_ALPHA) * sum(
    _ALPHA**j * float(gammaln(j + 1)) / math.factorial(j) for j in range(50)
)
_SMALL, _LARGE = 16, 10_001
_NOISY_SIZE = 15


def exhibits(correlations: int) -> list[Exhibit]:
    return [_figure_1(), _figure_2(correlations)]


def _equations(size: int) -> dict[str, tuple[float, float]]:
    """Returns what each of the paper's limits says at this size, and the exact value."""
    dense, sparse = figures(size, Channel(0.5)), figures(size, Channel(_ALPHA / size))
    best = minimize_scalar(lambda alpha: -figures(size, Channel(alpha / size)).verification, bounds=(0.5, 3))
    majority = figures(size, Channel(0.5), surjection="majority")
    all_1 = figures(size, Channel(math.log(2) / size), surjection="all-1")
    return {
        "(7) dense: nV": (0.5, size * dense.verification),
        "(8) sparse: best np": (_ALPHA, float(best.x)),
        "(8) sparse: nV": (_BETA, size * sparse.verification),
        "(9) dense: C": (math.log(math.pi * math.e * size / 2) / 2, dense.compactness),
        "(10) sparse: C": (_POISSON_ENTROPY, sparse.compactness),
        "(11) sparse: nH(X)": (_ALPHA * (1 - math.log(_ALPHA / size)), size * (sparse.security + sparse.verification)),
        "(13) majority: nV": (1 / math.pi, size * majority.verification),
        "(14) All-1: nV": (math.log(2) ** 2, size * all_1.verification),
    }


def _figure_1() -> Exhibit:
    def draw() -> list[Chart]:
        from veilmatch.evaluation.reports import charts

        sparsities = np.geomspace(0.001, 0.5, 120).tolist()
        curves = {name: [figures(_SMALL, Channel(p), surjection=name) for p in sparsities] for name in _SURJECTIONS}

        def against_security(title: str, of: Callable[[Figures], float]) -> Chart:
            series = {name: ([each.security for each in found], list(map(of, found))) for name, found in curves.items()}
            return charts.lines(
                f"{title}, n = {_SMALL}, as p rises to 1/2", "security S (nats)", f"{title.lower()} (nats)", series
            )

        return [
            against_security("Verification", lambda each: each.verification),
            against_security("Compactness", lambda each: each.compactness),
        ]

    small, large = _equations(_SMALL), _equations(_LARGE)
    tables: dict[str, list[Row]] = {
        f"n = {size:,}": [
            {"case": name, "printed": printed, "exact": exact} for name, (printed, exact) in found.items()
        ]
        for size, found in ((_SMALL, small), (_LARGE, large))
    }
    apart = max(abs(exact / printed - 1) for printed, exact in large.values())
    kappa = large["(8) sparse: nV"][1]
    claims = [
        Claim(
            "Equations 7 to 14 hold for large groups.",
            f"At n = {_LARGE:,} each is within {apart:.2%}.",
            apart < 0.01,
            "The equations are limits, and this size is not near enough to them.",
        ),
        Claim(
            "With sparse types, nV tends to 0.84 (section III-B).",
            f"{kappa:.3f} nats, which is {kappa / math.log(2):.2f} bits.",
            abs(kappa - 0.84) < 0.005,
            "The paper gives that one constant in bits, and the rest in nats.",
        ),
    ]
    remark = "The paper draws the three figures in one perspective. These are two views of the same curves."
    return Exhibit(
        "groups", "Figure 1", "Security, verification and compactness", FORMULAS, tables, claims, [remark], draw
    )


def _best(correlation: float, surjection: str) -> tuple[float, float, float]:
    """Returns the best two thresholds, and the verification that they give."""
    thresholds = best_thresholds(_NOISY_SIZE, correlation, surjection=surjection)
    return *thresholds, figures(
        _NOISY_SIZE, induced_channel(*thresholds, correlation), surjection=surjection
    ).verification


def _figure_2(points: int) -> Exhibit:
    correlations = np.linspace(0.5, 1, points).round(4).tolist()
    found = {name: {c: _best(c, name) for c in correlations} for name in _SURJECTIONS}

    def draw() -> list[Chart]:
        from veilmatch.evaluation.reports import charts

        series = {name: (correlations, [each[2] for each in best.values()]) for name, best in found.items()}
        return [
            charts.lines(f"At the best thresholds, n = {_NOISY_SIZE}", "correlation c", "verification V (nats)", series)
        ]

    rows: list[Row] = [
        {
            "case": f"c = {c:g}",
            **{name: found[name][c][2] for name in _SURJECTIONS},
            "enrolment_threshold": found["all-1"][c][0],
            "query_threshold": found["all-1"][c][1],
        }
        for c in (0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
    ]
    crossing = float(brentq(lambda c: _best(c, "all-1")[2] - _best(c, "majority")[2], 0.8, 0.999, xtol=1e-5))
    moved = [c for name in ("types", "majority") for c, best in found[name].items() if abs(best[0]) > 0.05]
    shares = [_NOISY_SIZE * float(ndtr(-best[0])) for best in found["all-1"].values()]
    lower = [c for c, (enrolled, query, _) in found["all-1"].items() if query < enrolled]
    claims = [
        Claim(
            "Dense beats sparse at correlations below 0.95.",
            f"All-1 overtakes the majority at {crossing:.4f}.",
            abs(crossing - 0.95) < 0.01,
            "The paper searched a grid of thresholds, and we refine its best point.",
        ),
        Claim(
            "For types and the majority, the best thresholds are 0.",
            f"At every correlation tried below {min(moved):g}." if moved else "At every correlation tried.",
            not moved,
            "With almost no noise, types do best when sparse, as the paper's own equation 8 says.",
        ),
        Claim(
            "For All-1, p is about 1/n.",
            f"It is {min(shares):.2f}/n to {max(shares):.2f}/n.",
            min(shares) > 0.5 and max(shares) < 2,
            "The paper searched a grid of thresholds, and we refine its best point.",
        ),
        Claim(
            "For All-1, the query's threshold is a little above the enrolment's.",
            f"It is below it up to c = {max(lower):g}." if lower else "At every correlation tried.",
            not lower,
            "The query's threshold is the higher only near c = 1, which is also where All-1 is worth using.",
        ),
    ]
    remark = "The paper draws this for d = 256, but the dimension enters none of the formulas."
    tables = {"V in nats, and All-1's thresholds": rows}
    return Exhibit("groups", "Figure 2", "Verification under noise", FORMULAS, tables, claims, [remark], draw)
