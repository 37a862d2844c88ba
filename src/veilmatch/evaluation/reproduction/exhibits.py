"""One table or figure of a paper, as we find it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import polars as pl

from veilmatch.evaluation.measures.leakage import Linkability
from veilmatch.evaluation.measures.rates import Rate
from veilmatch.evaluation.reports.document import Chart

Cell = str | int | float | Linkability | Rate
Row = Mapping[str, Cell]
"""One row of a table, by the keys of report.json. The report has a heading for each key."""
FORMULAS = "Computed from the formulas, with no data."
_TOO_WIDE = "Where we cannot tell, our interval is too wide to test the statement; more people or runs would narrow it."


@dataclass(frozen=True)
class Claim:
    """Something that the paper says, held against our figures."""

    paper: str
    here: str
    holds: bool | None
    """Whether the claim holds, or None if our interval is too wide to tell."""
    why_not: str
    """The likely reason for a difference. It is shown only if the claim is found not to hold."""

    @property
    def verdict(self) -> str:
        return {True: "yes", False: "no", None: "cannot tell"}[self.holds]

    @property
    def explanation(self) -> str | None:
        return {True: None, False: self.why_not, None: _TOO_WIDE}[self.holds]


def at_least(interval: tuple[float, float], limit: float) -> bool | None:
    """Whether a figure reaches the limit, or None if its interval lies on both sides."""
    return True if interval[0] >= limit else False if interval[1] < limit else None


def all_hold(parts: Iterable[bool | None]) -> bool | None:
    found = set(parts)
    return False if False in found else None if None in found else True


@dataclass(frozen=True, eq=False)
class Exhibit:
    paper: Literal["linkability", "groups"]
    name: str
    title: str
    data: str
    """The data that stood in for the paper's."""
    tables: Mapping[str, Sequence[Row]]
    claims: Sequence[Claim]
    remarks: Sequence[str] = ()
    charts: Callable[[], Sequence[Chart]] = tuple
    raw_scores: Callable[[], Mapping[str, pl.DataFrame]] = dict

    @property
    def explanations(self) -> list[str]:
        return [*dict.fromkeys(filter(None, (claim.explanation for claim in self.claims))), *self.remarks]
