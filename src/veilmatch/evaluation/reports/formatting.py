"""Numbers as a reader wants them."""

from collections.abc import Sequence

import numpy as np

from veilmatch.evaluation.dataset import Dataset
from veilmatch.evaluation.measures.assessment import Assessment
from veilmatch.evaluation.measures.leakage import Linkability
from veilmatch.evaluation.measures.rates import Rate
from veilmatch.evaluation.reports.document import Section, Table
from veilmatch.inputs.files.reading import Reading
from veilmatch.shared.arrays import Floats

SYNTHETIC = (
    "These figures come from a synthetic population. They show how the product works, not how it does on real people."
)
LINKABILITY = (
    "Maximal linkability runs from 0, where two templates say nothing of whether they are one person's, to 1, where "
    "they give it away. 'Linkable' means that a test fitted on some people told pairs apart on others. 'No link "
    "found' never means unlinkable: the top of the interval is how large a link these same tests could have missed."
)
FIXED_BINS = "The fixed-bin columns are the published estimators, which are biased; they are for comparison only."
LINKABILITY_COLUMNS = ("Verdict", "Linkability", "95% interval", "Noise floor")
ASSESSMENT_COLUMNS = (*LINKABILITY_COLUMNS, "Dsys", "Fixed-bin M", "Fixed-bin Dsys")


def percent(rate: float) -> str:
    if 0 < rate < 0.0001:  # Two decimals could show it as 0.
        return f"{np.format_float_positional(100 * rate, 2, fractional=False)}%"
    return f"{100 * rate:.2f}%" if rate < 0.1 else f"{100 * rate:.1f}%"


def percent_with_interval(rate: Rate) -> str:
    return percent_between(rate.value, *rate.interval())


def percent_between(rate: float, low: float, high: float) -> str:
    return f"{percent(rate)} ({percent(low)[:-1]}–{percent(high)[:-1]})"


def rate_json(rate: Rate) -> dict[str, float]:
    counts = {"count": rate.hits, "of": rate.count} if rate.count else {}
    return dict(zip(("value", "lower", "upper"), (rate.value, *rate.interval()), strict=True)) | counts


def counted(rate: Rate) -> str:
    """Returns a rate with its counts and the top of its 95% interval, so that none reads as a bare 0."""
    share = f": {percent(rate.value)}" if rate.hits else ""
    return f"{rate.hits:,} of {rate.count:,}{share}, at most {percent(rate.interval()[1])}"


def interval(linkability: Linkability) -> str:
    return f"{linkability.lower:.3f}–{linkability.upper:.3f}"


def size(count: float) -> str:
    if count >= 10**7:
        return f"{count / 1e6:,.0f} MB" if count < 10**10 else f"{count / 1e9:,.0f} GB"
    return f"{count:,.0f} B" if count < 10_000 else f"{count / 1000:,.0f} kB"


def data_line(data: Dataset, seed: int) -> str:
    return (
        f"{data.source}: {len(data.tested.names):,} subjects with {len(data.tested.vectors):,} samples of "
        f"{data.cohort.dimension} dimensions; thresholds set on {data.cohort_people:,} other people; seed {seed}."
        f"{_acquisition(data)}"
    )


def _acquisition(data: Dataset) -> str:
    if not data.cohort.origin:
        return ""
    return (
        f" Embedded by {data.cohort.origin.name}, which failed to acquire {data.failed:,} of {data.photos:,} photos "
        f"({percent(data.failed / data.photos)}); the other rates leave those out."
    ) + "".join(f" {group}: {n:,} of {of:,} ({percent(n / of)})." for group, (n, of) in data.refusals.items())


def what_was_read(readings: Sequence[Reading]) -> list[Section]:
    tables = [
        Table(each.file, ["What", "As read"], [list(fact) for fact in each.facts.items()], 2) for each in readings
    ]
    explanation = "Every figure above rests on this reading of the files. A column without a name goes by its number."
    remarks = [f"{each.file}: {note}" for each in readings for note in each.notes]
    return [Section("What was read", explanation, tables, remarks=remarks)] if readings else []


def verdict(found: Linkability) -> str:
    if found.linkable:
        return f"Linkable: {found.value:.3f}, with a 95% interval of {interval(found)}."
    return f"No link found. One of up to {found.upper:.3f} could have been missed, and other scores may show more."


def short_verdict(found: Linkability) -> str:
    return f"linkable, at least {found.lower:.3f}" if found.linkable else found.verdict


def linkability(found: Linkability) -> list[str]:
    return [found.verdict, f"{found.value:.3f}", interval(found), f"{found.noise_floor:.3f}"]


def assessment(found: Assessment) -> list[str]:
    others = (found.d_sys, found.fixed_bin_linkability, found.fixed_bin_d_sys)
    return [*linkability(found.linkability), *(f"{value:.3f}" for value in others)]


def latency(milliseconds: Floats | None) -> dict[str, float] | None:
    if milliseconds is None:
        return None
    return {"median": float(np.median(milliseconds)), "p95": float(np.quantile(milliseconds, 0.95))}


def median_time(milliseconds: Floats | None) -> str:
    return "–" if milliseconds is None else f"{np.median(milliseconds):,.0f} ms"
