"""The report of `measure`."""

from dataclasses import asdict

import numpy as np
import polars as pl

from veilmatch.evaluation.measures.accuracy import Accuracy
from veilmatch.evaluation.measures.assessment import Assessment
from veilmatch.evaluation.measures.joint import cross_fit_jointly
from veilmatch.evaluation.reports import formatting
from veilmatch.evaluation.reports.document import Report, Section, Table
from veilmatch.inputs.files.score_files import ScoreFile
from veilmatch.inputs.scores import Scores, Side

_EPSILONS = (0.0, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0)


class _Column:
    def __init__(
        self, name: str, scores: Scores, distance: bool | None, assessment: Assessment, fmrs: list[float]
    ) -> None:
        self.name, self.scores, self.assessment = name, scores, assessment
        self.accuracy = Accuracy(scores)
        # Scores that tell nothing have an EER near one half, on either side of it, and are left as they are.
        chance = 1.5 / np.sqrt(min(len(side.scores) for side in scores.sides))
        backwards = self.accuracy.eer().value - 0.5
        self.distance = bool(backwards > min(chance, 0.25)) if distance is None else distance
        self.note = ""
        if self.distance and distance is None:
            self.note = (
                f"'{name}' looks like a distance, since mated pairs score lower, and was read as one. --distance "
                "confirms that, and --similarity overrides it."
            )
        elif (-backwards if self.distance else backwards) > min(chance, 0.25):
            told, seems = ("distance", "similarity") if self.distance else ("similarity", "distance")
            self.note = f"'{name}' was read as a {told}, as you asked, but it looks like a {seems}."
        if self.distance:
            self.accuracy = Accuracy(Scores(*(Side(-side.scores, None) for side in scores.sides)))
        sign, eer = -1 if self.distance else 1, self.accuracy.eer()
        self.eer, self.threshold = eer.value, sign * eer.threshold
        self.points = [(fmr, self.accuracy.fnmr_at(fmr)) for fmr in fmrs]
        self.figures = {
            **assessment.as_json(),
            "distance": self.distance,
            "eer": self.eer,
            "eer_threshold": self.threshold,
            "fnmr_at_fmr": [
                {"target_fmr": fmr, "fmr": at.fmr, "fnmr": at.fnmr, "threshold": sign * at.threshold}
                for fmr, at in self.points
            ],
            "epsilon_delta": [
                {"epsilon": epsilon, "delta": delta}
                for epsilon, delta in zip(
                    _EPSILONS, assessment.distributions.delta(np.array(_EPSILONS)).tolist(), strict=True
                )
            ],
        }


def measure_report(file: ScoreFile, distance: bool | None, omega: float, fmrs: list[float], seed: int) -> Report:
    """With several scores, the worst case leads: each alone or all jointly.

    `d_sys` and `eer` are the worst column's.
    """
    several = len(file.columns) > 1
    tests, first = len(file.columns) + several, next(iter(file.columns.values()))
    counts = [len(side.scores) for side in first.sides]
    fmrs = fmrs or [fmr for fmr in (0.01, 0.001, 0.0001) if fmr * counts[1] >= 1]
    columns = [
        _Column(name, scores, distance, Assessment.of(scores, tests=tests, omega=omega, seed=seed), fmrs)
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
        Table(
            "Accuracy",
            ["Score", "EER", "Its threshold", *(f"FNMR at FMR {100 * fmr:g}%" for fmr in fmrs)],
            [
                [
                    each.name,
                    formatting.percent(each.eer),
                    f"{each.threshold:.6g}",
                    *(formatting.percent(at.fnmr) for _, at in each.points),
                ]
                for each in columns
            ],
        ),
    ]
    figures = {
        "mated": counts[0],
        "non_mated": counts[1],
        "failures": {"mated": file.failures[0], "non_mated": file.failures[1]},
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
        notes=[*filter(None, (column.note for column in columns)), *file.notes, *_notes(file, first)],
        summary=tables,
        figures=figures,
        sections=lambda: _sections(columns, tables, omega),
        raw_scores=lambda: {"scores": _raw_scores(file, counts)},
    )


def _notes(file: ScoreFile, scores: Scores) -> list[str]:
    notes = []
    if any(file.failures):
        notes.append(
            f"{sum(file.failures):,} rows have no score (NaN, infinite or empty) and were left out: "
            f"{file.failures[0]:,} mated and {file.failures[1]:,} non-mated."
        )
    if scores.mated.subjects is None:
        notes.append(
            "No subjects were given, so pairs count as independent. If many share a subject, the interval is too "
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
            [charts.distributions(each.name, each.scores, each.threshold, each.name) for each in columns],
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
            "If the scores come from a verification system, these are its error rates, with each threshold set on "
            "these same scores. On the DET curve, lower and further left is better.",
            tables[1:],
            [charts.det("DET curve", {each.name: each.accuracy.det() for each in columns})],
        ),
    ]
