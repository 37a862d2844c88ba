"""The report of `group evaluate`."""

import numpy as np
import polars as pl

from veilmatch.evaluation.dataset import Dataset
from veilmatch.evaluation.groups.evaluate import Evaluation, Protocol
from veilmatch.evaluation.groups.experiment import Contender, Result
from veilmatch.evaluation.reports import formatting
from veilmatch.evaluation.reports.document import Report, Section, Table
from veilmatch.evaluation.reports.photo_quality import quality_sections

_OTHER_RATES = (0.1, 0.01, 0.001)


def label(contender: Contender) -> str:
    return contender if isinstance(contender, str) else contender.label


def result_json(result: Result, rate: float, dimension: int) -> dict[str, object]:
    contender, misses, intrusions = result.contender, result.misses(), result.intrusions()
    design = (
        {"method": contender, "encrypted": False, "code_length": dimension}
        if isinstance(contender, str)
        else {
            "method": contender.method,
            "encrypted": contender.encrypted,
            "code_length": contender.code_length(dimension),
            "surjection": contender.surjection,
        }
    )
    rates = [each for each in dict.fromkeys((rate, *_OTHER_RATES)) if each * np.count_nonzero(~result.member) >= 10]
    return {
        **design,
        "size": result.size,
        "false_negative_rate": misses.value,
        "false_negative_interval": misses.interval(),
        "false_positive_rate": intrusions.value,
        "false_positive_interval": intrusions.interval(),
        "stored_bits": result.stored_bits,
        "at_exact_rates": [
            {
                "false_positive_rate": each,
                "false_negative_rate": found.value,
                "false_negative_interval": found.interval(),
            }
            for each, found in ((each, result.misses_at(each)) for each in rates)
        ],
    }


def groups_report(data: Dataset, protocol: Protocol, evaluation: Evaluation) -> Report:
    draws, results = evaluation.draws, evaluation.results
    dimension = draws[0].enrolled.shape[1]
    correlation, ratio = np.mean([(each.correlation, each.signal_to_noise) for each in draws], axis=0).tolist()
    by_method: dict[str, list[Result]] = {}
    for result in results:
        by_method.setdefault(label(result.contender), []).append(result)
    columns = ["Method", *(f"n = {each.size}" for each in next(iter(by_method.values())))]
    summary = [
        Table(
            title,
            columns,
            [[name, *(formatting.percent(rate(each).value) for each in found)] for name, found in by_method.items()],
        )
        for title, rate in (("Members missed", Result.misses), ("Impostors let in", Result.intrusions))
    ]
    return Report(
        title="Group membership",
        subtitle=f"{formatting.data_line(data, protocol.seed)} "
        f"{len(draws)} runs, each set to let in {100 * protocol.rate:g}% of impostors.",
        headline=f"After whitening, two samples of one person have a mean cosine of {correlation:.2f}, "
        f"and the signal-to-noise ratio is {ratio:.0f}.",
        notes=[formatting.SYNTHETIC] * data.synthetic + evaluation.notes,
        summary=summary,
        figures={
            "data": data.describe(),
            "seed": protocol.seed,
            "runs": len(draws),
            "target_false_positive_rate": protocol.rate,
            "correlation": correlation,
            "signal_to_noise": ratio,
            "results": [result_json(each, protocol.rate, dimension) for each in results],
            "storage": [
                result_json(each, protocol.rate, dimension)
                for each in (*evaluation.shorter_codes, *evaluation.fewer_symbols[:-1])
            ],
        },
        sections=lambda: [*_sections(evaluation, by_method, summary, protocol.rate), *quality_sections(data)],
        raw_scores=lambda: {
            f"group-{label(each.contender).replace(', ', '-')}-{each.size}": pl.DataFrame(
                {"mated": each.member, "score": each.margins.astype(np.float32)}
            )
            for each in results
        },
    )


def _sections(
    evaluation: Evaluation, by_method: dict[str, list[Result]], summary: list[Table], rate: float
) -> list[Section]:
    from veilmatch.evaluation.reports import charts

    misses = {name: {each.size: each.misses() for each in found} for name, found in by_method.items()}
    sections = [
        Section(
            "Members missed",
            "People were put in random groups by one sample and came back with another. 'Clear' is the paper's "
            "protocol, with bits; 'encrypted' sends a soft probe; 'exact' keeps every member's template; and the "
            "other four are the paper's baselines. Bands are 95% intervals, by subject.",
            summary[:1],
            [charts.rates_against("Members missed", "members in a group", "false negative rate", misses)],
        ),
        Section(
            "Impostors let in",
            f"Each group's threshold was set on a cohort for {100 * rate:g}%. These impostors were neither enrolled "
            "nor in that cohort.",
            summary[1:],
        ),
    ]
    if evaluation.shorter_codes:
        first = evaluation.shorter_codes[0]
        ways = {"a shorter code": evaluation.shorter_codes, "fewer symbols": evaluation.fewer_symbols}
        series = {way: {each.stored_bits: each.misses() for each in found} for way, found in ways.items()}
        sections.append(
            Section(
                "Error against stored bits",
                "An aggregate can be made smaller by shortening its code, or by merging its counts into 2, 4 or 8 "
                "symbols with the optimal surjection. Bits are counted packed, and before any encryption.",
                charts=[
                    charts.rates_against(
                        f"{label(first.contender)}, n = {first.size}", "stored bits", "false negative rate", series
                    )
                ],
            )
        )
    rows = [
        [
            label(each.contender),
            str(each.size),
            *map(formatting.percent_with_interval, (each.misses(), each.intrusions(), each.misses_at(rate))),
            f"{each.stored_bits:,}",
        ]
        for each in evaluation.results
    ]
    columns = [
        "Method",
        "Size",
        "Members missed",
        "Impostors let in",
        f"Missed at exactly {100 * rate:g}%",
        "Stored bits",
    ]
    explanation = (
        "Brackets hold 95% intervals. The paper's own figure is the one at the exact rate, with the thresholds moved "
        "until just that share of these impostors passes."
    )
    return [*sections, Section("All figures", explanation, [Table("All figures", columns, rows)])]
