"""The part of `simulate`'s report that is about search."""

from dataclasses import asdict

import numpy as np
import polars as pl

from veilmatch.evaluation.measures.accuracy import Accuracy
from veilmatch.evaluation.measures.rates import Rate
from veilmatch.evaluation.measures.scores import Scores
from veilmatch.evaluation.reports import formatting
from veilmatch.evaluation.reports.document import Section, Table
from veilmatch.evaluation.simulation.identification import CANDIDATES, SearchRun
from veilmatch.shared.arrays import Strings

_RATES = (0.1, 0.01, 0.001)


class SearchFigures:
    def __init__(self, run: SearchRun) -> None:
        self.run, enrolled, self.found = run, run.enrolled, run.scores >= run.threshold
        self.accuracy = Accuracy(Scores.of(run.scores[enrolled], run.scores[~enrolled]))
        self.fnir = Rate.of(~self.found[enrolled], run.probe[enrolled, None])
        self.fpir = Rate.of(self.found[~enrolled], run.probe[~enrolled, None])

    def as_json(self) -> dict[str, object]:
        run, strangers = self.run, np.count_nonzero(~self.run.enrolled)
        points = [self.accuracy.fnmr_at(rate) for rate in _RATES if rate * strangers >= 1]
        return {
            "scheme": run.scheme,
            "gallery_size": run.gallery_size,
            "threshold": run.threshold,
            "fnir": self.fnir.value,
            "fnir_interval": self.fnir.interval(),
            "fpir": self.fpir.value,
            "fpir_interval": self.fpir.interval(),
            "fnir_against_fpir": [{"fpir": point.fmr, "fnir": point.fnmr} for point in points],
            "served": len(run.agreed),
            "served_as_computed": int(run.agreed.sum()),
            "identify_ms": formatting.latency(run.milliseconds),
            "identify_bytes": asdict(run.identify_bytes),
        }

    def raw_scores(self, names: Strings) -> pl.DataFrame:
        run = self.run
        return pl.DataFrame(
            {"probe_subject": names[run.probe], "mated": run.enrolled, "score": run.scores, "accepted": self.found}
        )


def search_table(searches: list[SearchFigures]) -> Table:
    rows = [
        [
            each.run.scheme,
            *map(formatting.percent_with_interval, (each.fnir, each.fpir)),
            f"{each.run.agreed.sum()} of {len(each.run.agreed)}",
            formatting.median_time(each.run.milliseconds),
        ]
        for each in searches
    ]
    title = f"Search among {searches[0].run.gallery_size:,} subjects"
    return Table(title, ["Scheme", "FNIR", "FPIR", "Served as computed", "Search"], rows)


def search_section(searches: list[SearchFigures], target: float) -> Section:
    from veilmatch.evaluation.reports import charts

    curves = {each.run.scheme: each.accuracy.det() for each in searches}
    return Section(
        "Search",
        "Half of the people were enrolled, and the others played strangers. FNIR is the share of enrolled people's "
        f"searches that did not name them among the best {CANDIDATES}, and FPIR the share of strangers' searches that "
        f"named anyone. Thresholds were set on other people for an FPIR of {formatting.percent(target)}. Hashed "
        "schemes used one key for all subjects. The rates were computed in the clear from each collection's own codes, "
        "and a few searches were also sent through the services, to time them and to compare their answers.",
        [search_table(searches)],
        [charts.det("FNIR against FPIR", curves, ("FPIR", "FNIR"))],
    )
