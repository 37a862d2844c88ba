"""`simulate`."""

from typing import Annotated, Any, Literal

import typer

from veilmatch.cli import options, output, photos, progress_bars
from veilmatch.shared.errors import InvalidInputError

commands = options.command_group()


@commands.command(
    epilog=options.example(
        "simulate --out report",
        "simulate faces.npz --scheme he --scheme biohash --part search",
        "simulate faces.npz --headcount 3000 --doors 20 --arrivals 2000 --query search --out plan",
    )
)
@photos.of_any_extractor
@photos.by_group
def simulate(
    data: options.Data = None,
    subjects: Annotated[
        int | None,
        typer.Option(metavar="N", help="Test this many people.  [default: 240; 64 if synthetic; 3,000 for a site]"),
    ] = None,
    scheme: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="A scheme to measure. Repeat for several.  [default: he, he-bfv, biohash; he for a site]",
        ),
    ] = None,
    part: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Run only verification and these parts: linkability, search, groups.  "
            "[default: all, but no groups for a single --scheme]",
        ),
    ] = None,
    fmr: Annotated[
        float | None,
        typer.Option(metavar="RATE", help="The false match rate to set thresholds for.  [default: 0.01; site: 0.0001]"),
    ] = None,
    fpir: Annotated[
        float | None,
        typer.Option(
            metavar="RATE", help="The share of strangers' searches that may find someone.  [default: 0.01; site: 0.001]"
        ),
    ] = None,
    headcount: Annotated[int | None, typer.Option(metavar="N", help="Plan a site with this many people.")] = None,
    doors: Annotated[int | None, typer.Option(metavar="N", help="The number of doors at the site.")] = None,
    arrivals: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="How many people come in the rush hour, at all doors together.  [default: the headcount]"
        ),
    ] = None,
    query: Annotated[
        Literal["verify", "search", "group"] | None,
        typer.Option(
            case_sensitive=False,
            help="What a door does: verify a claimed name, search for one, or admit any member of a group."
            "  [default: verify]",
        ),
    ] = None,
    sealed: Annotated[
        bool, typer.Option("--sealed", help="Have the doors seal their samples, so that the gateway cannot read them.")
    ] = False,
    passages: Annotated[
        float | None, typer.Option(metavar="N", help="How often a day each person is checked.  [default: 4]")
    ] = None,
    strangers: Annotated[
        float | None, typer.Option(metavar="N", help="How many tries a day strangers make.  [default: 10]")
    ] = None,
    door_seconds: Annotated[
        float | None, typer.Option(metavar="S", help="The time to walk through a door.  [default: 3]")
    ] = None,
    seconds: Annotated[
        float | None, typer.Option(metavar="S", help="How much of the rush hour to run.  [default: 60]")
    ] = None,
    samples: options.SamplesPerSubject = 10,
    labels: options.Labels = None,
    seed: options.Seed = 0,
    out: options.Out = None,
    as_json: options.Json = False,
) -> None:
    """Measure a real deployment, started on this machine.

    It reports accuracy, linkability and cost. With --headcount and --doors it plans a site: waiting times, machines,
    errors a day, and a page for a data protection officer.
    """
    from veilmatch.evaluation.reports.simulation import simulation_report
    from veilmatch.evaluation.simulation import run

    names, parts = ([name.lower() for name in given or ()] for given in (scheme, part))
    about: dict[str, Any] = {
        "headcount": headcount,
        "doors": doors,
        "arrivals": arrivals,
        "query": query,
        "sealed": sealed or None,
    }
    about |= {"passages": passages, "strangers": strangers, "door_seconds": door_seconds, "seconds": seconds}
    if given := {name: value for name, value in about.items() if value is not None}:
        from veilmatch.evaluation.reports.site import site_report
        from veilmatch.evaluation.simulation.site import USUAL_SUBJECTS, Site, simulate_site

        if headcount is None or doors is None:
            raise InvalidInputError("a plan for a site needs both --headcount and --doors")
        if len(names) > 1 or parts:
            raise InvalidInputError("a plan for a site takes one --scheme at the most, and no --part")
        given.setdefault("arrivals", headcount)
        site = Site(**given, scheme=names[0] if names else "he", fmr=fmr, fpir=fpir)
        dataset = options.load_data(data, labels, subjects, USUAL_SUBJECTS, samples, seed, out)
        with progress_bars.progress_bars() as progress:
            report = site_report(simulate_site(site, dataset, seed, progress))
    else:
        dataset = options.load_data(data, labels, subjects, (240, 64), samples, seed, out)
        parts = parts or [each for each in run.PARTS if each != "groups" or len(names) != 1]
        fmr, fpir = (0.01 if each is None else each for each in (fmr, fpir))
        with progress_bars.progress_bars() as progress:
            report = simulation_report(run.simulate(dataset, names, fmr, seed, progress, fpir, parts))
    output.show_report(report, out, as_json)
