"""Arguments and options that several commands share."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from veilmatch.cli import photos
from veilmatch.shared.errors import InvalidInputError

if TYPE_CHECKING:
    from veilmatch.client.client import Client
    from veilmatch.evaluation.dataset import Dataset

PROFILE_VARIABLE = "VEILMATCH_PROFILE"
SCHEMES = "he, he-bfv, biohash, biohash+he, mlp-hash, bloom, bloom-xor, iom-grp, iom-urp"
METHODS = "exact, two-sided, sparse, dense"
"""These names are repeated here for help texts, which must not wait for NumPy."""

Profile = Annotated[Path | None, typer.Option(metavar="DIR", envvar=PROFILE_VARIABLE, help="A client's folder.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Yes = Annotated[bool, typer.Option("--yes", help="Do not ask first.")]
CollectionName = Annotated[str, typer.Argument(metavar="COLLECTION", help="The collection's name.")]
Subject = Annotated[str, typer.Argument(metavar="SUBJECT", help="The person's name or id. It stays in this client.")]
Sample = Annotated[Path, typer.Argument(metavar="SAMPLE", help="A photo, or a file with one embedding.")]
Labels = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="The subject of each row, or a sample's id and its subject on each line."),
]
Nonce = Annotated[
    str | None, typer.Option(metavar="TEXT", help="The relying party's nonce, of 16 to 128 bytes. Random if left out.")
]
DecisionFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Save the signed decision, for `check`.")]

Data = Annotated[
    Path | None,
    typer.Argument(metavar="[DATA]", help="A folder of photos, or embeddings. If left out, a synthetic population."),
]
Out = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Write report.html, report.json and the raw scores here.")
]
Seed = Annotated[
    int, typer.Option(min=0, metavar="N", help="The same seed gives the same people, pairs and hashing keys.")
]
Omega = Annotated[float, typer.Option(metavar="W", help="The prior odds of a mated pair, for Dsys.")]
SamplesPerSubject = Annotated[int, typer.Option(metavar="N", help="Use at most this many samples of a subject.")]

Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers, which get the embeddings.")
]
RoleFolder = Annotated[Path, typer.Argument(metavar="DIR", help="One role's folder, as `init` wrote it.")]

FalsePositiveRate = Annotated[float, typer.Option(metavar="RATE", help="The share of impostors to let in.")]
GroupCodeLength = Annotated[
    int | None, typer.Option(metavar="M", help="The symbols in an aggregate.  [default: 8 for each dimension]")
]
Surjection = Annotated[
    str,
    typer.Option(
        metavar="NAME",
        help="How an aggregate merges its counts: types, majority, all-1, or optimal:K or greedy:K for K symbols.",
    ),
]
ReducedDimension = Annotated[int | None, typer.Option(metavar="D", help="Keep only this many principal components.")]


def load_data(
    path: Path | None,
    labels: Path | None,
    subjects: int | None,
    usual: tuple[int, int],
    samples: int,
    seed: int,
    out: Path | None,
    **shape: float,
) -> "Dataset":
    """Reads or synthesises an instrument's data.

    `usual` has the default number of subjects for a file, and for a synthetic population.
    """
    from veilmatch.evaluation.dataset import Dataset
    from veilmatch.evaluation.reports.document import prepare_folder

    wanted = usual[path is None] if subjects is None else subjects
    data = replace(Dataset.load(path, labels, wanted, samples, seed, photos.read, **shape), asked=subjects or 0)
    if out:
        prepare_folder(out)
    return data


def command_group(description: str = "", *examples: str) -> typer.Typer:
    return typer.Typer(
        help=description,
        epilog=example(*examples) if examples else None,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )


def example(*lines: str) -> str:
    return "\b\nExample:\n" + "\n".join(f"  veilmatch {line}" for line in lines)


def connect(profile: Path | None) -> "Client":
    from veilmatch.client.client import Client
    from veilmatch.client.profile import Profile

    folder = profile_folder(profile)
    return Client(Profile.load(folder, passphrase_of(folder)), photos=photos.reader())


def profile_folder(given: Path | None) -> Path:
    if given is None:
        raise InvalidInputError(f"give the client's folder with --profile, or set {PROFILE_VARIABLE}")
    return given.expanduser()


def passphrase_of(folder: Path) -> str | None:
    """Returns a folder's passphrase, from the environment or, if the folder is locked, from the terminal."""
    from veilmatch.shared import folders, locked_files

    if locked_files.VARIABLE in os.environ or not sys.stdin.isatty():
        return os.environ.get(locked_files.VARIABLE)
    locked = (folder / folders.KEYS).is_file() and folders.is_locked((folder / folders.KEYS).read_bytes())
    return typer.prompt(f"Passphrase of {folder}", hide_input=True, err=True) if locked else None


def nonce_bytes(nonce: str | None) -> bytes:
    return os.fsencode(os.urandom(16).hex() if nonce is None else nonce)
