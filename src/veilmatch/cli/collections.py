"""`collection create|list|show|update|check|compact|delete`."""

from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from veilmatch.cli import options, output, photos, progress_bars
from veilmatch.cli.answers import Answer, answering
from veilmatch.shared import limits

if TYPE_CHECKING:
    from veilmatch import Client, Collection, Embeddings

_SHOWN = 50
_Fmr = Annotated[
    float | None, typer.Option(metavar="RATE", help="The false match rate to calibrate for.  [default: 0.0001]")
]
_Fpir = Annotated[
    float | None,
    typer.Option(metavar="RATE", help="The share of strangers' searches that may find someone.  [default: 0.001]"),
]
Threshold = Annotated[float | None, typer.Option(metavar="T", help="The lowest score that is a match.")]
_Force = Annotated[bool, typer.Option("--force", help="Take a threshold that plainly lets strangers in.")]
_HistoryDays = Annotated[
    int | None,
    typer.Option(metavar="N", help="Keep who passed which door for N days. 0 keeps no history, and erases it."),
]
commands = options.command_group(
    "Create, inspect, change and delete collections.", "collection create staff --calibrate cohort.npz"
)


@commands.command(
    epilog=options.example(
        "collection create staff --scheme he --calibrate cohort.npz",
        "collection create staff --scheme he --dimension 512 --threshold 0.36",
    )
)
@photos.of_any_extractor
@answering
def create(
    client: "Client",
    name: options.CollectionName,
    scheme: Annotated[
        str, typer.Option(metavar="NAME", help=f"How templates are protected: {options.SCHEMES}.")
    ] = "he",
    calibrate: Annotated[
        Path | None, typer.Option(metavar="DATA", help="Fit centring and the threshold on these people.")
    ] = None,
    fmr: _Fmr = None,
    fpir: _Fpir = None,
    labels: options.Labels = None,
    dimension: Annotated[int | None, typer.Option(metavar="D", help="The number of values in an embedding.")] = None,
    threshold: Threshold = None,
    code_length: Annotated[int | None, typer.Option(metavar="L", help="The symbols in a hashed code.")] = None,
    shared_key: Annotated[
        bool, typer.Option("--shared-key", help="Hash all subjects with one key: searchable, but less private.")
    ] = False,
    history_days: _HistoryDays = None,
    force: _Force = False,
) -> Answer:
    """Create a collection.

    Give --calibrate, or --extractor, or --dimension and --threshold.
    """
    limits.check_range("--history-days", history_days or 0, limits.HISTORY_DAYS)
    collection = client.create_collection(
        name,
        scheme=scheme.lower(),
        calibrate=calibrate and read_people(calibrate, labels),
        fmr=fmr,
        dimension=dimension,
        threshold=threshold,
        code_length=code_length,
        fpir=fpir,
        shared_key=shared_key,
        extractor=photos.extractor_name(),
        force=force,
    )
    return Answer(_fields(collection), f"Created {_describe(collection)}", *_keep_history(collection, history_days))


@commands.command("list", epilog=options.example("collection list"))
@answering
def list_collections(client: "Client") -> Answer:
    """List the collections."""
    names = client.collections()
    return Answer({"collections": names}, *names)


@commands.command(epilog=options.example("collection show staff"))
@answering
def show(client: "Client", name: options.CollectionName) -> Answer:
    """Show a collection's settings, subjects and groups."""
    collection = client.collection(name)
    subjects, groups = collection.subjects(), collection.groups()
    return Answer(
        _fields(collection) | {"subjects": subjects, "groups": groups},
        _describe(collection),
        output.counted(len(subjects), "subject"),
        *(f"  {subject} ({output.counted(count, 'template')})" for subject, count in islice(subjects.items(), _SHOWN)),
        *["  and more, which --json lists"] * (len(subjects) > _SHOWN),
        output.counted(len(groups), "group"),
        *(f"  {group}" for group in groups),
    )


@commands.command(
    epilog=options.example(
        "collection update staff --threshold 0.4", "collection update staff --calibrate cohort.npz --fmr 0.00001"
    )
)
@photos.of_a_collection
@answering
def update(
    client: "Client",
    name: options.CollectionName,
    threshold: Threshold = None,
    calibrate: Annotated[Path | None, typer.Option(metavar="DATA", help="Fit the thresholds on these people.")] = None,
    fmr: _Fmr = None,
    fpir: _Fpir = None,
    labels: options.Labels = None,
    history_days: _HistoryDays = None,
    force: _Force = False,
) -> Answer:
    """Change a collection's threshold or history.

    Nobody enrols again, pseudonyms stay, and running clients follow. A new calibration keeps the centring.
    """
    collection = client.collection(name)
    before = collection.threshold
    lines = []
    if history_days is None or any(each is not None for each in (threshold, calibrate, fmr, fpir)):
        cohort = calibrate and read_people(calibrate, labels, collection)
        collection.update(threshold=threshold, calibrate=cohort, fmr=fmr, fpir=fpir, force=force)
        lines.append(f"Updated {_describe(collection)} The threshold was {before:.4f}.")
    lines += _keep_history(collection, history_days)
    return Answer(_fields(collection) | {"previous_threshold": before}, *lines)


@commands.command(epilog=options.example("collection check staff"))
@answering
def check(client: "Client", name: options.CollectionName) -> Answer:
    """Find encrypted templates that are malformed or too long.

    No honest client makes one. Exits with 0 if there is none and 1 if there are some.
    """
    faults = client.collection(name).check()
    lines = [
        ", ".join(f"{key} {each[key]}" for key in ("group", "subject") if each[key]) + f": {each['fault']}"
        for each in faults
    ]
    advice = "Enrol or add them again, or make the group again. The audit log says which credential sent each."
    summary = advice if faults else f"No encrypted template of '{name}' was found to be malformed or too long."
    return Answer({"collection": name, "faults": faults}, *lines, summary, status=1 if faults else 0)


@commands.command(epilog=options.example("collection compact staff"))
@answering
def compact(client: "Client", name: options.CollectionName) -> Answer:
    """Pack single enrolments, and erase whoever has left.

    It makes search faster, and erases revoked subjects and removed members. Queries go on meanwhile. If it is
    interrupted, nothing is lost; run it again.
    """
    with progress_bars.progress_bar("Compacting") as progress:
        client.collection(name).compact(progress=progress)
    return Answer({"compacted": name}, f"Compacted '{name}'.")


@commands.command(epilog=options.example("collection delete staff --yes"))
@answering
def delete(client: "Client", name: options.CollectionName, yes: options.Yes = False) -> Answer:
    """Delete a collection with all its subjects and groups."""
    refusal = "nothing was deleted; pass --yes to delete the collection and every template in it"
    output.confirm(yes, f"Delete '{name}' and every template in it?", refusal)
    client.delete_collection(name)
    return Answer({"deleted": name}, f"Deleted '{name}'.")


def read_people(path: Path, labels: Path | None = None, collection: "Collection | None" = None) -> "Embeddings":
    data = photos.read(path, labels, collection)
    if not data.labelled and len(data) > 1:
        output.notice(f"{path} names no subjects, so each of its {len(data):,} rows counts as a different person.")
    return data


def _keep_history(collection: "Collection", days: int | None) -> list[str]:
    if days is None:
        return []
    collection.keep_history(days)
    kept = f"keeps who passed which door for {output.counted(days, 'day')}" if days else "keeps no history"
    return [f"'{collection.name}' {kept}."]


def _fields(collection: "Collection") -> dict[str, object]:
    return {
        key: getattr(collection, key) for key in ("name", "scheme", "dimension", "threshold", "extractor", "searchable")
    }


def _describe(collection: "Collection") -> str:
    text = "'{name}': {scheme}, {dimension} dimensions, threshold {threshold:.4f}".format_map(_fields(collection))
    return f"{text}, extractor {collection.extractor}." if collection.extractor else f"{text}."
