"""`collection replace-secret`."""

import csv
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from veilmatch.cli import options, output
from veilmatch.cli.answers import Answer, answering
from veilmatch.shared.errors import InvalidInputError

if TYPE_CHECKING:
    from veilmatch.client.upkeep.renaming import Change

commands = options.command_group()


@commands.command(
    "replace-secret",
    epilog=options.example(
        "collection replace-secret staff --mapping pseudonyms.csv", "collection replace-secret --all --mapping new.csv"
    ),
)
@answering
def replace_secret(
    mapping: Annotated[Path, typer.Option(metavar="FILE", help="A new CSV file for the old and new pseudonyms.")],
    name: Annotated[str | None, typer.Argument(metavar="[COLLECTION]", help="The collection's name.")] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Replace the client secret, and with it the secret of every collection.")
    ] = False,
    drop_hashed: Annotated[
        bool, typer.Option("--drop-hashed", help="Delete hashed templates and aggregates, which cannot be moved.")
    ] = False,
    yes: options.Yes = False,
    profile: options.Profile = None,
) -> Answer:
    """Replace a collection's secret, after a profile was stolen.

    Nobody with an `he` template enrols again. Every pseudonym changes, and every other profile and API key for the
    collection has to be issued again. If it is interrupted, run it again.
    """
    from veilmatch.deployment import collection_secrets
    from veilmatch.shared.folders import private
    from veilmatch.shared.protocol.tokens import SUB_PREFIXES

    if everything == bool(name):
        raise InvalidInputError("give either a collection's name or --all")
    if mapping.exists():
        raise InvalidInputError(f"{mapping} exists, and a mapping is never overwritten; choose another name")
    folder, whose = options.profile_folder(profile), "any collection" if everything else f"'{name}'"
    consequence = f"Every other profile and API key for {whose} will stop working until it is issued again."
    output.confirm(yes, f"{consequence} Go on?", f"nothing was changed; pass --yes. {consequence}")
    recorded = []
    with open(mapping, "x", newline="", opener=private) as file:
        (table := csv.writer(file)).writerow(("collection", "old", "new"))

        def record(collection: str, changes: "list[Change]") -> None:
            for each in changes:
                prefix = SUB_PREFIXES[each.kind]
                table.writerow((collection, prefix + each.old.hex(), prefix + each.new.hex()))
            file.flush()
            recorded.append(collection)

        try:
            passphrase = options.passphrase_of(folder)
            done = collection_secrets.replace(folder, passphrase, name, record, drop_hashed=drop_hashed)
        except BaseException:
            if not recorded:
                mapping.unlink()
            raise
    reissue = f"  Revoke these credentials, and issue them again: {', '.join(done.to_reissue)}."
    return Answer(
        {"collections": done.collections, "mapping": str(mapping), "reissue": done.to_reissue},
        f"Replaced the secret of {', '.join(done.collections) or 'the deployment'}. Next:",
        f"  Back up {folder}, which alone has the new secret, and then the server.",
        *[reissue] * bool(done.to_reissue),
        f"  Give {mapping} to each relying party that stores pseudonyms, and to nobody else.",
    )
