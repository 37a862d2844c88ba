"""`audit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer.core import TyperCommand

from veilmatch.cli import options, output, photos, progress_bars
from veilmatch.cli.answers import Answer, answering
from veilmatch.shared.errors import InvalidInputError

if TYPE_CHECKING:
    from veilmatch import Client

commands = options.command_group()


class _SeveralLeaks(TyperCommand):
    """Lets `--leaked` take all the files that follow it, where an option can only take a fixed number of values."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spread: list[str] = []
        for word in args:
            follows_a_file = spread[-2:-1] == ["--leaked"] or "".join(spread[-1:]).startswith("--leaked=")
            spread += ["--leaked", word] if follows_a_file and not word.startswith("-") else [word]
        return super().parse_args(ctx, spread)


@commands.command(
    cls=_SeveralLeaks,
    epilog=options.example(
        "audit faces.npz --out report",
        "audit faces.npz --scheme mine.py:MyHash --adversary mine.py:MyAttack",
        "audit faces.npz --program 'node scheme.js' --fail-above 0.1",
        "audit --leaked bank.csv gym.csv shop.csv",
        "audit faces.npz --protocol --fail-above 0",
    ),
)
@photos.of_any_extractor
def audit(
    data: options.Data = None,
    subjects: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="Use this many people.  [default: 600; 200 if synthetic; all if leaked; 120 with --protocol]",
        ),
    ] = None,
    scheme: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help=f"A scheme to audit: {options.SCHEMES}, or module:Class. "
            "Repeat for several.  [default: all, unless --method is given]",
        ),
    ] = None,
    program: Annotated[
        list[str] | None,
        typer.Option(metavar="COMMAND", help="A scheme that is a program, spoken to in lines of JSON."),
    ] = None,
    adversary: Annotated[
        list[str] | None,
        typer.Option(metavar="MODULE:CLASS", help="An adversary or inversion of your own, beside the built-in ones."),
    ] = None,
    keys: Annotated[
        Literal["sample", "subject", "database", "shared"],
        typer.Option(case_sensitive=False, help="Use a key for each sample, subject or database, or one for all."),
    ] = "sample",
    leaked: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE FILE...", help="Audit two or more files of protected templates with subject labels."
        ),
    ] = None,
    protocol: Annotated[
        bool, typer.Option("--protocol", help="Run real services, and measure what each party learns in use.")
    ] = False,
    exchange: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="With --protocol: enrol, verify, search, group or exact-group.  [default: all]"
        ),
    ] = None,
    reveal_scores: Annotated[
        bool,
        typer.Option(
            "--reveal-scores", help="With --protocol: have both services reveal scores, to see what that leaks."
        ),
    ] = False,
    known_people: Annotated[
        int, typer.Option(metavar="N", help="For two databases: the people whom the adversary knows in both.")
    ] = 50,
    known_attacks: Annotated[
        bool, typer.Option(help="Try the known families of flaws, beside the attacks that need no hint.")
    ] = True,
    fail_above: Annotated[
        float | None,
        typer.Option(metavar="M", help="Exit with 1 if a leak without keys, or past the threat model, is above this."),
    ] = None,
    fmr: Annotated[float, typer.Option(metavar="RATE", help="The false match rate to set thresholds for.")] = 0.001,
    omega: options.Omega = 1,
    forgeries: Annotated[
        int,
        typer.Option(
            min=0, max=100_000, metavar="N", help="How many forged probes of each kind to try on an encrypted scheme."
        ),
    ] = 30,
    method: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help=f"A kind of group: {options.METHODS}.  [default: all, unless --scheme is given]"
        ),
    ] = None,
    group_size: Annotated[
        int, typer.Option(min=2, metavar="N", help="The number of members in each audited group.")
    ] = 16,
    samples: options.SamplesPerSubject = 10,
    labels: options.Labels = None,
    seed: options.Seed = 0,
    out: options.Out = None,
    scheduler: options.Scheduler = None,
    as_json: options.Json = False,
) -> None:
    """Try to link, invert and reuse protected templates.

    It does so without their keys, and with them. With --protocol, it attacks what the parties see in use.
    """
    from veilmatch.evaluation import provenance
    from veilmatch.evaluation.auditing import leaks, run
    from veilmatch.evaluation.auditing.plan import Plan
    from veilmatch.evaluation.auditing.programs import Command
    from veilmatch.evaluation.measures.distributions import check_omega
    from veilmatch.evaluation.readers.template_files import read_templates
    from veilmatch.evaluation.reports.audit import audit_report, leaks_report
    from veilmatch.evaluation.reports.document import prepare_folder

    if fail_above is not None and not 0 <= fail_above < 1:
        raise InvalidInputError(f"--fail-above takes a linkability from 0 to below 1, not {fail_above:g}")
    if protocol:
        if leaked or program or adversary or method or scheduler or keys != "sample":
            raise InvalidInputError(
                "--protocol runs the shipped services on this machine; leave out --leaked, --program, --adversary, "
                "--method, --keys and --scheduler"
            )
        from veilmatch.evaluation.exchanges import run as exchanges
        from veilmatch.evaluation.reports.protocol import failures, protocol_report

        people = options.load_data(data, labels, subjects, exchanges.USUAL_SUBJECTS, samples, seed, out)
        names, queries = ([name.lower() for name in given or ()] for given in (scheme, exchange))
        with progress_bars.progress_bars() as progress:
            seen = exchanges.audit_protocol(people, names, queries, fmr, seed, progress, reveal_scores=reveal_scores)
        output.show_report(protocol_report(seen, people, seed), out, as_json)
        return _fail_on([] if fail_above is None else failures(seen, fail_above))
    if exchange or reveal_scores:
        raise InvalidInputError("--exchange and --reveal-scores are for --protocol")
    plan = Plan(
        [*(scheme or ()), *map(Command, program or ())],
        adversary or (),
        keys,
        fmr,
        check_omega(omega),
        forgeries,
        seed,
        [name.lower() for name in method or ()],
        group_size,
        scheduler,
        known_people,
        known_attacks,
    )
    if leaked:
        if data or plan.schemes or labels or method:
            raise InvalidInputError(
                "--leaked takes templates as they are; leave out DATA, --scheme, --program, --method and --labels"
            )
        dumps = {name: read_templates(path) for name, path in zip(_names(leaked), leaked, strict=True)}
        if out:
            prepare_folder(out)
        with progress_bars.progress_bars() as progress:
            found = leaks.audit_leaks(dumps, subjects, samples, plan, progress)
        report = leaks_report(found, plan, list(dumps), provenance.of_files(leaked))
    else:
        people = options.load_data(data, labels, subjects, run.USUAL_SUBJECTS, samples, seed, out)
        with progress_bars.progress_bars() as progress:
            found = run.audit(people, plan, progress)
        report = audit_report(found, plan, people)
    output.show_report(report, out, as_json)
    control = "unprotected" in map(str.lower, scheme or ())
    return _fail_on([] if fail_above is None else found.failures(fail_above, control=control))


@commands.command("export", epilog=options.example("export deploy/server staff staff.csv --profile deploy/client"))
@answering
def export(
    client: "Client",
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The server's folder. The server may be running.")],
    collection: options.CollectionName,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A new CSV file.")],
) -> Answer:
    """Export what a thief of the server's folder would get.

    The file is for `audit --leaked`. A thief sees pseudonyms, but it has names in their place, so that the audit can
    tell right guesses from wrong.
    """
    from veilmatch.evaluation import stolen
    from veilmatch.evaluation.reports.document import inert
    from veilmatch.shared.folders import write_new

    if file.exists() or file.suffix.lower() != ".csv" or not file.parent.is_dir():
        raise InvalidInputError(f"{file} must be a new file that ends in .csv, in a folder that exists")
    own = client.collection(collection)
    names = {bytes.fromhex(own.pseudonym(name)): name for name in own.subjects()}
    with stolen.stolen_store(folder, options.passphrase_of(folder)) as store, store.read() as database:
        table = stolen.export(database, record := stolen.record_of(database, collection), names)
    if table.is_empty():
        raise InvalidInputError(f"{folder} has no template of anyone whom this profile finds in '{collection}'")
    write_new(file, inert(table).write_csv().encode())
    count = table["subject"].n_unique()
    kind = f"the first {stolen.CIPHERTEXT_BYTES:,} bytes of a ciphertext" if record.scheme.suite else "a usable code"
    return Answer(
        {"subjects": count, "templates": len(table), "scheme": own.scheme},
        f"Wrote {output.counted(len(table), 'template')} of {output.counted(count, 'subject')} to {file}.",
        f"Each row has a name and {kind}, so delete the file after the audit.",
    )


def _fail_on(failures: list[str]) -> None:
    for failure in failures:
        output.notice(f"Failed: {failure}")
    if failures:
        raise typer.Exit(1)


def _names(paths: list[Path]) -> list[str]:
    """Returns the files' names or, if two are alike, their paths with a number."""
    names = [path.name for path in paths]
    return names if len(set(names)) == len(names) else [f"{path} ({number})" for number, path in enumerate(paths, 1)]
