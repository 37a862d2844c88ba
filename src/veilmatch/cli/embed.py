"""`embed`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from veilmatch.cli import options, output, photos

commands = options.command_group()


@commands.command(
    epilog=options.example(
        "embed photos --out faces.npz", "embed photos.csv --out faces.npz --extractor onnx --model-dir models"
    )
)
@photos.of_any_extractor
@photos.by_group
def embed(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="PHOTOS",
            help="A folder with a sub-folder for each person, a table of path and subject, or a photo.",
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE.npz", help="Where to save the embeddings.")],
    as_json: options.Json = False,
) -> None:
    """Turn photos into a file of embeddings.

    Run it again to take up where it stopped, or to add new photos.
    """
    from veilmatch.inputs.embeddings import of_photos, warn_of_quality
    from veilmatch.inputs.extractors.resuming import embed_to_file

    reader = photos.reader()
    done = embed_to_file(source, out, photos.extractor(), reader.workers, reader.progress)
    warn_of_quality(of_photos(done))
    embedded, failed, subjects = len(done.entries), len(done.failures), len(set(done.subjects or ()))
    rate = failed / (embedded + failed)
    people = f" of {output.counted(subjects, 'subject')}" if subjects else ""
    lines = [f"Wrote {out}: {output.counted(embedded, 'embedding')}{people}, by {done.origin}."]
    if done.reused:
        lines.append(f"Kept {done.reused:,} of them from an earlier run.")
    if not subjects and embedded > 1:
        lines.append("They name no subjects. For that, put each person's photos in a sub-folder.")
    if failed:
        lines.append(f"{failed:,} of {embedded + failed:,} photos failed ({rate:.2%}):")
        lines += [f"  {failure.path}: {failure.reason}" for failure in done.failures]
    if done.refusals:
        lines.append("Failures by group:")
        lines += [f"  {group}: {n:,} of {of:,} ({n / of:.2%})" for group, (n, of) in done.refusals.items()]
    fields = {
        "embeddings": embedded,
        "subjects": subjects,
        "dimension": done.vectors.shape[1],
        "extractor": done.origin.name,
        "reused": done.reused,
        "poor_photos_kept": int((done.quality < 0).sum()),
        "failure_to_acquire_rate": rate,
        "failures": [asdict(failure) for failure in done.failures],
        "failures_by_group": {group: {"failed": n, "photos": of} for group, (n, of) in done.refusals.items()},
    }
    output.result(as_json, fields, *lines)
