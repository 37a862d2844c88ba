"""`group evaluate|theory|plan`."""

import re
from dataclasses import asdict
from typing import Annotated

import typer

from veilmatch.cli import options, output, photos, progress_bars
from veilmatch.shared.errors import InvalidInputError

commands = options.command_group()

_Size = Annotated[int, typer.Option(metavar="N", help="The number of members.")]
_Subjects = Annotated[
    int | None, typer.Option(metavar="N", help="Use this many people as members.  [default: 2,000; 1,024 if synthetic]")
]


@commands.command(
    epilog=options.example("group evaluate faces.npz --out report", "group evaluate --sizes 16 --method two-sided")
)
@photos.of_any_extractor
def evaluate(
    data: options.Data = None,
    sizes: Annotated[str, typer.Option(metavar="N,N", help="The groups' sizes.")] = "4,8,16,32,64",
    method: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help=f"A method to measure: {options.METHODS}, eoa-sp, aoe-sp, eoa-ml or aoe-ml. "
            "Repeat for several.  [default: all]",
        ),
    ] = None,
    runs: Annotated[
        int, typer.Option(min=1, max=200, metavar="N", help="How often to draw new groups and impostors.")
    ] = 20,
    false_positive_rate: options.FalsePositiveRate = 0.05,
    encrypted: Annotated[
        bool | None,
        typer.Option(
            "--encrypted/--clear",
            help="Whether to encrypt all aggregates."
            "  [default: dense and sparse clear, as in the paper; two-sided encrypted]",
        ),
    ] = None,
    code_length: options.GroupCodeLength = None,
    surjection: options.Surjection = "types",
    dimension: options.ReducedDimension = None,
    subjects: _Subjects = None,
    samples: options.SamplesPerSubject = 10,
    labels: options.Labels = None,
    seed: options.Seed = 0,
    out: options.Out = None,
    scheduler: options.Scheduler = None,
    as_json: options.Json = False,
) -> None:
    """Measure how many members each method misses, by group size."""
    from veilmatch.evaluation.groups import evaluate as experiment
    from veilmatch.evaluation.reports.groups import groups_report

    if not re.fullmatch(r"[\s,;]*(\d{1,9}\b[\s,;]*)+", sizes):
        raise InvalidInputError(f"--sizes takes whole numbers, such as 4,8,16, not {sizes!r}")
    methods, wanted = [name.lower() for name in method or ()], list(map(int, re.findall(r"\d+", sizes)))
    protocol = experiment.Protocol(
        methods,
        wanted,
        runs,
        false_positive_rate,
        encrypted,
        code_length,
        surjection.lower(),
        dimension,
        seed,
        scheduler,
    )
    people = options.load_data(data, labels, subjects, (2_000, 1_024), samples, seed, out)
    with progress_bars.progress_bars() as progress:
        evaluation = experiment.evaluate(people, protocol, progress)
    output.show_report(groups_report(people, protocol, evaluation), out, as_json)


@commands.command(
    epilog=options.example("group plan faces.npz --size 16", "group plan --size 50 --correlation 0.7 --dimension 512")
)
@photos.of_any_extractor
def plan(
    size: _Size,
    data: options.Data = None,
    false_positive_rate: options.FalsePositiveRate = 0.05,
    correlation: Annotated[
        float | None,
        typer.Option(min=0.05, max=0.999, metavar="C", help="Without DATA: the cosine of two samples of one person."),
    ] = None,
    dimension: Annotated[
        int | None,
        typer.Option(
            min=2, max=1_024, metavar="D", help="Without DATA: the number of values in an embedding.  [default: 128]"
        ),
    ] = None,
    subjects: _Subjects = None,
    samples: options.SamplesPerSubject = 10,
    labels: options.Labels = None,
    seed: options.Seed = 0,
    out: options.Out = None,
    as_json: options.Json = False,
) -> None:
    """Recommend a kind of group.

    It lists the misses, bytes and leaks to expect of each.
    """
    from veilmatch.evaluation.groups import planning
    from veilmatch.evaluation.reports.group_privacy import plan_report

    shape = {key: value for key, value in (("correlation", correlation), ("dimension", dimension)) if value is not None}
    if data and shape:
        raise InvalidInputError(
            "give either a file of embeddings, or --correlation and --dimension for a synthetic population"
        )
    people = options.load_data(
        data, labels, subjects, (max(2_000, size), max(1_024, size)), samples, seed, out, **shape
    )
    with progress_bars.progress_bars() as progress:
        found = planning.plan(people, size, false_positive_rate, seed, progress)
    output.show_report(plan_report(people, found, false_positive_rate, seed), out, as_json)


@commands.command(
    epilog=options.example(
        "group theory --size 16", "group theory --size 15 --correlation 0.9 --surjection all-1 --best-thresholds"
    )
)
def theory(
    size: _Size,
    p: Annotated[
        float | None,
        typer.Option("--p", metavar="P", help="The probability of each symbol other than 0.  [default: uniform]"),
    ] = None,
    correlation: Annotated[
        float | None, typer.Option(metavar="C", help="The cosine of two samples of one person.  [default: no noise]")
    ] = None,
    surjection: options.Surjection = "types",
    alphabet: Annotated[int, typer.Option(min=2, metavar="K", help="The number of different symbols.")] = 2,
    eta: Annotated[
        tuple[float, float] | None,
        typer.Option(
            metavar="ETA0 ETA1", help="A channel: how often 0 becomes each other symbol, and another becomes 0."
        ),
    ] = None,
    thresholds: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="X Q", help="The thresholds for enrolment and for queries, in place of --p."),
    ] = None,
    best_thresholds: Annotated[
        bool, typer.Option("--best-thresholds", help="Search for the thresholds that verify best.")
    ] = False,
    false_positive_rate: options.FalsePositiveRate = 0.05,
    as_json: options.Json = False,
) -> None:
    """Compute the paper's figures for an aggregate.

    They are compactness, security and verification, in nats a symbol.
    """
    from scipy.special import ndtri

    from veilmatch.evaluation.groups import theory as formulas
    from veilmatch.shared import limits

    surjection = surjection.lower()
    if correlation is None and not thresholds and not best_thresholds:
        channel = formulas.Channel(1 / alphabet if p is None else p, *(eta or ()))
    elif eta or alphabet != 2 or (p is not None) + bool(thresholds) + best_thresholds > 1:
        raise InvalidInputError(
            "a correlation and thresholds describe bits: leave out --eta and --alphabet, "
            "and give at most one of --p, --thresholds and --best-thresholds"
        )
    else:
        correlation = 1 if correlation is None else correlation
        if best_thresholds:
            thresholds = formulas.best_thresholds(size, correlation, surjection=surjection)
        level = 0.0 if p is None else -float(ndtri(limits.check_rate("p", p)))
        thresholds = thresholds or (level, level)
        channel = formulas.induced_channel(*thresholds, correlation)
    found = formulas.figures(size, channel, surjection=surjection, alphabet=alphabet)
    length = found.length_needed(false_positive_rate)
    output.result(
        as_json,
        {**asdict(found), **asdict(channel), "thresholds": thresholds, "length_needed": length},
        f"compactness   {found.compactness:.6f} nats: the size of one symbol of the aggregate",
        f"security      {found.security:.6f} nats: what it leaves unknown of a member's symbol",
        f"verification  {found.verification:.6f} nats: what one symbol of a query says about membership",
        f"channel       p = {channel.p:.6f}, eta0 = {channel.eta0:.6f}, eta1 = {channel.eta1:.6f}"
        + (f", from the thresholds {thresholds[0]:.3f} and {thresholds[1]:.3f}" if thresholds else ""),
        f"A false positive rate of {false_positive_rate:g} "
        + (f"needs at least {length:,} independent symbols." if length else "cannot be reached."),
    )
