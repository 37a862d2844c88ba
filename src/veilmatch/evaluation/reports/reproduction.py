"""The report of `reproduce`."""

from collections.abc import Sequence
from dataclasses import asdict

from veilmatch.evaluation.measures.leakage import Linkability
from veilmatch.evaluation.measures.rates import Rate
from veilmatch.evaluation.reports import formatting
from veilmatch.evaluation.reports.document import Report, Section, Table
from veilmatch.evaluation.reproduction.exhibits import Cell, Claim, Exhibit, Row
from veilmatch.evaluation.reproduction.stand_ins import QUICK, StandIns

_PAPERS = (
    "'Linkability' is Otroshi Shahreza, Shkel and Marcel, Measuring Linkability of Protected Biometric Templates Using "
    "Maximal Leakage, IEEE TIFS 2023. 'Groups' is Gheisari, Furon and Amsaleg, Group Membership Verification with "
    "Privacy: Sparse or Dense?, IEEE WIFS 2019. Brackets and bands are 95% intervals."
)
_HEADINGS = {
    "case": "",
    "advantage": "Most that a test can gain on a guess",
    "estimated": "Our estimate",
    "fixed_bins": "The paper's estimator",
    "printed_linkability": "Printed M",
    "linkability": "Our M",
    "fixed_bin_linkability": "Fixed-bin M",
    "shuffled": "The same, shuffled",
    "printed_d_sys": "Printed Dsys",
    "d_sys": "Our Dsys",
    "fixed_bin_d_sys": "Fixed-bin Dsys",
    "with_keys": "M with the keys",
    "printed_dimension": "Printed d",
    "dimension": "Our d",
    "printed_correlation": "Printed c",
    "correlation": "Our c",
    "nats": "Size mC",
    "merged": "Missed with so few",
    "length": "Or length m",
    "shortened": "Missed with so short",
}


def reproduction_report(exhibits: Sequence[Exhibit], stand_ins: StandIns) -> Report:
    claims = [claim for each in exhibits for claim in each.claims]
    files = [each.name for each in (*stand_ins.faces, stand_ins.voice, stand_ins.vein) if each]
    quick = stand_ins.effort == QUICK
    overview = Table(
        "Overview",
        ["Item", "Shows", "Statements that hold", "Cannot tell"],
        [
            [
                _label(each),
                each.title,
                f"{_count(each.claims, True)} of {len(each.claims)}",
                str(_count(each.claims, None)),
            ]
            for each in exhibits
        ],
        2,
    )
    notes = ["This is a quick run, on few people, so its intervals are wide."] * quick
    if len(files) < 5:
        notes.append("Where no file was named, a synthetic population stood in. It says nothing of real people.")
    sections = [Section("Overview", _PAPERS, [overview])]
    return Report(
        title="Two papers, reproduced",
        subtitle=f"On {', '.join(files) or 'synthetic populations'}; seed {stand_ins.seed}.",
        headline=f"Of {len(claims)} statements, {_count(claims, True)} hold and {_count(claims, False)} do not; "
        f"the report says why. Of {_count(claims, None)} we cannot tell, since our intervals are too wide.",
        notes=notes,
        summary=[*(table for each in exhibits for table in _tables(each, f"{_label(each)}: ")), overview],
        figures={"quick": quick, "seed": stand_ins.seed, "files": files, "items": list(map(_as_json, exhibits))},
        sections=lambda: (
            sections
            + [
                Section(f"{_label(each)}: {each.title}", each.data, _tables(each), each.charts(), each.explanations)
                for each in exhibits
            ]
        ),
        raw_scores=lambda: {
            f"{each.paper} {each.name} {name}".lower().replace(" ", "-"): frame
            for each in exhibits
            for name, frame in each.raw_scores().items()
        },
    )


def _count(claims: Sequence[Claim], holds: bool | None) -> int:
    return sum(claim.holds == holds for claim in claims)


def _label(exhibit: Exhibit) -> str:
    return f"{exhibit.paper.capitalize()}, {exhibit.name}"


def _tables(exhibit: Exhibit, prefix: str = "") -> list[Table]:
    held = [[claim.paper, claim.here, claim.verdict] for claim in exhibit.claims]
    return [
        *(_table(prefix + title, rows) for title, rows in exhibit.tables.items()),
        Table(f"{prefix}What the paper says", ["The paper", "Here", "Holds"], held, 3),
    ]


def _table(title: str, rows: Sequence[Row]) -> Table:
    headings = [_HEADINGS.get(key, key if "=" in key else key.replace("_", " ").capitalize()) for key in rows[0]]
    words = sum(isinstance(cell, str) for cell in rows[0].values())
    return Table(title, headings, [list(map(_shown, row.values())) for row in rows], words)


def _shown(cell: Cell) -> str:
    match cell:
        case Linkability():
            return f"{cell.value:.4f} ({formatting.interval(cell)})"
        case Rate():
            return formatting.percent_with_interval(cell)
        case float():
            return f"{cell:.4f}"
        case int():
            return f"{cell:,}"
    return cell


def _plain(cell: Cell) -> object:
    match cell:
        case Linkability():
            return asdict(cell)
        case Rate():
            return formatting.rate_json(cell)
    return cell


def _as_json(exhibit: Exhibit) -> dict[str, object]:
    return {
        "paper": exhibit.paper,
        "item": exhibit.name,
        "title": exhibit.title,
        "data": exhibit.data,
        "tables": {
            title: [{key: _plain(cell) for key, cell in row.items()} for row in rows]
            for title, rows in exhibit.tables.items()
        },
        "statements": [
            {
                "paper": claim.paper,
                "here": claim.here,
                "holds": claim.holds,
                "verdict": claim.verdict,
                "why_not": claim.explanation,
            }
            for claim in exhibit.claims
        ],
        "remarks": list(exhibit.remarks),
    }
