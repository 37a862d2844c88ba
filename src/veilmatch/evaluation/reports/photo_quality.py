"""The part of a report that shows how errors fall as poor photos are left out."""

import numpy as np

from veilmatch.evaluation.dataset import Dataset
from veilmatch.evaluation.discarding import FMR, Discarding
from veilmatch.evaluation.reports.document import Chart, Section, Table
from veilmatch.evaluation.reports.formatting import percent


def quality_tables(data: Dataset) -> list[Table]:
    """Returns no table unless the data are photos that were judged."""
    if data.discarding is None:
        return []
    rows = [
        [
            percent(each.left_out) + " (as the check does)" * each.by_the_check,
            f"{each.lowest_quality:.2f}",
            *("–" if rate is None else percent(rate) for rate in (each.fmr, each.fnmr)),
            f"{each.non_mated:,}",
            f"{each.mated:,}",
        ]
        for each in data.discarding.remainders
    ]
    columns = ["Left out", "Lowest quality kept", "FMR", "FNMR", "Non-mated pairs", "Mated pairs"]
    return [Table("Errors as the poorest photos are left out", columns, rows)]


def quality_sections(data: Dataset) -> list[Section]:
    if data.discarding is None:
        return []
    explanation = (
        "Each photo has a quality: about 0.5 if it is good, and below 0 if the check refuses it. These are the errors "
        f"among all pairs of {data.discarding.photos:,} photos, by the plain cosine, as the poorest are left out. The "
        f"threshold stays at {data.discarding.threshold:.3f}, which {FMR:.0%} of strangers pass in the better half of "
        "the photos. If the errors fall steeply, better photos will help more than another scheme."
    )
    refused_already = (
        "No photo here is below 0, since those that the check refuses count as failures to acquire. To see what the "
        "check spares you, embed the photos with --allow-poor-photos."
    )
    remarks = [refused_already] * (data.discarding.remainders[0].lowest_quality >= 0)
    return [Section("Photo quality", explanation, quality_tables(data), [_chart(data.discarding)], remarks)]


def _chart(found: Discarding) -> Chart:
    from veilmatch.evaluation.reports import charts

    left_out, fmr, fnmr = 100 * np.array([(each.left_out, each.fmr, each.fnmr) for each in found.remainders], float).T
    series = {"FMR": (left_out, fmr), "FNMR": (left_out, fnmr)}
    return charts.lines("Errors against photos left out", "photos left out (%)", "error rate (%)", series)
