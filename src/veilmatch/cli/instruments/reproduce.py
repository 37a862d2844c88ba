"""`reproduce`."""

from pathlib import Path
from typing import Annotated

import typer

from veilmatch.cli import options, output, photos, progress_bars
from veilmatch.shared.errors import InvalidInputError

commands = options.command_group()


@commands.command(
    epilog=options.example("reproduce --quick --out report", "reproduce faces.npz --voice voices.npz --out report")
)
@photos.of_any_extractor
def reproduce(
    faces: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[DATA]...", help="Up to three sets of faces. For the rest, synthetic populations."),
    ] = None,
    voice: Annotated[Path | None, typer.Option(metavar="FILE", help="Embeddings of voices, for Table VII.")] = None,
    vein: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Embeddings of finger veins, for Table VII.")
    ] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Use few people and runs, and finish within a minute.")
    ] = False,
    seed: options.Seed = 0,
    out: options.Out = None,
    as_json: options.Json = False,
) -> None:
    """Redo every table and figure of the two papers.

    One is on linkability, and the other on groups.
    """
    from veilmatch.evaluation.reports.document import prepare_folder
    from veilmatch.evaluation.reports.reproduction import reproduction_report
    from veilmatch.evaluation.reproduction import run
    from veilmatch.evaluation.reproduction.stand_ins import FULL, QUICK, Given, StandIns

    if len(faces := faces or []) > 3:
        raise InvalidInputError(f"each paper has three sets of faces, so give at most three, not {len(faces)}")
    stand_ins = StandIns(
        [Given.read(path, photos.read) for path in faces],
        Given.read(voice, photos.read) if voice else None,
        Given.read(vein, photos.read) if vein else None,
        QUICK if quick else FULL,
        seed,
    )
    if out:
        prepare_folder(out)
    with progress_bars.progress_bars() as progress:
        exhibits = run.reproduce(stand_ins, progress)
    output.show_report(reproduction_report(exhibits, stand_ins), out, as_json)
