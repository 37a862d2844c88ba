"""Every linkability measure of one score, from one fit."""

from dataclasses import asdict, dataclass
from typing import Self

from veilmatch.evaluation.measures import published
from veilmatch.evaluation.measures.distributions import Distributions
from veilmatch.evaluation.measures.leakage import Linkability, cross_fit
from veilmatch.evaluation.measures.scores import Scores


@dataclass(frozen=True, eq=False)
class Assessment:
    linkability: Linkability
    d_sys: float
    distributions: Distributions
    fixed_bin_linkability: float
    fixed_bin_d_sys: float

    @classmethod
    def of(cls, scores: Scores, *, tests: int, omega: float, seed: int) -> Self:
        fit = cross_fit(scores, seed)
        distributions = Distributions.estimate(fit)
        return cls(
            fit.held_out.linkability(tests),
            distributions.d_sys(omega),
            distributions,
            published.linkability(scores),
            published.d_sys(scores, omega),
        )

    def as_json(self) -> dict[str, object]:
        return {
            "linkability": asdict(self.linkability),
            "verdict": self.linkability.verdict,
            "d_sys": self.d_sys,
            "fixed_bins": {"linkability": self.fixed_bin_linkability, "d_sys": self.fixed_bin_d_sys},
        }
