"""`measure`."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from veilmatch.cli import options, output, shared_options
from veilmatch.shared.errors import InvalidInputError

commands = options.command_group()


@commands.command(
    epilog=options.example(
        "measure scores.csv --out report",
        "measure scores.txt --key trials.txt --threshold 0.4 --by gender",
        "measure --mated genuine.txt --non-mated impostor.txt",
    )
)
@shared_options.of_score_files
def measure(
    scores: Annotated[
        Path | None, typer.Argument(metavar="[SCORES]", help="Scores, each with a label or with its two subjects.")
    ] = None,
    mated: Annotated[Path | None, typer.Option(metavar="FILE", help="A file of mated scores alone.")] = None,
    non_mated: Annotated[Path | None, typer.Option(metavar="FILE", help="A file of non-mated scores alone.")] = None,
    key: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A list of trials with their labels, if SCORES has none.")
    ] = None,
    distance: Annotated[
        bool | None,
        typer.Option(
            "--distance/--similarity", help="Whether lower scores are more alike. If left out, the data decide."
        ),
    ] = None,
    omega: options.Omega = 1,
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="The score's column, by name or number. Repeat to measure several jointly."),
    ] = None,
    fmr: Annotated[
        list[float] | None, typer.Option(metavar="RATE", help="Give the FNMR at this FMR. Repeat for several.")
    ] = None,
    threshold: Annotated[
        float | None, typer.Option(metavar="T", help="Give the FMR and FNMR at this threshold. A score of T matches.")
    ] = None,
    by: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Give the error rates of each group in this column too.")
    ] = None,
    seed: Annotated[
        int, typer.Option(min=0, metavar="N", help="The seed that decides which pairs fit the test, and which try it.")
    ] = 0,
    out: options.Out = None,
    as_json: options.Json = False,
) -> None:
    """Measure linkability and accuracy from any system's scores."""
    from veilmatch.evaluation import provenance
    from veilmatch.evaluation.readers import score_files
    from veilmatch.evaluation.reports.measure import measure_report

    if threshold is not None and not math.isfinite(threshold):
        raise InvalidInputError(f"the threshold must be a finite number, not {threshold}")
    if scores and not (mated or non_mated):
        file = score_files.read_scores(scores, column or (), key, by)
    elif mated and non_mated and not (scores or key):
        file = score_files.read_two(mated, non_mated, column or (), by)
    else:
        raise InvalidInputError(
            "give either one file of scores, with its labels or a --key, or both --mated and --non-mated"
        )
    if out and (out / "scores.csv").resolve() in {path.resolve() for path in (scores, mated, non_mated, key) if path}:
        raise InvalidInputError(f"the report would overwrite {out / 'scores.csv'}; choose another folder for --out")
    report = measure_report(file, distance, omega, fmr or [], seed, threshold)
    output.show_report(replace(report, hashes=provenance.of_files([scores, mated, non_mated, key])), out, as_json)
