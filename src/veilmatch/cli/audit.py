"""`audit`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from veilmatch.cli import options, output, photos, progress_bars
from veilmatch.shared.errors import InvalidInputError

commands = options.command_group()


@commands.command(
    epilog=options.example(
        "audit faces.npz --out report",
        "audit faces.npz --scheme mine.py:MyHash --adversary mine.py:MyAttack",
        "audit --leaked bank.csv gym.csv",
    )
)
@photos.of_any_extractor
def audit(
    data: options.Data = None,
    subjects: Annotated[
        int | None,
        typer.Option(metavar="N", help="Use this many people.  [default: 600; 200 if synthetic; all if leaked]"),
    ] = None,
    scheme: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help=f"{options.SCHEMES}, or module:Class. Repeat for several.  [default: all, unless --method is given]",
        ),
    ] = None,
    adversary: Annotated[
        list[str] | None,
        typer.Option(metavar="MODULE:CLASS", help="An adversary of your own, beside the built-in ones."),
    ] = None,
    keys: Annotated[
        Literal["sample", "subject", "shared"],
        typer.Option(case_sensitive=False, help="A key for each sample, for each subject, or one for all."),
    ] = "sample",
    leaked: Annotated[
        tuple[Path, Path] | None,
        typer.Option(metavar="FILE FILE", help="Audit two files of protected templates with subject labels."),
    ] = None,
    fmr: Annotated[float, typer.Option(metavar="RATE", help="The false match rate to set thresholds for.")] = 0.001,
    omega: options.Omega = 1,
    forgeries: Annotated[
        int, typer.Option(min=0, max=100_000, metavar="N", help="Forged probes of each kind, for an encrypted scheme.")
    ] = 30,
    method: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help=f"A kind of group: {options.METHODS}.  [default: all, unless --scheme is given]"
        ),
    ] = None,
    group_size: Annotated[int, typer.Option(min=2, metavar="N", help="The members in each of those groups.")] = 16,
    samples: options.SamplesPerSubject = 10,
    labels: options.Labels = None,
    seed: options.Seed = 0,
    out: options.Out = None,
    scheduler: options.Scheduler = None,
    as_json: options.Json = False,
) -> None:
    """Try to link, invert and reuse protected templates.

    It does so without their keys, and with them.
    """
    from veilmatch.evaluation import dataset
    from veilmatch.evaluation.auditing import leaks, run
    from veilmatch.evaluation.measures.distributions import check_omega
    from veilmatch.evaluation.reports import formatting
    from veilmatch.evaluation.reports.audit import KEY_SCOPES, audit_report

    plan = run.Plan(
        scheme or (),
        adversary or (),
        keys,
        fmr,
        check_omega(omega),
        forgeries,
        seed,
        [name.lower() for name in method or ()],
        group_size,
        scheduler,
    )
    if leaked:
        if data or scheme or labels or method:
            raise InvalidInputError(
                "--leaked takes templates as they are; leave out DATA, --scheme, --method and --labels"
            )
        subjects = dataset.SUBJECTS[-1] if subjects is None else subjects
        dataset.check_sizes(subjects, samples)
        with progress_bars.progress_bars() as progress:
            found = leaks.audit_leaks(leaked, subjects, samples, plan, progress)
        subtitle = f"{leaked[0].name} against {leaked[1].name}: {len(found.subjects):,} subjects in both."
        about = {"data": {"source": [path.name for path in leaked], "subjects": len(found.subjects)}}
        report = audit_report(found, plan, subtitle, about, [])
    else:
        people = options.load_data(data, labels, subjects, (600, 200), samples, seed, out)
        with progress_bars.progress_bars() as progress:
            found = run.audit(people, plan, progress)
        subtitle = f"{formatting.data_line(people, seed)} Templates were made with {KEY_SCOPES[keys]}."
        report = audit_report(
            found, plan, subtitle, {"data": people.describe(), "keys": keys}, [formatting.SYNTHETIC] * people.synthetic
        )
    output.show_report(report, out, as_json)
