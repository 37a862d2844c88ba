"""`simulate`."""

from typing import Annotated

import typer

from veilmatch.cli import options, output, photos, progress_bars

commands = options.command_group()


@commands.command(epilog=options.example("simulate --out report", "simulate faces.npz --scheme he --scheme biohash"))
@photos.of_any_extractor
def simulate(
    data: options.Data = None,
    subjects: Annotated[
        int | None, typer.Option(metavar="N", help="Enrol this many people.  [default: 240, or 64 if synthetic]")
    ] = None,
    scheme: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Repeat for several.  [default: he, he-bfv, biohash]")
    ] = None,
    fmr: Annotated[float, typer.Option(metavar="RATE", help="The false match rate to set thresholds for.")] = 0.01,
    fpir: Annotated[float, typer.Option(metavar="RATE", help="The same for strangers' searches.")] = 0.01,
    samples: options.SamplesPerSubject = 10,
    labels: options.Labels = None,
    seed: options.Seed = 0,
    out: options.Out = None,
    as_json: options.Json = False,
) -> None:
    """Measure a real deployment, started on this machine.

    It reports accuracy, linkability and cost.
    """
    from veilmatch.evaluation.reports.simulation import simulation_report
    from veilmatch.evaluation.simulation import run

    dataset = options.load_data(data, labels, subjects, (240, 64), samples, seed, out)
    with progress_bars.progress_bars() as progress:
        simulation = run.simulate(dataset, [name.lower() for name in scheme or ()], fmr, seed, progress, fpir)
    output.show_report(simulation_report(simulation), out, as_json)
