"""The report of `measure`."""

from dataclasses import asdict

import numpy as np
import polars as pl

from veilmatch.evaluation.measures.assessment import Assessment
from veilmatch.evaluation.measures.joint import cross_fit_jointly
from veilmatch.evaluation.measures.scores import Scores
from veilmatch.evaluation.readers.score_files import ScoreFile
from veilmatch.evaluation.reports import formatting, measured_accuracy
from veilmatch.evaluation.reports.document import Report, Section, Table
from veilmatch.evaluation.reports.measured_accuracy import MeasuredAccuracy

_EPSILONS = (0.0, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0)


class _Column:
    def __init__(self, accuracy: MeasuredAccuracy, assessment: Assessment) -> None:
        self.name, self.accuracy, self.assessment = accuracy.name, accuracy, assessment
        deltas = assessment.distributions.delta(np.array(_EPSILONS)).tolist()
        self.figures = {
            **assessment.as_json(),
            **accuracy.as_json(),
            "epsilon_delta": [{"epsilon": each, "delta": delta} for each, delta in zip(_EPSILONS, deltas, strict=True)],
        }


def measure_report(
    file: ScoreFile, distance: bool | None, omega: float, fmrs: list[float], seed: int, threshold: float | None = None
) -> Report:
    """Makes the report on a file of scores. With several scores, the worst case leads: each alone or all jointly.

    `d_sys` and `eer` are the worst column's.
    """
    several = len(file.columns) > 1
    tests, first = len(file.columns) + several, next(iter(file.columns.values()))
    counts = [len(side.scores) for side in first.sides]
    columns = [
        _Column(
            MeasuredAccuracy(name, file, distance, fmrs, threshold),
            Assessment.of(scores, tests=tests, omega=omega, seed=seed),
        )
        for name, scores in file.columns.items()
    ]
    worst = max(columns, key=lambda column: column.assessment.linkability.severity)
    joint = cross_fit_jointly(list(file.columns.values()), seed).linkability(tests) if several else None
    leading = max(filter(None, (worst.assessment.linkability, joint)), key=lambda found: found.severity)
    links = [[column.name, *formatting.assessment(column.assessment)] for column in columns]
    if joint:
        links.append(["all jointly", *formatting.linkability(joint), "–", "–", "–"])
    tables = [
        Table("Linkability", ["Score", *formatting.ASSESSMENT_COLUMNS], links, 2),
        *measured_accuracy.tables([column.accuracy for column in columns]),
    ]
    figures = {
        "mated": counts[0],
        "non_mated": counts[1],
        "failures": {"mated": file.failures[0], "non_mated": file.failures[1]},
        "attacks": file.attacks,
        "by_subject": first.mated.subjects is not None,
        "omega": omega,
        **worst.figures,
        "linkability": asdict(leading),
        "verdict": leading.verdict,
    }
    if joint:
        figures |= {"joint": asdict(joint), "columns": [{"column": each.name, **each.figures} for each in columns]}
    return Report(
        title="Linkability and accuracy of scores",
        subtitle=f"{file.source}: {counts[0]:,} mated and {counts[1]:,} non-mated scores.",
        headline=formatting.verdict(leading),
        notes=[*dict.fromkeys(note for column in columns for note in column.accuracy.notes), *_notes(file, first)],
        summary=tables,
        figures=figures,
        sections=lambda: _sections(columns, tables, omega),
        raw_scores=lambda: {"scores": _raw_scores(file, counts)},
    )


def _notes(file: ScoreFile, scores: Scores) -> list[str]:
    notes = []
    if any(file.failures):
        tried = sum(file.failures) + sum(len(side.scores) for side in scores.sides)
        notes.append(
            f"{sum(file.failures):,} rows have no score (NaN, infinite or empty) and were left out: "
            f"{file.failures[0]:,} mated and {file.failures[1]:,} non-mated. That is "
            f"{formatting.percent(sum(file.failures) / tried)} of the comparisons. It is not the failure-to-acquire "
            "rate, which counts attempts to acquire a sample: one that fails spoils every comparison that it is in."
        )
    if scores.mated.subjects is None:
        notes.append(
            "No subjects were given, so pairs count as independent. If many share a subject, the intervals are too "
            "narrow."
        )
    elif (count := len(np.unique(scores.mated.subjects))) < 20:
        notes.append(f"The mated scores come from {count} subjects, which is too few to say much about other people.")
    return notes


def _raw_scores(file: ScoreFile, counts: list[int]) -> pl.DataFrame:
    columns = {name: np.concatenate([side.scores for side in scores.sides]) for name, scores in file.columns.items()}
    return pl.DataFrame({**columns, "mated": np.repeat([True, False], counts)})


def _sections(columns: list[_Column], tables: list[Table], omega: float) -> list[Section]:
    from veilmatch.evaluation.reports import charts, linkability_charts

    return [
        Section(
            "Linkability",
            f"{formatting.LINKABILITY} Dsys is the global measure of Gomez-Barrero and others, at ω = {omega:g}. "
            f"{formatting.FIXED_BINS}",
            tables[:1],
            [
                charts.distributions(each.name, each.file.columns[each.name], each.sign * each.threshold, each.name)
                for each in (column.accuracy for column in columns)
            ],
        ),
        Section(
            "What an adversary can reach",
            "No test of a score can rise above the bound that its linkability sets. The band is the bound's 95% "
            "interval.",
            charts=[linkability_charts.roc(f"ROC of {each.name}", each.assessment) for each in columns],
        ),
        Section(
            "Other views of the same leak",
            "D(s) says how far one score value points to a mated pair. The (ε, δ) curve reads the score as a "
            "differentially private release of whether the pair is mated: lower is more private.",
            charts=[
                chart
                for each in columns
                for chart in (
                    linkability_charts.local(f"Local measure of {each.name}", each.assessment, omega, each.name),
                    linkability_charts.epsilon_delta(f"(ε, δ) of {each.name}", each.assessment),
                )
            ],
        ),
        Section(
            "Accuracy",
            "If the scores come from a verification system, these are its error rates in the terms of ISO/IEC 19795. "
            "FMR is the share of non-mated comparisons that match, and FNMR that of mated ones that do not. Every "
            "threshold but a given one was set on these same scores. On the DET curve, lower and further left is "
            "better.",
            tables[1:],
            [charts.det("DET curve", {each.name: each.accuracy.rates.accuracy.det() for each in columns})],
        ),
    ]
