"""`keys rotate|destroy|renew|trust|switch|lock|unlock`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from veilmatch.cli import options, output, progress_bars
from veilmatch.cli.answers import Answer, answering
from veilmatch.shared.errors import InvalidInputError

if TYPE_CHECKING:
    from veilmatch import Client

commands = options.command_group("Change keys and certificates, and lock secret files.", "keys rotate")


@commands.command(epilog=options.example("keys rotate"))
@answering
def rotate(client: "Client") -> Answer:
    """Move every encrypted template and group to a new key.

    Nobody enrols again, no party sees a template, and queries go on meanwhile. If it is interrupted, run it again.
    """
    with progress_bars.progress_bar("Moving to the new key") as progress:
        generation = client.rotate_keys(progress=progress)
    return Answer(
        {"generation": generation},
        f"Everything is now under key {generation}. Back up the key holder's folder and the server's, then run "
        "`veilmatch keys destroy`.",
    )


@commands.command(epilog=options.example("keys destroy --yes"))
@answering
def destroy(client: "Client", yes: options.Yes = False) -> Answer:
    """Have the key holder delete the keys that a rotation has replaced."""
    question = "Backups of the server from before the last rotation will become unreadable. Destroy the old keys?"
    output.confirm(yes, question, "nothing was destroyed; pass --yes, which makes older backups unreadable")
    destroyed = client.destroy_old_keys()
    lines = [f"Destroyed key {number}." for number in destroyed]
    return Answer({"destroyed": destroyed}, *lines or ["There is no old key to destroy."])


@commands.command(
    epilog=options.example("keys renew deploy/server", "keys renew deploy/server --certificate --host vm2.example.com")
)
@answering
def renew(
    folder: options.RoleFolder,
    certificate: Annotated[bool, typer.Option("--certificate", help="Only the TLS certificate.")] = False,
    signing_key: Annotated[bool, typer.Option("--signing-key", help="Only the key that signs decisions.")] = False,
    host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A further host for the certificate. Repeat for several.")
    ] = None,
) -> Answer:
    """Make a service's next certificate and signing key.

    The present ones stay in use until `keys switch`. Until then, hand the announcement round with `keys trust`.
    """
    from veilmatch.deployment import renewal

    both = not (certificate or signing_key)
    announcement = renewal.renew(
        folder,
        options.passphrase_of(folder),
        certificate=certificate or both or bool(host),
        signing_key=signing_key or both,
        hosts=host or (),
    )
    return Answer(
        {"announcement": str(announcement)},
        f"Wrote {announcement}, which holds no secret. Nothing in use has changed. Next:",
        f"  veilmatch keys trust TARGET {announcement}    for each profile and relying party, and the other service",
        f"  veilmatch keys switch {folder}    when all of those have been restarted",
    )


@commands.command(epilog=options.example("keys trust door-3 announcement.json"))
@answering
def trust(
    target: Annotated[
        Path,
        typer.Argument(
            metavar="TARGET", help="A profile, the other service's folder, a jwks.json or a decision-keys.json."
        ),
    ],
    announcement: Annotated[Path, typer.Argument(metavar="FILE", help="What `keys renew` or `keys switch` wrote.")],
) -> Answer:
    """Trust the certificates and keys that a service announces."""
    from veilmatch.deployment import renewal

    service = renewal.trust(target, announcement, options.passphrase_of(target))
    done = f"{target} now trusts what the {service} announces, and nothing else of it. Restart whatever uses it."
    return Answer({"target": str(target), "service": service}, done)


@commands.command(epilog=options.example("keys switch deploy/server --yes"))
@answering
def switch(folder: options.RoleFolder, yes: options.Yes = False) -> Answer:
    """Put a renewed certificate and signing key into use."""
    from veilmatch.deployment import renewal

    question = "Whatever has not been given the announcement will stop working. Switch?"
    output.confirm(yes, question, "nothing was changed; pass --yes once everything has been given the announcement")
    announcement = renewal.switch(folder, options.passphrase_of(folder))
    return Answer(
        {"announcement": str(announcement)},
        "Switched. Restart the service, and copy this folder's keys and certificate to any replica.",
        f"To end the trust in the old ones, hand {announcement} round again with `keys trust`.",
    )


@commands.command(epilog=options.example("keys lock deploy/keyholder"))
@answering
def lock(folder: options.RoleFolder) -> Answer:
    """Encrypt a folder's secret files under a passphrase, or change it.

    It is asked for, or read from VEILMATCH_NEW_PASSPHRASE. Other commands ask too, or read VEILMATCH_PASSPHRASE.
    """
    from veilmatch.deployment import passphrases

    old, new = options.passphrase_of(folder), os.environ.get("VEILMATCH_NEW_PASSPHRASE")
    if not new and sys.stdin.isatty():
        new = typer.prompt("New passphrase", hide_input=True, confirmation_prompt=True, err=True)
    if not new:
        raise InvalidInputError("give the passphrase in VEILMATCH_NEW_PASSPHRASE, or run this in a terminal")
    passphrases.set_passphrase(folder, old, new)
    return Answer({"locked": str(folder)}, f"Locked {folder}. Nothing opens it without the passphrase.")


@commands.command(epilog=options.example("keys unlock deploy/keyholder"))
@answering
def unlock(folder: options.RoleFolder) -> Answer:
    """Take the passphrase off a folder's secret files."""
    from veilmatch.deployment import passphrases

    passphrases.set_passphrase(folder, options.passphrase_of(folder), None)
    return Answer({"unlocked": str(folder)}, f"Unlocked {folder}.")
